#include "base/text.h"
#include "golden/capture.h"
#include "harness/cli/judging.h"
#include "harness/cli/launch.h"
#include "harness/cli/selection.h"
#include "harness/conduct.h"

typedef struct {
    const ac_cli *cli;
    char *timeout;
    GStrv files;
    gboolean from_files, bisect;
    gint reruns;
    ac_launch launch;
    ac_selection selection;
    ac_judging judging;
    ac_runner runner;
    json_t *kernel;
    int described_ranks;
} run;

static void run_clear(run *r) {
    ac_runner_clear(&r->runner);
    ac_judging_clear(&r->judging);
    ac_selection_clear(&r->selection);
    ac_launch_clear(&r->launch);
    g_strfreev(r->files);
    g_free(r->timeout);
    json_decref(r->kernel);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(run, run_clear)

static json_t *repro(const run *r, const char *flag, const char *what) {
    g_autoptr(GString) line = g_string_new(NULL);
    ac_append_shell_word(line, r->cli->program);
    ac_launch_describe(&r->launch, g_string_append(line, " run"));
    if (r->timeout)
        ac_append_shell_word(g_string_append(line, " --timeout"), r->timeout);
    if (r->reruns != 1)
        g_string_append_printf(line, " --reruns %d", r->reruns);
    ac_append_shell_word(line, flag);
    ac_append_shell_word(line, what);
    return ac_json_text(line->str + 1);
}

static bool keep_outputs(const run *r, const ac_inputs *inputs, const ac_tensors *outputs,
                         const ac_verdict *verdict, json_t *record, GError **error) {
    g_autofree char *folder = g_build_filename(r->judging.out, "failures", NULL);
    /* Several files of inputs can have the same case. */
    g_autofree char *suffix = g_strdup_printf("-%.8s", ac_record_text(record, "input_digest"));
    g_autofree char *path = ac_cli_case_file(folder, &inputs->c, inputs->generated ? "" : suffix);
    g_mkdir_with_parents(folder, 0777);
    json_object_set_new(record, "kept", ac_json_text(path));
    /* Judging has brought LSE to the suite's conventions. */
    const ac_capture capture = {*inputs, *outputs, verdict->accuracy, .lse = AC_DEFAULT_LSE_STYLE};
    return ac_capture_write(&capture, path, error);
}

/* `known` holds what the caller knows of the case. A verdict that is already set stands. */
static bool run_inputs(run *r, const ac_inputs *inputs, ac_verdict *verdict, json_t *known,
                       GError **error) {
    ac_execution execution = {0};
    bool ok = verdict->status ||
              ac_conduct_execute(&r->runner, inputs, r->reruns, &execution, verdict, error);
    g_auto(ac_tensors) outputs = execution.outputs;
    if (!ok ||
        (outputs.at[AC_O] && !ac_judging_judge(&r->judging, verdict, inputs, &outputs, error)))
        return false;
    g_autoptr(json_t) record = ac_recording_case(inputs, verdict, &execution);
    json_object_update(record, known);
    /* A per-rank kernel says the rest about itself once its ranks have started. */
    if (r->runner.kernel.features & AC_FEATURE_PER_RANK &&
        r->runner.crew.ranks != r->described_ranks) {
        json_object_update_new(r->kernel, ac_recording_kernel(&r->runner, r->launch.spec));
        r->described_ranks = r->runner.crew.ranks;
    }
    json_object_set(record, "kernel", r->kernel);
    if (r->judging.out && !g_strcmp0(verdict->cause, "numerics"))
        ok = keep_outputs(r, inputs, &outputs, verdict, record, error);
    return ac_judging_report(&r->judging, record, ok ? error : NULL) && ok;
}

static bool run_case(run *r, const ac_suite_entry *entry, GError **error) {
    g_autofree char *id = ac_case_id(&entry->c);
    if (!ac_judging_next(&r->judging, id, error))
        return false;
    g_auto(ac_verdict) verdict = {0};
    g_auto(ac_inputs) inputs = {.c = entry->c};
    g_autoptr(GError) too_large = NULL;
    if (ac_truth_fits(&entry->c, &too_large))
        ac_inputs_generate(&inputs, &entry->c);
    else
        ac_verdict_set(&verdict, AC_SKIPPED, "memory", "%s", too_large->message);
    g_autoptr(json_t) known =
        json_pack("{so so}", "group", ac_json_text(entry->group), "repro", repro(r, "--case", id));
    return run_inputs(r, &inputs, &verdict, known, error) || ac_fail_in(error, "%s", id);
}

static bool run_file(run *r, const char *path, GError **error) {
    g_auto(ac_capture) capture = {0};
    g_auto(ac_verdict) verdict = {0};
    g_autoptr(json_t) known =
        json_pack("{so so}", "file", ac_json_text(path), "repro", repro(r, "--inputs", path));
    return ac_judging_next(&r->judging, path, error) &&
           ac_capture_read(&capture, path, false, error) &&
           run_inputs(r, &capture.inputs, &verdict, known, error);
}

static bool parse(run *r, GError **error) {
    const GOptionEntry entries[] = {
        AC_OPTION("inputs", NONE, &r->from_files, NULL,
                  "Take the problems from the HDF5 files that follow"),
        AC_OPTION("timeout", FILENAME, &r->timeout, "SECONDS",
                  "The limit on each call into the kernel (60, and more for large cases)"),
        AC_OPTION("reruns", INT, &r->reruns, "N",
                  "How often to test each claim of determinism or batch invariance (1)"),
        AC_OPTION("stream", NONE, &r->judging.stream, NULL,
                  "Answer each id on standard input with a line of JSON"),
        AC_OPTION("bisect", NONE, &r->bisect, NULL, "Exit as `git bisect run` expects"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(r->cli, entries);
    ac_launch_add_options(&r->launch, options);
    ac_selection_add_options(&r->selection, options);
    ac_judging_add_options(&r->judging, options);
    if (!ac_cli_parse(r->cli, options, &r->files, error))
        return false;
    if (!r->launch.spec)
        return ac_fail(error, AC_EXIT_USAGE, "give --kernel; `attncheck kernels` lists them");
    if (r->reruns < 0)
        return ac_fail(error, AC_EXIT_USAGE, "--reruns cannot be negative");
    if (r->files && !r->from_files)
        return ac_fail(error, AC_EXIT_USAGE, "unexpected '%s'; files follow --inputs", *r->files);
    if (r->from_files && (!r->files || !ac_selection_is_empty(&r->selection)))
        return ac_fail(error, AC_EXIT_USAGE,
                       "--inputs takes files, and no suites, cases or filters");
    if (r->judging.stream && (r->from_files || !ac_selection_is_empty(&r->selection)))
        return ac_fail(error, AC_EXIT_USAGE, "--stream takes no files, suites, cases or filters");
    return !r->timeout ||
           (ac_parse_real(r->timeout, &r->runner.timeout, NULL) && r->runner.timeout > 0) ||
           ac_fail(error, AC_EXIT_USAGE, "--timeout '%s' is not a positive number", r->timeout);
}

static void run_stream(run *r, GError **error) {
    while (!*error) {
        g_autofree char *id = ac_cli_read_line();
        ac_suite_entry entry = {0};
        if (!id)
            break;
        r->judging.total++;
        if (ac_case_parse(&entry.c, id, error))
            run_case(r, &entry, error);
    }
}

static void run_files(run *r, GError **error) {
    /* One bad file does not cost the others their verdicts. */
    for (char **path = r->files; *path && !*error; path++)
        if (!run_file(r, *path, error) && ac_error_status(*error) == AC_EXIT_USAGE)
            ac_judging_trouble(&r->judging, error);
}

ac_exit ac_command_run(ac_cli *cli, GError **error) {
    g_auto(run) r = {.cli = cli, .reruns = 1};
    if (!parse(&r, error) || !ac_judging_prepare(&r.judging, error))
        return AC_EXIT_USAGE;
    g_autoptr(GError) trouble = NULL;
    if (ac_launch_start(&r.launch, &r.runner, &trouble)) {
        r.kernel = ac_recording_kernel(&r.runner, r.launch.spec);
    } else if (ac_error_status(trouble) == AC_EXIT_USAGE) {
        g_propagate_error(error, g_steal_pointer(&trouble));
        return AC_EXIT_USAGE;
    }
    g_autoptr(GArray) cases = NULL;
    if (!r.files && !r.judging.stream &&
        !(cases = ac_selection_resolve(&r.selection, r.kernel ? &r.runner : NULL, error)))
        return AC_EXIT_USAGE;
    const size_t total = cases ? cases->len : r.files ? g_strv_length(r.files) : 0;
    /* A kernel that will not load still gets a report, in place of an earlier run's. */
    if (!ac_judging_begin(&r.judging, cli, r.launch.spec, r.kernel, total, error))
        return AC_EXIT_USAGE;
    r.runner.crew.process.interrupted = r.judging.interrupted;

    if (r.judging.stream)
        run_stream(&r, &trouble);
    if (r.files)
        run_files(&r, &trouble);
    for (guint i = 0; cases && i < cases->len && !trouble; i++)
        run_case(&r, &g_array_index(cases, ac_suite_entry, i), &trouble);
    if (trouble)
        ac_judging_trouble(&r.judging, &trouble);
    ac_runner_clear(&r.runner);
    return ac_judging_finish(&r.judging);
}
