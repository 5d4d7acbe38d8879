/* What the unit tests share. */
#pragma once

#include "cases/inputs.h"

#include <criterion/criterion.h>

ac_case parsed(const char *id);
void generate(ac_inputs *inputs, const char *id);

/* The id of a small case that may use any feature. The caller frees it. */
char *random_id(GRand *random, int longest, int widest);

/* Asserts that there is an error whose message holds the text, and clears it. */
void expect_error(GError **error, const char *text);
