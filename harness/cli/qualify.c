/* attncheck qualify: a profile's cases, on a kernel or by way of files, and the package. */
#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/exec/bundle.h"
#include "harness/session/lacks.h"
#include "harness/session/qualify_by_files.h"

typedef struct {
    ac_session *session;
    const GArray *cases;
    const char *outputs;
} request;

static void judge_files(void *context, GError **error) {
    const request *r = context;
    g_autoptr(json_t) device = ac_by_files_device(r->outputs, error);
    json_t *selection = device ? ac_by_files_selection(r->outputs, r->cases, error) : NULL;
    if (!selection)
        return;
    ac_reporter_begin(&r->session->reporter, device,
                      json_pack("{sn so}", "settings", "selection", selection), r->cases->len);
    ac_by_files_judge(&r->session->reporter, r->cases, r->outputs, error);
}

static void run_kernel(void *context, GError **error) {
    const request *r = context;
    ac_session *s = r->session;
    if (!ac_session_start(s, error))
        return;
    ac_lacks_foretell(s, r->cases);
    ac_reporter_begin(&s->reporter, s->kernel, ac_session_conditions(s), r->cases->len);
    ac_session_all(s, r->cases, error);
}

static ac_exit qualify(const ac_cli *cli, request *r, const ac_qualification *q, GError **error) {
    /* The cache stays off: a statement should rest on nothing that was lying about. */
    r->session->reporter.qualification = q;
    json_t *run =
        ac_recording_run(r->outputs ? "Outputs" : r->session->launch.spec, cli->command_line);
    json_object_set_new(run, "qualification", ac_qualification_record(q, r->outputs));
    return ac_terminal_report(&r->session->reporter, run, r->outputs ? judge_files : run_kernel, r,
                              error);
}

/* There are no reports to write, but it too must stop when it is told to. */
static ac_exit export_inputs(const GArray *cases, const char *folder, GError **error) {
    g_auto(ac_split) split = {.interrupted = ac_terminal_catch_interrupts()};
    if (!ac_split_begin(&split, error))
        return AC_EXIT_INTERNAL;
    if (!split.is_judge)
        return ac_split_await(&split, error);
    if (ac_by_files_export(cases, folder, error))
        printf("%u files in %s; add /outputs to each, and give the folder to --outputs\n",
               cases->len, folder);
    return AC_EXIT_PASSED;
}

ac_exit ac_command_qualify(ac_cli *cli, GError **error) {
    g_auto(ac_session) s = ac_terminal_session(cli->program);
    g_autofree char *profile = NULL, *export = NULL, *outputs = NULL;
    g_auto(GStrv) claims = NULL;
    const GOptionEntry entries[] = {
        AC_OPTION("profile", FILENAME, &profile, "P", "inference, training or context-parallel"),
        AC_OPTION("claim", FILENAME_ARRAY, &claims, "NAME,...",
                  "Extensions beyond the base, or all"),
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
    if (!profile || !!s.launch.spec + !!export + !!outputs != 1 || !export == !s.reporter.out ||
        (export && s.reporter.resume)) {
        ac_fail(error, AC_EXIT_USAGE,
                "give --profile, with --kernel and --out; or --export; or --outputs and --out");
        return AC_EXIT_USAGE;
    }
    g_autofree char *path = ac_bundle_find_profile(profile, error);
    g_autofree char *list = claims ? g_strjoinv(",", claims) : g_strdup("");
    g_auto(GStrv) extensions = g_strsplit(list, ",", -1);
    g_auto(ac_qualification) q = {0};
    if (!path || !ac_qualification_init(&q, path, extensions, error))
        return AC_EXIT_USAGE;
    g_autoptr(GArray) cases = ac_qualification_cases(&q);
    return export ? export_inputs(cases, export, error)
                  : qualify(cli, &(request){&s, cases, outputs}, &q, error);
}
