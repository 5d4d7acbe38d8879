/* Scales and zero points, which turn the stored elements of Q, K and V into real values. */
#pragma once

#include "cases/fill.h"
#include "cases/tensors.h"

/* An operand's own, each of which may be AC_NO_TENSOR. */
typedef struct {
    ac_tensor_id descale, scale, zero, head_zero;
} ac_scaling_ids;

ac_scaling_ids ac_scaling_ids_of(ac_tensor_id operand);

/* Of one row: element e is really (x[e] - zero[e / block] - head_zero) * scale[e / block] *
 * descale. The arrays are NULL where the operand has none. */
typedef struct {
    double descale, head_zero;
    const float *scale, *zero;
    int64_t block;
} ac_row_scaling;

/* Rows are counted through the whole operand. */
ac_row_scaling ac_scaling_of_row(const ac_case *c, const ac_tensors *tensors, ac_tensor_id operand,
                                 int64_t row);

/* Whether it needs more than one factor for each head. */
bool ac_scaling_is_fine(const ac_tensors *tensors, ac_tensor_id operand);

/* The power of two that the case's keys multiply an operand's fill by. */
double ac_scaling_gain(const ac_case *c, ac_tensor_id operand);

/* Makes the row that the point is in, of a scale or a zero point. It follows the fill of its
 * operand, as a cache's writer would have it, and needs the tensors before it in the table. */
void ac_scaling_generate_row(const ac_case *c, const ac_tensors *tensors, const ac_fill_point *at,
                             float *out);
