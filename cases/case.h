/* A case: one flat set of keys that names an attention problem and its inputs. Its id lists the
 * keys that differ from their defaults. docs/cases.md describes each key. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"

typedef enum { AC_ALIGN_TL, AC_ALIGN_BR } ac_align;

/* Inclusive reach to each side of the diagonal. -1 is unbounded, and a lower number ends the window
 * short of the diagonal. */
typedef struct {
    int64_t left, right;
} ac_window;

enum { AC_UNBOUNDED = -1 };

enum { AC_MAX_SEQUENCES = 64 };

/* A length for each sequence of the batch; none means that all are full. Until the case is made, a
 * negative one is a percentage of the padded length. */
typedef struct {
    int32_t count, of[AC_MAX_SEQUENCES];
} ac_lengths;

/* A broadcast shape is 0 for no tensor, or else 1 + a bit for each axis that has its full size. */
enum { AC_ABSENT = 0, AC_SCALAR = 1, AC_FULL = 16 };

static inline bool ac_axis_is_full(int broadcast, int axis) {
    return (broadcast - 1) >> (3 - axis) & 1;
}

typedef enum { AC_BIAS_NORMAL, AC_BIAS_INF, AC_BIAS_FINITE, AC_BIAS_LOWEST } ac_bias_fill;
/* An additive mask hides a key with this or less, which is -1e4 in bf16. */
enum { AC_HIDING_BIAS = -9984 };
typedef enum { AC_MASK_ANY, AC_MASK_NONEMPTY } ac_mask_fill;
typedef enum { AC_NAN_NONE, AC_NAN_Q, AC_NAN_K, AC_NAN_V } ac_nan;
typedef enum {
    AC_CHANGED_NONE,
    AC_CHANGED_Q,
    AC_CHANGED_K,
    AC_CHANGED_V,
    AC_CHANGED_KV,
    AC_CHANGED_DO,
    AC_CHANGED_EXTRAS,
    AC_CHANGED_STRIDES,
    AC_CHANGED_SCALE,
    AC_CHANGED_LENGTHS,
    AC_CHANGED_PAGES,
    AC_CHANGED_REPLAY,
} ac_changed;
typedef enum { AC_DESCALE_NONE, AC_DESCALE_TENSOR, AC_DESCALE_HEAD } ac_descale;
typedef enum { AC_KV_SCALE_NONE, AC_KV_SCALE_TOKEN, AC_KV_SCALE_BLOCK } ac_kv_scale;
typedef enum { AC_PADDED, AC_PACKED, AC_PACKED_WITH_GAPS } ac_batching;
typedef enum { AC_KV_SHARDED, AC_KV_REPLICATED } ac_kv;
typedef enum { AC_PAD_NAN, AC_PAD_HUGE, AC_PAD_ZERO, AC_PAD_FINITE } ac_pad;
typedef enum {
    AC_LAYOUT_ANY,
    AC_LAYOUT_BHSD,
    AC_LAYOUT_BSHD,
    AC_LAYOUT_SBHD,
    AC_LAYOUT_QKV,
    AC_LAYOUT_KV,
    AC_LAYOUT_MIXED,
    AC_LAYOUT_INNER,
    AC_LAYOUT_BROADCAST,
    AC_LAYOUT_FAR,
    AC_LAYOUT_FRAMEWORK,
} ac_layout;

/* A field for each key. A count or a number is 0 where an id says `none` or `all`. */
typedef struct {
#define KEY(type, name, ...) type name;
#include "cases/keys.def"
    /* Not a key. In one rank's shard of a case, the size of a mask's or a bias's last axis. */
    int64_t all_keys;
    /* Nor is this. It marks the call that comes before one with changed=replay. */
    bool captured;
    /* Nor this. Outputs hold zeros before the call, in place of poison. */
    bool cleared;
} ac_case;

enum {
#define KEY(type, name, ...) AC_KEY_##name,
#include "cases/keys.def"
    AC_KEY_COUNT
};

/* Some keys with their values: a case in the making, or a pattern to match cases against. */
typedef struct {
    ac_case values;
    bool given[AC_KEY_COUNT];
} ac_keys;

/* Each refuses a key that is unknown or already given. `text` is key=value,key=value. */
bool ac_keys_set(ac_keys *keys, const char *name, const char *value, GError **error);
bool ac_keys_parse(ac_keys *keys, const char *text, GError **error);
bool ac_keys_merge(ac_keys *keys, const ac_keys *more, GError **error);

