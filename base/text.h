/* Words and numbers as users type them. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* The position of `word` in a NULL-terminated list, in any letter case. The error lists them. */
bool ac_parse_choice(const char *word, const char *const *choices, int *index, GError **error);

bool ac_parse_integer(const char *text, int64_t min, int64_t max, int64_t *value, GError **error);

/* Any number that strtod reads, inf and nan included. */
bool ac_parse_real(const char *text, double *value, GError **error);

/* Appends the shortest text that reads back as exactly x. */
void ac_append_real(GString *text, double x);

/* Appends a space and the word, quoted if a shell would otherwise change it. */
void ac_append_shell_word(GString *line, const char *word);

/* Any bytes, as a new string that is safe to show in a terminal or a CI log. What is not printable
 * UTF-8 is replaced, and a backslash breaks up whatever a CI runner would take for a command. */
char *ac_printable(const char *text);

/* The option's value, or else the environment variable's; NULL if neither says anything. */
const char *ac_setting(const char *option, const char *variable);
