/* The interface between attncheck and an attention kernel. It stands alone, in C11 or C++.
 *
 * A plugin is a shared library that exports one function, attncheck_kernel(). It is loaded into a
 * worker process, which calls `open` once, then `query`, `forward` and `backward` for each problem,
 * all from one thread. docs/attention.md defines what they must compute.
 *
 * Every struct begins with its size, and later releases only append fields. A plugin is given a
 * problem only if it declared every feature that the problem needs, so it may ignore the fields of
 * features that it does not declare. Whatever a call is handed belongs to the worker and lasts for
 * that call; strings that a plugin hands back must last until its next call. */
#ifndef ATTNCHECK_KERNEL_H
#define ATTNCHECK_KERNEL_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    AC_FP32,
    AC_FP16,
    AC_BF16,
    AC_E4M3,
    AC_E5M2,
    AC_E4M3FNUZ,
    AC_E5M2FNUZ,
    AC_BOOL, /* one byte, 0 or 1 */
    AC_INT32,
    /* The rest are only for a KV cache. Each element has a byte to itself: AC_INT4 is an int8_t
     * from -8 to 7, AC_UINT4 is a uint8_t under 16, and AC_E2M1 has its code in the low 4 bits. */
    AC_INT8,
    AC_UINT8,
    AC_INT4,
    AC_UINT4,
    AC_E2M1,
    AC_E8M0 /* for its scales: the byte n stands for 2^(n - 127), and 255 for NaN */
} ac_dtype;

/* The axes are always [batch, head, sequence, dim]. Strides count elements, not bytes. */
typedef struct {
    size_t size;
    /* Aligned to 256 bytes unless it shares a buffer. During `query` it is NULL, except in the
     * tables of lengths, starts, pages and positions. */
    void *data;
    ac_dtype dtype;
    int64_t shape[4];
    int64_t strides[4];
} ac_tensor;

/* At least this much memory is mapped before a tensor's first element, and after its last. */
#define AC_GUARD_BYTES 32768

/* Features: what a kernel knows how to read in a problem. */
#define AC_FEATURE_CAUSAL (UINT64_C(1) << 0)
#define AC_FEATURE_WINDOW (UINT64_C(1) << 1)
#define AC_FEATURE_DIAGONAL (UINT64_C(1) << 2) /* diagonal != 0 */
#define AC_FEATURE_GQA (UINT64_C(1) << 3)      /* hkv != hq */
#define AC_FEATURE_DV (UINT64_C(1) << 4)       /* dv != d */
/* Any strides on the first three axes. A kernel that declares it gets guard bands between rows;
 * one that does not gets contiguous tensors: [token, head, dim] if packed or paged. */
#define AC_FEATURE_STRIDES (UINT64_C(1) << 5)
#define AC_FEATURE_INNER_STRIDE (UINT64_C(1) << 6) /* strides[3] != 1 */
#define AC_FEATURE_FP8 (UINT64_C(1) << 7)          /* of q, k and v; forward only; o is wider */
#define AC_FEATURE_OUTPUT_DTYPE (UINT64_C(1) << 8) /* o's differs from q's */
/* Each of the rest goes with the fields of ac_problem that name it. */
#define AC_FEATURE_LENGTHS (UINT64_C(1) << 9)
#define AC_FEATURE_PACKED (UINT64_C(1) << 10)
#define AC_FEATURE_PAGED (UINT64_C(1) << 11)
#define AC_FEATURE_SEGMENTS (UINT64_C(1) << 12)
#define AC_FEATURE_CHUNK (UINT64_C(1) << 13)
#define AC_FEATURE_MASK (UINT64_C(1) << 14)
#define AC_FEATURE_BIAS (UINT64_C(1) << 15)
#define AC_FEATURE_PREBIAS (UINT64_C(1) << 16)
#define AC_FEATURE_DBIAS (UINT64_C(1) << 17)
#define AC_FEATURE_ALIBI (UINT64_C(1) << 18)
#define AC_FEATURE_SOFTCAP (UINT64_C(1) << 19)
#define AC_FEATURE_SINKS (UINT64_C(1) << 20)
#define AC_FEATURE_DROPOUT (UINT64_C(1) << 21)
#define AC_FEATURE_OWN_DROPOUT (UINT64_C(1) << 22)
#define AC_FEATURE_DESCALE (UINT64_C(1) << 23)
#define AC_FEATURE_POSITIONS (UINT64_C(1) << 24)
/* `backward` may be given the O and LSE of more keys than it has, with no `forward` before it. A
 * ring needs that of its local kernel. */
