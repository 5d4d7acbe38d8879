#include "cases/tensors.h"

typedef enum { ONE, B, HQ, HKV, SQ, SKV, D, DV } extent;

/* Whose dtype a tensor has, if it is not fixed. */
enum { OF_INPUT = AC_DTYPE_COUNT, OF_OUTPUT, OF_BIAS };

/* The key that brings a tensor into the case. */
typedef enum { ALWAYS, MASK, BIAS, PREBIAS, ALIBI, SINKS, DROPOUT, SEGMENTS, DESCALE } feature;

static const struct {
    const char *name;
    ac_pass pass;
    extent axes[4];
    int dtype;
    feature feature;
} table[AC_TENSOR_COUNT] = {
    [AC_Q] = {"q", AC_FORWARD, {B, HQ, SQ, D}, OF_INPUT, ALWAYS},
    [AC_K] = {"k", AC_FORWARD, {B, HKV, SKV, D}, OF_INPUT, ALWAYS},
    [AC_V] = {"v", AC_FORWARD, {B, HKV, SKV, DV}, OF_INPUT, ALWAYS},
    [AC_DO] = {"do", AC_BACKWARD, {B, HQ, SQ, DV}, OF_INPUT, ALWAYS},
    [AC_MASK] = {"mask", AC_FORWARD, {B, HQ, SQ, SKV}, AC_BOOL, MASK},
    [AC_BIAS] = {"bias", AC_FORWARD, {B, HQ, SQ, SKV}, OF_BIAS, BIAS},
    [AC_PREBIAS] = {"prebias", AC_FORWARD, {B, HQ, SQ, SKV}, OF_BIAS, PREBIAS},
    [AC_SLOPES] = {"slopes", AC_FORWARD, {ONE, HQ, ONE, ONE}, AC_FP32, ALIBI},
    [AC_SINK] = {"sink", AC_FORWARD, {ONE, HQ, ONE, ONE}, AC_FP32, SINKS},
    [AC_KEEP] = {"keep", AC_FORWARD, {B, HQ, SQ, SKV}, AC_BOOL, DROPOUT},
    [AC_Q_SEGMENTS] = {"q_segments", AC_FORWARD, {B, ONE, SQ, ONE}, AC_INT32, SEGMENTS},
    [AC_KV_SEGMENTS] = {"kv_segments", AC_FORWARD, {B, ONE, SKV, ONE}, AC_INT32, SEGMENTS},
    [AC_Q_DESCALE] = {"q_descale", AC_FORWARD, {B, HKV, ONE, ONE}, AC_FP32, DESCALE},
    [AC_K_DESCALE] = {"k_descale", AC_FORWARD, {B, HKV, ONE, ONE}, AC_FP32, DESCALE},
    [AC_V_DESCALE] = {"v_descale", AC_FORWARD, {B, HKV, ONE, ONE}, AC_FP32, DESCALE},
    [AC_O] = {"o", AC_FORWARD, {B, HQ, SQ, DV}, OF_OUTPUT, ALWAYS},
    [AC_LSE] = {"lse", AC_FORWARD, {B, HQ, SQ, ONE}, AC_FP32, ALWAYS},
    [AC_DQ] = {"dq", AC_BACKWARD, {B, HQ, SQ, D}, OF_INPUT, ALWAYS},
    [AC_DK] = {"dk", AC_BACKWARD, {B, HKV, SKV, D}, OF_INPUT, ALWAYS},
    [AC_DV] = {"dv", AC_BACKWARD, {B, HKV, SKV, DV}, OF_INPUT, ALWAYS},
    [AC_DBIAS] = {"dbias", AC_BACKWARD, {B, HQ, SQ, SKV}, OF_BIAS, BIAS},
    [AC_DPREBIAS] = {"dprebias", AC_BACKWARD, {B, HQ, SQ, SKV}, OF_BIAS, PREBIAS},
    [AC_DSINK] = {"dsink", AC_BACKWARD, {ONE, HQ, ONE, ONE}, AC_FP32, SINKS},
};

/* The tensor's broadcast shape, as a case spells it: 0 if the case has no such tensor. */
static int broadcast_of(const ac_case *c, ac_tensor_id tensor) {
    enum { SCALAR = 1, FULL = 16 };
    const int shapes[] = {
        [ALWAYS] = FULL,
        [MASK] = c->mask,
        [BIAS] = c->bias,
        [PREBIAS] = c->prebias,
        [ALIBI] = c->alibi * FULL,
        [SINKS] = c->sinks * FULL,
        [DROPOUT] = (c->dropout > 0) * FULL,
        [SEGMENTS] = (c->segments > 0) * FULL,
        [DESCALE] = c->descale == AC_DESCALE_TENSOR ? SCALAR : (c->descale > 0) * FULL,
    };
    return shapes[table[tensor].feature];
}

const char *ac_tensor_name(ac_tensor_id tensor) {
    return table[tensor].name;
}

ac_pass ac_tensor_pass(ac_tensor_id tensor) {
    return table[tensor].pass;
}

bool ac_tensor_present(const ac_case *c, ac_tensor_id tensor) {
    return broadcast_of(c, tensor) && (table[tensor].pass == AC_FORWARD || c->grad);
}

ac_shape ac_tensor_shape(const ac_case *c, ac_tensor_id tensor) {
    const int64_t sizes[] = {1, c->b, c->hq, c->hkv, c->sq, c->skv, c->d, c->dv};
    const int broadcast = MAX(broadcast_of(c, tensor), 1);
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

double ac_tensors_bytes(const ac_case *c, ac_tensor_id first, ac_tensor_id end) {
    double bytes = 0;
    for (ac_tensor_id tensor = first; tensor < end; tensor++)
        bytes += ac_tensor_present(c, tensor)
                     ? (double)ac_tensor_elements(c, tensor) * sizeof(float)
                     : 0;
    return bytes;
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
    static const char *const names[] = {"1", "b", "hq", "hkv", "sq", "skv", "d", "dv"};
    const int logical = logical_axis(tensor, axis);
    return names[logical < 4 ? table[tensor].axes[logical] : ONE];
}

ac_dtype ac_tensor_dtype(const ac_case *c, ac_tensor_id tensor) {
    const int of_case[] = {c->dtype, c->odtype, c->biasdtype}, dtype = table[tensor].dtype;
    return (ac_dtype)(dtype >= OF_INPUT ? of_case[dtype - OF_INPUT] : dtype);
}

ac_tokens ac_tensor_tokens(ac_tensor_id tensor) {
    if (table[tensor].feature != ALWAYS)
        return AC_NO_TOKENS;
    return table[tensor].axes[2] == SQ ? AC_QUERY_TOKENS : AC_KEY_TOKENS;
}

ac_tokens ac_tensor_rows(const ac_case *c, ac_tensor_id tensor) {
    if (table[tensor].axes[2] == ONE || !ac_axis_is_full(MAX(broadcast_of(c, tensor), 1), 2))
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
    for (ac_tensor_id tensor = 0; tensor < AC_TENSOR_COUNT; tensor++)
        g_clear_pointer(&tensors->at[tensor], g_free);
}
