/* PyTorch's memory-efficient kernel, from aten/src/ATen/native/transformers/cuda/mem_eff_attention.
 * It has no GQA of its own: models repeat K and V, and autograd sums the heads' gradients. */
#include "sim.h"

static const char *decline(const ac_problem *p) {
    return p->bias && p->bias->dtype != p->q->dtype ? "the bias must have the dtype of Q" : NULL;
}

/* kernels/cutlassF.h and cutlassB.h */
static sim_tiles tiles(const ac_problem *p) {
    const int64_t size = sim_head_size(p);
    const bool square = size > 64 && size <= 128 && p->q->dtype != AC_FP32;
    return (sim_tiles){.forward_keys = p->dv <= 64 ? 64 : 128,
                       .backward_queries = size <= 64 ? 64 : 128,
                       .backward_keys = square ? 128 : 64};
}

static void begin(sim_head *head) {
    head->to_base2 = SIM_LOG2E / sim_halving(head);
}

static void modify(const sim_head *head, cpu_tile *tile) {
    for (int64_t n = 0; n < tile->rows * tile->cols; n++)
        tile->s[n] *= head->at.scale;
    cpu_bias(&head->at, tile);
}

/* kernel_forward.h, iterative_softmax. Each 32 keys are summed by four threads. */
static float fold(const sim_head *head, sim_row *row, float *s, int64_t cols) {
    for (int64_t n = 0; n < cols; n++)
        s[n] *= head->to_base2;
    const float before = row->top, k = sim_halving(head);
    row->top = sim_max(before, s, cols);
    const float rescale = row->top > before ? sim_ex2_approx(k * (before - row->top)) : 1;
    for (int64_t n = 0; n < cols; n++)
        s[n] = sim_ex2_approx(k * (s[n] - sim_finite_top(row->top)));
    *row->sums *= rescale;
    for (int64_t n = 0; n < cols; n += 32) {
        float sums[4] = {0};
        sim_add_to_lanes(s + n, cpu_min(32, cols - n), 2, 4, sums);
        *row->sums += sim_butterfly(sums, 4);
    }
    return rescale;
}

static sim_result finish(const sim_head *head, const sim_row *row) {
    if (row->top == -INFINITY && *row->sums == 0)
        return (sim_result){1, 0};
    return (sim_result){1 / *row->sums, row->top / head->to_base2 + logf(*row->sums)};
}

/* Dropout multiplies the rounded P by a rounded factor, in the input dtype. */
static float convert_p(const sim_head *head, float p) {
    const ac_dtype dtype = head->at.problem->q->dtype;
    return ac_round(dtype, ac_round(dtype, p) * ac_round(dtype, head->at.keep_scale));
}

/* kernel_backward.h builds dS from the rounded P, and scales dS before rounding it. */
static void differentiate(const sim_head *head, int64_t i, float *s, float *dp, int64_t cols) {
    const cpu_head *at = &head->at;
    for (int64_t n = 0; n < cols; n++) {
        s[n] = ac_round(at->problem->q->dtype, expf(s[n] - at->lse[i]));
        dp[n] = (dp[n] * at->keep_scale - at->delta[i]) * s[n];
    }
}

static sim_factors factors(const sim_head *head) {
    return (sim_factors){.ds = head->at.scale, .dq_part = 1, .dq = 1, .dk = 1, .dv = 1};
}

const sim_design sim_efficient = {
    .features =
        SIM_FEATURES | AC_FEATURE_DV | AC_FEATURE_BIAS | AC_FEATURE_DBIAS | AC_FEATURE_DROPOUT,
    .dtypes = SIM_16_BITS | 1U << AC_FP32,
    .empty_lse = 0,
    .decline = decline,
    .tiles = tiles,
    .rounds_each_head = true,
    .chains_dq = true,
    .delta_lanes = 4,
    .begin = begin,
    .modify = modify,
    .fold = fold,
    .finish = finish,
    .convert_p = convert_p,
    .differentiate = differentiate,
    .factors = factors,
};
