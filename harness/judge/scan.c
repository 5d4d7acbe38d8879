#include "harness/judge/scan.h"

#include "cases/rows.h"
#include "reference/exact/scores.h"

/* Whether the row could have no key. Only its position is looked at, so a mask is taken on trust.
 */
static bool may_be_empty(const ac_inputs *inputs, int64_t b, int64_t i) {
    const ac_case *c = &inputs->c;
    return c->mask || c->segments || c->bias || c->topk || c->blocks ||
           !ac_range_size(ac_keys_of(inputs, b, (ac_range){i, i + 1}));
}

/* O is a mean of rows of V, which dropout scales up. If V is not held, O must be finite. */
static bool o_may_overflow(const ac_inputs *inputs) {
    const ac_case *c = &inputs->c;
    const double limit = 0.9 * (1 - c->dropout) * ac_dtype_format(ac_tensor_dtype(c, AC_O))->max;
    bool may = false;
    g_auto(ac_viewable) viewable;
    ac_viewable_init(&viewable, inputs);
    for (int64_t head = 0; inputs->tensors.at[AC_V] && head < c->b * c->hkv; head++) {
        const ac_scaled_rows v = ac_inputs_view(&viewable.inputs, AC_V, head * c->skv);
        may |= !ac_all_within(v.x, c->skv * c->dv, (float)fmin(limit / fabs(v.scale), FLT_MAX));
    }
    return may;
}

/* The largest magnitude that can be right. Gradients in fp16 overflow in ordinary use. */
static float largest_of(const ac_inputs *inputs, ac_tensor_id tensor) {
    const bool overflows =
        tensor == AC_O ? o_may_overflow(inputs) : ac_tensor_dtype(&inputs->c, tensor) == AC_FP16;
    return overflows ? INFINITY : FLT_MAX;
}

static void scan(ac_measure *m, const ac_case *c, ac_tensor_id tensor, const float *x,
                 ac_range elements, float largest) {
    for (int64_t at = elements.begin; at < elements.end; at++)
        if (!(fabsf(x[at]) <= largest))
            ac_gates_add_stray(m, c, tensor, (size_t)at, x[at], !largest);
}

void ac_scan_other_rows(ac_measure *m, const ac_inputs *inputs, ac_tensor_id tensor, const float *x,
                        float empty_lse) {
    const ac_case *c = &inputs->c;
    const int64_t width = ac_tensor_shape(c, tensor).n[3];
    const float usual = largest_of(inputs, tensor);
    g_autofree int64_t *rows = ac_inputs_rows(inputs);
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++) {
        const bool zero = tensor == AC_DQ && ac_inputs_gradient_at(inputs, row) == AC_NO_TENSOR;
        const float largest = zero ? 0 : usual;
        if (ac_all_within(x + row * width, width, largest) ||
            ac_rows_hold(rows, c->rows, row % c->sq))
            continue;
        if (tensor != AC_LSE || (x[row] != -INFINITY && x[row] != empty_lse) ||
            !may_be_empty(inputs, row / c->sq / c->hq, row % c->sq))
            scan(m, c, tensor, x, (ac_range){row * width, (row + 1) * width}, largest);
    }
}

void ac_scan_sums(ac_measure *m, const ac_inputs *inputs, ac_tensor_id tensor, const float *x) {
    const ac_range all = {0, (int64_t)ac_tensor_elements(&inputs->c, tensor)};
    scan(m, &inputs->c, tensor, x, all, largest_of(inputs, tensor));
}
