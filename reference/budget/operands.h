/* What a kernel makes of Q, K or V if it quantizes it, or decodes a cache to a format that cannot
 * hold it. Each function gives a new array in the operand's shape, and in the loader's units. */
#pragma once

#include "cases/inputs.h"
#include "reference/budget/precision.h"

/* The standard deviation of each element's error, whatever scale near the usual one is used. */
float *ac_operand_deviations(const ac_inputs *inputs, const ac_precision *precision,
                             ac_tensor_id operand);

/* The elements, rounded in one of AC_OPERAND_WAYS ways. A decoded cache may be rounded after its
 * descale or before it; a declared block may have one of three scales. */
enum { AC_OPERAND_WAYS = 3 };
int ac_operand_ways(const ac_inputs *inputs, const ac_precision *precision, ac_tensor_id operand);
float *ac_operand_rounded(const ac_inputs *inputs, const ac_precision *precision,
                          ac_tensor_id operand, int way);
