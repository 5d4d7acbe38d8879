/* Runs independent tasks on all of the cores that this process may use. */
#pragma once

#include <stdint.h>

/* Calls task(context, i) for each i below count, and returns when all have. */
void ac_parallel_for(int64_t count, void (*task)(void *context, int64_t index), void *context);
