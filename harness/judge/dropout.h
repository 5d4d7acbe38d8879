/* Judges the dropout mask that a kernel reports having used. */
#pragma once

#include "cases/inputs.h"

/* NULL if it is a fair mask for the case's rate; otherwise a sentence, which the caller frees.
 * Entries that the kernel left unwritten become 0. */
char *ac_dropout_inspect(const ac_inputs *inputs, float *keep);
