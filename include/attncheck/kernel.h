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

typedef enum { AC_FP32, AC_FP16, AC_BF16 } ac_dtype;

/* The axes are always [batch, head, sequence, dim]. Strides count elements, not bytes. */
typedef struct {
    size_t size;
    void *data; /* aligned to 256 bytes; NULL during `query` */
    ac_dtype dtype;
    int64_t shape[4];
    int64_t strides[4];
} ac_tensor;

/* Features: what a kernel knows how to read in a problem. */
#define AC_FEATURE_CAUSAL (UINT64_C(1) << 0)
#define AC_FEATURE_WINDOW (UINT64_C(1) << 1)
#define AC_FEATURE_DIAGONAL (UINT64_C(1) << 2) /* diagonal != 0 */
#define AC_FEATURE_GQA (UINT64_C(1) << 3)      /* hkv != hq */
#define AC_FEATURE_DV (UINT64_C(1) << 4)       /* dv != d */
/* Any strides on the first three axes. A kernel that declares it gets guard bands between rows;
 * one that does not gets contiguous tensors. */
#define AC_FEATURE_STRIDES (UINT64_C(1) << 5)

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
} ac_problem;

/* What a pass may round to the input dtype. Each class includes those above it in this list. */
typedef enum {
    AC_CLASS_EXACT,     /* the outputs; delta may come from the stored O */
    AC_CLASS_FLASH,     /* P and dS, before their matrix products */
    AC_CLASS_PRESCALED, /* Q or K, after scaling */
    AC_CLASS_EAGER      /* the scores and dP */
} ac_class;

/* The answer to `query`. It arrives holding AC_CLASS_FLASH for both passes, and otherwise zero. */
typedef struct {
    size_t size;
    size_t workspace_bytes;
    ac_class forward_class, backward_class;
    /* How many partial sums of one element the pass holds in the input dtype: split KV, ring
     * steps, dK and dV per query head. */
    int32_t forward_partials, backward_partials;
    const char *path; /* optional, for the report: which of its code paths the kernel will take */
} ac_plan;

/* One --opt key=value. */
typedef struct {
    const char *key, *value;
} ac_option;

typedef enum { AC_LSE_NONE, AC_LSE_NATURAL, AC_LSE_BASE2 } ac_lse_base;

/* Each function returns NULL on success, and otherwise a sentence that says why not. */
typedef struct ac_kernel {
    size_t size;
    const char *name, *version;
    const char *device; /* what it runs on, for the report */
    uint64_t features;
    int32_t deterministic; /* the same problem always gives the same bits */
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

/* The nearest value that the dtype holds. */
static inline float ac_round(ac_dtype dtype, float x) {
    if (dtype == AC_FP32)
        return x;
    return dtype == AC_FP16 ? ac_from_fp16(ac_to_fp16(x))
                            : ac_from_bits((uint32_t)ac_to_bf16(x) << 16);
}

static inline int64_t ac_offset(const ac_tensor *t, int64_t b, int64_t h, int64_t s, int64_t e) {
    return b * t->strides[0] + h * t->strides[1] + s * t->strides[2] + e * t->strides[3];
}

static inline float ac_load(const ac_tensor *t, int64_t b, int64_t h, int64_t s, int64_t e) {
    const int64_t at = ac_offset(t, b, h, s, e);
    if (t->dtype == AC_FP32)
        return ((const float *)t->data)[at];
    const uint16_t bits = ((const uint16_t *)t->data)[at];
    return t->dtype == AC_FP16 ? ac_from_fp16(bits) : ac_from_bits((uint32_t)bits << 16);
}

static inline void ac_store(const ac_tensor *t, int64_t b, int64_t h, int64_t s, int64_t e,
                            float x) {
    const int64_t at = ac_offset(t, b, h, s, e);
    if (t->dtype == AC_FP32)
        ((float *)t->data)[at] = x;
    else
        ((uint16_t *)t->data)[at] = t->dtype == AC_FP16 ? ac_to_fp16(x) : ac_to_bf16(x);
}

#ifdef __cplusplus
}
#endif

#endif
