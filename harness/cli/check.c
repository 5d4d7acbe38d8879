#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/session/saved_outputs.h"

ac_exit ac_command_check(ac_cli *cli, GError **error) {
    g_auto(ac_reporter) reporter = ac_terminal_reporter();
    reporter.verbose = TRUE;
    g_auto(ac_cache_options) goldens = {0};
    g_auto(ac_declaration) declared = {0};
    g_auto(GStrv) files = NULL;
    g_autoptr(GOptionContext) options = ac_cli_options(cli, (GOptionEntry[]){{0}});
    ac_declaration_add_options(&declared, options);
    ac_reporter_add_options(&reporter, &goldens, options);
    if (!ac_cli_parse(cli, options, &files, error) ||
        !ac_declaration_apply(&declared, &(ac_verdict){0}, error))
        return AC_EXIT_USAGE;
    if (!files) {
        ac_fail(error, AC_EXIT_USAGE, "give at least one HDF5 file to check");
        return AC_EXIT_USAGE;
    }
    if (!ac_reporter_apply_options(&reporter, &goldens, error) ||
        !ac_terminal_begin(&reporter, ac_recording_run("check", cli->command_line, NULL),
                           g_strv_length(files), error))
        return AC_EXIT_USAGE;

    /* One bad file does not cost the others their verdicts. */
    for (char **path = files; *path && reporter.trouble != AC_EXIT_INTERRUPTED; path++)
        if (!ac_reporter_next(&reporter, *path, error) ||
            !ac_saved_outputs_judge(cli->program, &reporter, &declared, *path, error))
            ac_reporter_trouble(&reporter, error);
    return ac_terminal_finish(&reporter);
}
