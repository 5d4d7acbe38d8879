#include "harness/fit/scenarios.h"

#include "cases/case.h"

#define IS(axis, value) \
    { 1 + AC_AXIS_##axis, value }
#define ON(axis) IS(axis, 1)
#define OFF(axis) IS(axis, 0)
#define DECODE IS(QUERIES, 1)
#define CAUSAL IS(MASK, AC_CAUSAL_BOTTOM_RIGHT)
#define UNMASKED IS(MASK, AC_NO_MASK)
#define SMALL IS(GROUP, 1), IS(HEAD, AC_HEAD(32, 32))

#define FILLS                                                                                \
    "fill=uniform fill=outliers fill=offset fill=negative fill=overflow fill=rising "        \
    "fill=dominant fill=longtail fill=tied fill=repeated fill=runs fill=lowrank fill=probe " \
    "fill=halves fill=smallgrad fill=sumloss"

/* Either side of a power of two in the keys, and in the queries. */
#define EDGE(queries, keys)                                                              \
    {"edges", "fill=negative", (queries) + 1, (keys)-1, .prefers = {UNMASKED, SMALL}}, { \
        "edges", "fill=probe", (queries)-1, (keys) + 1, .prefers = { UNMASKED, SMALL }   \
    }

/* A case is named after its row's group and keys, so rows can be added without changing others. */
const ac_scenario ac_scenarios[] = {
    {"fills", FILLS, .prefers = {UNMASKED, IS(DTYPE, AC_FP16), IS(KEYS, 257)}},
    {"fills", FILLS, .prefers = {CAUSAL, IS(DTYPE, AC_BF16), IS(KEYS, 257)}},
    {"fills", "fill=longtail", 0, 2001, .needs = {IS(DTYPE, AC_E4M3)}, .prefers = {UNMASKED}},
    {"fills", "fill=overflow,softcap=2", .needs = {ON(SOFTCAP)}},
    /* A kernel that hides a tile's padding before the cap lets it back in. */
    {"fills", "fill=negative,softcap=3", 70, 131, .needs = {ON(SOFTCAP), UNMASKED}},
    /* A decode has only the first of the four levels of `overflow`. */
    {"fills", "fill=overflow,qexp=6 fill=negative,qexp=7", .needs = {DECODE},
     .prefers = {IS(DTYPE, AC_BF16)}},
    /* Scores below any finite stand-in for -inf, beside keys that are masked. */
    {"fills", "fill=negative,qexp=10", .prefers = {IS(DTYPE, AC_BF16), CAUSAL}},
    /* Scores that climb past the range of fp32's exp, unless the max keeps up. */
    {"fills", "fill=rising,qexp=4", .prefers = {IS(DTYPE, AC_BF16), IS(KEYS, 257)}},

    EDGE(4096, 16),
    EDGE(2048, 32),
    EDGE(1024, 64),
    EDGE(512, 128),
    EDGE(256, 256),
    EDGE(128, 512),
    EDGE(64, 1024),
    EDGE(32, 2048),
    {"edges", "fill=negative", 0, 4095, .prefers = {DECODE, UNMASKED}},
    {"edges", "fill=negative", 0, 8191, .prefers = {DECODE, UNMASKED, SMALL}},
    {"edges", "fill=negative", 0, 16383, .prefers = {DECODE, UNMASKED, SMALL}},
    {"edges", "fill=negative", 0, 32767, .prefers = {DECODE, UNMASKED, SMALL}},
    {"edges", "fill=probe", 0, 4097, .prefers = {DECODE, UNMASKED}},
    {"edges", "fill=probe", 0, 16385, .prefers = {DECODE, UNMASKED, SMALL}},
    /* O is 1 / keys here, which the rounding of P in bf16 would leave inconclusive. The mask that
       this row draws is causal at the bottom right, and so keeps every key. */
    {"edges", "fill=probe", 0, 32769, .prefers = {DECODE, SMALL, IS(DTYPE, AC_FP16)}},
    {"edges", "-", 1, 1, .prefers = {UNMASKED}},
    {"edges", "-", 0, 1100, .needs = {DECODE, IS(MASK, AC_SLIDING)}},
    {"edges", "qlens=0:100%:50%,kvlens=50%:100%:100%", .needs = {ON(LENGTHS), IS(BATCH, 3)}},

    /* Sums that are kept in 16 bits, and truncation, take many terms to show. */
    {"precision", "fill=uniform,rows=all", 64, 4001, .prefers = {UNMASKED, IS(BATCH, 1), SMALL}},
    {"precision", "fill=uniform,rows=all", 2001, 64, .prefers = {UNMASKED, IS(BATCH, 1), SMALL}},
    {"precision", "fill=halves", 64, 2001, .prefers = {UNMASKED, IS(BATCH, 1), SMALL}},
    {"precision", "fill=uniform", .prefers = {IS(DTYPE, AC_BF16), ON(ODTYPE)}},

    {"thresholds", "-", 0, AC_LONG_KEYS, .prefers = {DECODE, CAUSAL, IS(GROUP, 4), OFF(GRAD)},
     .essential = true},
    {"thresholds", "-", AC_TALL_QUERIES, 0, .prefers = {CAUSAL, SMALL}, .essential = true},
    {"thresholds", "-", .needs = {IS(BATCH, AC_MANY_TILES)}, .essential = true},
    /* A grid's second and third axes end at 65,535. */
    {"thresholds", "b=65537,hq=1,hkv=1", 1, 2, .needs = {OFF(LENGTHS)}, .prefers = {SMALL, CAUSAL}},
    {"thresholds", "b=1,hq=65537,hkv=65537", 1, 2, .needs = {OFF(LENGTHS)},
     .prefers = {SMALL, OFF(GRAD)}},

    {"range", "qexp=20,kexp=-20 qexp=-20,kexp=20 vexp=20,doexp=-20 vexp=-20,doexp=20 doexp=20",
     .needs = {IS(DTYPE, AC_BF16)}},
    {"range", "qexp=7,kexp=-7 qexp=-7,kexp=7 vexp=7,doexp=-7 vexp=-7,doexp=7",
     .needs = {IS(DTYPE, AC_FP16)}},
    /* Past that, a sum for dQ or dK could overflow fp16 before it is scaled. */
    {"range", "qexp=12,kexp=-12,vexp=12,grad=0 qexp=-12,kexp=12,vexp=-12,grad=0",
     .needs = {IS(DTYPE, AC_FP16)}},
    {"range", "qexp=20,kexp=-20,vexp=20,doexp=-20 qexp=-20,kexp=20,vexp=-20,doexp=20",
     .needs = {IS(DTYPE, AC_FP32)}},
    {"range", "qexp=5,kexp=-5,vexp=5", .needs = {IS(DTYPE, AC_E4M3)}},

    /* Some kernels write an LSE of +inf for a NaN row, which keeps a key's NaN from the others' dV.
     */
    {"nan", "nan=q nan=k,grad=0 nan=v", .prefers = {ON(GRAD)}},
    {"nan", "nan=q,grad=0", .needs = {DECODE}},
    /* A row that is shorter than a vector takes its max in other code. */
    {"nan", "nan=q", 7, 7, .prefers = {UNMASKED}},

    {"second-call", "changed=q changed=k changed=v changed=scale", .prefers = {ON(GRAD)}},
    {"second-call", "changed=kv", .prefers = {DECODE, OFF(GRAD)}},
    {"second-call", "changed=do", .needs = {ON(GRAD)}},
    {"second-call", "changed=extras", .needs = {ON(EXPLICIT_MASK)}},
    {"second-call", "changed=extras", .needs = {ON(BIAS)}},
    {"second-call", "changed=strides", .needs = {IS(LAYOUT, AC_LAYOUT_BSHD)}},
    {"second-call", "changed=lengths", .needs = {ON(LENGTHS)},
     .prefers = {ON(PACKED), IS(BATCH, 3)}},
    {"second-call", "changed=pages", .prefers = {DECODE, IS(PAGE, 16), OFF(GRAD)}},

    {"batches", "b=5,qlens=1:100%:1:30%:2,kvlens=100%:100%:7%:60%:45%", 70, 300,
     .needs = {ON(LENGTHS), IS(BATCH, 5)},
     .prefers = {IS(PAGE, 16), ON(PACKED), CAUSAL, OFF(GRAD)}},
    {"batches", "leftpad=0:40%:7%,mask=b11k,grad=0", .needs = {ON(EXPLICIT_MASK), IS(BATCH, 3)},
     .prefers = {CAUSAL}},
    {"batches", "leftpad=60%:0,bias=b1qk,biasfill=lowest,grad=0", .needs = {ON(BIAS), IS(BATCH, 2)},
     .prefers = {CAUSAL}},
    {"batches", "leftpad=30%:0,mask=b11k", .needs = {ON(EXPLICIT_MASK), IS(BATCH, 2), UNMASKED}},

    {"strides", "bias=b11k", .needs = {IS(LAYOUT, AC_LAYOUT_FRAMEWORK), ON(BIAS)}},
    {"strides", "mask=b11k", .needs = {IS(LAYOUT, AC_LAYOUT_FRAMEWORK), ON(EXPLICIT_MASK)}},
    {"strides", "-", .needs = {IS(LAYOUT, AC_LAYOUT_FRAMEWORK), DECODE}},

    /* A split over the keys is other code for an fp8 cache. */
    {"serving", "-", 0, AC_LONG_KEYS, .needs = {IS(CACHE, 1)},
     .prefers = {DECODE, IS(PAGE, 16), IS(GROUP, 4)}},
    {"serving", "stripe=1 stripe=16", .needs = {IS(MESH, AC_DECODE_CONTEXT)},
     .prefers = {DECODE, CAUSAL, IS(PAGE, 16), ON(LENGTHS)}},
    {"serving", "-", .needs = {IS(MESH, AC_DECODE_CONTEXT), IS(QUERIES, 4), CAUSAL},
     .prefers = {IS(PAGE, 16)}},
    {"serving", "-", .needs = {IS(MESH, AC_DECODE_CONTEXT), ON(SINKS)},
     .prefers = {DECODE, IS(PAGE, 16)}},
    /* Some ranks have no keys. */
    {"serving", "kvlens=100%:1:3", .needs = {IS(MESH, AC_DECODE_CONTEXT), IS(BATCH, 3), DECODE},
     .prefers = {UNMASKED, IS(PAGE, 16), ON(LENGTHS)}},
    /* The newest tokens are past the range of the cache. */
    {"serving",
     "kvdtype=e4m3,vexp=8 kvdtype=e4m3,descale=tensor,fill=rising "
     "kvdtype=int8,descale=tensor,fill=rising",
     40, 300, .needs = {ON(APPEND)}, .prefers = {CAUSAL, IS(PAGE, 16), IS(DTYPE, AC_BF16)}},
    {"serving", "qlens=100%:0", .needs = {ON(APPEND), ON(LENGTHS), IS(BATCH, 2)},
     .prefers = {CAUSAL, IS(PAGE, 16)}},
    /* Some queries are within the prefix; a span begins at the first token. */
    {"serving", "-", 130, 130, .needs = {ON(PREFIX), CAUSAL}, .prefers = {IS(PAGE, 16)}},
    {"serving", "spans=2", 6, 6, .needs = {IS(LISTS, AC_OPEN_SPANS)}},
    /* A list ends within a tile; an index needs 17 bits. */
    {"serving", "topk=100", 1, 500, .needs = {IS(LISTS, AC_LISTS_OF_KEYS)}, .prefers = {UNMASKED}},
    {"serving", "topk=2048", 1, 66000, .needs = {IS(LISTS, AC_LISTS_OF_KEYS)},
     .prefers = {UNMASKED, IS(KV_HEADS, 1), IS(BATCH, 1)}},

    /* A kernel that takes the max before scaling overflows only if the scores are far apart. */
    {"nonpositive-scale", "scale=-3 scale=0",
     .prefers = {IS(MASK, AC_CAUSAL_TOP_LEFT), IS(SCALE, AC_SCALE_DEFAULT)},
     .corners = AC_CORNER_NONPOSITIVE_SCALE, .essential = true},
    {"nonpositive-scale", "scale=-0.3", .needs = {IS(LISTS, AC_TREE)},
     .corners = AC_CORNER_NONPOSITIVE_SCALE},
    {"empty-rows", "causal=1,align=br window=9:3", 193, 67, .needs = {UNMASKED},
     .corners = AC_CORNER_EMPTY_ROWS, .essential = true},
    {"empty-rows", "kvlens=100%:0", .needs = {ON(LENGTHS), IS(BATCH, 2)},
     .corners = AC_CORNER_EMPTY_ROWS, .essential = true},
    {"empty-rows", "mask=b1qk,maskfill=any", .needs = {ON(EXPLICIT_MASK)},
     .corners = AC_CORNER_EMPTY_ROWS},
    {"empty-rows", "bias=b1qk,biasfill=inf,maskfill=any bias=b1qk,biasfill=lowest,maskfill=any",
     .needs = {ON(BIAS)}, .corners = AC_CORNER_EMPTY_ROWS},
    {"empty-rows", "maskfill=any", .needs = {IS(LISTS, AC_LISTS_OF_KEYS)},
     .corners = AC_CORNER_EMPTY_ROWS},
    {"empty-rows", "maskfill=any", 300, 300, .needs = {IS(LISTS, AC_LISTS_OF_BLOCKS)},
     .corners = AC_CORNER_EMPTY_ROWS},
    {"empty-rows", "maskfill=any", .needs = {ON(MERGE)}, .corners = AC_CORNER_EMPTY_ROWS},
    {"nan-padding", "pad=nan", .needs = {ON(MERGE)}, .corners = AC_CORNER_NAN_PADDING},
    {"nan-padding", "pad=nan pad=huge", .needs = {ON(LENGTHS)}, .prefers = {IS(BATCH, 3), UNMASKED},
     .corners = AC_CORNER_NAN_PADDING, .essential = true},
    {"nan-padding", "pad=nan", .needs = {ON(LENGTHS)}, .prefers = {IS(PAGE, 16), DECODE},
     .corners = AC_CORNER_NAN_PADDING},
    {"nan-padding", "pad=nan", .needs = {ON(LENGTHS), IS(CACHE, 1)},
     .prefers = {IS(PAGE, 16), DECODE, IS(BATCH, 3)}, .corners = AC_CORNER_NAN_PADDING},
    {"nan-padding", "pad=nan,batching=gaps", .needs = {ON(PACKED)},
     .corners = AC_CORNER_NAN_PADDING},
    {0},
};
