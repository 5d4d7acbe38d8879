/* FlashAttention 3, from hopper/ in Dao-AILab/flash-attention. In fp8, all of a row's P V goes into
 * one accumulator of the matrix unit. */
#include "flash.h"

static const char *decline(const ac_problem *p) {
    const bool paired = p->d == p->dv || (p->d <= 64 && !cpu_is_fp8(p)) ||
                        (p->d > 128 && p->d <= 192 && p->dv > 96 && p->dv <= 128);
    return paired ? flash_decline(p) : "it is not built for this pair of d and dv";
}

/* tile_size.h and flash_bwd_launch_template.h */
static sim_tiles tiles(const ac_problem *p) {
    static const struct {
        int64_t most, dense, causal, local, fp8, backward_queries, backward_keys;
    } sizes[] = {
        {64, 192, 128, 128, 160, 128, 128}, {96, 144, 144, 128, 128, 64, 128},
        {128, 176, 128, 128, 224, 80, 128}, {192, 112, 112, 96, 160, 64, 96},
        {256, 80, 80, 64, 128, 64, 80},
    };
    size_t n = 0;
    while (sizes[n].most < sim_head_size(p))
        n++;
    const bool local = p->features & (AC_FEATURE_WINDOW | AC_FEATURE_CHUNK);
    const int64_t wide = local ? sizes[n].local : p->causal ? sizes[n].causal : sizes[n].dense;
    return (sim_tiles){cpu_is_fp8(p) ? sizes[n].fp8 : wide, sizes[n].backward_queries,
                       sizes[n].backward_keys};
}

static void begin(sim_head *head) {
    const float cap = (float)head->at.problem->softcap;
    head->to_base2 =
        cap > 0 ? (float)(cap * M_LOG2E) : (float)(head->at.scale * M_LOG2E) * head->at.qk_descale;
}

static void modify(const sim_head *head, cpu_tile *tile) {
    const float cap = (float)head->at.problem->softcap;
    if (cap > 0)
        flash_cap(tile, head->at.scale / cap * head->at.qk_descale, 1);
}

/* softmax.h, finalize */
static sim_result finish(const sim_head *head, const sim_row *row) {
    const float sum = sim_butterfly(row->sums, 4);
    if (sum == 0 || isnan(sum))
        return (sim_result){0, -INFINITY};
    return (sim_result){1 / sum * head->at.v_descale, fmaf(row->top, head->to_base2 * SIM_LN2,
                                                           logf(sum * exp2f(-flash_offset(head))))};
}

const sim_design sim_flash3 = {
    .features = SIM_FEATURES | AC_FEATURE_DV | AC_FEATURE_PAGED | AC_FEATURE_CHUNK |
                AC_FEATURE_SOFTCAP | AC_FEATURE_FP8 | AC_FEATURE_OUTPUT_DTYPE | AC_FEATURE_DESCALE,
    .dtypes = SIM_16_BITS | 1U << AC_E4M3,
    .undefined = AC_CORNER_NONPOSITIVE_SCALE,
    .empty_lse = -INFINITY,
    .decline = decline,
    .tiles = tiles,
    .keys_descend = true,
    .delta_lanes = 8,
    .begin = begin,
    .modify = modify,
    .fold = flash_fold,
    .finish = finish,
    .differentiate = flash_differentiate,
    .factors = flash_factors,
};