#define AC_FEATURE_SUPPLIED (UINT64_C(1) << 25)
/* Two ways for a kernel to take sharded cases itself. One that declares neither is run inside the
 * bundled strategy. docs/sharding.md describes all three. */
#define AC_FEATURE_PER_RANK (UINT64_C(1) << 26)
#define AC_FEATURE_SELF_SHARDING (UINT64_C(1) << 27)
/* With WINDOW: a side may be -2 or less, so that the window ends short of the diagonal. */
#define AC_FEATURE_NEGATIVE_WINDOW (UINT64_C(1) << 28)
/* An axis of size 1 may have any stride, as it may in a framework's contiguous tensor. That goes
 * for the axes on which a mask or a bias is broadcast too. */
#define AC_FEATURE_SINGLETON_STRIDES (UINT64_C(1) << 29)
/* The dtype of k or of v differs from that of q. Such a problem is forward only. */
#define AC_FEATURE_KV_DTYPE (UINT64_C(1) << 30)
/* Absorbed MLA, forward only: v is the first dv channels of k, with k's data and strides. Any
 * scales of v have the values of k's. */
#define AC_FEATURE_V_FROM_K (UINT64_C(1) << 31)
/* Each of the rest goes with the fields of ac_problem that name it. */
#define AC_FEATURE_KV_SCALE (UINT64_C(1) << 32)
#define AC_FEATURE_KV_ZERO (UINT64_C(1) << 33)
#define AC_FEATURE_FP8_OUTPUT (UINT64_C(1) << 34)
#define AC_FEATURE_PREFIX (UINT64_C(1) << 35)
#define AC_FEATURE_TOPK (UINT64_C(1) << 36)
#define AC_FEATURE_BLOCKS (UINT64_C(1) << 37)
#define AC_FEATURE_TREE (UINT64_C(1) << 38)
#define AC_FEATURE_SPANS (UINT64_C(1) << 39)
#define AC_FEATURE_DLSE (UINT64_C(1) << 40)
#define AC_FEATURE_APPEND (UINT64_C(1) << 41)
#define AC_FEATURE_REPLAY (UINT64_C(1) << 42)
#define AC_FEATURE_MERGE (UINT64_C(1) << 43)
/* With PER_RANK or SELF_SHARDING: the mesh may have a `dcp` above 1. */
#define AC_FEATURE_DCP (UINT64_C(1) << 44)

enum { AC_CAPTURE = 1, AC_REPLAY = 2 };

typedef enum { AC_ORDER_CONTIGUOUS, AC_ORDER_ZIGZAG, AC_ORDER_STRIPED } ac_order;

/* rank = ((dp index * tp + tp index) * ring + ring index) * ulysses + Ulysses index. Sequences are
 * dealt over dp, heads over tp, and tokens over ring * ulysses, in the given order. */
typedef struct {
    size_t size;
    int32_t rank; /* 0 for a self-sharding kernel */
    int32_t dp, tp, ring, ulysses;
    ac_order order;
    int32_t stripe;        /* its width */
    int32_t replicated_kv; /* every rank has all of the keys */
    int64_t sq, skv;       /* of the whole problem */
    /* Decode context parallelism, forward only. If it is above 1, it takes the place of ring *
     * ulysses, and only the keys are dealt out, in stripes. Each rank has every query, and rank r
     * of the dcp must write the O and LSE of heads r * hq / dcp up to (r + 1) * hq / dcp. */
    int64_t dcp;
} ac_mesh;

