/* The golden of a sampled case, which holds the chosen rows of some heads, and some of their keys.
 * It is for other programs: a verdict computes every head and key for itself. */
#pragma once

#include "golden/golden.h"

/* `inputs` need not hold Q, K, V and dO. */
bool ac_sampled_golden_make(ac_golden *golden, const ac_inputs *inputs, GError **error);

/* About the most memory that it takes. */
double ac_sampled_golden_bytes(const ac_case *c);

void ac_sampled_golden_put_index(ac_h5_writer *w, const ac_golden *golden);
