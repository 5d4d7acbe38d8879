#include "harness/session/declaration.h"

#include "base/text.h"

void ac_declaration_clear(ac_declaration *d) {
    g_free(d->classes);
    g_free(d->partials);
    g_free(d->habits);
    g_free(d->quantized);
    g_free(d->lse_base);
    g_free(d->empty_lse);
}

bool ac_declaration_apply(const ac_declaration *d, ac_verdict *verdict, GError **error) {
    return ac_accuracy_parse(&verdict->accuracy, d->classes, d->partials, d->habits, error) &&
           (!d->quantized ||
            ac_quantizers_parse(verdict->accuracy.quantized, d->quantized, error)) &&
           ac_lse_style_parse(&verdict->lse, d->lse_base, d->empty_lse, error);
}

void ac_declaration_describe(const ac_declaration *d, GString *line) {
    const char *flags[][2] = {{"--accuracy", d->classes},  {"--partials", d->partials},
                              {"--habits", d->habits},     {"--quantized", d->quantized},
                              {"--lse-base", d->lse_base}, {"--empty-lse", d->empty_lse}};
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        if (flags[i][1]) {
            ac_append_shell_word(line, flags[i][0]);
            ac_append_shell_word(line, flags[i][1]);
        }
    }
}