typedef struct {
    size_t size;
    uint64_t features; /* the ones that this problem needs */
    int64_t b, hq, hkv, sq, skv, d, dv;
    double scale;

    /* Query i sits at p = i + diagonal. It keeps key j if j <= p when `causal` is set, and
     * p - window_left <= j <= p + window_right, where -1 leaves that side unbounded. */
    int64_t diagonal, window_left, window_right;
    int32_t causal;
    int32_t grad; /* `backward` will follow `forward` */

    /* `forward` reads q, k and v, and writes all of o and lse. lse is fp32, [b, hq, sq, 1]. */
    const ac_tensor *q, *k, *v, *o, *lse;
    /* `backward` reads those five and dout, and writes all of dq, dk and dvalue, which do not start
     * at zero. Unless `grad` is set these four are NULL; their data is NULL during `forward`. */
    const ac_tensor *dout, *dq, *dk, *dvalue;

    void *workspace; /* as much as the plan asked for; its contents do not last between calls */

    /* The fields below are 0 or NULL unless the problem has the feature that is named. */

    /* LENGTHS: int32 [b, 1, 1, 1]. Sequence n has q_lengths[n] queries and kv_lengths[n] keys, and
     * diagonals[n] takes the place of `diagonal`. Rows past a length are padding: in an input they
     * hold NaN or worse, and in an output they may be written or left. */
    const ac_tensor *q_lengths, *kv_lengths, *diagonals;
    /* PACKED, with LENGTHS: int32 [b + 1, 1, 1, 1]. q, k, v, their outputs and gradients, and lse
     * have a batch of 1, in which sequence n begins at row starts[n]. starts[b] is the number of
     * rows. There may be padding between sequences. */
    const ac_tensor *q_starts, *kv_starts;
    /* PAGED, with LENGTHS: int32 [b, 1, 1, pages of the longest]. k, v and their gradients are
     * [pages, hkv, page size, dim], and key j of sequence n is in page page_table[n, j / size].
     * kv_starts is then NULL. */
    const ac_tensor *page_table;
    /* SEGMENTS: int32 [b, 1, sq, 1] and [b, 1, skv, 1]. A query keeps the keys of its own id. */
    const ac_tensor *q_segments, *kv_segments;
    /* CHUNK: keep key j only if floor(j / chunk) == floor(p / chunk). */
    int64_t chunk;
    /* MASK (bool; true keeps), BIAS (added last; may hold -inf) and PREBIAS (added before the
     * scale). Each is [b, hq, sq, skv], except that any axis may have size 1, and then stride 0
     * unless the problem has SINGLETON_STRIDES. They are contiguous, as their gradients are. */
    const ac_tensor *mask, *bias, *prebias;
    /* DBIAS: `backward` writes all of their gradients. Without it, a kernel is not asked to. */
    const ac_tensor *dbias, *dprebias;
    /* ALIBI: fp32 [1, hq, 1, 1]. The score gets -slope * |p - j|. */
    const ac_tensor *slopes;
    /* SOFTCAP: the scaled score s becomes softcap * tanh(s / softcap). */
    double softcap;
    /* SINKS: fp32 [1, hq, 1, 1]. One more logit, which has no value; `backward` writes dsink. */
    const ac_tensor *sink, *dsink;
    /* DROPOUT: P is multiplied by keep / (1 - dropout), where keep is bool [b, hq, sq, skv]. A
     * kernel that also declares OWN_DROPOUT draws its own mask from `seed`, and `forward` writes it
     * to keep, at least where the key is not masked. */
    double dropout;
    const ac_tensor *keep;
    uint64_t seed;
    /* DESCALE: fp32 [b, hkv, 1, 1], broadcast as a bias is. The real q is q * q_descale. Each is
     * there only if its tensor has 8 bits or fewer. */
    const ac_tensor *q_descale, *k_descale, *v_descale;
    /* POSITIONS or PER_RANK: int32 [b, 1, sq, 1] and [b, 1, skv, 1], rising along a sequence, and
     * -1 in padding. They take the place of i and j in the causal mask, window, chunk and ALiBi. */
    const ac_tensor *q_positions, *kv_positions;
    /* SELF_SHARDING: the tensors are whole, and the kernel spreads the work over this mesh.
     * PER_RANK: the problem's sizes and tensors are one rank's. The last axis of mask, bias,
     * prebias and keep is still all mesh->skv keys, and the diagonal is the whole sequence's. Where
     * ranks share an input, each writes its own part of the gradient, and attncheck adds them up.
     * A per-rank kernel is first loaded alone, without `open`, to read this table. */
    const ac_mesh *mesh;
    /* KV_SCALE: [b, hkv, skv, blocks], packed or paged as k is, in fp32, fp16, bf16, e4m3 or e8m0.
     * Each scale is for an equal share of a token's channels. As with the descales, a tensor of 16
     * bits or more has none. The real k is (k - k_zero) * k_scale * k_descale. */
    const ac_tensor *k_scale, *v_scale;
    /* KV_ZERO, for a tensor of integers: fp32, in the shape of its scale. If it has only a descale,
     * the second pair takes the place of the first, in the shape of that. */
    const ac_tensor *k_zero, *v_zero, *k_head_zero, *v_head_zero;
    /* FP8_OUTPUT: fp32 [1, 1, 1, 1]. o is fp8, and holds the real O / o_descale. Forward only. */
    const ac_tensor *o_descale;
    /* PREFIX, with PAGED: every sequence has this many keys in the same pages, at the start of its
     * table. It is a multiple of the page size. Forward only. */
    int64_t prefix;
    /* The next four are masks, each of which a key must pass as well as any other.
     * TOPK: int32 [b, 1, sq, n]. A query keeps the keys in its list, which are in no order and are
     * never repeated. Any entry may be -1, for no key. An entry is a j, whatever the storage. */
    const ac_tensor *indices;
    /* BLOCKS: int32 [b, hkv, ceil(sq / block_queries), n]. Query i keeps key j if list number
     * i / block_queries has j / block_keys. A list rises, and is filled out with -1. */
    const ac_tensor *block_indices;
    int64_t block_queries, block_keys;
    /* TREE, with a causal mask at the bottom right: int32 [b, 1, sq, 1]. The queries are the last
     * keys, and each has an earlier one as its parent, or -1. Of those keys, it keeps only itself
     * and its ancestors. */
    const ac_tensor *parents;
    /* SPANS, with a causal mask: int32 [b, 1, n, 2], the first and last position of each span. If
     * p and j are in one span, the key passes the causal mask and the window. */
    const ac_tensor *spans;
    /* DLSE: fp32 [b, hq, sq, 1], laid out as lse is. `backward` reads it beside dout. It is the
     * gradient of the natural LSE, whatever the kernel's base, so delta = dO . O - dLSE. */
    const ac_tensor *dlse;
    /* APPEND, with LENGTHS: [b, hkv, sq, dim] in q's dtype, and packed as q is. They are the last
     * q_lengths[n] of the kv_lengths[n] keys and values of sequence n, whose rows in k and v hold
     * padding. `forward` writes them there, and attends to all. For a cache of another dtype, it
     * divides by any descale, adds any zero point, saturates, and rounds to nearest. Forward only.
     */
    const ac_tensor *k_new, *v_new;
    /* MERGE: the problem is not attention, and q, k and v are to be ignored. `forward` merges two
     * states of b tokens into o and lse. Each has an O, [b, hq, 1, dv] in q's dtype, and an LSE,
     * fp32 [b, hq, 1, 1] in the kernel's own base. Where a state is empty its O is padding, and its
     * LSE is `empty_lse` if that is infinite, and otherwise -inf. Forward only. */
    const ac_tensor *o_a, *lse_a, *o_b, *lse_b;
    /* REPLAY: AC_CAPTURE in one problem, and AC_REPLAY in the next. That has the same sizes and
     * addresses, but longer sequences and other contents in every tensor. If the kernel's runtime
     * can capture a graph, `forward` is called only for the first. Forward only. */
    int64_t replay;
} ac_problem;

