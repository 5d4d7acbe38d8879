#include "flash.h"

float flash_fold(const sim_head *head, sim_row *row, float *s, int64_t cols) {
    const float before = row->top, k = head->to_base2;
    row->top = sim_max(before, s, cols);
    const float top = sim_finite_top(row->top), rescale = sim_ex2_approx((before - top) * k);
    const float shift = fmaf(top, k, -flash_offset(head));
    for (int64_t n = 0; n < cols; n++)
        s[n] = sim_ex2_approx(fmaf(s[n], k, -shift));
    for (int lane = 0; lane < 4; lane++)
        row->sums[lane] *= rescale;
    sim_add_to_lanes(s, cols, 2, 4, row->sums);
    return rescale;
}

void flash_rebuild(const sim_head *head, float lse, float delta, float *s, float *dp,
                   int64_t cols) {
    const float shift = sim_finite_top(lse) * SIM_LOG2E;
    for (int64_t n = 0; n < cols; n++) {
        s[n] = sim_ex2_approx(fmaf(s[n], head->to_base2, -shift));
        dp[n] = s[n] * (dp[n] - delta);
    }
}

void flash_differentiate(const sim_head *head, int64_t i, float *s, float *dp, int64_t cols) {
    flash_rebuild(head, head->at.lse[i], head->at.delta[i], s, dp, cols);
}

void flash_cap(cpu_tile *tile, float before, float after) {
    for (int64_t n = 0; n < tile->rows * tile->cols; n++) {
        const float t = sim_tanh_approx(tile->s[n] * before);
        tile->s[n] = after * t;
        tile->slope[n] = fmaf(-t, t, 1);
    }
}

sim_factors flash_factors(const sim_head *head) {
    return (sim_factors){
        .ds = 1, .dq_part = 1, .dq = head->at.scale, .dk = head->at.scale, .dv = 1};
}

const char *flash_decline(const ac_problem *p) {
    if (p->o->dtype != (cpu_is_fp8(p) ? AC_BF16 : p->q->dtype))
        return "O has the dtype of Q, or bf16 for fp8";
    if (p->q_descale && !cpu_is_fp8(p))
        return "only fp8 has descales";
    if (p->grad && (p->page_table || p->chunk))
        return "the backward pass takes neither pages nor chunks";
    return sim_head_size(p) > 256 ? "heads have at most 256 channels" : NULL;
}
