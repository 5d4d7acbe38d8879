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

const char *ac_setting(const char *option, const char *variable) {
    const char *value = option ? option : g_getenv(variable);
    return value && *value ? value : NULL;
}
