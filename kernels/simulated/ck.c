/* AMD's Composable Kernel, from include/ck_tile/ops/fmha in ROCm/composable_kernel, as CK and aiter
 * build it by default: conversions to bf16 truncate (core/config.hpp). */
#include "sim.h"

static const char *decline(const ac_problem *p) {
    if (p->bias && (p->slopes || p->bias->dtype != p->q->dtype))
        return "a bias must have the dtype of Q, and cannot go with ALiBi";
    return sim_head_size(p) > 256 ? "heads have at most 256 channels" : NULL;
}

/* codegen/ops/fmha_fwd.py and fmha_bwd.py */
static sim_tiles tiles(const ac_problem *p) {
    const int64_t size = sim_head_size(p);
    return (sim_tiles){.forward_keys = size <= 64 ? 64 : 128,
                       .backward_queries = size <= 64 ? 32 : 16,
                       .backward_keys = size <= 128 ? 128 : 64};
}

/* Biased scores are taken to base 2 before the max. Plain ones are scaled in exp2's argument. */
static bool is_biased(const sim_head *head) {
    return head->at.problem->bias || head->at.problem->slopes;
}

static float halving(const sim_head *head) {
    return is_biased(head) ? sim_halving(head) : 1;
}

static float scale_in_base2(const sim_head *head) {
    return (float)(head->at.scale * M_LOG2E) / halving(head);
}

static void begin(sim_head *head) {
    head->to_base2 = is_biased(head) ? 1 : scale_in_base2(head);
    head->at.base = SIM_LOG2E / halving(head);
}

static void modify(const sim_head *head, cpu_tile *tile) {
    const float scale = scale_in_base2(head);
    for (int64_t n = 0; is_biased(head) && n < tile->rows * tile->cols; n++)
        tile->s[n] *= scale;
    cpu_bias(&head->at, tile);
}

/* block_fmha_pipeline_qr_ks_vs_async.hpp. The rescale is taken from the rounded product of the new
 * max, so it need not be 1 when the max has not moved. Two threads share a row. */
static float fold(const sim_head *head, sim_row *row, float *s, int64_t cols) {
    const float before = row->top, k = head->to_base2;
    row->top = sim_max(before, s, cols);
    const float shift = k * sim_finite_top(row->top);
    const float rescale = sim_ex2_approx(halving(head) * fmaf(k, before, -shift));
    for (int64_t n = 0; n < cols; n++)
        s[n] = sim_ex2_approx(halving(head) * fmaf(k, s[n], -shift));
    float sums[2] = {0};
    sim_add_to_lanes(s, cols, 8, 2, sums);
    *row->sums = fmaf(rescale, *row->sums, sim_butterfly(sums, 2));
    return rescale;
}

static sim_result finish(const sim_head *head, const sim_row *row) {
    const float sum = *row->sums;
    return (sim_result){sum == 0 ? 0 : 1 / sum,
                        fmaf(row->top * head->to_base2, halving(head) * SIM_LN2, logf(sum))};
}

/* The asynchronous pipeline, which takes all but biases and the largest heads, packs fp16 P with an
 * instruction that truncates. */
static float convert_p(const sim_head *head, float p) {
    const ac_problem *problem = head->at.problem;
    const bool packed = !head->at.backward && !problem->bias && sim_head_size(problem) <= 128;
    return sim_convert(problem->q->dtype, head->at.backward ? p : p * head->at.keep_scale,
                       packed || problem->q->dtype == AC_BF16);
}

/* block_fmha_bwd_dq_dk_dv_pipeline_kr_ktr_vr_iglp.hpp. Dropout's factor is left until the end. */
static void differentiate(const sim_head *head, int64_t i, float *s, float *dp, int64_t cols) {
    const float shift = sim_finite_top(head->at.lse[i]) * head->at.base;
    const float delta = head->at.delta[i] * (float)(1 - head->at.problem->dropout);
    for (int64_t n = 0; n < cols; n++) {
        s[n] = sim_ex2_approx(halving(head) * fmaf(head->to_base2, s[n], -shift));
        dp[n] = s[n] * (dp[n] - delta);
    }
}

static sim_factors factors(const sim_head *head) {
    const float scale = head->at.scale * head->at.keep_scale;
    return (sim_factors){
        .ds = 1, .dq_part = scale, .dq = 1, .dk = scale, .dv = head->at.keep_scale};
}

const sim_design sim_ck = {
    .features = SIM_FEATURES | AC_FEATURE_DV | AC_FEATURE_BIAS | AC_FEATURE_DBIAS |
                AC_FEATURE_ALIBI | AC_FEATURE_DROPOUT,
    .dtypes = SIM_16_BITS,
    .undefined = AC_CORNER_NONPOSITIVE_SCALE,
    .empty_lse = -INFINITY,
    .decline = decline,
    .tiles = tiles,
    .truncates = true,
    .rounds_each_head = true,
    .delta_lanes = 1,
    .begin = begin,
    .modify = modify,
    .fold = fold,
    .finish = finish,
    .convert_p = convert_p,
    .differentiate = differentiate,
    .factors = factors,
};
