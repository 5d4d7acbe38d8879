/* The format that a kernel holds each quantity in. It follows from the case and the kernel's
 * declaration. The budget and the gates ask this, and never the case's `dtype` key. */
#pragma once

#include "reference/budget/accuracy.h"

/* What the operands of a matrix product are, once the hardware's habits are applied. */
typedef struct {
    ac_format format;
    double unit;
    bool narrowed;      /* fp32 inputs are themselves rounded to it */
    bool may_truncate;  /* ... or truncated */
    double flush_below; /* magnitudes under this become zero */
    double p_scale;     /* the least that P is multiplied by before it is rounded */
    double sum_step;    /* the mean relative loss of one step of a matrix unit's sum */
} ac_matmul_format;

typedef struct {
    ac_dtype stored[AC_TENSOR_COUNT]; /* in memory, by tensor id */
    /* What the class lets it round to: P and dS, a scaled Q or K, and eager scores and dP. */
    ac_dtype compute;
    ac_dtype partial_sums;
    bool p_unnormalised; /* P is only ever rounded before it is divided by its sum */
    ac_matmul_format matmul;
} ac_precision;

ac_precision ac_precision_of(const ac_case *c, const ac_accuracy *accuracy);

static inline double ac_matmul_round(const ac_matmul_format *matmul, double x) {
    const double rounded = ac_format_quantise(&matmul->format, x);
    return fabs(x) < matmul->flush_below ? 0 : rounded;
}