/* What a pass may round to the input dtype. Each class includes those above it in this list. */
typedef enum {
    AC_CLASS_EXACT,     /* the outputs; delta may come from the stored O */
    AC_CLASS_FLASH,     /* P and dS, before their matrix products */
    AC_CLASS_PRESCALED, /* Q or K, after scaling */
    AC_CLASS_EAGER      /* the scores and dP */
} ac_class;

/* Habits: what the hardware does beyond the class. docs/budget.md describes each. */
#define AC_HABIT_FLUSH16 (UINT32_C(1) << 0)       /* fp16 subnormals become zero */
#define AC_HABIT_TF32 (UINT32_C(1) << 1)          /* fp32 operands are rounded or cut to tf32 */
#define AC_HABIT_BF16_PRODUCTS (UINT32_C(1) << 2) /* fp32 operands are rounded to bf16 */
#define AC_HABIT_SHORT_SUM (UINT32_C(1) << 3)     /* sums of fp8 products keep 13 fraction bits */
#define AC_HABIT_DEFERRED (UINT32_C(1) << 4)      /* the max may lag by 2^8, so fp8 P is unscaled */
#define AC_HABIT_3XTF32 (UINT32_C(1) << 5)        /* an fp32 product is three tf32 products */
#define AC_HABIT_TRUNCATES (UINT32_C(1) << 6)     /* conversions to 16 bits may round toward zero */
#define AC_HABIT_APPROX_TANH (UINT32_C(1) << 7)   /* the softcap uses the tanh.approx instruction */
#define AC_HABIT_SCALE16 (UINT32_C(1) << 8)       /* the scale or log2(e) is rounded to 16 bits */
#define AC_HABIT_SINKS16 (UINT32_C(1) << 9)       /* sinks are held in 16 bits */
#define AC_HABIT_DROPOUT16 (UINT32_C(1) << 10)    /* dropout's factor is applied in 16 bits */
#define AC_HABIT_GQA16 \
    (UINT32_C(1) << 11) /* each query head's dK and dV are rounded, then summed */

