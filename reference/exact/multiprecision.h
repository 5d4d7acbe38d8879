/* The slow reference: the definition of attention, one query at a time, in MPFR at 128 bits.
 * It shares no code with the float64 reference, which it is there to check. */
#pragma once

#include "cases/inputs.h"

/* Writes each output of the case that has an array in `values`, which is indexed by tensor id. */
void ac_mpfr_attend(const ac_inputs *inputs, double *const *values);

/* O, LSE and, if the case has gradients, dQ of one query, given by its flat row in Q. */
void ac_mpfr_attend_row(const ac_inputs *inputs, int64_t row, double *o, double *lse, double *dq);

/* The multiply-adds that ac_mpfr_attend_row would take. */
int64_t ac_mpfr_row_cost(const ac_inputs *inputs, int64_t row);

/* The derivative of sum(dO * O) by one input element, as a central difference of the forward pass
 * alone. It is what the formulas for the gradients are tested against. */
double ac_mpfr_finite_difference(const ac_inputs *inputs, ac_tensor_id tensor, size_t position);
