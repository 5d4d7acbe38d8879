/* Goes through the blocks of a case, in parallel. */
#pragma once

#include "reference/work.h"

/* Gives the truth the values and sigmas of each output that has a row for each token. `tallies` is
 * by ac_side. */
void ac_sweep_all(ac_sweeper *sweeper, const ac_truth_request *request, ac_truth *truth,
                  ac_tally *tallies);

/* The sigma of one element of such an output, from only the blocks that it depends on. */
double ac_sweep_element(ac_sweeper *sweeper, ac_tensor_id tensor, size_t at);

/* About the most memory that the blocks take. */
double ac_sweep_bytes(const ac_case *c);
