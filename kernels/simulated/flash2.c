/* FlashAttention 2, from csrc/flash_attn/src in Dao-AILab/flash-attention. */
#include "flash.h"

static const char *decline(const ac_problem *p) {
    return p->softcap > 0 && p->dropout > 0 ? "a softcap cannot go with dropout" : flash_decline(p);
}

/* flash_fwd_launch_template.h and flash_bwd_launch_template.h */
static sim_tiles tiles(const ac_problem *p) {
    return (sim_tiles){.forward_keys = p->d <= 64 ? 128 : 64,
                       .backward_queries = p->d <= 64 ? 128 : 64,
                       .backward_keys = p->d <= 128 ? 128 : 64};
}

/* With a softcap, the scores are left as tanh, and the cap takes the place of the scale. */
static float outer_scale(const sim_head *head) {
    return head->at.problem->softcap > 0 ? (float)head->at.problem->softcap : head->at.scale;
}

static float inner_scale(const sim_head *head) {
    return head->at.problem->softcap > 0 ? head->at.scale / outer_scale(head) : 1;
}

static void begin(sim_head *head) {
    head->to_base2 = (float)(outer_scale(head) * M_LOG2E);
}

static float alibi_slope(const sim_head *head) {
    const ac_tensor *slopes = head->at.problem->slopes;
    return slopes ? ac_load(slopes, 0, head->at.h, 0, 0) : 0;
}

/* Causal ALiBi is added as slope * j (mask.h), which raises the kernel's LSE by this much. An
 * adapter has to take that out, and to put it back for the backward pass. */
static float alibi_shift(const sim_head *head, int64_t i) {
    return head->at.problem->causal ? alibi_slope(head) * (float)(i + head->at.diagonal) : 0;
}

static void modify(const sim_head *head, cpu_tile *tile) {
    const ac_problem *p = head->at.problem;
    if (p->softcap > 0)
        flash_cap(tile, inner_scale(head), 1);
    const float slope = alibi_slope(head) / outer_scale(head);
    for (int64_t n = 0; p->slopes && n < tile->rows * tile->cols; n++) {
        const int64_t position = tile->i + n / tile->cols + head->at.diagonal,
                      j = tile->j + n % tile->cols;
        tile->s[n] = fmaf(slope, p->causal ? (float)j : -fabsf((float)(position - j)), tile->s[n]);
    }
}

/* softmax.h, normalize_softmax_lse */
static sim_result finish(const sim_head *head, const sim_row *row) {
    const float sum = sim_butterfly(row->sums, 4);
    if (sum == 0 || isnan(sum))
        return (sim_result){head->at.keep_scale, INFINITY};
    return (sim_result){1 / sum * head->at.keep_scale,
                        fmaf(row->top, outer_scale(head), logf(sum)) - alibi_shift(head, row->i)};
}

/* Dropout's factor is left until the end, so delta is divided by it. */
static void differentiate(const sim_head *head, int64_t i, float *s, float *dp, int64_t cols) {
    flash_rebuild(head, head->at.lse[i] + alibi_shift(head, i),
                  head->at.delta[i] * (float)(1 - head->at.problem->dropout), s, dp, cols);
}

/* With a softcap, dS is multiplied by scale / cap before it is rounded (flash_bwd_kernel.h). */
static sim_factors factors(const sim_head *head) {
    const float last = (head->mended ? head->at.scale : outer_scale(head)) * head->at.keep_scale;
    return (sim_factors){head->mended ? 1 : inner_scale(head), 1, last, last, head->at.keep_scale};
}

const sim_design sim_flash2 = {
    .features = SIM_FEATURES | AC_FEATURE_PAGED | AC_FEATURE_ALIBI | AC_FEATURE_SOFTCAP |
                AC_FEATURE_DROPOUT,
    .dtypes = SIM_16_BITS,
    .undefined = AC_CORNER_NONPOSITIVE_SCALE,
    .empty_lse = INFINITY,
    .decline = decline,
    .tiles = tiles,
    .keys_descend = true,
    .queries_descend = true,
    .rounds_each_head = true,
    .delta_lanes = 8,
    .begin = begin,
    .modify = modify,
    .fold = flash_fold,
    .finish = finish,
    .differentiate = differentiate,
    .factors = factors,
};
