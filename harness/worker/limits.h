/* Makes a kernel decline the problems that are outside its stated limits. It is done in the worker,
 * so that the limits hold too for the calls that a sharded strategy makes. */
#pragma once

#include "attncheck/kernel.h"

typedef struct {
    ac_kernel inner;
    ac_limits limits;
    char message[128];
} ac_limited;

/* The table must be open, and have limits. `limited` becomes its state. Returns NULL, or what is
 * wrong with the limits. */
const char *ac_limits_wrap(ac_kernel *table, ac_limited *limited);
