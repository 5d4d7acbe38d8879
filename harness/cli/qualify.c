/* attncheck qualify: a profile's cases, on a kernel or by way of files, and the package. */
#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/exec/bundle.h"
#include "harness/session/lacks.h"
#include "harness/session/qualify_by_files.h"

typedef struct {
    ac_session *session;
    ac_qualification *q;
    const char *outputs;
} request;

static void judge_files(void *context, GError **error) {
    const request *r = context;
    g_autoptr(GArray) cases = ac_qualification_cases(r->q);
    g_autoptr(json_t) device = ac_by_files_device(r->outputs, error);
    json_t *selection = device ? ac_by_files_selection(r->outputs, cases, error) : NULL;
    if (!selection)
        return;
    ac_reporter_begin(&r->session->reporter, device,
                      json_pack("{sn so}", "settings", "selection", selection), cases->len);
    ac_by_files_judge(&r->session->reporter, cases, r->outputs, error);
}

static bool kernel_accepts(void *runner, const ac_case *c) {
    return ac_runner_accepts(runner, c);
}

static bool choose_options(ac_session *s, ac_qualification *q, GError **error) {
    ac_scope scope = q->named;
    if (!ac_scope_settle(&scope, &q->profile, kernel_accepts, &s->runner, error))
        return false;
    const ac_scope chosen = {.options = scope.options & ~q->named.options};
    g_autofree char *names = ac_scope_names(chosen, &q->profile, ", ");
    g_autofree char *notice = g_strdup_printf("taking the options %s; --claim names others", names);
    s->reporter.notice(notice);
    return ac_qualification_claim(q, scope, error);
}

static void run_kernel(void *context, GError **error) {
    const request *r = context;
    ac_session *s = r->session;
    if (!ac_session_start(s, error) || (r->q->provisional && !choose_options(s, r->q, error)))
        return;
    g_autoptr(GArray) cases = ac_qualification_cases(r->q);
    json_t *conditions = ac_session_conditions(s);
    json_object_set_new(conditions, "qualification", ac_qualification_record(r->q, false));
    ac_lacks_foretell(s, cases);
    ac_reporter_begin(&s->reporter, s->kernel, conditions, cases->len);
    ac_session_all(s, cases, error);
}

static ac_exit qualify(const ac_cli *cli, request *r, GError **error) {
    ac_qualification *q = r->q;
    q->provisional = !r->outputs && ac_scope_open(q->named, &q->profile);
    /* The cache stays off: a statement should rest on nothing that was lying about. */
    r->session->reporter.qualification = q;
    json_t *run =
        ac_recording_run(r->outputs ? "Outputs" : r->session->launch.spec, cli->command_line);
    json_object_set_new(run, "qualification", ac_qualification_record(q, r->outputs));
    return ac_terminal_report(&r->session->reporter, run, r->outputs ? judge_files : run_kernel, r,
                              error);
}

/* There are no reports to write, but it too must stop when it is told to. */
static ac_exit export_inputs(const ac_qualification *q, const char *folder, GError **error) {
    g_auto(ac_split) split = {.interrupted = ac_terminal_catch_interrupts()};
    if (!ac_split_begin(&split, error))
        return AC_EXIT_INTERNAL;
    if (!split.is_judge)
        return ac_split_await(&split, error);
    if (!ac_by_files_export(q, folder, error))
        return AC_EXIT_PASSED;
    g_autofree char *names = ac_scope_names(q->scope, &q->profile, ", ");
    if (q->profile.choices->len)
        printf("%s: %s\n", q->profile.name, names);
    printf("%u files in %s; add /outputs to each, and give the folder to --outputs\n",
           q->cases->len, folder);
    return AC_EXIT_PASSED;
}

static ac_exit list_cases(const ac_qualification *q) {
    g_autoptr(GArray) cases = ac_qualification_cases(q);
    for (guint i = 0; i < cases->len; i++) {
        const ac_suite_entry *entry = &g_array_index(cases, ac_suite_entry, i);
        g_autofree char *id = ac_case_id(&entry->c);
        printf("%s %s\n", entry->group, id);
    }
    return AC_EXIT_PASSED;
}

ac_exit ac_command_qualify(ac_cli *cli, GError **error) {
    g_auto(ac_session) s = ac_terminal_session(cli->program);
    g_autofree char *profile = NULL, *export = NULL, *outputs = NULL;
    g_auto(GStrv) claims = NULL;
    gboolean only_list = false;
    const GOptionEntry entries[] = {
        AC_OPTION("profile", FILENAME, &profile, "P",
                  "inference-2, training-2 or context-parallel-2; without a number, version 1"),
        AC_OPTION("claim", FILENAME_ARRAY, &claims, "NAME,...",
                  "Options, and extensions beyond the base; all is every extension"),
        AC_OPTION("list", NONE, &only_list, NULL, "Only print each claimed case, after its claim"),
        AC_OPTION("out", FILENAME, &s.reporter.out, "DIR", "Write the package here"),
        AC_OPTION("export", FILENAME, &export, "DIR", "Only write the cases' inputs, here"),
        AC_OPTION("outputs", FILENAME, &outputs, "DIR", "Judge those files, in place of a kernel"),
        AC_OPTION("jobs", INT, &s.jobs, "N", "How many cases to run side by side (1)"),
        AC_RESUME_OPTION(&s.reporter),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_session_add_options(&s, options);
    if (!ac_cli_parse(cli, options, NULL, error))
        return AC_EXIT_USAGE;
    const bool judges = s.launch.spec || outputs;
    if (!profile || !!s.launch.spec + !!export + !!outputs + !!only_list != 1 ||
        judges == !s.reporter.out || (!judges && s.reporter.resume)) {
        ac_fail(error, AC_EXIT_USAGE,
                "give --profile, with --kernel and --out; or --export; or --outputs and --out; or "
                "--list");
        return AC_EXIT_USAGE;
    }
    g_autofree char *path = ac_bundle_find_profile(profile, error);
    g_autofree char *list = claims ? g_strjoinv(",", claims) : g_strdup("");
    g_auto(GStrv) names = g_strsplit(list, ",", -1);
    g_auto(ac_qualification) q = {0};
    if (!path || !ac_qualification_init(&q, path, names, error) ||
        (outputs && !ac_by_files_claim(&q, outputs, *names, error)))
        return AC_EXIT_USAGE;
    if (only_list)
        return list_cases(&q);
    return export ? export_inputs(&q, export, error)
                  : qualify(cli, &(request){&s, &q, outputs}, error);
}
