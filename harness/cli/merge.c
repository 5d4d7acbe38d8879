/* attncheck merge: one report from the result folders of a suite's parts. */
#include "harness/cli/cli.h"
#include "harness/cli/terminal.h"
#include "harness/session/parts.h"

ac_exit ac_command_merge(ac_cli *cli, GError **error) {
    g_auto(ac_reporter) reporter = ac_terminal_reporter();
    g_auto(GStrv) folders = NULL;
    const GOptionEntry entries[] = {
        AC_OPTION("out", FILENAME, &reporter.out, "DIR", "Write the merged results here"), {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    if (!ac_cli_parse(cli, options, &folders, error))
        return AC_EXIT_USAGE;
    if (!folders) {
        ac_fail(error, AC_EXIT_USAGE, "give the result folders to merge");
        return AC_EXIT_USAGE;
    }
    size_t cases = 0;
    g_autoptr(json_t) runs = ac_parts_load(folders, &cases, error);
    if (!runs)
        return AC_EXIT_USAGE;

    const json_t *first = json_array_get(runs, 0);
    json_t *run = ac_recording_run(ac_record_text(first, "title"), cli->command_line,
                                   json_object_get(first, "kernel"));
    json_object_set(run, "machine", json_object_get(first, "machine"));
    json_object_set(run, "settings", json_object_get(first, "settings"));
    ac_parts_note_gaps(&reporter, runs, folders);
    if (!ac_terminal_begin(&reporter, run, cases, error) ||
        !ac_parts_report(&reporter, runs, error))
        return AC_EXIT_USAGE;
    return ac_terminal_finish(&reporter);
}
