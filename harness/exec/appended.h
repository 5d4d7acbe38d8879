/* Checks a cache after a kernel has appended to it. */
#pragma once

#include "harness/exec/problem.h"

/* `elements` are those of the problem's tensor `index`, which is K or V, as the kernel left them.
 * Returns NULL if they are right, or else a phrase that says what it did, which the caller frees.
 */
char *ac_appended_fault(const ac_problem_spec *spec, int index, const ac_inputs *inputs,
                        const char *elements);
