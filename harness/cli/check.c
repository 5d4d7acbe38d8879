#include "base/text.h"
#include "golden/capture.h"
#include "harness/cli/claims.h"
#include "harness/cli/judging.h"

static json_t *repro(const ac_cli *cli, const ac_claims *c, const char *path) {
    g_autoptr(GString) line = g_string_new(NULL);
    ac_append_shell_word(line, cli->program);
    ac_append_shell_word(g_string_append(line, " check"), path);
    ac_claims_describe(c, line);
    return ac_json_text(line->str + 1);
}

/* Mistakes in saving a file that would otherwise look like the kernel's. */
static const char *note(const ac_inputs *inputs, const ac_verdict *verdict) {
    if (inputs->generated)
        return "the file has no /inputs, so they were made from its case";
    if (verdict->status == AC_FAILED && inputs->c.hkv > inputs->c.skv)
        return "there are more heads than keys: were the tensors saved as [batch, sequence, head, "
               "dim]?";
    return NULL;
}

static bool check_file(const ac_cli *cli, ac_judging *judging, const ac_claims *c, const char *path,
                       GError **error) {
    g_auto(ac_capture) capture;
    if (!ac_capture_read(&capture, path, true, error))
        return false;
    g_auto(ac_verdict) verdict = {.accuracy = capture.accuracy, .lse = capture.lse};
    ac_claims_apply(c, &verdict, NULL);
    if (!ac_judging_judge(judging, &verdict, &capture.inputs, &capture.outputs, error))
        return ac_fail_in(error, "%s", path);
    g_autoptr(json_t) record = ac_recording_case(&capture.inputs, &verdict, NULL);
    ac_recording_add_file(record, path, &capture);
    json_object_set_new(record, "note", ac_json_text(note(&capture.inputs, &verdict)));
    json_object_set_new(record, "repro", repro(cli, c, path));
    return ac_judging_report(judging, record, error);
}

ac_exit ac_command_check(ac_cli *cli, GError **error) {
    g_auto(ac_judging) judging = {.verbose = TRUE};
    g_auto(ac_claims) c = {0};
    g_auto(GStrv) files = NULL;
    g_autoptr(GOptionContext) options = ac_cli_options(cli, (GOptionEntry[]){{0}});
    ac_claims_add_options(&c, options);
    ac_judging_add_options(&judging, options);
    if (!ac_cli_parse(cli, options, &files, error) || !ac_claims_apply(&c, &(ac_verdict){0}, error))
        return AC_EXIT_USAGE;
    if (!files) {
        ac_fail(error, AC_EXIT_USAGE, "give at least one HDF5 file to check");
        return AC_EXIT_USAGE;
    }
    if (!ac_judging_prepare(&judging, error) ||
        !ac_judging_begin(&judging, ac_recording_run("check", cli->command_line, NULL),
                          g_strv_length(files), error))
        return AC_EXIT_USAGE;

    /* One bad file does not cost the others their verdicts. */
    for (char **path = files; *path && judging.trouble != AC_EXIT_INTERRUPTED; path++)
        if (!ac_judging_next(&judging, *path, error) ||
            !check_file(cli, &judging, &c, *path, error))
            ac_judging_trouble(&judging, error);
    return ac_judging_finish(&judging);
}
