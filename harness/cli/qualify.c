/* attncheck qualify: a profile's cases, on a kernel or by way of files, and the package. */
#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/exec/bundle.h"
#include "harness/session/qualify_by_files.h"
#include "reports/package.h"

static ac_exit qualify(const ac_cli *cli, ac_session *s, const ac_qualification *q,
                       const GArray *cases, const char *outputs, GError **error) {
    /* The cache stays off: a statement should rest on nothing that was lying about. */
    s->reporter.qualification = q;
    if (outputs ? !(s->kernel = ac_by_files_device(outputs, error)) ||
                      !ac_by_files_has_any(outputs, cases, error)
                : !ac_session_start(s, error))
        return AC_EXIT_USAGE;
    ac_package_unseal(s->reporter.out);
    json_t *run =
        ac_recording_run(outputs ? "Outputs" : s->launch.spec, cli->command_line, s->kernel);
    json_object_set_new(run, "settings", outputs ? json_null() : ac_session_settings(s));
    json_object_set_new(run, "qualification", ac_qualification_record(q, outputs));
    if (!ac_terminal_begin(&s->reporter, run, cases->len, error))
        return AC_EXIT_USAGE;
    s->runner.workers.process.interrupted = s->reporter.interrupted;
    g_autoptr(GError) trouble = NULL;
    if (outputs)
        ac_by_files_judge(&s->reporter, cases, outputs, &trouble);
    else
        ac_session_all(s, cases, &trouble);
    if (trouble)
        ac_reporter_trouble(&s->reporter, &trouble);
    ac_runner_clear(&s->runner);
    return ac_terminal_finish(&s->reporter);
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
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_session_add_options(&s, options);
    if (!ac_cli_parse(cli, options, NULL, error))
        return AC_EXIT_USAGE;
    if (!profile || !!s.launch.spec + !!export + !!outputs != 1 || !export == !s.reporter.out) {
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
    if (!export)
        return qualify(cli, &s, &q, cases, outputs, error);
    if (!ac_by_files_export(cases, export, error))
        return AC_EXIT_USAGE;
    printf("%u files in %s; add /outputs to each, and give the folder to --outputs\n", cases->len,
           export);
    return AC_EXIT_PASSED;
}
