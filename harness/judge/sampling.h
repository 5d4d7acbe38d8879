/* Judging some rows of outputs whose case does not ask for that itself. */
#pragma once

#include "cases/inputs.h"

/* Makes the case ac_rows_sampled_case. If that changes it, this also
 * takes out the outputs that those rows cannot judge: gradients that sum over all of the queries.
 * Both arguments are the caller's own copies, and no tensor is changed or freed. */
bool ac_sampling_apply(ac_inputs *inputs, ac_tensors *outputs, GError **error);