/* Presets: the habits of a well-known kernel, whose class is AC_CLASS_FLASH, on one GPU. */
#define AC_PRESET_FA2_A100 (AC_HABIT_APPROX_TANH | AC_HABIT_GQA16)
#define AC_PRESET_FA2_H100 AC_PRESET_FA2_A100
#define AC_PRESET_FA3_H100 (AC_HABIT_APPROX_TANH | AC_HABIT_SHORT_SUM)
#define AC_PRESET_FA4_B200 AC_HABIT_APPROX_TANH
#define AC_PRESET_EFFICIENT_A100 (AC_HABIT_3XTF32 | AC_HABIT_DROPOUT16 | AC_HABIT_GQA16)
#define AC_PRESET_EFFICIENT_H100 AC_PRESET_EFFICIENT_A100
#define AC_PRESET_CK_MI200 (AC_HABIT_TRUNCATES | AC_HABIT_GQA16 | AC_HABIT_FLUSH16)
#define AC_PRESET_CK_MI300 (AC_HABIT_TRUNCATES | AC_HABIT_GQA16)

/* The answer to `query`. It arrives holding AC_CLASS_FLASH for both passes, and otherwise zero. */
typedef struct {
    size_t size;
    size_t workspace_bytes;
    ac_class forward_class, backward_class;
    /* How many partial sums of one element the pass holds in the input dtype: split KV, ring
     * steps, dK and dV per query head. */
    int32_t forward_partials, backward_partials;
    const char *path; /* optional, for the report: which of its code paths the kernel will take */
    uint32_t habits;
    /* Optional: what `forward` rounds its operands to, such as "kv:e4m3". docs/serving.md has the
     * spelling. A problem with `grad` is then skipped. */
    const char *quantized;
} ac_plan;

