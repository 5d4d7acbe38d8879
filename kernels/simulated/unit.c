/* Doubles hold every product and every sum on a unit's grid exactly, so each rounding here is one
 * that the hardware makes. */
#include "unit.h"

#include "simd.h"

#include <attncheck/kernel.h>

const matrix_unit matrix_units[] = {
    {"a100", "tf32", UNIT_FUSED, 4, 24, 23, 0x1p-126},
    {"a100", "fp16", UNIT_FUSED, 8, 24, 23, 0x1p-14},
    {"a100", "bf16", UNIT_FUSED, 8, 24, 23, 0x1p-126},
    {"h100", "tf32", UNIT_FUSED, 8, 25, 23, 0x1p-126},
    {"h100", "fp16", UNIT_FUSED, 16, 25, 23, 0x1p-14},
    {"h100", "bf16", UNIT_FUSED, 16, 25, 23, 0x1p-126},
    {"h100", "e4m3", UNIT_FUSED, 32, 13, 13, 0x1p-6},
    {"h100", "e5m2", UNIT_FUSED, 32, 13, 13, 0x1p-14},
    {"b200", "tf32", UNIT_FUSED, 8, 25, 23, 0x1p-126},
    {"b200", "fp16", UNIT_FUSED, 16, 25, 23, 0x1p-14},
    {"b200", "bf16", UNIT_FUSED, 16, 25, 23, 0x1p-126},
    {"b200", "e4m3", UNIT_FUSED, 32, 25, 23, 0x1p-6},
    {"b200", "e5m2", UNIT_FUSED, 32, 25, 23, 0x1p-14},
    {"mi200", "fp32", UNIT_FMA, 1, 0, 23, 0x1p-126},
    {"mi200", "fp16", UNIT_PAIRWISE, 4, 0, 23, 0x1p-14},
    {"mi200", "bf16", UNIT_PAIRWISE, 4, 0, 23, 0x1p-126},
    {"mi200", "bf16-pairs", UNIT_PAIRWISE, 2, 0, 23, 0x1p-126},
    {"mi300", "fp32", UNIT_FMA, 1, 0, 23, 0x1p-126},
    {"mi300", "tf32", UNIT_TWO_STAGE, 4, 24, 23, 0x1p-126},
    {"mi300", "fp16", UNIT_TWO_STAGE, 8, 24, 23, 0x1p-14},
    {"mi300", "bf16", UNIT_TWO_STAGE, 8, 24, 23, 0x1p-126},
    {"mi300", "e4m3fnuz", UNIT_TWO_HALVES, 16, 24, 23, 0x1p-7},
    {"mi300", "e5m2fnuz", UNIT_TWO_HALVES, 16, 24, 23, 0x1p-15},
    {0},
};

const matrix_unit *unit_find(const char *gpu, const char *operands) {
    for (const matrix_unit *unit = matrix_units; unit->gpu; unit++)
        if (!strcmp(unit->gpu, gpu) && !strcmp(unit->operands, operands))
            return unit;
    return NULL;
}

enum { MOST_PRODUCTS = 32, STRIP = 32 };

#define FP32_LEAST_NORMAL 0x1p-126

/* One block of a row of a, against the same block of a strip of b's columns. Each operand comes
 * with its binade, which is 2 to the power of its exponent field, or 0 for a zero. */
typedef struct {
    _Alignas(64) double b[MOST_PRODUCTS][STRIP];
    double b_binade[MOST_PRODUCTS][STRIP];
    double a[MOST_PRODUCTS], a_binade[MOST_PRODUCTS];
    int count;
} block;

SIMD_INLINE double larger(double x, double y) {
    return x > y ? x : y;
}

/* An infinity or a NaN gets a finite binade, so that it passes through the sums as itself. */
SIMD_INLINE double binade_of(double x, double least_normal) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= UINT64_C(0x7FF) << 52;
    memcpy(&x, &bits, sizeof x);
    return larger(x < 0x1p260 ? x : 0x1p260, least_normal);
}

