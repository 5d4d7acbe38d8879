#include "harness/cli/trial.h"

#include "base/text.h"
#include "golden/capture.h"
#include "harness/exec/reruns.h"

void ac_session_add_options(ac_session *t, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("timeout", FILENAME, &t->timeout, "SECONDS",
                  "The limit on each call into the kernel (60, and more for large cases)"),
        {0}};
    ac_launch_add_options(&t->launch, options);
    g_option_context_add_main_entries(options, entries, NULL);
}

void ac_session_clear(ac_session *t) {
    ac_runner_clear(&t->runner);
    ac_reporter_clear(&t->reporter);
    ac_launch_clear(&t->launch);
    g_free(t->timeout);
    json_decref(t->kernel);
}

bool ac_session_start(ac_session *t, GError **error) {
    if (!t->launch.spec)
        return ac_fail(error, AC_EXIT_USAGE, "give --kernel; `attncheck kernels` lists them");
    if (t->reruns < 0 || t->timings < 0)
        return ac_fail(error, AC_EXIT_USAGE, "--%s cannot be negative",
                       t->reruns < 0 ? "reruns" : "time");
    if (t->jobs < 1 || t->jobs > 1024)
        return ac_fail(error, AC_EXIT_USAGE, "--jobs must be from 1 to 1024");
    if (t->timeout &&
        !(ac_parse_real(t->timeout, &t->runner.timeout, NULL) && t->runner.timeout > 0))
        return ac_fail(error, AC_EXIT_USAGE, "--timeout '%s' is not a positive number", t->timeout);
    if (!ac_launch_start(&t->launch, &t->runner, error))
        return false;
    t->kernel = ac_recording_kernel(&t->runner, t->launch.spec);
    return true;
}

json_t *ac_session_settings(const ac_session *t) {
    const ac_launch *launch = &t->launch;
    g_autofree char *strategy = g_ascii_strdown(launch->strategy ? launch->strategy : "ring", -1);
    g_autofree char *merge = g_ascii_strdown(launch->merge ? launch->merge : "fp32", -1);
    return json_pack("{so so si}", "strategy", ac_json_text(strategy), "merge", ac_json_text(merge),
                     "reruns", t->reruns);
}

static json_t *repro(const ac_session *t, const char *flag, const char *what) {
    g_autoptr(GString) line = g_string_new(NULL);
    ac_append_shell_word(line, t->cli->program);
    ac_launch_describe(&t->launch, g_string_append(line, " run"));
    if (t->timeout)
        ac_append_shell_word(g_string_append(line, " --timeout"), t->timeout);
    if (t->reruns != 1)
        g_string_append_printf(line, " --reruns %d", t->reruns);
    ac_append_shell_word(line, flag);
    ac_append_shell_word(line, what);
    return ac_json_text(line->str + 1);
}

static bool keep_outputs(const ac_session *t, const ac_inputs *inputs, const ac_tensors *outputs,
                         const ac_verdict *verdict, json_t *record, GError **error) {
    g_autofree char *folder = g_build_filename(t->reporter.out, "failures", NULL);
    /* Several files of inputs can have the same case. */
    g_autofree char *suffix = g_strdup_printf("-%.8s", ac_record_text(record, "input_digest"));
    g_autofree char *path = ac_cli_case_file(folder, &inputs->c, inputs->generated ? "" : suffix);
    g_mkdir_with_parents(folder, 0777);
    /* Judging has brought LSE to base e. */
    const ac_capture capture = {*inputs, *outputs, verdict->accuracy,
                                .lse = {.empty = inputs->c.rows ? verdict->lse.empty : -INFINITY}};
    if (!ac_capture_write(&capture, path, error))
        return false;
    json_object_set_new(record, "kept", ac_json_text(path));
    return true;
}

/* A verdict that is already set stands. */
static json_t *run_inputs(ac_session *t, const ac_inputs *inputs, ac_verdict *verdict,
                          GError **error) {
    ac_execution execution = {0};
    bool ok = verdict->status ||
              ac_reruns_execute(&t->runner, inputs, t->reruns, &execution, verdict, error);
    g_auto(ac_tensors) outputs = execution.outputs;
    ok = ok &&
         (!outputs.at[AC_O] || ac_reporter_judge(&t->reporter, verdict, inputs, &outputs, error));
    if (!ok || (verdict->status == AC_PASSED &&
                !ac_reruns_time(&t->runner, inputs, t->timings, &execution, error)))
        return NULL;
    json_t *record = ac_recording_case(inputs, verdict, &execution);
    /* A per-rank kernel says the rest about itself once its ranks have started. */
    if (t->runner.kernel.features & AC_FEATURE_PER_RANK &&
        t->runner.workers.ranks != t->described_ranks) {
        json_object_update_new(t->kernel, ac_recording_kernel(&t->runner, t->launch.spec));
        t->described_ranks = t->runner.workers.ranks;
    }
    json_object_set(record, "kernel", t->kernel);
    if (t->reporter.out && verdict->cause == AC_CAUSE_NUMERICS)
        keep_outputs(t, inputs, &outputs, verdict, record, error);
    return record;
}

json_t *ac_session_case(ac_session *t, const ac_suite_entry *entry, GError **error) {
    g_autofree char *id = ac_case_id(&entry->c);
    g_auto(ac_verdict) verdict = {0};
    g_auto(ac_inputs) inputs = {.c = entry->c};
    g_autoptr(GError) too_large = NULL;
    if (ac_runner_fits(&entry->c, 1, &too_large))
        ac_inputs_generate(&inputs, &entry->c);
    else
        ac_verdict_set(&verdict, AC_CAUSE_MEMORY, "%s", too_large->message);
    json_t *record = run_inputs(t, &inputs, &verdict, error);
    json_object_update_new(record, json_pack("{so so}", "group", ac_json_text(entry->group),
                                             "repro", repro(t, "--case", id)));
    ac_fail_in(error, "%s", id);
    return record;
}

json_t *ac_session_file(ac_session *t, const char *path, GError **error) {
    g_auto(ac_capture) capture;
    g_auto(ac_verdict) verdict = {0};
    if (!ac_capture_read(&capture, path, false, error))
        return NULL;
    json_t *record = run_inputs(t, &capture.inputs, &verdict, error);
    ac_recording_add_file(record, path, &capture);
    json_object_set_new(record, "repro", repro(t, "--inputs", path));
    return record;
}
