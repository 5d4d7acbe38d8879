/* Reads a kernel's own P against the right one. */
#pragma once

#include "harness/diagnose/diagnosis.h"

/* `weights` is P after dropout, in the search's pass, with a row of skv for each row of the scene's
 * O. Adds the accounts that hold on the scene's own inputs, and returns how much they say. If none
 * holds, and `remark` is given, it may set that to a new sentence on what the weights do show. */
ac_depth ac_read_weights(ac_search *s, const float *weights, char **remark);
