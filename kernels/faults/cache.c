/* Mistakes in reading a cache as it is served: its formats, its scales and what it shares. */
#include "fault.h"

static void last_scale_stale(const cpu_head *head, const cpu_cache *cache) {
    cpu_decode(head, cache);
    const int64_t width = cache->stored->shape[3], s = head->skv - 1;
    if (!cache->scale || s < 1)
        return;
    const cpu_place last = cpu_find(head, cache->stored, s),
                    before = cpu_find(head, cache->stored, s - 1);
    const float ratio = ac_load(cache->scale, before.b, head->kv_head, before.s, 0) /
                        ac_load(cache->scale, last.b, head->kv_head, last.s, 0);
    for (int64_t e = 0; e < width; e++)
        cache->x[s * width + e] *= ratio;
}

/* Decodes with a stride of the scales set to zero. */
static void decode_along(const cpu_head *head, cpu_cache cache, int axis) {
    ac_tensor scale = cache.scale ? *cache.scale : (ac_tensor){0};
    scale.strides[axis] = 0;
    cache.scale = cache.scale ? &scale : NULL;
    cpu_decode(head, &cache);
}

static void scale_of_first_block(const cpu_head *head, const cpu_cache *cache) {
    decode_along(head, *cache, 3);
}

static void scale_of_first_head(const cpu_head *head, const cpu_cache *cache) {
    decode_along(head, *cache, 1);
}

static void descale_of_v(ac_problem *p, bool backward) {
    (void)backward;
    if (p->features & AC_FEATURE_KV_DTYPE && p->k_descale && p->v_descale)
        p->k_descale = p->v_descale;
}

static void descale_forgotten(ac_problem *p, bool backward) {
    (void)backward;
    p->v_descale = p->v_scale ? NULL : p->v_descale;
}

static void zero_point_fixed(const cpu_head *head, const cpu_cache *cache) {
    cpu_cache own = *cache;
    const ac_dtype dtype = cache->stored->dtype;
    float middle = dtype == AC_UINT8 ? 128 : dtype == AC_UINT4 ? 8 : 0;
    own.zero = NULL;
    own.head_zero = &(ac_tensor){.data = &middle, .dtype = AC_FP32};
    cpu_decode(head, &own);
}

/* Changes each stored element, and then decodes as usual. */
static void decode_after(const cpu_head *head, const cpu_cache *cache,
                         float (*misread)(ac_dtype, float)) {
    for (int64_t n = 0; n < head->skv * cache->stored->shape[3]; n++)
        cache->x[n] = misread(cache->stored->dtype, cache->x[n]);
    cpu_decode(head, cache);
}

static float symmetric(ac_dtype dtype, float x) {
    return dtype == AC_INT4 ? fmaxf(x, -7) : x;
}

static void least_code_clamped(const cpu_head *head, const cpu_cache *cache) {
    decode_after(head, cache, symmetric);
}

static float without_subnormal(ac_dtype dtype, float x) {
    return dtype == AC_E2M1 && fabsf(x) == 0.5F ? 0 : x;
}

static void subnormal_lost(const cpu_head *head, const cpu_cache *cache) {
    decode_after(head, cache, without_subnormal);
}

static float within_fnuz(ac_dtype dtype, float x) {
    return dtype == AC_E4M3 && fabsf(x) > 240 ? copysignf(240, x) : x;
}

static void top_binade_lost(const cpu_head *head, const cpu_cache *cache) {
    decode_after(head, cache, within_fnuz);
}

static void decode_truncated(const cpu_head *head, const cpu_cache *cache) {
    cpu_decode(head, cache);
    for (int64_t n = 0;
         head->problem->q->dtype == AC_BF16 && n < head->skv * cache->stored->shape[3]; n++)
        cache->x[n] = ac_from_bits(ac_to_bits(cache->x[n]) & 0xFFFF0000U);
}

static void v_in_dtype_of_k(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                            float *to) {
    cpu_load(head, from, h, rows, to);
    const ac_problem *p = head->problem;
    /* Of a wider element, it would read only a part. */
    for (int64_t n = 0; from == p->v && p->v->dtype != p->k->dtype && n < rows * p->dv; n++)
        to[n] = ac_from_byte(p->k->dtype, (uint8_t)(ac_to_bf16(to[n]) >> 8));
}

static void o_descale_inverted(cpu_head *head) {
    cpu_locate(head);
    const ac_tensor *t = head->problem->o_descale;
    head->v_descale *= t ? ac_load(t, 0, 0, 0, 0) * ac_load(t, 0, 0, 0, 0) : 1;
}

