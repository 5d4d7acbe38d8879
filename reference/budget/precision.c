#include "reference/budget/precision.h"

static ac_matmul_format matmul_format_of(ac_dtype compute, uint32_t declared) {
    uint32_t habits = 0;
    for (const ac_habit *habit = ac_habits; habit->name; habit++)
        habits |= habit->applies(compute) ? declared & habit->bit : 0;

    ac_matmul_format o = {.format = *ac_dtype_format(compute), .p_scale = 1, .sum_step = 0x1p-24};
    if (habits & (AC_HABIT_TF32 | AC_HABIT_BF16_PRODUCTS)) {
        o.narrowed = true;
        o.may_truncate = !(habits & AC_HABIT_BF16_PRODUCTS);
        o.format.fraction_bits = o.may_truncate ? 10 : 7;
    }
    if (habits & AC_HABIT_FLUSH16)
        o.flush_below = ac_dtype_min_normal(compute);
    if (habits & AC_HABIT_SHORT_SUM)
        o.sum_step = 0x1p-14;
    /* 2^7 is the largest power of two that every fp8 format holds. */
    if (ac_dtype_is_fp8(compute))
        o.p_scale = habits & AC_HABIT_DEFERRED ? 0x1p-1 : 0x1p7;
    o.unit = ldexp(1, -o.format.fraction_bits - 1);
    return o;
}

ac_precision ac_precision_of(const ac_case *c, const ac_accuracy *accuracy) {
    const ac_dtype compute = ac_tensor_dtype(c, AC_Q);
    const bool fp8 = ac_dtype_is_fp8(compute);
    /* No kernel holds partial sums in fp8, and nearly all of a normalised P would underflow in it.
     */
    ac_precision precision = {.compute = compute,
                              .partial_sums = fp8 ? AC_BF16 : compute,
                              .p_unnormalised = fp8,
                              .matmul = matmul_format_of(compute, accuracy->habits)};
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS)
        precision.stored[tensor] = ac_tensor_dtype(c, tensor);
    return precision;
}
