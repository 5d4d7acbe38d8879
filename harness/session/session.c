#include "harness/session/session.h"

#include "base/text.h"
#include "harness/exec/reruns.h"
#include "harness/judge/corners.h"
#include "harness/session/from_python.h"
#include "harness/session/identity.h"
#include "harness/session/kept_outputs.h"

void ac_session_clear(ac_session *s) {
    ac_runner_clear(&s->runner);
    ac_reporter_clear(&s->reporter);
    ac_launch_clear(&s->launch);
    g_free(s->timeout);
    g_free(s->keys);
    json_decref(s->kernel);
}

bool ac_session_start(ac_session *s, GError **error) {
    if (!s->launch.spec)
        return ac_fail(error, AC_EXIT_USAGE, "give --kernel; `attncheck kernels` lists them");
    if (s->reruns < 0 || s->timings < 0)
        return ac_fail(error, AC_EXIT_USAGE, "--%s cannot be negative",
                       s->reruns < 0 ? "reruns" : "time");
    if (s->jobs < 1 || s->jobs > 1024)
        return ac_fail(error, AC_EXIT_USAGE, "--jobs must be from 1 to 1024");
    if (s->timeout &&
        !(ac_parse_real(s->timeout, &s->runner.timeout, NULL) && s->runner.timeout > 0))
        return ac_fail(error, AC_EXIT_USAGE, "--timeout '%s' is not a positive number", s->timeout);
    if (!ac_launch_start(&s->launch, &s->runner, error))
        return false;
    s->kernel = ac_recording_kernel(&s->runner, s->launch.spec);
    s->reporter.any_strides = s->runner.kernel.features & AC_FEATURE_STRIDES;
    return true;
}

static json_t *settings_of(const ac_session *s) {
    const ac_launch *launch = &s->launch;
    g_autofree char *strategy = g_ascii_strdown(launch->strategy ? launch->strategy : "ring", -1);
    g_autofree char *merge = g_ascii_strdown(launch->merge ? launch->merge : "fp32", -1);
    const bool python =
        s->runner.source && g_str_has_suffix(s->runner.source, ".py") && s->runner.argv;
    return json_pack("{so so si si so so*}", "strategy", ac_json_text(strategy), "merge",
                     ac_json_text(merge), "reruns", s->reruns, "time", s->timings, "python",
                     ac_json_text(python ? *s->runner.argv : NULL), "keys",
                     s->keys ? ac_json_text(s->keys) : NULL);
}

json_t *ac_session_conditions(const ac_session *s) {
    const char *files = s->reporter.out && s->runner.files ? s->runner.files : "";
    return json_pack("{so so}", "settings", settings_of(s), "loaded", ac_identity_of_code(files));
}

static json_t *repro(const ac_session *s, const char *flag, const char *what) {
    g_autoptr(GString) line = g_string_new(NULL);
    ac_append_shell_word(line, s->program);
    ac_launch_describe(&s->launch, g_string_append(line, " run"));
    if (s->timeout)
        ac_append_shell_word(g_string_append(line, " --timeout"), s->timeout);
    if (s->keys)
        ac_append_shell_word(g_string_append(line, " --keys"), s->keys);
    if (s->reruns != 1)
        g_string_append_printf(line, " --reruns %d", s->reruns);
    ac_append_shell_word(line, flag);
    ac_append_shell_word(line, what);
    return ac_json_text(line->str + 1);
}

/* A verdict that is already set stands. */
static json_t *run_inputs(ac_session *s, const ac_inputs *inputs, ac_verdict *verdict,
                          GError **error) {
    const uint32_t corners = verdict->status ? 0 : ac_corners_of(inputs);
    ac_runner_leave_out(&s->runner, &inputs->c, corners, verdict);
    ac_execution execution = {0};
    bool ok = verdict->status ||
              ac_reruns_execute(&s->runner, inputs, s->reruns, &execution, verdict, error);
    g_auto(ac_tensors) outputs = execution.outputs;
    ok = ok &&
         (!outputs.at[AC_O] || ac_reporter_judge(&s->reporter, verdict, inputs, &outputs, error));
    if (!ok || (verdict->status == AC_PASSED &&
                !ac_reruns_time(&s->runner, inputs, s->timings, &execution, error)))
        return NULL;
    json_t *record = ac_recording_case(inputs, verdict, &execution);
    ac_recording_add_needs(record, ac_runner_features(&s->runner, &inputs->c), corners);
    /* A per-rank kernel says the rest about itself once its ranks have started. */
    if (s->runner.kernel.features & AC_FEATURE_PER_RANK &&
        s->runner.workers.ranks != s->described_ranks) {
        json_object_update_new(s->kernel, ac_recording_kernel(&s->runner, s->launch.spec));
        s->described_ranks = s->runner.workers.ranks;
    }
    json_object_set(record, "kernel", s->kernel);
    if (s->reporter.out &&
        (verdict->cause == AC_CAUSE_NUMERICS || (s->keeps_passes && verdict->status == AC_PASSED)))
        ac_kept_outputs_write(s->reporter.out, inputs, &outputs, verdict, record);
    return record;
}

json_t *ac_session_verdict(ac_session *s, const ac_suite_entry *entry, ac_verdict *verdict,
                           GError **error) {
    g_autofree char *id = ac_case_id(&entry->c);
    g_auto(ac_inputs) inputs = {.c = entry->c};
    g_autoptr(GError) too_large = NULL;
    /* A sampled case's Q, K, V and dO are made again each time that they are needed. */
    if (ac_runner_fits(&entry->c, !entry->c.rows, 1, &too_large))
        (entry->c.rows ? ac_inputs_generate_extras : ac_inputs_generate)(&inputs, &entry->c);
    else
        ac_verdict_set(verdict, AC_CAUSE_MEMORY, "%s", too_large->message);
    json_t *record = run_inputs(s, &inputs, verdict, error);
    json_object_update_new(record, json_pack("{so so}", "group", ac_json_text(entry->group),
                                             "repro", repro(s, "--case", id)));
    ac_fail_in(error, "%s", id);
    return record;
}

json_t *ac_session_case(ac_session *s, const ac_suite_entry *entry, GError **error) {
    g_auto(ac_verdict) verdict = {0};
    return ac_session_verdict(s, entry, &verdict, error);
}

json_t *ac_session_file(ac_session *s, const char *path, GError **error) {
    g_auto(ac_capture) capture;
    g_auto(ac_verdict) verdict = {0};
    if (!ac_capture_read_any(&capture, path, (ac_reading){s->launch.python, s->keys}, AC_TO_RUN,
                             error))
        return NULL;
    json_t *record = run_inputs(s, &capture.inputs, &verdict, error);
    ac_recording_add_file(record, path, &capture);
    json_object_set_new(record, "repro", repro(s, "--inputs", path));
    return record;
}
