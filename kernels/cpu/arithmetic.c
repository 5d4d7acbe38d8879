/* Rounding and matrix products, with the habits of the hardware that the options stand in for. */
#include "cpu.h"

#include <cblas.h>

uint32_t cpu_habits(const cpu_options *o, const ac_problem *problem) {
    const uint32_t constants =
        (o->scale16 ? AC_HABIT_SCALE16 : 0) | (o->sinks16 ? AC_HABIT_SINKS16 : 0);
    if (cpu_is_fp8(problem))
        return constants | (o->truncate ? AC_HABIT_SHORT_SUM : 0) |
               (o->defer ? AC_HABIT_DEFERRED : 0);
    if (problem->q->dtype == AC_FP32)
        return o->bf16_products ? AC_HABIT_BF16_PRODUCTS : o->tf32 ? AC_HABIT_TF32 : 0;
    return constants | (problem->q->dtype == AC_FP16 && o->flush16 ? AC_HABIT_FLUSH16 : 0);
}

/* Keeps this many bits of the fraction, and drops the rest. */
static float cut(float x, int bits) {
    return ac_from_bits(ac_to_bits(x) & UINT32_MAX << (23 - bits));
}

void cpu_narrow(const cpu_head *head, float *x, int64_t count) {
    const uint32_t habits = cpu_habits(&head->cpu->options, head->problem);
    for (int64_t n = 0; habits & AC_HABIT_FLUSH16 && n < count; n++)
        x[n] = fabsf(x[n]) < 0x1p-14F ? 0 : x[n];
    for (int64_t n = 0; habits & AC_HABIT_TF32 && n < count; n++)
        x[n] = cut(x[n], 10);
    for (int64_t n = 0; habits & AC_HABIT_BF16_PRODUCTS && n < count; n++)
        x[n] = ac_round(AC_BF16, x[n]);
}

void cpu_round_to_input(const cpu_head *head, float *x, int64_t count) {
    const ac_dtype dtype = head->problem->q->dtype;
    for (int64_t n = 0; dtype != AC_FP32 && n < count; n++)
        x[n] = ac_round(dtype, x[n]);
}

void cpu_round(const cpu_head *head, float *x, int64_t count) {
    cpu_round_to_input(head, x, count);
    cpu_narrow(head, x, count);
}

/* c = terms [first, first + count) of a @ b, + beta c */
static void multiply_part(cpu_order order, int64_t m, int64_t n, int64_t k, const float *a,
                          const float *b, float beta, float *c, int64_t first, int64_t count) {
    const bool flip_a = order == CPU_TRANSPOSE_A, flip_b = order == CPU_TRANSPOSE_B;
    cblas_sgemm(CblasRowMajor, flip_a ? CblasTrans : CblasNoTrans,
                flip_b ? CblasTrans : CblasNoTrans, (int)m, (int)n, (int)count, 1,
                a + first * (flip_a ? m : 1), (int)(flip_a ? m : k), b + first * (flip_b ? 1 : n),
                (int)(flip_b ? k : n), beta, c, (int)n);
}

void cpu_multiply(const cpu_head *head, cpu_order order, int64_t m, int64_t n, int64_t k,
                  const float *a, const float *b, float beta, float *c) {
    if (!head->cpu->options.truncate) {
        multiply_part(order, m, n, k, a, b, beta, c, 0, k);
        return;
    }
    /* A matrix unit adds 16 products at a time, and truncates the sum. */
    const int bits = cpu_is_fp8(head->problem) ? 13 : 23;
    if (beta == 0)
        memset(c, 0, (size_t)(m * n) * sizeof *c);
    for (int64_t first = 0; first < k; first += 16) {
        multiply_part(order, m, n, k, a, b, 0, head->spare, first, cpu_min(16, k - first));
        for (int64_t at = 0; at < m * n; at++) {
            const double exact = (double)c[at] + head->spare[at];
            const float nearest = (float)exact;
            c[at] = cut(ac_from_bits(ac_to_bits(nearest) - (fabsf(nearest) > fabs(exact))), bits);
        }
    }
}
