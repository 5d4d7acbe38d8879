/* Judges the dropout mask that a kernel reports having used. */
#pragma once

#include "cases/inputs.h"

/* NULL if it is a fair mask for the case's rate; otherwise a sentence, which the caller frees. */
char *ac_dropout_inspect(const ac_inputs *inputs, const float *keep);
