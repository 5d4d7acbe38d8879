/* The axes along which libraries choose a kernel or switch algorithm, and the values of each that
 * deployments use. A point has one value on every axis, and stands for a family of cases. */
#pragma once

#include "attncheck/kernel.h"

#include <glib.h>
#include <stdbool.h>

/* An axis's number keys the generator, so to reorder these would change every fitted id. */
typedef enum {
    /* Those whose values are crossed with one another. */
    AC_AXIS_DTYPE,
    AC_AXIS_HEAD,
    AC_AXIS_GROUP,
    AC_AXIS_PAGE, /* 0 for a dense cache */
    AC_AXIS_QUERIES,
    AC_AXIS_MASK,
    AC_AXIS_GRAD, /* from here to AC_AXIS_ODTYPE they are features, which are 0 or 1 */
    AC_AXIS_LENGTHS,
    AC_AXIS_PACKED,
    AC_AXIS_EXPLICIT_MASK,
    AC_AXIS_SEGMENTS,
    AC_AXIS_BIAS,
    AC_AXIS_PREBIAS,
    AC_AXIS_ALIBI,
    AC_AXIS_SOFTCAP,
    AC_AXIS_SINKS,
    AC_AXIS_DROPOUT,
    AC_AXIS_DESCALE,
    AC_AXIS_ODTYPE,
    AC_CROSSED_AXES,
    /* Sizes. A value of the first two stands for the lengths from it up to the next value. */
    AC_AXIS_KEYS = AC_CROSSED_AXES,
    AC_AXIS_PREFILL, /* the number of queries, when AC_AXIS_QUERIES is AC_PREFILL */
    AC_AXIS_BATCH,
    AC_AXIS_KV_HEADS,
    AC_AXIS_LAYOUT,
    AC_AXIS_SCALE,
    AC_AXIS_MESH,
    /* Concessions, of which a case makes the least that the kernel asks. */
    AC_AXIS_SQUARE,
    AC_AXIS_MULTIPLE,
    /* The ways in which attention is served. Each is 0 unless a case is there to test it, or the
     * kernel takes nothing else. */
    AC_SERVING_AXES,
    AC_AXIS_CACHE = AC_SERVING_AXES, /* a number for ac_axis_cache_keys */
    AC_AXIS_FP8_OUTPUT,              /* its dtype */
    AC_AXIS_LATENT,
    AC_AXIS_PREFIX,
    AC_AXIS_APPEND,
    AC_AXIS_REPLAY,
    AC_AXIS_LISTS, /* the first that can have a backward pass */
    AC_AXIS_DLSE,
    AC_AXIS_MERGE, /* it goes with none of the others */
    AC_AXIS_COUNT
} ac_axis;

#define AC_HEAD(d, dv) ((int64_t)(d) << 20 | (dv))
#define AC_HEAD_D(head) ((head) >> 20)
#define AC_HEAD_DV(head) ((head) % (1 << 20))

enum {
    AC_NO_VALUE = -1, /* of a case that has none of an axis's values */
    AC_PREFILL = 17,  /* this many queries, or more */
    AC_LONG_KEYS = 8193,
    AC_TALL_QUERIES = 4097,
    AC_LARGE_BATCH = 129,
    AC_MANY_TILES = 600 /* as a batch size: enough sequences and heads to make this many tiles */
};

typedef enum {
    AC_NO_MASK,
    AC_CAUSAL_TOP_LEFT,
    AC_CAUSAL_BOTTOM_RIGHT,
    AC_SLIDING,
    AC_BAND,
    AC_OFF_DIAGONAL,
    AC_CHUNKED
} ac_mask_kind;

typedef enum {
    AC_NO_LISTS,
    AC_LISTS_OF_KEYS,
    AC_LISTS_OF_BLOCKS,
    AC_TREE,
    AC_OPEN_SPANS
} ac_lists_kind;

typedef enum { AC_SCALE_DEFAULT, AC_SCALE_OWN, AC_SCALE_ONE } ac_scale_kind;

typedef enum {
    AC_UNSHARDED,
    AC_RING,
    AC_ULYSSES,
    AC_ZIGZAG,
    AC_STRIPED,
    AC_RING_AND_ULYSSES,
    AC_REPLICATED_KV,
    AC_DATA_AND_RING,
    AC_TENSOR_AND_RING,
    AC_DECODE_CONTEXT
} ac_mesh_kind;

/* An axis's weights add up to this prime, the number of levels in the covering array. */
enum { AC_LEVELS_OF_AXIS = 13 };

/* In place of a weight. A rare value is tested, but not crossed with others. A spare one is used
 * only for a kernel that takes no other. */
enum { AC_RARE = 0, AC_SPARE = -1 };

typedef struct {
    int64_t value;
    int weight;
    uint64_t needs; /* features, without which the kernel need not be asked */
} ac_axis_value;

typedef struct {
    int64_t at[AC_AXIS_COUNT];
} ac_point;

/* A new array of the axis's ac_axis_value, with any sizes that the kernel's limits add. */
GArray *ac_axis_values(ac_axis axis, const ac_limits *limits);

/* The keys of a case that give a value of AC_AXIS_CACHE. */
const char *ac_axis_cache_keys(int64_t value);

/* The value that the level, from 0 to 12, stands for. */
int64_t ac_axis_level(ac_axis axis, int level);

/* The largest of the axis's own values that is no more than n; or AC_NO_VALUE. */
int64_t ac_axis_floor(ac_axis axis, int64_t n);

static inline bool ac_axis_is_feature(ac_axis axis) {
    return axis >= AC_AXIS_GRAD && axis < AC_CROSSED_AXES;
}

static inline bool ac_axis_is_size(ac_axis axis) {
    return axis >= AC_AXIS_KEYS && axis <= AC_AXIS_KV_HEADS;
}
