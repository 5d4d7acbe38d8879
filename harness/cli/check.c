#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/session/saved_outputs.h"

typedef struct {
    const char *program;
    ac_reporter *reporter;
    const ac_declaration *declared;
    ac_reading how;
    bool sample;
    char **files;
} request;

static void judge_files(void *context, GError **error) {
    const request *r = context;
    ac_reporter_begin(r->reporter, NULL, NULL, g_strv_length(r->files));
    /* One bad file does not cost the others their verdicts. */
    for (char **path = r->files; *path; path++) {
        ac_reporter_next(r->reporter, *path);
        if (!ac_saved_outputs_judge(r->program, r->reporter, r->declared, r->how, r->sample, *path,
                                    error))
            ac_reporter_trouble(r->reporter, error);
    }
}

ac_exit ac_command_check(ac_cli *cli, GError **error) {
    g_auto(ac_reporter) reporter = ac_terminal_reporter();
    reporter.verbose = TRUE;
    g_auto(ac_cache_options) goldens = {0};
    g_auto(ac_declaration) declared = {0};
    g_auto(GStrv) files = NULL;
    g_autofree char *python = NULL, *keys = NULL;
    gboolean sample = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("sample", NONE, &sample, NULL, "Judge only some 256 query rows of each head"),
        AC_KEYS_OPTION(&keys),
        AC_OPTION("python", FILENAME, &python, "PATH",
                  "The interpreter that reads such files ($ATTNCHECK_PYTHON, or python3)"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_declaration_add_options(&declared, options);
    ac_reporter_add_options(&reporter, &goldens, options);
    if (!ac_cli_parse(cli, options, &files, error) ||
        !ac_declaration_apply(&declared, &(ac_verdict){0}, error))
        return AC_EXIT_USAGE;
    if (!files) {
        ac_fail(error, AC_EXIT_USAGE,
                "give at least one HDF5 file to check, or a .safetensors, .npz or .pt file");
        return AC_EXIT_USAGE;
    }
    if (!ac_reporter_apply_options(&reporter, &goldens, error))
        return AC_EXIT_USAGE;
    return ac_terminal_report(
        &reporter, ac_recording_run("check", cli->command_line), judge_files,
        &(request){cli->program, &reporter, &declared, {python, keys}, sample, files}, error);
}
