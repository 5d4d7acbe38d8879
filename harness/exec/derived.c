#include "harness/exec/derived.h"

#include "base/vector.h"
#include "cases/scaling.h"

float ac_derived_padding(const ac_case *c, ac_dtype dtype) {
    /* A max swallows NaN, but not a large number. This one's products stay finite. */
    const float huge = (float)MIN(ac_dtype_format(dtype)->max, 0x1p40);
    const float numbers[] = {
        [AC_PAD_NAN] = NAN, [AC_PAD_HUGE] = huge, [AC_PAD_ZERO] = 0, [AC_PAD_FINITE] = 3};
    return numbers[c->pad];
}

/* Each sequence's last rows of K or V. A cache of another dtype holds them once they are encoded.
 * An element at either end of its range is given from beyond it, so that the writer must saturate.
 */
static void take_new_tokens(const ac_inputs *inputs, ac_tensor_id cache, float *out) {
    const ac_case *c = &inputs->c;
    const int64_t width = ac_tensor_shape(c, cache).n[3];
    const bool copied = ac_tensor_dtype(c, cache) == (ac_dtype)c->dtype;
    const ac_format *format = ac_dtype_format(ac_tensor_dtype(c, cache));
    g_autofree float *stored = ac_inputs_copy(inputs, cache);
    for (int64_t head = 0; head < c->b * c->hkv; head++) {
        const int64_t count = ac_case_queries(c, head / c->hkv);
        const int64_t first = head * c->skv + ac_case_keys(c, head / c->hkv) - count;
        const ac_row_scaling s = copied
                                     ? (ac_row_scaling){.descale = 1}
                                     : ac_scaling_of_row(c, &inputs->tensors, cache, head * c->skv);
        for (int64_t at = 0; at < count * width; at++) {
            const double x = stored[first * width + at];
            const double beyond = !copied && (x == format->min || x == format->max) ? 1.25 : 1;
            out[head * c->sq * width + at] = (float)ac_format_saturate(
                ac_dtype_format((ac_dtype)c->dtype), (x - s.head_zero) * s.descale * beyond);
        }
    }
}

/* A merge is attention with a scale of 0, in which key n has the O of state n as its value, and the
 * LSE of that state as its bias. */
static void take_o(const ac_inputs *inputs, int state, float *out) {
    const ac_case *c = &inputs->c;
    const float *v = inputs->tensors.at[AC_V], *lse = inputs->tensors.at[AC_BIAS];
    const float padding = ac_derived_padding(c, (ac_dtype)c->dtype);
    for (int64_t row = 0, key = state; row < c->b * c->hq; row++, key += 2)
        for (int64_t e = 0; e < c->dv; e++)
            out[row * c->dv + e] = lse[key] == -INFINITY ? padding : v[key * c->dv + e];
}

static void take_lse(const ac_inputs *inputs, int state, ac_lse_style style, float *out) {
    const float *lse = inputs->tensors.at[AC_BIAS];
    for (int64_t row = 0, key = state; row < inputs->c.b * inputs->c.hq; row++, key += 2)
        out[row] = lse[key] == -INFINITY && isinf(style.empty)
                       ? (float)style.empty
                       : (float)(lse[key] * (style.base2 ? M_LOG2E : 1));
}

float *ac_derived_tensor(const ac_inputs *inputs, ac_tensor_id tensor, ac_lse_style lse) {
    float *x = ac_floats(ac_tensor_elements(&inputs->c, tensor));
    if (tensor == AC_K_NEW || tensor == AC_V_NEW)
        take_new_tokens(inputs, tensor == AC_K_NEW ? AC_K : AC_V, x);
    else if (tensor == AC_O_A || tensor == AC_O_B)
        take_o(inputs, tensor == AC_O_B, x);
    else
        take_lse(inputs, tensor == AC_LSE_B, lse, x);
    return x;
}
