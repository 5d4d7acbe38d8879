/* Runs independent tasks on all of the cores that this process may use. */
#pragma once

#include <stdint.h>

/* The cores of the affinity mask, or the cgroup's CPU quota if that is less, divided among
 * $ATTNCHECK_JOBS and rounded up. Up to 64: Debian's OpenBLAS has buffers for no more callers at
 * once. */
int ac_parallel_threads(void);

/* Calls task(context, i) for each i below count, and returns when all have. OpenMP code that a task
 * calls runs on that task's thread alone. */
void ac_parallel_for(int64_t count, void (*task)(void *context, int64_t index), void *context);
