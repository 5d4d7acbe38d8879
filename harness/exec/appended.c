#include "harness/exec/appended.h"

#include "base/vector.h"
#include "cases/scaling.h"
#include "harness/exec/storage.h"

#include <inttypes.h>

/* The case's own element is what its new value is nearest to, unless rounding that value to Q's
 * dtype has brought it as near to another. */
static bool is_encoding(const ac_inputs *inputs, ac_tensor_id tensor, int64_t row, double own,
                        double got) {
    const ac_case *c = &inputs->c;
    if (ac_tensor_dtype(c, tensor) == (ac_dtype)c->dtype)
        return false;
    const ac_row_scaling s = ac_scaling_of_row(c, &inputs->tensors, tensor, row);
    const double given = ac_dtype_round((ac_dtype)c->dtype, (own - s.head_zero) * s.descale);
    const double exact = given / s.descale + s.head_zero;
    return fabs(got - exact) <= fabs(own - exact) + 0x1p-20 * fabs(exact);
}

/* `row` counts through the whole tensor, whose values are `own`. */
static char *fault_in_row(const ac_inputs *inputs, ac_tensor_id tensor, int64_t row,
                          const float *own, const float *got) {
    const ac_case *c = &inputs->c;
    const int64_t width = ac_tensor_shape(c, tensor).n[3];
    const int64_t b = row / c->skv / c->hkv, j = row % c->skv;
    const int64_t fresh = j - (ac_case_keys(c, b) - ac_case_queries(c, b));
    for (int64_t e = 0; e < width; e++) {
        const float right = own[row * width + e];
        if (got[e] == right || (fresh >= 0 && is_encoding(inputs, tensor, row, right, got[e])))
            continue;
        g_autofree char *what =
            fresh < 0 ? g_strdup("overwrote an earlier token in the cache")
                      : g_strdup_printf("did not append new token %" PRId64 " to the cache", fresh);
        return g_strdup_printf(
            "%s: %s of sequence %" PRId64 ", head %" PRId64 ", has %g at position %" PRId64
            ", channel %" PRId64 ", and should have %g",
            what, ac_tensor_name(tensor), b, row / c->skv % c->hkv, got[e], j, e, right);
    }
    return NULL;
}

char *ac_appended_fault(const ac_problem_spec *spec, int index, const ac_inputs *inputs,
                        const char *elements) {
    const ac_case *c = &inputs->c;
    const ac_tensor_id tensor = spec->ids[index];
    const ac_shape stored = ac_storage_shape(c, tensor);
    const size_t bytes = (size_t)(stored.n[3] * spec->wire.tensors[index].element_bytes);
    const int64_t room = c->page ? ac_storage_blocks(c) * c->page : c->skv;
    g_autofree float *own = ac_inputs_copy(inputs, tensor), *got = ac_floats(stored.n[3]);
    /* A sequence may write past its end, in its own pages. */
    g_autofree bool *owned = g_new0(bool, (size_t)ac_shape_rows(stored));
    char *fault = NULL;
    for (int64_t head = 0; head < c->b * c->hkv; head++) {
        for (int64_t j = 0, b = head / c->hkv; j < room && !fault; j++) {
            const int64_t row = ac_storage_row(c, tensor, stored, b, head % c->hkv, j);
            owned[row] = true;
            if (j >= ac_case_keys(c, b))
                continue;
            ac_dtype_decode(ac_tensor_dtype(c, tensor), elements + (size_t)row * bytes,
                            (size_t)stored.n[3], got);
            fault = fault_in_row(inputs, tensor, head * c->skv + j, own, got);
        }
    }
    g_autofree char *before = ac_problem_spec_pack(spec, index, inputs);
    for (size_t row = 0; row < (size_t)ac_shape_rows(stored) && !fault; row++)
        if (!owned[row] && memcmp(before + row * bytes, elements + row * bytes, bytes) != 0)
            fault =
                g_strdup_printf("wrote to page %zu of %s, which belongs to no sequence",
                                row / (size_t)(stored.n[1] * stored.n[2]), ac_tensor_name(tensor));
    return fault;
}
