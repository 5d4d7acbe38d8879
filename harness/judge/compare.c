#include "harness/judge/compare.h"

#include "cases/rows.h"
#include "reference/exact/scores.h"

ac_inputs ac_inputs_used(const ac_inputs *inputs, const ac_tensors *outputs) {
    ac_inputs used = *inputs;
    if (outputs->at[AC_KEEP]) {
        used.tensors.at[AC_KEEP] = outputs->at[AC_KEEP];
        used.generated = false;
    }
    return used;
}

static bool measure_whole(ac_measure *measures, ac_cache *cache, const ac_inputs *inputs,
                          const ac_tensors *outputs, const ac_accuracy *accuracy, GError **error) {
    const ac_inputs used = ac_inputs_used(inputs, outputs);
    g_auto(ac_golden) golden;
    if (!ac_cache_get(cache, &used, accuracy, &golden, error))
        return false;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (outputs->at[tensor])
            ac_gates_measure(&measures[tensor], &inputs->c, &golden.truth, tensor,
                             outputs->at[tensor]);
    return true;
}

static void measure_sample(ac_measure *measures, const ac_sample *sample, const ac_truth *truth,
                           const ac_tensors *outputs) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!outputs->at[tensor])
            continue;
        g_autofree float *got = ac_sample_take(sample, tensor, outputs->at[tensor]);
        ac_gates_add_sample(&measures[tensor], sample, truth, tensor, got);
    }
}

/* Whether the row could have no key. Only its position is looked at, so a mask is taken on trust.
 */
static bool may_be_empty(const ac_inputs *inputs, int64_t b, int64_t i) {
    const ac_case *c = &inputs->c;
    return c->mask || c->segments || c->bias ||
           !ac_range_size(ac_keys_of(inputs, b, (ac_range){i, i + 1}));
}

/* On the rows that are not sampled, O and LSE must be finite, and dQ must be zero. */
static void scan_other_rows(ac_measure *m, const ac_inputs *inputs, ac_tensor_id tensor,
                            const float *x, float empty_lse) {
    const ac_case *c = &inputs->c;
    const int64_t width = ac_tensor_shape(c, tensor).n[3];
    g_autofree int64_t *rows = ac_rows_of(c);
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++) {
        if (ac_rows_hold(rows, c->rows, row % c->sq))
            continue;
        for (int64_t at = row * width; at < (row + 1) * width; at++) {
            if (tensor == AC_DQ ? x[at] == 0 : isfinite(x[at]))
                continue;
            if (tensor != AC_LSE || (x[at] != -INFINITY && x[at] != empty_lse) ||
                !may_be_empty(inputs, row / c->sq / c->hq, row % c->sq))
                ac_gates_add_stray(m, c, tensor, (size_t)at, x[at]);
        }
    }
}

bool ac_compare_outputs(ac_measure *measures, ac_cache *cache, const ac_inputs *inputs,
                        const ac_tensors *outputs, const ac_accuracy *accuracy, float empty_lse,
                        GError **error) {
    if (!inputs->c.rows)
        return measure_whole(measures, cache, inputs, outputs, accuracy, error);

    for (int64_t head = 0; head < inputs->c.hkv; head++) {
        g_auto(ac_sample) sample;
        ac_sample_init(&sample, inputs, head);
        g_auto(ac_truth) truth;
        ac_truth_compute(&truth, &sample.inputs, accuracy);
        if (!head && !ac_spot_check_run(&(ac_spot_check){0}, &sample.inputs, &truth, error))
            return false;
        measure_sample(measures, &sample, &truth, outputs);
    }
    AC_FOR_LISTED (tensor, AC_O, AC_LSE, AC_DQ)
        if (outputs->at[tensor])
            scan_other_rows(&measures[tensor], inputs, tensor, outputs->at[tensor], empty_lse);
    return true;
}

double ac_compare_bytes(const ac_case *c) {
    return ac_tensors_bytes(c, AC_CASE_TENSORS) + ac_golden_bytes(c);
}