SIMD_INLINE double operand_binade(double x, double least_normal) {
    return x != 0 ? binade_of(x, least_normal) : 0;
}

SIMD_INLINE double round_down(double x, double step) {
    return floor(x / step) * step;
}

/* Raises `top` to the largest binade of the products first, first + step, ..., and sums them with
 * each truncated to a multiple of top * fraction. A product's binade is that of its operands'
 * exponents added, without normalising. */
SIMD_INLINE void sum_on_grid(const block *x, int first, int step, double fraction, double *top,
                             double *sum) {
    for (int n = first; n < x->count; n += step)
        for (int j = 0; j < STRIP; j++)
            top[j] = larger(top[j], x->a_binade[n] * x->b_binade[n][j]);
    double inverse[STRIP], steps[STRIP] = {0};
    for (int j = 0; j < STRIP; j++)
        inverse[j] = 1 / (top[j] * fraction);
    for (int n = first; n < x->count; n += step)
        for (int j = 0; j < STRIP; j++)
            steps[j] += trunc(x->a[n] * x->b[n][j] * inverse[j]);
    for (int j = 0; j < STRIP; j++)
        sum[j] = (steps[j] + trunc(sum[j] * inverse[j])) * (top[j] * fraction);
}

SIMD_CLONES static void add_fused(const matrix_unit *unit, const block *x, float *c) {
    const double kept = 1 / (double)(1 << unit->kept_bits),
                 result = 1 / (double)(1 << unit->result_bits);
    double top[STRIP], sum[STRIP];
    for (int j = 0; j < STRIP; j++) {
        sum[j] = c[j];
        /* A zero still has an exponent, a little under fp32's least. */
        top[j] = larger(operand_binade(c[j], FP32_LEAST_NORMAL), 0x1p-108 * kept);
    }
    sum_on_grid(x, 0, 1, kept, top, sum);
    for (int j = 0; j < STRIP; j++) {
        const double step = binade_of(sum[j], FP32_LEAST_NORMAL) * result;
        c[j] = (float)(trunc(sum[j] / step) * step) + 0.0F;
    }
}

/* MI300's second stage. Each operand of the sum, and then the sum, is rounded toward minus infinity
 * with a few guard bits, and that is rounded to nearest. */
SIMD_INLINE float add_accumulator(double dot, double dot_binade, double c) {
    const double top = larger(dot_binade, binade_of(c, FP32_LEAST_NORMAL));
    const double sum = round_down(dot, top * 0x1p-32) + round_down(c, top * 0x1p-24);
    return (float)round_down(sum, binade_of(sum, FP32_LEAST_NORMAL) * 0x1p-31);
}

/* Below the binade of any product. */
#define NO_BINADE 0x1p-400

SIMD_CLONES static void add_two_stage(const matrix_unit *unit, const block *x, float *c) {
    double top[STRIP], dot[STRIP] = {0};
    for (int j = 0; j < STRIP; j++)
        top[j] = NO_BINADE;
    sum_on_grid(x, 0, 1, 1 / (double)(1 << unit->kept_bits), top, dot);
    /* A product that fp32 cannot hold is infinite, even if others would cancel it. */
    for (int j = 0; j < STRIP; j++)
        for (int n = 0; top[j] >= 0x1p126 && n < x->count; n++)
            dot[j] += fabs(x->a[n] * x->b[n][j]) >= 0x1p128 ? x->a[n] * x->b[n][j] * INFINITY : 0;
    for (int j = 0; j < STRIP; j++)
        c[j] = add_accumulator(dot[j], top[j], c[j]);
}

