/* FlashAttention 4, from flash_attn/cute in Dao-AILab/flash-attention. */
#include "flash.h"

enum { TILE = 128 };

/* Heads of 256 channels have kernels of their own, which are not simulated. */
static const char *decline(const ac_problem *p) {
    return sim_head_size(p) <= 128 || (p->d == 192 && p->dv == 128)
               ? flash_decline(p)
               : "heads have at most 128 channels, or 192 in Q and K and 128 in V";
}

static sim_tiles tiles(const ac_problem *p) {
    (void)p;
    return (sim_tiles){TILE, TILE, TILE};
}

static void begin(sim_head *head) {
    head->to_base2 = head->at.problem->softcap > 0
                         ? SIM_LOG2E
                         : head->at.scale * SIM_LOG2E * head->at.qk_descale;
}

static void modify(const sim_head *head, cpu_tile *tile) {
    const float cap = (float)head->at.problem->softcap;
    for (int64_t n = 0; cap > 0 && n < tile->rows * tile->cols; n++)
        tile->s[n] *= head->at.scale * head->at.qk_descale;
    if (cap > 0)
        flash_cap(tile, 1 / cap, cap);
}

/* A cubic in the fractional part, whose exponent field then gets the whole part (utils.py). */
static float cubic_exp2(float x) {
    if (isnan(x))
        return x;
    const float least = fmaxf(x, -127), whole = floorf(least), f = least - whole;
    const float cubic =
        fmaf(fmaf(fmaf(0.07711908966F, f, 0.22756439447F), f, 0.69514614344F), f, 1);
    return ac_from_bits(ac_to_bits(cubic) + ((uint32_t)(int32_t)fminf(whole, 128) << 23));
}

/* In the middle half of a tile, four columns in 16 take the cubic (softmax.py). */
static bool takes_cubic(int64_t column) {
    return column >= 32 && column < TILE - 32 && column % 16 >= 12;
}

/* In 16 bits the max is left as it is until P would pass 2^8. One thread has the whole row. */
static float fold(const sim_head *head, sim_row *row, float *s, int64_t cols) {
    const float k = head->to_base2, highest = sim_max(row->top, s, cols);
    const float fall = (row->top - sim_finite_top(highest)) * k;
    const bool defers = !cpu_is_fp8(head->at.problem) && fall >= -8;
    const float rescale = defers ? 1 : sim_ex2_approx(fall);
    row->top = defers ? row->top : highest;
    const float shift = fmaf(-sim_finite_top(row->top), k, flash_offset(head));
    for (int64_t n = 0; n < cols; n++) {
        const float x = fmaf(s[n], k, shift);
        s[n] = takes_cubic(n) ? cubic_exp2(x) : sim_ex2_approx(x);
    }
    float sums[8] = {*row->sums * rescale};
    sim_add_to_lanes(s, cols, 1, 8, sums);
    *row->sums = sim_butterfly(sums, 8);
    return rescale;
}

/* The sink joins the sum at the end, and never the max (flash_fwd_sm100.py). */
static sim_result finish(const sim_head *head, const sim_row *row) {
    const ac_tensor *sink = head->at.problem->sink;
    const float k = head->to_base2, offset = flash_offset(head);
    const float logit = sink ? ac_load(sink, 0, head->at.h, 0, 0) : -INFINITY;
    float top = row->top, sum = *row->sums, rescale = 1;
    const float above = fmaf(logit, SIM_LOG2E, -top * k);
    if (sink && (top == -INFINITY || (head->mended && above > 0))) {
        rescale = sim_ex2_approx(-above);
        top = logit * (SIM_LOG2E / k);
        sum = fmaf(sum, rescale, exp2f(offset));
    } else if (sink) {
        sum += sim_ex2_approx(above + offset);
    }
    if (sum == 0 || isnan(sum))
        return (sim_result){head->at.v_descale, -INFINITY};
    return (sim_result){rescale / sum * head->at.v_descale,
                        fmaf(top, k, log2f(sum) - offset) * SIM_LN2};
}

const sim_design sim_flash4 = {
    .features = SIM_FEATURES | AC_FEATURE_DV | AC_FEATURE_PAGED | AC_FEATURE_SOFTCAP |
                AC_FEATURE_SINKS | AC_FEATURE_FP8 | AC_FEATURE_OUTPUT_DTYPE | AC_FEATURE_DESCALE,
    .dtypes = SIM_16_BITS | 1U << AC_E4M3 | 1U << AC_E5M2,
    .undefined = AC_CORNER_NONPOSITIVE_SCALE,
    .empty_lse = -INFINITY,
    .decline = decline,
    .tiles = tiles,
    .keys_descend = true,
    .delta_lanes = 8,
    .begin = begin,
    .modify = modify,
    .fold = fold,
    .finish = finish,
    .differentiate = flash_differentiate,
    .factors = flash_factors,
};
