/* Faults between the dot product and the logit, and on the way back. */
#include "fault.h"

static bool has_default_scale(const ac_problem *p) {
    return (float)p->scale == (float)(1 / sqrt((double)p->d));
}

static void scale_ignored(ac_problem *p, bool backward) {
    (void)backward;
    p->scale = (float)(1 / sqrt((double)p->d));
}

static void scale_unsigned(ac_problem *p, bool backward) {
    (void)backward;
    p->scale = fabs(p->scale);
}

static void scale_from_dv(ac_problem *p, bool backward) {
    (void)backward;
    p->scale = has_default_scale(p) ? (float)(1 / sqrt((double)p->dv)) : p->scale;
}

static void scale_from_padded_d(ac_problem *p, bool backward) {
    (void)backward;
    const int64_t padded = (p->d + 31) / 32 * 32;
    p->scale = has_default_scale(p) ? (float)(1 / sqrt((double)padded)) : p->scale;
}

static void log2e_in_bf16(ac_problem *p, bool backward) {
    (void)backward;
    p->scale *= ac_round(AC_BF16, (float)M_LOG2E) / M_LOG2E;
}

static void dq_scaled_twice(const cpu_head *head, const float *from, int64_t h, int64_t rows,
                            const ac_tensor *to) {
    for (int64_t n = 0; to == head->problem->dq && n < rows * to->shape[3]; n++)
        head->dq[n] *= head->scale;
    cpu_store(head, from, h, rows, to);
}

static void bias_scaled(const cpu_head *head, cpu_tile *tile) {
    cpu_head scaled = *head;
    scaled.base *= head->problem->bias ? head->scale : 1;
    cpu_bias(&scaled, tile);
}

static void prebias_unscaled(const cpu_head *head, cpu_tile *tile) {
    cpu_score(head, tile);
    const ac_tensor *prebias = head->problem->prebias;
    for (int64_t n = 0; n < fault_entries(tile); n++)
        if (prebias)
            tile->s[n] +=
                (1 - head->scale) * ac_load(prebias, head->b, head->h, tile->i + n / tile->cols,
                                            tile->j + n % tile->cols);
}

static void bias_in_base_2(cpu_head *head) {
    cpu_locate(head);
    head->base = head->problem->bias ? (float)M_LOG2E : head->base;
}

static void bias_in_input_dtype(const cpu_head *head, cpu_tile *tile) {
    ac_problem problem = *head->problem;
    ac_tensor bias = problem.bias ? *problem.bias : (ac_tensor){0};
    if (problem.bias && !cpu_is_fp8(&problem) && problem.q->dtype != AC_FP32) {
        bias.dtype = problem.q->dtype;
        problem.bias = &bias;
    }
    cpu_head mistaken = *head;
    mistaken.problem = &problem;
    cpu_bias(&mistaken, tile);
}

/* Each head starts afresh in the part of dBias that is its own, be that shared or not. */
static void dbias_overwritten(const cpu_head *head) {
    cpu_delta(head);
    const ac_tensor *dbias = head->problem->dbias;
    if (dbias)
        memset(head->dbias + ac_offset(dbias, head->b, head->h, 0, 0), 0,
               (size_t)(dbias->shape[2] * dbias->shape[3]) * sizeof(float));
}

static void alibi_signed(const cpu_head *head, cpu_tile *tile) {
    cpu_bias(head, tile);
    const ac_tensor *slopes = head->problem->slopes;
    for (int64_t n = 0; n < fault_entries(tile); n++) {
        const int64_t ahead =
            tile->j + n % tile->cols - (tile->i + n / tile->cols + head->diagonal);
        tile->s[n] +=
            slopes && ahead > 0 ? 2 * ac_load(slopes, 0, head->h, 0, 0) * (float)ahead : 0;
    }
}

static void alibi_of_kv_head(const cpu_head *head, cpu_tile *tile) {
    cpu_head other = *head;
    other.h = head->problem->bias ? head->h : head->kv_head;
    cpu_bias(&other, tile);
}

static void nothing(const cpu_head *head, cpu_tile *tile) {
    (void)head;
    (void)tile;
}

static void cap_after_mask(const cpu_head *head, cpu_tile *tile) {
    cpu_mask(head, tile);
    cpu_cap(head, tile);
}

static void cap_after_bias(const cpu_head *head, cpu_tile *tile) {
    cpu_bias(head, tile);
    cpu_cap(head, tile);
}

static void cap_on_tail(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    cpu_exponentiate(head, tile, running);
    const float cap = (float)head->problem->softcap;
    for (int64_t r = 0; cap > 0 && r < tile->rows; r++)
        if (running->total[r] > 0)
            running->total[r] += (float)fault_overhang(head, tile) * expf(-cap - running->top[r]);
}