SIMD_CLONES static void add_two_halves(const matrix_unit *unit, const block *x, float *c) {
    const double kept = 1 / (double)(1 << unit->kept_bits);
    double top[2][STRIP], dot[2][STRIP] = {0};
    for (int half = 0; half < 2; half++) {
        for (int j = 0; j < STRIP; j++)
            top[half][j] = NO_BINADE;
        sum_on_grid(x, half, 2, kept, top[half], dot[half]);
    }
    for (int j = 0; j < STRIP; j++) {
        const double both = larger(top[0][j], top[1][j]);
        const double sum = round_down(dot[0][j], both * kept) + round_down(dot[1][j], both * kept);
        /* An accumulator that is shifted out altogether leaves nothing, whatever its sign. */
        const bool lost = binade_of(c[j], FP32_LEAST_NORMAL) < both * kept / 2;
        c[j] = add_accumulator(sum, both, lost ? 0 : c[j]);
    }
}

SIMD_INLINE float flushed(float x) {
    return fabsf(x) < (float)FP32_LEAST_NORMAL ? x * 0 : x;
}

SIMD_CLONES static void add_pairwise(const matrix_unit *unit, const block *x, float *c) {
    float terms[4][STRIP] = {0};
    for (int n = 0; n < x->count; n++)
        for (int j = 0; j < STRIP; j++)
            terms[n][j] = flushed((float)(x->a[n] * x->b[n][j]));
    for (int span = 1; span < unit->block; span *= 2)
        for (int n = 0; n < unit->block; n += 2 * span)
            for (int j = 0; j < STRIP; j++)
                terms[n][j] = flushed(terms[n][j] + terms[n + span][j]);
    for (int j = 0; j < STRIP; j++)
        c[j] = flushed(flushed(c[j]) + terms[0][j]);
}

static void add_fma(const matrix_unit *unit, const block *x, float *c) {
    (void)unit;
    for (int j = 0; j < STRIP; j++)
        c[j] = fmaf((float)x->a[0], (float)x->b[0][j], c[j]);
}

/* Reads `count` operands as the unit does, with their binades. */
SIMD_CLONES static void load(const matrix_unit *unit, uint32_t bits, const float *from,
                             int64_t stride, int count, double *to, double *binades) {
    const double least = unit->least_normal, flush = unit->adder == UNIT_PAIRWISE ? least : 0;
    for (int n = 0; n < count; n++) {
        const double x = ac_from_bits(ac_to_bits(from[n * stride]) & bits);
        to[n] = fabs(x) < flush ? 0 : x;
        binades[n] = operand_binade(to[n], least);
    }
}

static int at_most(int64_t x, int limit) {
    return x < limit ? (int)x : limit;
}

void unit_multiply(const matrix_unit *unit, int64_t m, int64_t n, int64_t k, unit_matrix a,
                   unit_matrix b, float *c) {
    static void (*const adders[])(const matrix_unit *, const block *, float *) = {
        [UNIT_FUSED] = add_fused,
        [UNIT_TWO_STAGE] = add_two_stage,
        [UNIT_TWO_HALVES] = add_two_halves,
        [UNIT_PAIRWISE] = add_pairwise,
        [UNIT_FMA] = add_fma,
    };
    const uint32_t bits = strcmp(unit->operands, "tf32") ? UINT32_MAX : 0xFFFFE000U;
    block x = {0};
    for (int64_t j = 0; j < n; j += STRIP) {
        const int width = at_most(n - j, STRIP);
        for (int64_t first = 0; first < k; first += unit->block) {
            x.count = at_most(k - first, unit->block);
            for (int t = 0; t < x.count; t++)
                load(unit, bits, b.at + (first + t) * b.down + j * b.across, b.across, width,
                     x.b[t], x.b_binade[t]);
            for (int64_t i = 0; i < m; i++) {
                float sums[STRIP] = {0};
                load(unit, bits, a.at + i * a.down + first * a.across, a.across, x.count, x.a,
                     x.a_binade);
                memcpy(sums, c + i * n + j, (size_t)width * sizeof *c);
                adders[unit->adder](unit, &x, sums);
                memcpy(c + i * n + j, sums, (size_t)width * sizeof *c);
            }
        }
    }
}
