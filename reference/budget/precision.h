/* The format that a kernel holds each quantity in. It follows from the case and the kernel's
 * declaration. The budget and the gates ask this, and never the case's `dtype` key. */
#pragma once

#include "reference/budget/accuracy.h"

/* What the operands of a matrix product are, and what its sum loses, once the hardware's habits are
 * applied. */
typedef struct {
    ac_format format;
    double unit;
    bool narrowed;       /* fp32 inputs are themselves rounded to it */
    double operand_unit; /* the roundoff that this, or three tf32 products, leaves in an operand */
    bool may_truncate;   /* that error may always be toward zero */
    bool toward_zero;    /* so may the conversion of P and dS */
    double flush_below;  /* magnitudes under this become zero */
    double p_scale;      /* the least that P is multiplied by before it is rounded */
    double sum_loss; /* what each term of an fp32 sum loses to truncation, relative to the total */
    double short_step; /* what each product of a short sum loses, relative to the sum so far */
} ac_matmul_format;

typedef struct {
    ac_dtype stored[AC_TENSOR_COUNT]; /* in memory, by tensor id */
    /* What the class lets it round to: a scaled Q or K, a decoded cache, and eager scores and dP.
     */
    ac_dtype compute;
    ac_dtype weights; /* and P and dS: the same, unless the kernel quantizes P */
    /* What Q, K and V may be rounded to: as it is declared, or else as a cache is decoded. */
    ac_quantizer operands[AC_V + 1];
    bool declared[AC_V + 1];
    bool quantizes;        /* it declares that of some operand, or of P */
    ac_dtype partial_sums; /* also that of a constant which a habit rounds */
    uint32_t habits;       /* those that are declared, and apply to this case */
    bool p_unnormalised;   /* P is only ever rounded before it is divided by its sum */
    ac_matmul_format matmul;
} ac_precision;

ac_precision ac_precision_of(const ac_case *c, const ac_accuracy *accuracy);

/* Whether a conversion to this dtype may round toward zero. */
static inline bool ac_precision_truncates(const ac_precision *precision, ac_dtype dtype) {
    return precision->habits & AC_HABIT_TRUNCATES && ac_dtype_format(dtype)->bytes == 2;
}

/* An input, as the matrix unit reads it. */
static inline double ac_matmul_round(const ac_matmul_format *matmul, double x) {
    const double rounded = ac_format_quantise(&matmul->format, x);
    return fabs(x) < matmul->flush_below ? 0 : rounded;
}

/* A value that the kernel has computed in fp32, once converted. Truncation takes it to be a last
 * bit short, since even a P that should be 1 often is, and then loses a whole step. */
static inline double ac_matmul_convert(const ac_matmul_format *matmul, double x) {
    const double cut = ac_format_truncate(&matmul->format, x * (1 - 0x1p-24));
    const double converted = matmul->toward_zero ? cut : ac_format_quantise(&matmul->format, x);
    return fabs(x) < matmul->flush_below ? 0 : converted;
}