static void cap_without_slope(const cpu_head *head, cpu_tile *tile) {
    cpu_cap(head, tile);
    for (int64_t n = 0; n < fault_entries(tile); n++)
        tile->slope[n] = 1;
}

static void cap_from_exp(const cpu_head *head, cpu_tile *tile) {
    const float cap = (float)head->problem->softcap;
    for (int64_t n = 0; n < fault_entries(tile); n++)
        tile->s[n] = cap > 0 && isinf(expf(2 * tile->s[n] / cap)) ? NAN : tile->s[n];
    cpu_cap(head, tile);
}

static void v_descale_ignored(ac_problem *p, bool backward) {
    (void)backward;
    p->v_descale = NULL;
}

static void descale_of_first_head(cpu_head *head) {
    cpu_locate(head);
    const ac_problem *p = head->problem;
    if (p->q_descale)
        head->qk_descale = ac_load(p->q_descale, head->b, 0, 0, 0) *
                           ac_load(p->k_descale, head->b, head->kv_head, 0, 0);
}

static void fnuz_as_ocp(cpu_head *head) {
    cpu_locate(head);
    const ac_dtype dtype = head->problem->v->dtype;
    head->v_descale *= dtype == AC_E4M3FNUZ || dtype == AC_E5M2FNUZ ? 2 : 1;
}

const fault score_faults[] = {
    {"scale-ignored", "scale", "the scale is always 1 / sqrt(d)",
     "scale=", .distort = scale_ignored},
    {"scale-unsigned", "scale", "a negative scale loses its sign", "scale=-",
     .distort = scale_unsigned},
    {"scale-twice-in-dq", "scale", "dQ is scaled twice", "", .stages.store = dq_scaled_twice},
    {"scale-on-bias", "scale", "the bias is scaled with the scores",
     ",bias=", .stages.bias = bias_scaled},
    {"scale-log2e-bf16", "scale", "log2(e) is rounded to bf16, which adds 0.18% to every score", "",
     .distort = log2e_in_bf16},
    {"dims-scale-from-dv", "dims", "the default scale comes from dv",
     "dv=", .distort = scale_from_dv},
    {"dims-scale-from-padded", "dims", "the default scale comes from d padded to a multiple of 32",
     "d=80", .distort = scale_from_padded_d},
    {"sentinel-lowest-bias", "sentinel",
     "a bias at the lowest float overflows when multiplied by log2(e)", "biasfill=lowest",
     .stages.locate = bias_in_base_2},
    {"bias-dtype-assumed", "bias", "the bias is read in Q's dtype", "biasdtype=fp32",
     .stages.bias = bias_in_input_dtype},
    {"bias-not-summed", "bias", "dBias is not summed over a broadcast batch or head", "bias=11qk",
     .stages.delta = dbias_overwritten},
    {"prebias-unscaled", "bias", "the pre-scale bias is added after the scale",
     "prebias=", .stages.score = prebias_unscaled},
    {"alibi-signed", "bias", "ALiBi uses the signed distance", "alibi=1",
     .stages.bias = alibi_signed},
    {"alibi-kv-head", "bias", "ALiBi takes the slope of the KV head", "hkv= alibi=1",
     .stages.bias = alibi_of_kv_head},
    {"softcap-after-mask", "softcap", "the cap turns masked scores into -cap",
     "causal=1 softcap=", .stages = {.cap = nothing, .mask = cap_after_mask}},
    {"softcap-after-bias", "softcap", "the cap is applied after the bias",
     "softcap= ,bias=", .stages = {.cap = nothing, .bias = cap_after_bias}},
    {"softcap-on-tail", "softcap", "the cap turns masked keys past the end into -cap",
     "softcap=", .stages.exponentiate = cap_on_tail},
    {"softcap-no-derivative", "softcap", "the backward pass leaves out the cap's slope",
     "softcap=", .stages.cap = cap_without_slope},
    {"softcap-overflow", "softcap", "tanh is made from an exp that overflows", "softcap= overflow",
     .stages.cap = cap_from_exp},
    {"fp8-descale-ignored", "fp8", "V's descale is ignored",
     "descale=", .distort = v_descale_ignored},
    {"fp8-descale-head", "fp8", "every head gets the first one's descale for Q", "descale=head",
     .stages.locate = descale_of_first_head},
    {"fp8-fnuz-bias", "fp8", "V in an fnuz form is read with the usual exponent bias", "fnuz",
     .stages.locate = fnuz_as_ocp},
    {0},
};
