#include "cases/tensors.h"

typedef enum {
    ONE,
    B,
    HQ,
    HKV,
    SQ,
    SKV,
    D,
    DV,
    K_BLOCKS,
    V_BLOCKS,
    TOPK,
    TILES,
    BLOCKS,
    SPANS,
    ENDS
} extent;

/* Whose dtype a tensor has, if it is not fixed. */
enum { OF_Q = AC_DTYPE_COUNT, OF_K, OF_V, OF_O, OF_BIAS, OF_SCALE };

#define AXES(...) .axes = {__VA_ARGS__}

static const ac_tensor_info table[AC_TENSOR_COUNT] = {
#define TENSOR(id, member, shape, ...) \
    [id] = {.field = #member, .offset = offsetof(ac_problem, member), __VA_ARGS__},
#include "cases/tensors.def"
};

const ac_tensor_info *ac_tensor_info_of(ac_tensor_id tensor) {
    return &table[tensor];
}

#define FULL_IF(present) ((present) ? AC_FULL : AC_ABSENT)

/* Each of these three is for a tensor of this dtype. */
static int descale_shape(const ac_case *c, int dtype) {
    if (!c->descale || !ac_dtype_is_narrow((ac_dtype)dtype))
        return AC_ABSENT;
    return c->descale == AC_DESCALE_TENSOR ? AC_SCALAR : AC_FULL;
}

static int scale_shape(const ac_case *c, int dtype) {
    return FULL_IF(c->kvscale && ac_dtype_is_narrow((ac_dtype)dtype));
}

static int zero_shape(const ac_case *c, int dtype, bool of_tokens) {
    if (!c->kvzero || !ac_dtype_is_integer((ac_dtype)dtype) || of_tokens != !!c->kvscale)
        return AC_ABSENT;
    return of_tokens ? AC_FULL : descale_shape(c, dtype);
}

static int64_t blocks_in(const ac_case *c, int64_t channels) {
    return c->kvblock ? MAX(channels / c->kvblock, 1) : 1;
}

static int broadcast_of(const ac_case *c, ac_tensor_id tensor) {
    /* NOLINTBEGIN(bugprone-branch-clone) */
    switch (tensor) {
#define TENSOR(id, field, shape, ...) \
    case id:                          \
        return (shape);
#include "cases/tensors.def"
    default:
        return AC_ABSENT;
    }
    /* NOLINTEND(bugprone-branch-clone) */
}

bool ac_tensor_present(const ac_case *c, ac_tensor_id tensor) {
    return broadcast_of(c, tensor) && (table[tensor].pass == AC_FORWARD || c->grad);
}

ac_shape ac_tensor_shape(const ac_case *c, ac_tensor_id tensor) {
    const int64_t sizes[] = {1,
                             c->b,
                             c->hq,
                             c->hkv,
                             c->sq,
                             c->skv,
                             c->d,
                             c->dv,
                             blocks_in(c, c->d),
                             blocks_in(c, c->dv),
                             c->topk,
                             c->blockq ? (c->sq - 1) / c->blockq + 1 : 0,
                             c->blocks,
                             c->spans,
                             2};
    const int broadcast = MAX(broadcast_of(c, tensor), AC_SCALAR);
    ac_shape shape;
    for (int axis = 0; axis < 4; axis++)
        shape.n[axis] = ac_axis_is_full(broadcast, axis) ? sizes[table[tensor].axes[axis]] : 1;
    if (c->all_keys && table[tensor].axes[3] == SKV && ac_axis_is_full(broadcast, 3))
        shape.n[3] = c->all_keys;
    return shape;
}

size_t ac_tensor_elements(const ac_case *c, ac_tensor_id tensor) {
    return ac_shape_count(ac_tensor_shape(c, tensor));
}

double ac_tensors_bytes(const ac_case *c, ac_tensor_kinds kinds) {
    double bytes = 0;
    AC_FOR_TENSORS (tensor, kinds)
        bytes += ac_tensor_present(c, tensor)
                     ? (double)ac_tensor_elements(c, tensor) * sizeof(float)
                     : 0;
    return bytes;
}

bool ac_tensor_has_axis(ac_tensor_id tensor, int axis) {
    return table[tensor].axes[axis] != ONE;
}

/* The logical axis that is the file's axis n; 4 past the last. */
static int logical_axis(ac_tensor_id tensor, int n) {
    int axis = 0;
    while (axis < 4 && (table[tensor].axes[axis] == ONE || n-- > 0))
        axis++;
    return axis;
}

int ac_tensor_rank(ac_tensor_id tensor) {
    int rank = 0;
    while (logical_axis(tensor, rank) < 4)
        rank++;
    return rank;
}

ac_shape ac_tensor_file_shape(const ac_case *c, ac_tensor_id tensor) {
    const ac_shape logical = ac_tensor_shape(c, tensor);
    ac_shape shape = {{1, 1, 1, 1}};
    for (int n = 0; logical_axis(tensor, n) < 4; n++)
        shape.n[n] = logical.n[logical_axis(tensor, n)];
    return shape;
}

const char *ac_tensor_axis(ac_tensor_id tensor, int axis) {
    static const char *const names[] = {
        "1",    "b",           "hq",     "hkv",         "sq",
        "skv",  "d",           "dv",     "d / kvblock", "dv / kvblock",
        "topk", "sq / blockq", "blocks", "spans",       "2"};
    const int logical = logical_axis(tensor, axis);
    return names[logical < 4 ? table[tensor].axes[logical] : ONE];
}

ac_dtype ac_tensor_dtype(const ac_case *c, ac_tensor_id tensor) {
    switch (table[tensor].dtype) {
    case OF_Q:
        return (ac_dtype)c->dtype;
    case OF_K:
        return (ac_dtype)c->kvdtype;
    case OF_V:
        return (ac_dtype)c->vdtype;
    case OF_SCALE:
        return (ac_dtype)c->scaledtype;
    case OF_O:
        return (ac_dtype)c->odtype;
    case OF_BIAS:
        return (ac_dtype)c->biasdtype;
    default:
        return (ac_dtype)table[tensor].dtype;
    }
}

ac_tokens ac_tensor_tokens(ac_tensor_id tensor) {
    if (!table[tensor].padded)
        return AC_NO_TOKENS;
    return table[tensor].axes[2] == SQ ? AC_QUERY_TOKENS : AC_KEY_TOKENS;
}

ac_tokens ac_tensor_rows(const ac_case *c, ac_tensor_id tensor) {
    if ((table[tensor].axes[2] != SQ && table[tensor].axes[2] != SKV) ||
        !ac_axis_is_full(MAX(broadcast_of(c, tensor), AC_SCALAR), 2))
        return AC_NO_TOKENS;
    return table[tensor].axes[2] == SQ ? AC_QUERY_TOKENS : AC_KEY_TOKENS;
}

int64_t ac_tensor_length(const ac_case *c, ac_tensor_id tensor, int64_t b) {
    const ac_tokens tokens = ac_tensor_tokens(tensor);
    if (tokens == AC_NO_TOKENS)
        return ac_tensor_shape(c, tensor).n[2];
    return tokens == AC_QUERY_TOKENS ? ac_case_queries(c, b) : ac_case_keys(c, b);
}

void ac_tensor_fill_padding(const ac_case *c, ac_tensor_id tensor, float *x, float value) {
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const int64_t size = shape.n[2] * shape.n[3];
    for (int64_t head = 0; head < shape.n[0] * shape.n[1]; head++)
        for (int64_t at = ac_tensor_length(c, tensor, head / shape.n[1]) * shape.n[3]; at < size;
             at++)
            x[head * size + at] = value;
}

void ac_tensors_clear(ac_tensors *tensors) {
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS)
        g_clear_pointer(&tensors->at[tensor], g_free);
}
