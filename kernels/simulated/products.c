/* Matrix products on the unit. */
#include "sim.h"

enum {
    STEP = 8,
    STAGE = 32
}; /* the depth of one tf32 instruction, and of one of CUTLASS's tiles */

int64_t sim_multiply_room(int64_t longest) {
    return longest * (longest + 4 * (int64_t)STEP);
}

/* Splits `count` lines of `depth` elements into a part that is cut to tf32, and the rest. Half of
 * tf32's last bit is added to the rest, so that the unit's own cut rounds it to nearest. */
static void split(const float *x, int64_t between, int64_t along, int64_t count, int64_t depth,
                  float *big, float *small) {
    for (int64_t line = 0; line < count; line++) {
        for (int64_t n = 0, at = line * STEP; n < depth; n++, at++) {
            const float whole = x[line * between + n * along];
            big[at] = ac_from_bits(ac_to_bits(whole) & 0xFFFFE000U);
            const float rest = whole - big[at];
            small[at] = isfinite(rest) ? ac_from_bits(ac_to_bits(rest) + 0x1000U) : rest;
        }
    }
}

static void empty_into(float *c, float *staged, int64_t count) {
    for (int64_t at = 0; at < count; at++) {
        c[at] += staged[at];
        staged[at] = 0;
    }
}

/* CUTLASS's OpMultiplyAddFastF32. The products go into a temporary, which is added to the
 * accumulator, rounding to nearest, after the first step of each tile and at the end. */
static void three_products(const sim_head *head, int64_t m, int64_t n, int64_t k, unit_matrix a,
                           unit_matrix b, float *c) {
    float *a_big = head->room, *a_small = a_big + m * STEP;
    float *b_big = a_small + m * STEP, *b_small = b_big + n * STEP, *staged = b_small + n * STEP;
    const float *const pairs[][2] = {{a_small, b_big}, {a_big, b_small}, {a_big, b_big}};
    memset(staged, 0, (size_t)(m * n) * sizeof *staged);
    for (int64_t first = 0; first < k; first += STEP) {
        const int64_t depth = cpu_min(STEP, k - first);
        split(a.at + first * a.across, a.down, a.across, m, depth, a_big, a_small);
        split(b.at + first * b.down, b.across, b.down, n, depth, b_big, b_small);
        for (int pair = 0; pair < 3; pair++)
            unit_multiply(head->unit, m, n, depth, (unit_matrix){pairs[pair][0], STEP, 1},
                          (unit_matrix){pairs[pair][1], 1, STEP}, head->unstaged ? c : staged);
        if (first % STAGE == 0 || first + depth == k)
            empty_into(c, staged, m * n);
    }
}

void sim_multiply(const sim_head *head, cpu_order order, int64_t m, int64_t n, int64_t k,
                  const float *a, const float *b, float *c) {
    const unit_matrix left =
        order == CPU_TRANSPOSE_A ? (unit_matrix){a, 1, m} : (unit_matrix){a, k, 1};
    const unit_matrix right =
        order == CPU_TRANSPOSE_B ? (unit_matrix){b, 1, k} : (unit_matrix){b, n, 1};
    if (head->at.problem->q->dtype == AC_FP32)
        three_products(head, m, n, k, left, right, c);
    else
        unit_multiply(head->unit, m, n, k, left, right, c);
}
