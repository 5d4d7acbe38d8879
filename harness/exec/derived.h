/* The tensors that a kernel is given and a case does not hold: the new keys and values of an
 * append, and the two states of a merge. */
#pragma once

#include "cases/inputs.h"
#include "reference/budget/accuracy.h"

/* In a new array, in logical order. A state's LSE is given as the kernel would write it. */
float *ac_derived_tensor(const ac_inputs *inputs, ac_tensor_id tensor, ac_lse_style lse);

/* What the case's padding holds in this dtype, which may be NaN. */
float ac_derived_padding(const ac_case *c, ac_dtype dtype);
