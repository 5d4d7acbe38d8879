#include "reference/budget/precision.h"

static uint32_t habits_of(const ac_case *c, const ac_precision *precision, uint32_t declared) {
    uint32_t habits = 0;
    for (const ac_habit *habit = ac_habits; habit->name; habit++)
        habits |= habit->applies(precision->compute) || habit->applies(precision->weights)
                      ? declared & habit->bit
                      : 0;
    /* Those are of fp32 products, which a narrower P rules out. */
    if (precision->weights != AC_FP32)
        habits &= ~(AC_HABIT_TF32 | AC_HABIT_BF16_PRODUCTS | AC_HABIT_3XTF32);
    const uint32_t idle =
        (c->softcap ? 0 : AC_HABIT_APPROX_TANH) | (c->sinks ? 0 : AC_HABIT_SINKS16) |
        (c->dropout ? 0 : AC_HABIT_DROPOUT16) | (c->hq > c->hkv ? 0 : AC_HABIT_GQA16);
    return habits & ~idle;
}

/* An A100 truncates each product 24 bits below the accumulator, and the sum to 23 bits after every
 * 4 or 8 products. So each term loses up to 1.25 * 2^-25 of the accumulator's binade, and as a sum
 * grows from zero that binade averages at most 3/8 of the total. Later units lose less. No unit
 * truncates true fp32 products, so there only the sum is truncated, every 16 terms. */
static double sum_loss_of(ac_dtype compute, uint32_t habits) {
    if (habits & AC_HABIT_3XTF32)
        return 3 * 0x1p-26;
    const bool on_unit = compute != AC_FP32 || habits & (AC_HABIT_TF32 | AC_HABIT_BF16_PRODUCTS);
    return on_unit ? 0x1p-26 : 0x1p-28;
}

static ac_matmul_format matmul_format_of(const ac_precision *precision, bool unscaled_p) {
    const ac_dtype compute = precision->weights;
    const uint32_t habits = precision->habits;
    ac_matmul_format o = {.format = *ac_dtype_format(compute),
                          .toward_zero = ac_precision_truncates(precision, compute),
                          .p_scale = 1,
                          .sum_loss = sum_loss_of(compute, habits)};
    if (habits & (AC_HABIT_TF32 | AC_HABIT_BF16_PRODUCTS)) {
        o.narrowed = true;
        o.may_truncate = !(habits & AC_HABIT_BF16_PRODUCTS) || habits & AC_HABIT_TRUNCATES;
        o.format.fraction_bits = habits & AC_HABIT_BF16_PRODUCTS ? 7 : 10;
        o.operand_unit = ldexp(1, -o.format.fraction_bits - 1);
    } else if (habits & AC_HABIT_3XTF32) {
        /* What tf32 leaves of an operand is cut to tf32 too, and the product of two such is lost.
         */
        o.may_truncate = true;
        o.operand_unit = 0x1p-22;
    }
    if (habits & AC_HABIT_FLUSH16)
        o.flush_below = ac_dtype_min_normal(compute);
    if (habits & AC_HABIT_SHORT_SUM)
        o.short_step = 0x1p-14;
    /* 2^7 is the largest power of two that every fp8 format holds. */
    if (ac_dtype_is_narrow(compute))
        o.p_scale = habits & AC_HABIT_DEFERRED || unscaled_p
                        ? 0x1p-1
                        : fmin(0x1p7, ac_format_binade(&o.format, o.format.max));
    o.unit = ldexp(1, -o.format.fraction_bits - 1);
    return o;
}

/* Whether a cache's real values may be ones that the matrix unit's format lacks. A unit that takes
 * fp8 leaves the descales until afterwards. */
static bool decoding_rounds(const ac_case *c, ac_tensor_id operand, ac_dtype compute) {
    const ac_dtype stored = ac_tensor_dtype(c, operand);
    const bool scaled = c->kvscale || c->kvzero || (c->descale && !ac_dtype_is_fp8(compute));
    return operand != AC_Q && compute != AC_FP32 &&
           (!ac_dtype_holds(compute, stored) || (scaled && ac_dtype_is_narrow(stored)));
}

/* No kernel holds them in fp8. One that takes fp32 and multiplies P in 16 bits may do so there. */
static ac_dtype partial_sums_of(ac_dtype compute, ac_dtype weights) {
    if (ac_dtype_is_fp8(compute))
        return AC_BF16;
    return compute == AC_FP32 && !ac_dtype_is_narrow(weights) ? weights : compute;
}

ac_precision ac_precision_of(const ac_case *c, const ac_accuracy *accuracy) {
    const ac_dtype compute = ac_tensor_dtype(c, AC_Q);
    const ac_quantizer *of_p = &accuracy->quantized[AC_QUANTIZED_P];
    const bool narrows_p = of_p->on && !ac_dtype_holds(of_p->format, compute);
    const ac_dtype weights = narrows_p ? of_p->format : compute;
    /* Nearly all of a normalised P would underflow in 8 bits. */
    ac_precision precision = {.compute = compute,
                              .weights = weights,
                              .quantizes = ac_quantizers_any(accuracy->quantized),
                              .partial_sums = partial_sums_of(compute, weights),
                              .p_unnormalised = ac_dtype_is_narrow(weights)};
    precision.habits = habits_of(c, &precision, accuracy->habits);
    precision.matmul = matmul_format_of(&precision, of_p->on && !of_p->tokens);
    AC_FOR_LISTED (operand, AC_Q, AC_K, AC_V) {
        const bool decodes =
            accuracy->level[AC_FORWARD] >= AC_CLASS_FLASH && decoding_rounds(c, operand, compute);
        precision.declared[operand] = accuracy->quantized[operand].on;
        precision.operands[operand] = precision.declared[operand]
                                          ? accuracy->quantized[operand]
                                          : (ac_quantizer){.on = decodes, .format = compute};
    }
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS)
        precision.stored[tensor] = ac_tensor_dtype(c, tensor);
    if (precision.habits & AC_HABIT_SINKS16)
        precision.stored[AC_DSINK] = precision.partial_sums;
    return precision;
}
