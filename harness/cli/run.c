#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/session/identity.h"
#include "harness/session/soak.h"

/* The session, where its cases come from, and where their goldens are kept. */
typedef struct {
    ac_session *session;
    ac_selection selection;
    ac_soak soak;
    GStrv files;
    ac_cache_options goldens;
} request;

static void request_clear(request *r) {
    ac_selection_clear(&r->selection);
    g_strfreev(r->files);
    ac_cache_options_clear(&r->goldens);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(request, request_clear)

static bool parse(const ac_cli *cli, ac_session *s, request *r, GError **error) {
    gboolean from_files = FALSE, bisect = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("inputs", NONE, &from_files, NULL,
                  "Take the problems from the HDF5, safetensors, npz or pt files that follow"),
        AC_KEYS_OPTION(&s->keys),
        AC_OPTION("jobs", INT, &s->jobs, "N", "How many cases to run side by side (1)"),
        AC_OPTION("reruns", INT, &s->reruns, "N",
                  "How often to test each claim of determinism or batch invariance (1)"),
        AC_OPTION("time", INT, &s->timings, "N", "Give each passing case's median time of N runs"),
        AC_OPTION("stream", NONE, &s->reporter.streaming, NULL,
                  "Answer each id on standard input with a line of JSON"),
        AC_OPTION("fail-fast", NONE, &s->reporter.fail_fast, NULL, "Stop at the first failure"),
        AC_OPTION("keep-passes", NONE, &s->keeps_passes, NULL,
                  "Save the outputs of passes in the --out folder, as those of failures are"),
        AC_WARNING_OPTION(&s->reporter),
        AC_OPTION("soak", FILENAME, &r->selection.soak, "TIME",
                  "Go on with random cases that fit the kernel, for 90, 10m or 8h, say"),
        AC_RESUME_OPTION(&s->reporter),
        AC_OPTION("bisect", NONE, &bisect, NULL, "Exit as `git bisect run` expects"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_session_add_options(s, options);
    ac_selection_add_options(&r->selection, options);
    ac_reporter_add_options(&s->reporter, &r->goldens, options);
    if (!ac_cli_parse(cli, options, &r->files, error))
        return false;
    if (s->keeps_passes && !s->reporter.out)
        return ac_fail(error, AC_EXIT_USAGE, "--keep-passes needs a folder; give it with --out");
    if (r->files && !from_files)
        return ac_fail(error, AC_EXIT_USAGE, "unexpected '%s'; files follow --inputs", *r->files);
    if (s->keys && !from_files)
        return ac_fail(error, AC_EXIT_USAGE,
                       "--keys describes the files of --inputs; to choose cases, use --filter");
    if (from_files && (!r->files || !ac_selection_is_empty(&r->selection) || s->jobs != 1))
        return ac_fail(error, AC_EXIT_USAGE,
                       "--inputs takes files, and no suites, cases, filters or jobs");
    if (s->reporter.streaming &&
        (from_files || !ac_selection_is_empty(&r->selection) || s->reporter.resume))
        return ac_fail(error, AC_EXIT_USAGE,
                       "--stream takes no files, suites, cases or filters, and cannot resume");
    const ac_selection *chosen = &r->selection;
    if (chosen->soak && (s->reporter.resume || chosen->part || chosen->groups || chosen->filters ||
                         chosen->exclusions))
        return ac_fail(error, AC_EXIT_USAGE,
                       "--soak cannot go with --resume, --part, --group, --filter or --exclude; "
                       "give each soak a --seed of its own");
    return (!chosen->soak || ac_soak_parse(&r->soak, chosen, error)) &&
           ac_reporter_apply_options(&s->reporter, &r->goldens, error);
}

static void run_stream(ac_session *s, GError **error) {
    while (!*error && !s->reporter.stopped) {
        g_autofree char *id = ac_terminal_read_line();
        ac_suite_entry entry = {0};
        if (!id || !ac_case_parse(&entry.c, id, error))
            break;
        g_autoptr(json_t) record = ac_session_case(s, &entry, error);
        ac_reporter_report(&s->reporter, record);
    }
}

static void run_files(ac_session *s, char **files, GError **error) {
    for (char **path = files; *path && !*error && !s->reporter.stopped; path++) {
        if (ac_reporter_has(&s->reporter, *path))
            continue;
        ac_reporter_next(&s->reporter, *path);
        g_autoptr(json_t) record = ac_session_file(s, *path, error);
        ac_reporter_report(&s->reporter, record);
        /* One bad file does not cost the others their verdicts. */
        if (*error && ac_error_status(*error) == AC_EXIT_USAGE)
            ac_reporter_trouble(&s->reporter, error);
    }
}

/* A kernel that will not load, or that takes nothing, has no fitted cases; that is `trouble`. */
static GArray *choose_cases(request *r, GError **trouble, GError **error) {
    ac_session *s = r->session;
    ac_selection *chosen = &r->selection;
    if (!chosen->soak || s->reporter.baseline.results)
        ac_selection_default(chosen, s->reporter.baseline.results);
    const bool fits = ac_selection_needs_kernel(chosen);
    const bool only_soak = !chosen->suites && !chosen->cases && !chosen->random && !chosen->earlier;
    GArray *cases = only_soak || (fits && *trouble)
                        ? NULL
                        : ac_selection_resolve(chosen, s->kernel ? &s->runner : NULL, error);
    if (fits && *error && ac_error_status(*error) == AC_EXIT_UNTESTED)
        g_propagate_error(trouble, g_steal_pointer(error));
    return cases || *error ? cases : g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
}

static void run_cases(request *r, const GArray *cases, GError **error) {
    if (ac_session_all(r->session, cases, error) && r->selection.soak)
        ac_soak_run(r->soak, r->session, &r->selection, error);
}

static void run(void *context, GError **error) {
    request *r = context;
    ac_session *s = r->session;
    /* A kernel that will not load still gets a report in place of an earlier run's, unless that is
     * the run to resume. */
    if (!ac_session_start(s, error) &&
        (ac_error_status(*error) == AC_EXIT_USAGE || json_object_size(s->reporter.finished)))
        return;
    g_autoptr(GArray) cases = NULL;
    g_autoptr(GError) trouble = g_steal_pointer(error);
    if (!r->files && !s->reporter.streaming && !(cases = choose_cases(r, &trouble, error)))
        return;
    json_t *selection = cases      ? ac_identity_of_cases(cases)
                        : r->files ? ac_identity_of_files(r->files)
                                   : NULL;
    json_t *more = ac_session_conditions(s);
    json_object_update_new(more,
                           json_pack("{sb so so?}", "fitted", r->selection.fitted, "part",
                                     ac_selection_part(&r->selection), "selection", selection));
    ac_reporter_begin(&s->reporter, s->kernel, more,
                      cases      ? cases->len
                      : r->files ? g_strv_length(r->files)
                                 : 0);
    if (trouble)
        g_propagate_error(error, g_steal_pointer(&trouble));
    else if (cases)
        run_cases(r, cases, error);
    else if (r->files)
        run_files(s, r->files, error);
    else
        run_stream(s, error);
}

ac_exit ac_command_run(ac_cli *cli, GError **error) {
    g_auto(ac_session) s = ac_terminal_session(cli->program);
    g_auto(request) r = {.session = &s};
    if (!parse(cli, &s, &r, error))
        return AC_EXIT_USAGE;
    return ac_terminal_report(&s.reporter, ac_recording_run(s.launch.spec, cli->command_line), run,
                              &r, error);
}
