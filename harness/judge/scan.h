/* What can be said without a reference, of the elements that a sampled case does not judge. */
#pragma once

#include "harness/judge/gates.h"

/* On the rows that are not sampled, O, LSE and dQ must be finite unless they could overflow, and dQ
 * must be zero where dO is. */
void ac_scan_other_rows(ac_measure *m, const ac_inputs *inputs, ac_tensor_id tensor, const float *x,
                        float empty_lse);

/* The same, for all of a gradient that sums over the queries. */
void ac_scan_sums(ac_measure *m, const ac_inputs *inputs, ac_tensor_id tensor, const float *x);
