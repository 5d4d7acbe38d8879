#include "harness/cli/selection.h"
#include "harness/cli/trial.h"

static bool parse(ac_session *t, ac_selection *selection, GStrv *files, GError **error) {
    gboolean from_files = FALSE, bisect = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("inputs", NONE, &from_files, NULL,
                  "Take the problems from the HDF5 files that follow"),
        AC_OPTION("jobs", INT, &t->jobs, "N", "How many cases to run side by side (1)"),
        AC_OPTION("reruns", INT, &t->reruns, "N",
                  "How often to test each claim of determinism or batch invariance (1)"),
        AC_OPTION("time", INT, &t->timings, "N", "Give each passing case's median time of N runs"),
        AC_OPTION("stream", NONE, &t->reporter.stream, NULL,
                  "Answer each id on standard input with a line of JSON"),
        AC_OPTION("bisect", NONE, &bisect, NULL, "Exit as `git bisect run` expects"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(t->cli, entries);
    ac_session_add_options(t, options);
    ac_selection_add_options(selection, options);
    ac_reporter_add_options(&t->reporter, options);
    if (!ac_cli_parse(t->cli, options, files, error))
        return false;
    if (*files && !from_files)
        return ac_fail(error, AC_EXIT_USAGE, "unexpected '%s'; files follow --inputs", **files);
    if (from_files && (!*files || !ac_selection_is_empty(selection) || t->jobs != 1))
        return ac_fail(error, AC_EXIT_USAGE,
                       "--inputs takes files, and no suites, cases, filters or jobs");
    if (t->reporter.stream && (from_files || !ac_selection_is_empty(selection)))
        return ac_fail(error, AC_EXIT_USAGE, "--stream takes no files, suites, cases or filters");
    return true;
}

static void run_stream(ac_session *t, GError **error) {
    while (!*error) {
        g_autofree char *id = ac_cli_read_line();
        ac_suite_entry entry = {0};
        if (!ac_reporter_next(&t->reporter, id, error) || !id)
            break;
        t->reporter.total++;
        if (!ac_case_parse(&entry.c, id, error))
            break;
        g_autoptr(json_t) record = ac_session_case(t, &entry, error);
        ac_reporter_report(&t->reporter, record, error);
    }
}

static void run_files(ac_session *t, char **files, GError **error) {
    for (char **path = files; *path && !*error && ac_reporter_next(&t->reporter, *path, error);
         path++) {
        g_autoptr(json_t) record = ac_session_file(t, *path, error);
        ac_reporter_report(&t->reporter, record, error);
        /* One bad file does not cost the others their verdicts. */
        if (*error && ac_error_status(*error) == AC_EXIT_USAGE)
            ac_reporter_trouble(&t->reporter, error);
    }
}

ac_exit ac_command_run(ac_cli *cli, GError **error) {
    g_auto(ac_session) t = AC_SESSION(cli);
    g_auto(ac_selection) selection = {0};
    g_auto(GStrv) files = NULL;
    if (!parse(&t, &selection, &files, error) || !ac_reporter_prepare(&t.reporter, error))
        return AC_EXIT_USAGE;
    g_autoptr(GError) trouble = NULL;
    if (!ac_session_start(&t, &trouble) && ac_error_status(trouble) == AC_EXIT_USAGE) {
        g_propagate_error(error, g_steal_pointer(&trouble));
        return AC_EXIT_USAGE;
    }
    g_autoptr(GArray) cases = NULL;
    if (!files && !t.reporter.stream &&
        !(cases = ac_selection_resolve(&selection, t.kernel ? &t.runner : NULL, error)))
        return AC_EXIT_USAGE;
    const size_t total = cases ? cases->len : files ? g_strv_length(files) : 0;
    /* A kernel that will not load still gets a report, in place of an earlier run's. */
    json_t *run = ac_recording_run(t.launch.spec, cli->command_line, t.kernel);
    json_object_set_new(run, "settings", ac_session_settings(&t));
    json_object_set_new(run, "part", ac_selection_part(&selection));
    if (!ac_reporter_begin(&t.reporter, run, total, error))
        return AC_EXIT_USAGE;
    t.runner.workers.process.interrupted = t.reporter.interrupted;

    if (t.reporter.stream)
        run_stream(&t, &trouble);
    if (files)
        run_files(&t, files, &trouble);
    if (cases && !trouble)
        ac_session_all(&t, cases, &trouble);
    if (trouble)
        ac_reporter_trouble(&t.reporter, &trouble);
    ac_runner_clear(&t.runner);
    return ac_reporter_finish(&t.reporter);
}