/* One --opt key=value. */
typedef struct {
    const char *key, *value;
} ac_option;

typedef enum { AC_LSE_NONE, AC_LSE_NATURAL, AC_LSE_BASE2 } ac_lse_base;

/* How the worker reaches a device's memory. device.h has one for CUDA and for HIP. Its functions,
 * and the table's, return NULL on success, and otherwise a sentence that says why not. */
typedef struct {
    size_t size;
    const char *(*allocate)(size_t bytes, void **memory); /* aligned to 256 bytes */
    void (*release)(void *memory);
    const char *(*copy)(void *to, const void *from, size_t bytes, int32_t to_device);
    /* Before and after each pass. `finish` waits for its work, and gives the time that it took. */
    const char *(*begin)(void);
    const char *(*finish)(double *seconds);
    /* Optional. The work that is queued between the first two is recorded and not run; the third
     * queues it again. */
    const char *(*begin_capture)(void);
    const char *(*end_capture)(void);
    const char *(*replay)(void);
} ac_runtime;

/* Corners of attention that many kernels leave undefined. */
#define AC_CORNER_NONPOSITIVE_SCALE (UINT32_C(1) << 0)
#define AC_CORNER_EMPTY_ROWS (UINT32_C(1) << 1)  /* a query that keeps no key */
#define AC_CORNER_NAN_PADDING (UINT32_C(1) << 2) /* or a huge value; a page's unused slots too */

enum { AC_MOST_SIZES = 32 };

/* What a kernel takes, stated outright. A problem outside these is skipped before `query` sees it.
 * A field that is left zero sets no limit, and a list ends at its first zero. */
typedef struct {
    size_t size;
    uint32_t dtypes;                   /* of q: 1 << AC_BF16 | 1 << AC_FP16, for example */
    int32_t head_sizes[AC_MOST_SIZES]; /* d and dv must both be among them */
    int32_t page_sizes[AC_MOST_SIZES];
    int32_t length_multiple; /* of each sequence's keys; and of its queries, unless decode_only */
    int32_t square_only;     /* each sequence has as many queries as keys */
    int32_t decode_only;     /* each sequence has one query */
    int32_t paged_only;
    uint32_t undefined; /* the corners whose cases are left out */
    uint32_t kv_dtypes; /* as `dtypes`: what k and v may be, where they differ from q */
} ac_limits;

