#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

bool ac_parse_choice(const char *word, const char *const *choices, int *index, GError **error) {
    for (int i = 0; choices[i]; i++) {
        if (!g_ascii_strcasecmp(word, choices[i])) {
            *index = i;
            return true;
        }
    }
    g_autofree char *list = g_strjoinv(", ", (char **)choices);
    return ac_fail(error, AC_EXIT_USAGE, "'%s' is not one of: %s", word, list);
}

bool ac_parse_integer(const char *text, int64_t min, int64_t max, int64_t *value, GError **error) {
    return g_ascii_string_to_signed(text, 10, min, max, value, NULL) ||
           ac_fail(error, AC_EXIT_USAGE, "'%s' is not a whole number from %" PRId64 " to %" PRId64,
                   text, min, max);
}

bool ac_parse_real(const char *text, double *value, GError **error) {
    char *end = NULL;
    *value = g_ascii_strtod(text, &end);
    return (end != text && !*end) || ac_fail(error, AC_EXIT_USAGE, "'%s' is not a number", text);
}

void ac_append_real(GString *text, double x) {
    char digits[G_ASCII_DTOSTR_BUF_SIZE];
    /* Six digits keep a number such as 5000 out of exponent form. */
    for (int precision = 6; precision <= 17; precision++) {
        char format[8];
        g_snprintf(format, sizeof format, "%%.%dg", precision);
        if (g_ascii_strtod(g_ascii_formatd(digits, sizeof digits, format, x), NULL) == x)
            break;
    }
    g_string_append(text, digits);
}

void ac_append_shell_word(GString *line, const char *word) {
    const bool plain = *word && !word[strspn(word, G_CSET_a_2_z G_CSET_A_2_Z "0123456789_-+=.,:/")];
    g_autofree char *quoted = plain ? g_strdup(word) : g_shell_quote(word);
    g_string_append_printf(line, " %s", quoted);
}

char *ac_printable(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *clean = g_string_new(NULL);
    bool line_is_blank = true;
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        const gunichar c = g_utf8_get_char(at);
        /* The joiners are part of ordinary words in some scripts, and of emoji. */
        const bool kept = g_unichar_isprint(c) || c == '\n' || c == 0x200C || c == 0x200D;
        /* GitHub Actions obeys a line that begins with ::, even after spaces. */
        if (line_is_blank && g_str_has_prefix(at, "::"))
            g_string_append_c(clean, '\\');
        line_is_blank = c == '\n' || (line_is_blank && g_unichar_isspace(c));
        g_string_append_unichar(clean, kept ? c : 0xFFFD);
    }
    /* It obeys the first of these anywhere in a line, and Azure Pipelines the second. */
    g_string_replace(clean, "##[", "##\\[", 0);
    g_string_replace(clean, "##vso[", "##vso\\[", 0);
    return g_string_free(clean, FALSE);
}

const char *ac_setting(const char *option, const char *variable) {
    const char *value = option ? option : g_getenv(variable);
    return value && *value ? value : NULL;
}
