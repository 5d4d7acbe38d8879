#include "harness/cli/selection.h"
#include "harness/cli/trial.h"

static bool parse(ac_trial *t, ac_selection *selection, GStrv *files, GError **error) {
    gboolean from_files = FALSE, bisect = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("inputs", NONE, &from_files, NULL,
                  "Take the problems from the HDF5 files that follow"),
        AC_OPTION("jobs", INT, &t->jobs, "N", "How many cases to run side by side (1)"),
        AC_OPTION("reruns", INT, &t->reruns, "N",
                  "How often to test each claim of determinism or batch invariance (1)"),
        AC_OPTION("time", INT, &t->timings, "N", "Give each passing case's median time of N runs"),
        AC_OPTION("stream", NONE, &t->judging.stream, NULL,
                  "Answer each id on standard input with a line of JSON"),
        AC_OPTION("bisect", NONE, &bisect, NULL, "Exit as `git bisect run` expects"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(t->cli, entries);
    ac_trial_add_options(t, options);
    ac_selection_add_options(selection, options);
    ac_judging_add_options(&t->judging, options);
    if (!ac_cli_parse(t->cli, options, files, error))
        return false;
    if (*files && !from_files)
        return ac_fail(error, AC_EXIT_USAGE, "unexpected '%s'; files follow --inputs", **files);
    if (from_files && (!*files || !ac_selection_is_empty(selection) || t->jobs != 1))
        return ac_fail(error, AC_EXIT_USAGE,
                       "--inputs takes files, and no suites, cases, filters or jobs");
    if (t->judging.stream && (from_files || !ac_selection_is_empty(selection)))
        return ac_fail(error, AC_EXIT_USAGE, "--stream takes no files, suites, cases or filters");
    return true;
}

static void run_stream(ac_trial *t, GError **error) {
    while (!*error) {
        g_autofree char *id = ac_cli_read_line();
        ac_suite_entry entry = {0};
        if (!ac_judging_next(&t->judging, id, error) || !id)
            break;
        t->judging.total++;
        if (!ac_case_parse(&entry.c, id, error))
            break;
        g_autoptr(json_t) record = ac_trial_case(t, &entry, error);
        ac_judging_report(&t->judging, record, error);
    }
}

static void run_files(ac_trial *t, char **files, GError **error) {
    for (char **path = files; *path && !*error && ac_judging_next(&t->judging, *path, error);
         path++) {
        g_autoptr(json_t) record = ac_trial_file(t, *path, error);
        ac_judging_report(&t->judging, record, error);
        /* One bad file does not cost the others their verdicts. */
        if (*error && ac_error_status(*error) == AC_EXIT_USAGE)
            ac_judging_trouble(&t->judging, error);
    }
}

ac_exit ac_command_run(ac_cli *cli, GError **error) {
    g_auto(ac_trial) t = AC_TRIAL(cli);
    g_auto(ac_selection) selection = {0};
    g_auto(GStrv) files = NULL;
    if (!parse(&t, &selection, &files, error) || !ac_judging_prepare(&t.judging, error))
        return AC_EXIT_USAGE;
    g_autoptr(GError) trouble = NULL;
    if (!ac_trial_start(&t, &trouble) && ac_error_status(trouble) == AC_EXIT_USAGE) {
        g_propagate_error(error, g_steal_pointer(&trouble));
        return AC_EXIT_USAGE;
    }
    g_autoptr(GArray) cases = NULL;
    if (!files && !t.judging.stream &&
        !(cases = ac_selection_resolve(&selection, t.kernel ? &t.runner : NULL, error)))
        return AC_EXIT_USAGE;
    const size_t total = cases ? cases->len : files ? g_strv_length(files) : 0;
    /* A kernel that will not load still gets a report, in place of an earlier run's. */
    json_t *run = ac_recording_run(t.launch.spec, cli->command_line, t.kernel);
    json_object_set_new(run, "settings", ac_trial_settings(&t));
    json_object_set_new(run, "part", ac_selection_part(&selection));
    if (!ac_judging_begin(&t.judging, run, total, error))
        return AC_EXIT_USAGE;
    t.runner.crew.process.interrupted = t.judging.interrupted;

    if (t.judging.stream)
        run_stream(&t, &trouble);
    if (files)
        run_files(&t, files, &trouble);
    if (cases && !trouble)
        ac_trial_all(&t, cases, &trouble);
    if (trouble)
        ac_judging_trouble(&t.judging, &trouble);
    ac_runner_clear(&t.runner);
    return ac_judging_finish(&t.judging);
}