typedef struct ac_kernel {
    size_t size;
    const char *name, *version;
    const char *device; /* what it runs on, for the report */
    uint64_t features;
    int32_t deterministic;   /* the same problem always gives the same bits */
    int32_t batch_invariant; /* a sequence's bits do not depend on the others in its batch */
    /* With AC_LSE_NONE, lse is not judged, and is the kernel's own to carry into `backward`. */
    ac_lse_base lse_base;
    float empty_lse; /* what it writes as the LSE of a row that keeps no key */
    void *state;     /* the first argument of the functions below */

    /* Optional. Called for each option in turn, before `open`; an error is the user's mistake.
     * `self` is the worker's copy of this table, which the kernel may change. */
    const char *(*configure)(struct ac_kernel *self, const ac_option *option);
    /* Optional. An error means that the kernel cannot run here, as when there is no device. */
    const char *(*open)(struct ac_kernel *self);
    /* Optional. */
    void (*close)(void *state);
    /* Optional. Sees the problem without data, and fills in the plan or declines, which skips the
     * case. An error from `forward` or `backward` fails it. */
    const char *(*query)(void *state, const ac_problem *problem, ac_plan *plan);
    const char *(*forward)(void *state, const ac_problem *problem);
    /* Optional. */
    const char *(*backward)(void *state, const ac_problem *problem);

    /* It is fit to go on after it returns an error. Otherwise its worker is then replaced. */
    int32_t recovers;
    /* What runs is not the device itself. Reports say so. */
    int32_t emulated;
    /* Optional; `open` may set it. In `forward` and `backward`, every tensor's data and the
     * workspace are then in the device's memory. The tables that `query` sees are still the host's.
     */
    const ac_runtime *runtime;
    /* Optional, for a kernel with no runtime that times itself, to leave out its copies. Each pass
     * stores its time here. Otherwise a pass's time is that of the whole call. */
    const double *seconds;
    /* Optional; `configure` and `open` may set it. */
    const ac_limits *limits;
} ac_kernel;

/* The plugin's one exported symbol. */
__attribute__((visibility("default"))) const ac_kernel *attncheck_kernel(void);

/* The rest is for kernels that work on host memory, one element at a time. */

static inline float ac_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline uint32_t ac_to_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float ac_from_fp16(uint16_t half) {
    const uint32_t magnitude = half & 0x7FFFU;
    const float x = magnitude >= 0x7C00U  ? ac_from_bits(0x7F800000U | magnitude << 13)
                    : magnitude >= 0x400U ? ac_from_bits((magnitude << 13) + (112U << 23))
                                          : (float)magnitude / 16777216.0F;
    return half & 0x8000U ? -x : x;
}

/* Both conversions round to nearest, ties to even. */
static inline uint16_t ac_to_fp16(float x) {
    const uint32_t sign = ac_to_bits(x) >> 16 & 0x8000U, magnitude = ac_to_bits(x) & 0x7FFFFFFFU;
    if (magnitude >= 0x47800000U)
        return (uint16_t)(sign | (magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U));
    if (magnitude < 0x38800000U) /* floats near 0.5 are spaced as fp16's subnormals are */
        return (uint16_t)(sign | (ac_to_bits(ac_from_bits(magnitude) + 0.5F) - 0x3F000000U));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xFFFU + (magnitude >> 13 & 1)) >> 13);
}

static inline uint16_t ac_to_bf16(float x) {
    const uint32_t bits = ac_to_bits(x);
    if ((bits & 0x7FFFFFFFU) > 0x7F800000U)
        return 0x7FC0;
    return (uint16_t)((bits + 0x7FFFU + (bits >> 16 & 1)) >> 16);
}

static inline float ac_from_fp8(ac_dtype dtype, uint8_t bits) {
    const int fnuz = dtype == AC_E4M3FNUZ || dtype == AC_E5M2FNUZ;
    if ((fnuz && bits == 0x80) || (dtype == AC_E4M3 && (bits & 0x7F) == 0x7F))
        return NAN;
    if (dtype == AC_E5M2)
        return ac_from_fp16((uint16_t)(bits << 8));
    const int width = dtype == AC_E5M2FNUZ ? 2 : 3, bias = (width == 2 ? 15 : 7) + fnuz;
    const int exponent = (bits & 0x7F) >> width, fraction = bits & ((1 << width) - 1);
    const float x = exponent ? ldexpf((float)(fraction + (1 << width)), exponent - bias - width)
                             : ldexpf((float)fraction, 1 - bias - width);
    return bits & 0x80 ? -x : x;
}

static inline float ac_from_e2m1(uint8_t bits) {
    const int code = bits & 7;
    const float x = code <= 4 ? (float)code / 2 : code == 7 ? 6 : (float)code - 2;
    return bits & 8 ? -x : x;
}

