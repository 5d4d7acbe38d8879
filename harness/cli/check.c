#include "base/text.h"
#include "golden/capture.h"
#include "harness/cli/declaration.h"
#include "harness/cli/judging.h"

static json_t *repro(const ac_cli *cli, const ac_declaration *c, const char *path) {
    g_autoptr(GString) line = g_string_new(NULL);
    ac_append_shell_word(line, cli->program);
    ac_append_shell_word(g_string_append(line, " check"), path);
    ac_declaration_describe(c, line);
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

static bool check_file(const ac_cli *cli, ac_reporter *reporter, const ac_declaration *c,
                       const char *path, GError **error) {
    g_auto(ac_capture) capture;
    if (!ac_capture_read(&capture, path, true, error))
        return false;
    g_auto(ac_verdict) verdict = {.accuracy = capture.accuracy, .lse = capture.lse};
    ac_declaration_apply(c, &verdict, NULL);
    if (!ac_reporter_judge(reporter, &verdict, &capture.inputs, &capture.outputs, error))
        return ac_fail_in(error, "%s", path);
    g_autoptr(json_t) record = ac_recording_case(&capture.inputs, &verdict, NULL);
    ac_recording_add_file(record, path, &capture);
    json_object_set_new(record, "note", ac_json_text(note(&capture.inputs, &verdict)));
    json_object_set_new(record, "repro", repro(cli, c, path));
    return ac_reporter_report(reporter, record, error);
}

ac_exit ac_command_check(ac_cli *cli, GError **error) {
    g_auto(ac_reporter) reporter = {.verbose = TRUE};
    g_auto(ac_declaration) c = {0};
    g_auto(GStrv) files = NULL;
    g_autoptr(GOptionContext) options = ac_cli_options(cli, (GOptionEntry[]){{0}});
    ac_declaration_add_options(&c, options);
    ac_reporter_add_options(&reporter, options);
    if (!ac_cli_parse(cli, options, &files, error) ||
        !ac_declaration_apply(&c, &(ac_verdict){0}, error))
        return AC_EXIT_USAGE;
    if (!files) {
        ac_fail(error, AC_EXIT_USAGE, "give at least one HDF5 file to check");
        return AC_EXIT_USAGE;
    }
    if (!ac_reporter_prepare(&reporter, error) ||
        !ac_reporter_begin(&reporter, ac_recording_run("check", cli->command_line, NULL),
                           g_strv_length(files), error))
        return AC_EXIT_USAGE;

    /* One bad file does not cost the others their verdicts. */
    for (char **path = files; *path && reporter.trouble != AC_EXIT_INTERRUPTED; path++)
        if (!ac_reporter_next(&reporter, *path, error) ||
            !check_file(cli, &reporter, &c, *path, error))
            ac_reporter_trouble(&reporter, error);
    return ac_reporter_finish(&reporter);
}