/* Adds the keys that are not given yet, and says whether the others had the same values. */
bool ac_keys_supplement(ac_keys *keys, const ac_keys *more);

bool ac_keys_has(const ac_keys *keys, const char *name);

/* Whether any case has a key of this name. */
bool ac_case_has_key(const char *name);

/* Whether the case has each given value, be it by default; and whether that is so for some ac_keys
 * in the array. */
bool ac_keys_match(const ac_keys *keys, const ac_case *c);
bool ac_keys_match_any(const GArray *patterns, const ac_case *c);

/* Applies the defaults, and checks that the keys make a problem. */
bool ac_case_from_keys(ac_case *c, const ac_keys *keys, GError **error);

bool ac_case_parse(ac_case *c, const char *id, GError **error);

/* The caller frees it. */
char *ac_case_id(const ac_case *c);

/* The case without the keys that change only storage or sharding, which all share its golden. */
ac_case ac_case_unstored(const ac_case *c);

static inline float ac_default_scale(int64_t d) {
    return (float)(1 / sqrt((double)d));
}

static inline int64_t ac_case_queries(const ac_case *c, int64_t b) {
    return c->qlens.count ? c->qlens.of[b] : c->sq;
}

static inline int64_t ac_case_keys(const ac_case *c, int64_t b) {
    return c->kvlens.count ? c->kvlens.of[b] : c->skv;
}

/* How far to the right of a query's index its diagonal lies, in sequence b. */
static inline int64_t ac_case_diagonal(const ac_case *c, int64_t b) {
    return c->align == AC_ALIGN_BR ? ac_case_keys(c, b) - ac_case_queries(c, b) : 0;
}

static inline bool ac_case_has_kv_dtype(const ac_case *c) {
    return c->kvdtype != c->dtype || c->vdtype != c->dtype;
}

/* Whether K or V is held in another way than Q is, and so must be decoded. */
static inline bool ac_case_has_coded_cache(const ac_case *c) {
    return ac_case_has_kv_dtype(c) || c->kvscale;
}

static inline bool ac_case_has_unsigned_cache(const ac_case *c) {
    return !ac_dtype_format((ac_dtype)c->kvdtype)->min ||
           !ac_dtype_format((ac_dtype)c->vdtype)->min;
}

/* Whether it has something that rules out a backward pass. */
static inline bool ac_case_is_inference(const ac_case *c) {
    return ac_dtype_is_fp8((ac_dtype)c->dtype) || ac_dtype_is_fp8((ac_dtype)c->odtype) ||
           ac_case_has_kv_dtype(c) || c->vfromk || c->prefix || c->append || c->dcp > 1 ||
           c->changed == AC_CHANGED_REPLAY;
}

/* Whether it has a mask that comes in a compact form: lists, a tree or spans. */
static inline bool ac_case_has_lists(const ac_case *c) {
    return c->topk || c->blocks || c->tree || c->spans;
}

/* Whether it has one of the variants of docs/serving.md. */
static inline bool ac_case_is_served(const ac_case *c) {
    return ac_case_has_coded_cache(c) || ac_dtype_is_fp8((ac_dtype)c->odtype) || c->vfromk ||
           c->prefix || ac_case_has_lists(c) || c->merge || c->dcp > 1 || c->dlse || c->append ||
           c->changed == AC_CHANGED_REPLAY;
}

/* The tiles of work in a problem, at 128 queries of one head each. */
static inline int64_t ac_tiles_of(int64_t b, int64_t hq, int64_t sq) {
    return b * hq * ((sq + 127) / 128);
}

static inline bool ac_case_has_window(const ac_case *c) {
    return c->window.left != AC_UNBOUNDED || c->window.right != AC_UNBOUNDED;
}

/* Whether query i of sequence b is left padding, whose outputs nobody reads. The queries are the
 * last of the tokens. */
static inline bool ac_case_query_is_unread(const ac_case *c, int64_t b, int64_t i) {
    return c->leftpad.count && c->leftpad.of[b] &&
           i + ac_case_keys(c, b) - ac_case_queries(c, b) < c->leftpad.of[b];
}

/* The key of sequence b that is nearest to query i's position, of those in its window; or -1 if the
 * sequence has no keys. */
int64_t ac_case_own_key(const ac_case *c, int64_t b, int64_t i);
