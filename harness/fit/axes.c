#include "harness/fit/axes.h"

#include "cases/case.h"

#define VALUES(...)           \
    (const ac_axis_value[]) { \
        __VA_ARGS__, {        \
            AC_NO_VALUE, 0, 0 \
        }                     \
    }
#define ANY(value, weight) \
    { value, weight, 0 }
#define WITH(feature, value, weight) \
    { value, weight, AC_FEATURE_##feature }
#define HEAD(d, weight) ANY(AC_HEAD(d, d), weight)
#define FEATURE(on, needs) VALUES(ANY(0, AC_LEVELS_OF_AXIS - (on)), {1, on, needs})

static const ac_axis_value *const table[AC_AXIS_COUNT] = {
    [AC_AXIS_DTYPE] =
        VALUES(ANY(AC_BF16, 4), ANY(AC_FP16, 3), ANY(AC_FP32, 2), WITH(FP8, AC_E4M3, 1),
               WITH(FP8, AC_E5M2, 1), WITH(FP8, AC_E4M3FNUZ, 1), WITH(FP8, AC_E5M2FNUZ, 1)),
    [AC_AXIS_HEAD] =
        VALUES(HEAD(64, 1), HEAD(128, 1), HEAD(32, 1), HEAD(72, 1), HEAD(80, 1), HEAD(96, 1),
               HEAD(112, 1), HEAD(160, 1), HEAD(192, 1), HEAD(256, 1), HEAD(512, 1),
               WITH(DV, AC_HEAD(192, 128), 1), WITH(DV, AC_HEAD(576, 512), 1), HEAD(16, AC_RARE),
               HEAD(40, AC_RARE), HEAD(59, AC_RARE), WITH(DV, AC_HEAD(32, 64), AC_RARE)),
    [AC_AXIS_GROUP] =
        VALUES(ANY(1, 1), WITH(GQA, 2, 1), WITH(GQA, 3, 1), WITH(GQA, 4, 1), WITH(GQA, 5, 1),
               WITH(GQA, 6, 1), WITH(GQA, 7, 1), WITH(GQA, 8, 1), WITH(GQA, 12, 1),
               WITH(GQA, 16, 1), WITH(GQA, 32, 1), WITH(GQA, 64, 1), WITH(GQA, 128, 1)),
    [AC_AXIS_PAGE] = VALUES(ANY(0, 7), WITH(PAGED, 16, 1), WITH(PAGED, 1, 1), WITH(PAGED, 32, 1),
                            WITH(PAGED, 64, 1), WITH(PAGED, 128, 1), WITH(PAGED, 256, 1),
                            WITH(PAGED, 48, AC_RARE), WITH(PAGED, 8, AC_SPARE),
                            WITH(PAGED, 512, AC_SPARE), WITH(PAGED, 1024, AC_SPARE)),
    [AC_AXIS_QUERIES] = VALUES(ANY(AC_PREFILL, 4), ANY(1, 1), ANY(2, 1), ANY(3, 1), ANY(4, 1),
                               ANY(5, 1), ANY(6, 1), ANY(7, 1), ANY(8, 1), ANY(16, 1)),
    [AC_AXIS_MASK] = VALUES(ANY(AC_NO_MASK, 3), WITH(CAUSAL, AC_CAUSAL_TOP_LEFT, 2),
                            WITH(CAUSAL, AC_CAUSAL_BOTTOM_RIGHT, 3), WITH(WINDOW, AC_SLIDING, 2),
                            WITH(WINDOW, AC_BAND, 1), WITH(NEGATIVE_WINDOW, AC_OFF_DIAGONAL, 1),
                            WITH(CHUNK, AC_CHUNKED, 1)),
    [AC_AXIS_GRAD] = FEATURE(6, 0),
    [AC_AXIS_LENGTHS] = FEATURE(6, AC_FEATURE_LENGTHS),
    [AC_AXIS_PACKED] = FEATURE(4, AC_FEATURE_PACKED),
    [AC_AXIS_EXPLICIT_MASK] = FEATURE(4, AC_FEATURE_MASK),
    [AC_AXIS_SEGMENTS] = FEATURE(3, AC_FEATURE_SEGMENTS),
    [AC_AXIS_BIAS] = FEATURE(4, AC_FEATURE_BIAS),
    [AC_AXIS_PREBIAS] = FEATURE(3, AC_FEATURE_PREBIAS),
    [AC_AXIS_ALIBI] = FEATURE(4, AC_FEATURE_ALIBI),
    [AC_AXIS_SOFTCAP] = FEATURE(4, AC_FEATURE_SOFTCAP),
    [AC_AXIS_SINKS] = FEATURE(4, AC_FEATURE_SINKS),
    [AC_AXIS_DROPOUT] = FEATURE(4, AC_FEATURE_DROPOUT),
    [AC_AXIS_DESCALE] = FEATURE(8, AC_FEATURE_DESCALE),
    [AC_AXIS_ODTYPE] = FEATURE(3, 0),
    [AC_AXIS_KEYS] = VALUES(ANY(65, 6), ANY(257, 7), ANY(1, AC_RARE), ANY(17, AC_RARE),
                            ANY(1025, AC_RARE), ANY(2049, AC_RARE), ANY(4097, AC_RARE),
                            ANY(AC_LONG_KEYS, AC_RARE), ANY(16385, AC_RARE), ANY(32769, AC_RARE)),
    [AC_AXIS_PREFILL] =
        VALUES(ANY(AC_PREFILL, 6), ANY(129, 7), ANY(513, AC_RARE), ANY(1025, AC_RARE),
               ANY(2049, AC_RARE), ANY(AC_TALL_QUERIES, AC_RARE)),
    [AC_AXIS_BATCH] =
        VALUES(ANY(1, 1), ANY(2, 5), ANY(3, 3), ANY(5, 1), ANY(9, 1), ANY(17, 1), ANY(33, 1),
               ANY(65, AC_RARE), ANY(AC_LARGE_BATCH, AC_RARE), ANY(AC_MANY_TILES, AC_RARE)),
    [AC_AXIS_KV_HEADS] = VALUES(ANY(1, 3), ANY(2, 6), ANY(3, 2), ANY(4, 1), ANY(8, 1),
                                ANY(16, AC_SPARE), ANY(32, AC_SPARE)),
    [AC_AXIS_LAYOUT] =
        VALUES(ANY(AC_LAYOUT_ANY, 6), ANY(AC_LAYOUT_BHSD, 1), WITH(STRIDES, AC_LAYOUT_BSHD, 2),
               WITH(STRIDES, AC_LAYOUT_SBHD, 1), WITH(STRIDES, AC_LAYOUT_KV, 1),
               WITH(STRIDES, AC_LAYOUT_MIXED, 1), WITH(SINGLETON_STRIDES, AC_LAYOUT_FRAMEWORK, 1),
               WITH(STRIDES, AC_LAYOUT_QKV, AC_RARE), WITH(INNER_STRIDE, AC_LAYOUT_INNER, AC_RARE),
               WITH(STRIDES, AC_LAYOUT_BROADCAST, AC_RARE), WITH(STRIDES, AC_LAYOUT_FAR, AC_RARE)),
    [AC_AXIS_SCALE] = VALUES(ANY(AC_SCALE_DEFAULT, 9), ANY(AC_SCALE_OWN, 3), ANY(AC_SCALE_ONE, 1)),
    [AC_AXIS_MESH] =
        VALUES(ANY(AC_RING, 3), ANY(AC_ULYSSES, 3), ANY(AC_ZIGZAG, 2), ANY(AC_STRIPED, 1),
               ANY(AC_RING_AND_ULYSSES, 1), ANY(AC_REPLICATED_KV, 1), ANY(AC_DATA_AND_RING, 1),
               ANY(AC_TENSOR_AND_RING, 1), WITH(DCP, AC_DECODE_CONTEXT, AC_RARE),
               ANY(AC_UNSHARDED, AC_RARE)),
    [AC_AXIS_SQUARE] = VALUES(ANY(0, AC_LEVELS_OF_AXIS), ANY(1, AC_RARE)),
    [AC_AXIS_MULTIPLE] =
        VALUES(ANY(1, AC_LEVELS_OF_AXIS), ANY(2, AC_RARE), ANY(4, AC_RARE), ANY(8, AC_RARE),
               ANY(16, AC_RARE), ANY(32, AC_RARE), ANY(64, AC_RARE), ANY(128, AC_RARE),
               ANY(256, AC_RARE), ANY(512, AC_RARE), ANY(1024, AC_RARE)),
    [AC_AXIS_CACHE] = VALUES(ANY(0, AC_LEVELS_OF_AXIS)),
    [AC_AXIS_FP8_OUTPUT] =
        VALUES(ANY(0, AC_LEVELS_OF_AXIS), WITH(FP8_OUTPUT, AC_E4M3, AC_RARE),
               WITH(FP8_OUTPUT, AC_E5M2, AC_RARE), WITH(FP8_OUTPUT, AC_E4M3FNUZ, AC_RARE)),
    [AC_AXIS_LATENT] = FEATURE(AC_RARE, AC_FEATURE_V_FROM_K),
    [AC_AXIS_PREFIX] = FEATURE(AC_RARE, AC_FEATURE_PREFIX),
    [AC_AXIS_APPEND] = FEATURE(AC_RARE, AC_FEATURE_APPEND),
    [AC_AXIS_REPLAY] = FEATURE(AC_RARE, AC_FEATURE_REPLAY),
    [AC_AXIS_DLSE] = FEATURE(AC_RARE, AC_FEATURE_DLSE),
    [AC_AXIS_MERGE] = FEATURE(AC_RARE, AC_FEATURE_MERGE),
    [AC_AXIS_LISTS] =
        VALUES(ANY(AC_NO_LISTS, AC_LEVELS_OF_AXIS), WITH(TOPK, AC_LISTS_OF_KEYS, AC_RARE),
               WITH(BLOCKS, AC_LISTS_OF_BLOCKS, AC_RARE), WITH(TREE, AC_TREE, AC_RARE),
               WITH(SPANS, AC_OPEN_SPANS, AC_RARE)),
};

#define CAST AC_FEATURE_KV_DTYPE
#define DESCALED (CAST | AC_FEATURE_DESCALE)
#define SCALED (CAST | AC_FEATURE_KV_SCALE)
#define SHIFTED (SCALED | AC_FEATURE_KV_ZERO)

/* The formats that engines keep a cache in. A row's place is its value, so new ones go last. */
static const struct {
    const char *keys;
    uint64_t needs;
} caches[] = {
    {"", 0},
    {"kvdtype=e4m3,descale=tensor", DESCALED},
    {"kvdtype=e4m3,descale=head", DESCALED},
    {"kvdtype=e4m3", CAST},
    {"kvdtype=e5m2", CAST},
    {"kvdtype=e5m2,descale=tensor", DESCALED},
    {"kvdtype=e4m3fnuz,descale=tensor", DESCALED},
    {"kvdtype=e5m2fnuz", CAST},
    {"kvdtype=fp16", CAST},
    {"kvdtype=bf16", CAST},
    {"kvdtype=int8,descale=tensor", DESCALED},
    {"kvdtype=int4,descale=tensor", DESCALED},
    {"kvdtype=uint8,descale=head", DESCALED | AC_FEATURE_KV_ZERO},
    {"kvdtype=int8,kvscale=token", SCALED},
    {"kvdtype=e4m3,kvscale=token", SCALED},
    {"kvdtype=int4,kvscale=token,scaledtype=bf16", SCALED},
    {"kvdtype=uint8,kvscale=token", SHIFTED},
    {"kvdtype=uint4,kvscale=token", SHIFTED},
    {"kvdtype=uint4,kvscale=block,scaledtype=fp16", SHIFTED},
    /* ggml's q8_0 and q4_0 */
    {"kvdtype=int8,kvscale=block,scaledtype=fp16", SCALED},
    {"kvdtype=int4,kvscale=block,scaledtype=fp16", SCALED},
    {"kvdtype=int8,vdtype=int4,kvscale=block,scaledtype=fp16", SCALED},
    {"kvdtype=int8,vdtype=fp16,kvscale=block,scaledtype=fp16", SCALED},
    /* DeepSeek's fp8, MXFP8, MXFP4 and NVFP4 */
    {"kvdtype=e4m3,kvscale=block,kvblock=64", SCALED},
    {"kvdtype=e4m3,kvscale=block,scaledtype=e8m0", SCALED},
    {"kvdtype=e2m1,kvscale=block,scaledtype=e8m0", SCALED},
    {"kvdtype=e2m1,descale=tensor,kvscale=block,kvblock=16,scaledtype=e4m3",
     SCALED | AC_FEATURE_DESCALE},
};

const char *ac_axis_cache_keys(int64_t value) {
    return caches[value].keys;
}

enum { PAIRED_SIZES = 6 };

static void add(GArray *values, ac_axis_value more) {
    for (guint i = 0; i < values->len; i++) {
        ac_axis_value *known = &g_array_index(values, ac_axis_value, i);
        if (known->value == more.value) {
            known->weight = MAX(known->weight, more.weight);
            return;
        }
    }
    g_array_append_val(values, more);
}

GArray *ac_axis_values(ac_axis axis, const ac_limits *limits) {
    GArray *values = g_array_new(FALSE, FALSE, sizeof(ac_axis_value));
    for (const ac_axis_value *v = table[axis]; v->value != AC_NO_VALUE; v++)
        add(values, *v);
    for (size_t n = 0; axis == AC_AXIS_CACHE && n < G_N_ELEMENTS(caches); n++)
        add(values, (ac_axis_value){(int64_t)n, AC_RARE, caches[n].needs});
    const int32_t *heads = limits->head_sizes, *pages = limits->page_sizes;
    for (int n = 0; axis == AC_AXIS_HEAD && n < AC_MOST_SIZES && heads[n]; n++)
        add(values, (ac_axis_value)HEAD(heads[n], 1));
    /* Only a kernel with a few sizes is likely to pair them, as latent attention does. */
    for (int n = 0; axis == AC_AXIS_HEAD && n < PAIRED_SIZES * PAIRED_SIZES; n++) {
        const int32_t d = heads[n / PAIRED_SIZES], dv = heads[n % PAIRED_SIZES];
        if (dv && d > dv)
            add(values, (ac_axis_value)WITH(DV, AC_HEAD(d, dv), AC_RARE));
    }
    for (int d = 4; axis == AC_AXIS_HEAD && d <= 1024; d += d < 256 ? 4 : 32)
        add(values, (ac_axis_value)HEAD(d, AC_SPARE));
    for (int n = 0; axis == AC_AXIS_PAGE && n < AC_MOST_SIZES && pages[n]; n++)
        add(values, (ac_axis_value)WITH(PAGED, pages[n], 1));
    if (axis == AC_AXIS_MULTIPLE && limits->length_multiple)
        add(values, (ac_axis_value)ANY(limits->length_multiple, AC_RARE));
    return values;
}

int64_t ac_axis_level(ac_axis axis, int level) {
    const ac_axis_value *v = table[axis];
    for (; level >= v->weight; v++)
        level -= v->weight;
    return v->value;
}

int64_t ac_axis_floor(ac_axis axis, int64_t n) {
    int64_t floor = AC_NO_VALUE;
    for (const ac_axis_value *v = table[axis]; v->value != AC_NO_VALUE; v++)
        floor = v->value <= n ? MAX(floor, v->value) : floor;
    return floor;
}