static void fp8_o_truncated(const cpu_head *head, const float *from, int64_t h, int64_t rows,
                            const ac_tensor *to) {
    const bool two_bits = to->dtype == AC_E5M2 || to->dtype == AC_E5M2FNUZ;
    for (int64_t n = 0; head->problem->o_descale && from == head->o && n < rows * to->shape[3]; n++)
        head->o[n] = ac_from_bits(ac_to_bits(head->o[n]) & (two_bits ? 0xFFE00000U : 0xFFF00000U));
    cpu_store(head, from, h, rows, to);
}

static void v_from_end_of_k(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                            float *to) {
    cpu_load(head, from, h, rows, to);
    const ac_problem *p = head->problem;
    for (int64_t s = 0; from == p->v && p->features & AC_FEATURE_V_FROM_K && s < rows; s++) {
        const cpu_place at = cpu_find(head, p->k, s);
        for (int64_t e = 0; e < p->dv; e++)
            to[s * p->dv + e] = ac_load(p->k, at.b, h, at.s, p->d - p->dv + e);
    }
}

static void rope_left_out(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                          float *to) {
    cpu_load(head, from, h, rows, to);
    const ac_problem *p = head->problem;
    for (int64_t n = 0; from == p->q && p->features & AC_FEATURE_V_FROM_K && n < rows * p->d; n++)
        to[n] = n % p->d < p->dv ? to[n] : 0;
}

static cpu_place one_more_shared_page(const cpu_head *head, const ac_tensor *tensor, int64_t s) {
    const ac_problem *p = head->problem;
    cpu_head first = *head;
    first.b = 0;
    const bool shared = p->prefix && (tensor == p->k || tensor == p->v) && s == p->prefix;
    return cpu_find(shared ? &first : head, tensor, s);
}

static void prefix_counted_twice(const cpu_head *head, cpu_tile *tile) {
    cpu_bias(head, tile);
    for (int64_t n = 0; n < fault_entries(tile); n++)
        if (tile->j + n % tile->cols < head->problem->prefix)
            tile->s[n] += (float)M_LN2 * head->base;
}

static cpu_span window_spares_prefix(const cpu_head *head, int64_t i) {
    cpu_span span = cpu_keys(head, i);
    span.begin = span.begin < head->problem->prefix ? 0 : span.begin;
    return span;
}

const fault cache_faults[] = {
    {"cache-stale-scale", "cache", "the last key has the scale of the key before it", "kvdtype=int",
     .stages.decode = last_scale_stale},
    {"cache-first-block", "cache", "every block of channels gets the first one's scale",
     "kvscale=block", .stages.decode = scale_of_first_block},
    {"cache-first-head", "cache", "every head gets the first one's scales", "hkv= kvdtype=int",
     .stages.decode = scale_of_first_head},
    {"cache-descale-of-v", "cache", "K gets the descale of V",
     "kvdtype= descale=", .distort = descale_of_v},
    {"cache-tensor-scale", "cache", "V's descale is left out where it has block scales too",
     "descale= kvscale=", .distort = descale_forgotten},
    {"cache-zero-point", "cache", "the zero point is taken to be the middle of the range",
     "kvdtype=uint", .stages.decode = zero_point_fixed},
    {"cache-int4-symmetric", "cache", "the int4 value -8 is read as -7", "kvdtype=int4",
     .stages.decode = least_code_clamped},
    {"cache-e2m1-subnormal", "cache", "the e2m1 value 0.5 is read as 0", "kvdtype=e2m1",
     .stages.decode = subnormal_lost},
    {"cache-e4m3-range", "cache", "an e4m3 cache is clamped to 240, as its fnuz form is",
     "kvdtype=e4m3,", .stages.decode = top_binade_lost},
    {"cache-decode-truncated", "cache", "the decoded cache is truncated to bf16",
     "dtype=bf16 kvdtype=", .stages.decode = decode_truncated},
    {"cache-v-dtype", "cache", "V is read in the dtype of K",
     ",vdtype=", .stages.load = v_in_dtype_of_k},
    {"fp8-output-scale", "fp8", "an fp8 O is multiplied by its descale, and not divided",
     "odtype=e", .stages.locate = o_descale_inverted},
    {"fp8-output-truncated", "fp8", "an fp8 O is truncated", "odtype=e",
     .stages.store = fp8_o_truncated},
    {"mla-last-channels", "mla", "V is the last dv channels of K", "vfromk=1",
     .stages.load = v_from_end_of_k},
    {"mla-no-rope", "mla", "the channels of K past dv are left out of the scores", "vfromk=1",
     .stages.load = rope_left_out},
    {"prefix-one-more", "prefix", "the first key after the prefix is that of the first sequence",
     "prefix=", .stages.place = one_more_shared_page},
    {"prefix-twice", "prefix", "the pass over each sequence's own keys takes in the prefix again",
     "prefix=", .stages.bias = prefix_counted_twice},
    {"prefix-no-window", "prefix", "the pass over the prefix ignores the window",
     "window= prefix=", .stages.keys = window_spares_prefix},
    {0},
};