/* The nearest value that fp32, fp16, bf16 or fp8 holds. For fp8, x must be within its range. */
static inline float ac_round(ac_dtype dtype, float x) {
    if (dtype == AC_FP32)
        return x;
    if (dtype == AC_FP16)
        return ac_from_fp16(ac_to_fp16(x));
    if (dtype == AC_BF16)
        return ac_from_bits((uint32_t)ac_to_bf16(x) << 16);
    const float relative = dtype == AC_E4M3 || dtype == AC_E4M3FNUZ ? 0.125F : 0.25F;
    const float step =
        fmaxf(ac_from_bits(ac_to_bits(x) & 0x7F800000U) * relative, ac_from_fp8(dtype, 1));
    return rintf(x / step) * step;
}

/* Rounds to nearest, and saturates. */
static inline uint8_t ac_to_fp8(ac_dtype dtype, float x) {
    if (isnan(x) || isinf(x))
        return dtype == AC_E4M3FNUZ || dtype == AC_E5M2FNUZ ? 0x80 : 0x7F;
    const float size = ac_round(dtype, fminf(fabsf(x), 57344));
    int code = 0;
    for (int bit = 64; bit; bit /= 2)
        code |= ac_from_fp8(dtype, (uint8_t)(code | bit)) <= size ? bit : 0;
    return (uint8_t)(x < 0 && code ? code | 0x80 : code);
}

static inline float ac_from_byte(ac_dtype dtype, uint8_t bits) {
    if (dtype == AC_INT8 || dtype == AC_INT4)
        return (int8_t)bits;
    if (dtype == AC_UINT8 || dtype == AC_UINT4)
        return bits;
    if (dtype == AC_E8M0)
        return bits == 255 ? NAN : ldexpf(1, bits - 127);
    return dtype == AC_E2M1 ? ac_from_e2m1(bits) : ac_from_fp8(dtype, bits);
}

static inline int64_t ac_offset(const ac_tensor *t, int64_t b, int64_t h, int64_t s, int64_t e) {
    return b * t->strides[0] + h * t->strides[1] + s * t->strides[2] + e * t->strides[3];
}

static inline int32_t ac_load_int(const ac_tensor *t, int64_t b, int64_t h, int64_t s, int64_t e) {
    const int64_t at = ac_offset(t, b, h, s, e);
    return t->dtype == AC_BOOL ? ((const uint8_t *)t->data)[at] : ((const int32_t *)t->data)[at];
}

static inline float ac_load(const ac_tensor *t, int64_t b, int64_t h, int64_t s, int64_t e) {
    const int64_t at = ac_offset(t, b, h, s, e);
    if (t->dtype == AC_FP32)
        return ((const float *)t->data)[at];
    if (t->dtype != AC_FP16 && t->dtype != AC_BF16)
        return ac_from_byte(t->dtype, ((const uint8_t *)t->data)[at]);
    const uint16_t bits = ((const uint16_t *)t->data)[at];
    return t->dtype == AC_FP16 ? ac_from_fp16(bits) : ac_from_bits((uint32_t)bits << 16);
}

/* For any output: fp32, fp16, bf16, fp8 or bool. */
static inline void ac_store(const ac_tensor *t, int64_t b, int64_t h, int64_t s, int64_t e,
                            float x) {
    const int64_t at = ac_offset(t, b, h, s, e);
    if (t->dtype == AC_FP32)
        ((float *)t->data)[at] = x;
    else if (t->dtype == AC_BOOL)
        ((uint8_t *)t->data)[at] = x != 0;
    else if (t->dtype != AC_FP16 && t->dtype != AC_BF16)
        ((uint8_t *)t->data)[at] = ac_to_fp8(t->dtype, x);
    else
        ((uint16_t *)t->data)[at] = t->dtype == AC_FP16 ? ac_to_fp16(x) : ac_to_bf16(x);
}

#ifdef __cplusplus
}
#endif

#endif
