/* Which outputs depend on the NaN that a case has in a live input. */
#pragma once

#include "cases/inputs.h"

/* Sets them to NaN, among exact values that were made with a zero in its place. */
void ac_nan_reach_mark(const ac_inputs *inputs, double *const *values);
