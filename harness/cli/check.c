#include "base/text.h"
#include "golden/capture.h"
#include "harness/cli/judging.h"

typedef struct {
    char *classes, *partials, *habits, *lse_base, *empty_lse;
} claims;

static void claims_clear(claims *c) {
    g_free(c->classes);
    g_free(c->partials);
    g_free(c->habits);
    g_free(c->lse_base);
    g_free(c->empty_lse);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(claims, claims_clear)

/* A flag overrides what a file declares. */
static bool apply_claims(const claims *c, ac_verdict *verdict, GError **error) {
    return ac_accuracy_parse(&verdict->accuracy, c->classes, c->partials, c->habits, error) &&
           ac_lse_style_parse(&verdict->lse, c->lse_base, c->empty_lse, error);
}

static json_t *repro(const ac_cli *cli, const claims *c, const char *path) {
    const char *flags[][2] = {{"--accuracy", c->classes},
                              {"--partials", c->partials},
                              {"--habits", c->habits},
                              {"--lse-base", c->lse_base},
                              {"--empty-lse", c->empty_lse}};
    g_autoptr(GString) line = g_string_new(NULL);
    ac_append_shell_word(line, cli->program);
    ac_append_shell_word(g_string_append(line, " check"), path);
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        if (flags[i][1]) {
            ac_append_shell_word(line, flags[i][0]);
            ac_append_shell_word(line, flags[i][1]);
        }
    }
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

static bool check_file(const ac_cli *cli, ac_judging *judging, const claims *c, const char *path,
                       GError **error) {
    g_auto(ac_capture) capture;
    if (!ac_capture_read(&capture, path, true, error))
        return false;
    g_auto(ac_verdict) verdict = {.accuracy = capture.accuracy, .lse = capture.lse};
    apply_claims(c, &verdict, NULL);
    if (!ac_judging_judge(judging, &verdict, &capture.inputs, &capture.outputs, error))
        return ac_fail_in(error, "%s", path);
    g_autoptr(json_t) record = ac_recording_case(&capture.inputs, &verdict, NULL);
    json_object_set_new(record, "file", ac_json_text(path));
    json_object_set_new(record, "note", ac_json_text(note(&capture.inputs, &verdict)));
    json_object_set_new(record, "repro", repro(cli, c, path));
    return ac_judging_report(judging, record, error);
}

ac_exit ac_command_check(ac_cli *cli, GError **error) {
    g_auto(ac_judging) judging = {.verbose = TRUE};
    g_auto(claims) c = {0};
    g_auto(GStrv) files = NULL;
    const GOptionEntry entries[] = {
        AC_OPTION("accuracy", FILENAME, &c.classes, "CLASS[:CLASS]",
                  "exact, flash (the default), prescaled or eager; or forward:backward"),
        AC_OPTION("partials", FILENAME, &c.partials, "N[:N]",
                  "Partial sums held in the input dtype (0); or forward:backward"),
        AC_OPTION("habits", FILENAME, &c.habits, "NAME,...",
                  "Any of flush16, tf32, bf16-products, short-sum and deferred"),
        AC_OPTION("lse-base", FILENAME, &c.lse_base, "BASE", "e (the default) or 2"),
        AC_OPTION("empty-lse", FILENAME, &c.empty_lse, "VALUE",
                  "What the kernel writes as the LSE of a row with no keys (-inf)"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_judging_add_options(&judging, options);
    if (!ac_cli_parse(cli, options, &files, error) || !apply_claims(&c, &(ac_verdict){0}, error))
        return AC_EXIT_USAGE;
    if (!files) {
        ac_fail(error, AC_EXIT_USAGE, "give at least one HDF5 file to check");
        return AC_EXIT_USAGE;
    }
    if (!ac_judging_prepare(&judging, error) ||
        !ac_judging_begin(&judging, cli, "check", NULL, g_strv_length(files), error))
        return AC_EXIT_USAGE;

    /* One bad file does not cost the others their verdicts. */
    for (char **path = files; *path && judging.trouble != AC_EXIT_INTERRUPTED; path++)
        if (!ac_judging_next(&judging, *path, error) ||
            !check_file(cli, &judging, &c, *path, error))
            ac_judging_trouble(&judging, error);
    return ac_judging_finish(&judging);
}
