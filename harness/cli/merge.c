/* attncheck merge: one report from the result folders of a suite's parts. */
#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/session/parts.h"
#include "reports/results.h"

typedef struct {
    ac_reporter *reporter;
    char **folders;
} request;

static void merge(void *context, GError **error) {
    const request *r = context;
    size_t cases = 0;
    g_autoptr(json_t) runs = ac_parts_load(r->folders, &cases, error);
    if (!runs)
        return;
    const json_t *first = json_array_get(runs, 0);
    ac_reporter_begin(r->reporter, json_object_get(first, "kernel"),
                      json_pack("{sO* sO* sO* sO* sO?}", "fitted", json_object_get(first, "fitted"),
                                "title", json_object_get(first, "title"), "machine",
                                json_object_get(first, "machine"), "settings",
                                json_object_get(first, "settings"), "source_digest",
                                json_object_get(first, "source_digest")),
                      cases);
    ac_parts_note_gaps(r->reporter, runs, r->folders);
    ac_parts_report(r->reporter, runs);
}

ac_exit ac_command_merge(ac_cli *cli, GError **error) {
    g_auto(ac_reporter) reporter = ac_terminal_reporter();
    g_auto(GStrv) folders = NULL;
    const GOptionEntry entries[] = {
        AC_OPTION("out", FILENAME, &reporter.out, "DIR", "Write the merged results here"),
        AC_WARNING_OPTION(&reporter),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    if (!ac_cli_parse(cli, options, &folders, error))
        return AC_EXIT_USAGE;
    if (!folders) {
        ac_fail(error, AC_EXIT_USAGE, "give the result folders to merge");
        return AC_EXIT_USAGE;
    }
    for (char **folder = folders; *folder; folder++) {
        if (ac_results_are_in(*folder, reporter.out)) {
            ac_fail(error, AC_EXIT_USAGE, "--out would replace the part %s; give another folder",
                    *folder);
            return AC_EXIT_USAGE;
        }
    }
    return ac_terminal_report(&reporter, ac_recording_run("merge", cli->command_line), merge,
                              &(request){&reporter, folders}, error);
}
