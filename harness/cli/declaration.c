#include "harness/cli/declaration.h"

#include "base/text.h"

static const char *habits_help(void) {
    g_autoptr(GString) text = g_string_new("Any of ");
    for (const ac_habit *habit = ac_habits; habit->name; habit++)
        g_string_append_printf(text, "%s%s",
                               habit == ac_habits ? ""
                               : habit[1].name    ? ", "
                                                  : " and ",
                               habit->name);
    return g_intern_string(text->str);
}

void ac_declaration_add_options(ac_declaration *c, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("accuracy", FILENAME, &c->classes, "CLASS[:CLASS]",
                  "exact, flash (the default), prescaled or eager; or forward:backward"),
        AC_OPTION("partials", FILENAME, &c->partials, "N[:N]",
                  "Partial sums held in the input dtype (0); or forward:backward"),
        AC_OPTION("habits", FILENAME, &c->habits, "NAME,...", habits_help()),
        AC_OPTION("lse-base", FILENAME, &c->lse_base, "BASE", "e (the default) or 2"),
        AC_OPTION("empty-lse", FILENAME, &c->empty_lse, "VALUE",
                  "What the kernel writes as the LSE of a row with no keys (-inf)"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
}

void ac_declaration_clear(ac_declaration *c) {
    g_free(c->classes);
    g_free(c->partials);
    g_free(c->habits);
    g_free(c->lse_base);
    g_free(c->empty_lse);
}

bool ac_declaration_apply(const ac_declaration *c, ac_verdict *verdict, GError **error) {
    return ac_accuracy_parse(&verdict->accuracy, c->classes, c->partials, c->habits, error) &&
           ac_lse_style_parse(&verdict->lse, c->lse_base, c->empty_lse, error);
}

void ac_declaration_describe(const ac_declaration *c, GString *line) {
    const char *flags[][2] = {{"--accuracy", c->classes},
                              {"--partials", c->partials},
                              {"--habits", c->habits},
                              {"--lse-base", c->lse_base},
                              {"--empty-lse", c->empty_lse}};
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        if (flags[i][1]) {
            ac_append_shell_word(line, flags[i][0]);
            ac_append_shell_word(line, flags[i][1]);
        }
    }
}
