#include "cases/nan.h"

#include "cases/sharing.h"

ac_nan_place ac_nan_place_of(const ac_case *c) {
    static const ac_tensor_id tensors[] = {AC_NO_TENSOR, AC_Q, AC_K, AC_V};
    ac_nan_place at = {.tensor = tensors[c->nan], .b = c->b - 1};
    while (c->nan && at.b >= 0 && !(ac_case_queries(c, at.b) && ac_case_keys(c, at.b)))
        at.b--;
    if (!c->nan || at.b < 0)
        return at;
    /* Not in the first tile or the last, and in a key that its query is likely to keep. */
    const int64_t query = ac_case_queries(c, at.b) * 2 / 3;
    const ac_shape shape = ac_tensor_shape(c, at.tensor);
    at.h = shape.n[1] / 2;
    at.s = at.tensor == AC_Q ? query : ac_case_own_key(c, at.b, query);
    at.e = shape.n[3] / 3;
    return at;
}

int64_t ac_nan_element(const ac_case *c, ac_tensor_id tensor) {
    const ac_nan_place at = ac_nan_place_of(c);
    if (at.tensor != ac_sharing_tensor(c, tensor) || at.e >= ac_tensor_shape(c, tensor).n[3])
        return -1;
    return ac_shape_broadcast_row(ac_tensor_shape(c, tensor), at.b, at.h, at.s) + at.e;
}

float *ac_nan_insert(const ac_case *c, ac_tensor_id tensor, const float *x) {
    const int64_t at = ac_nan_element(c, tensor);
    float *copy = at < 0 ? NULL : g_memdup2(x, ac_tensor_elements(c, tensor) * sizeof *x);
    if (copy)
        copy[at] = NAN;
    return copy;
}

bool ac_nan_may_reach(const ac_case *c, ac_tensor_id output, int64_t row) {
    const ac_nan_place at = ac_nan_place_of(c);
    if (at.tensor == AC_NO_TENSOR)
        return false;
    const ac_shape shape = ac_tensor_shape(c, output);
    const int64_t b = row / shape.n[2] / shape.n[1], h = row / shape.n[2] % shape.n[1];
    /* Where one of the two has query heads and the other KV heads, the KV heads are compared. */
    const int64_t own = ac_tensor_shape(c, at.tensor).n[1], heads = MIN(own, shape.n[1]);
    return b == at.b && h / (shape.n[1] / heads) == at.h / (own / heads);
}
