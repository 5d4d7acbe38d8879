#include "harness/judge/compare.h"

#include "base/parallel.h"
#include "harness/judge/scan.h"

ac_inputs ac_inputs_used(const ac_inputs *inputs, const ac_tensors *outputs) {
    ac_inputs used = *inputs;
    if (outputs->at[AC_KEEP]) {
        used.tensors.at[AC_KEEP] = outputs->at[AC_KEEP];
        used.generated = false;
    }
    return used;
}

typedef struct {
    ac_measure *measures;
    ac_cache *cache;
    const ac_inputs *inputs;
    const ac_tensors *outputs;
    const ac_accuracy *accuracy;
    float empty_lse;
    bool without_reruns;
    /* The truth at hand, and the sample that it is of, if any. */
    const ac_truth *truth;
    const ac_sample *sample;
    ac_tensor_id given[AC_TENSOR_COUNT]; /* the outputs that are there */
} comparison;

static void measure_tensor(void *context, int64_t index) {
    const comparison *x = context;
    const ac_tensor_id tensor = x->given[index];
    const float *whole = x->outputs->at[tensor];
    g_autofree float *part = x->sample ? ac_sample_take(x->sample, tensor, whole) : NULL;
    if (part)
        ac_gates_add_sample(&x->measures[tensor], x->sample, x->truth, tensor, part);
    else
        ac_gates_measure(&x->measures[tensor], &x->inputs->c, x->truth, tensor, whole);
    x->measures[tensor].bounded = x->without_reruns;
}

static void measure_tensors(comparison x, const ac_truth *truth, const ac_sample *sample) {
    x.truth = truth;
    x.sample = sample;
    int64_t count = 0;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (x.outputs->at[tensor])
            x.given[count++] = tensor;
    ac_parallel_for(count, measure_tensor, &x);
}

static bool measure_whole(const comparison *x, GError **error) {
    g_auto(ac_golden) golden;
    if (!ac_cache_get(x->cache, x->inputs, x->accuracy, x->without_reruns, &golden, error))
        return false;
    measure_tensors(*x, &golden.truth, NULL);
    return true;
}

static bool measure_samples(const comparison *x, GError **error) {
    const bool of_keys = x->outputs->at[AC_DK] || x->outputs->at[AC_DV];
    const ac_truth_request request = {.keys = of_keys ? NULL : &(ac_key_blocks){0},
                                      .without_reruns = x->without_reruns};
    ac_meter meter;
    ac_meter_init(&meter, x->cache->watcher, x->inputs->c.hkv);
    for (int64_t head = 0; head < x->inputs->c.hkv; head++) {
        g_auto(ac_sample) sample;
        ac_sample_init(&sample, x->inputs, head);
        g_auto(ac_truth) truth;
        ac_truth_compute_as(&truth, &sample.inputs, x->accuracy, &request);
        if (!head && !ac_spot_check_run(&(ac_spot_check){0}, &sample.inputs, &truth, error))
            return false;
        measure_tensors(*x, &truth, &sample);
        ac_meter_step(&meter);
    }
    AC_FOR_LISTED (tensor, AC_O, AC_LSE, AC_DQ)
        if (x->outputs->at[tensor])
            ac_scan_other_rows(&x->measures[tensor], x->inputs, tensor, x->outputs->at[tensor],
                               x->empty_lse);
    return true;
}

static bool measure_all(const comparison *x, GError **error) {
    memset(x->measures, 0, AC_TENSOR_COUNT * sizeof *x->measures);
    return x->inputs->c.rows ? measure_samples(x, error) : measure_whole(x, error);
}

bool ac_compare_is_slow(const ac_case *c) {
    return ac_scores_of(c) >= 0x1p22;
}

/* A larger sigma can only lower max |z| and the rms. It weighs the gain otherwise, so that must be
 * well within its limit. Whether a pass says too little is left to the whole budget. */
static bool passes_any_larger_budget(const ac_measure *measures) {
    bool passes = true;
    for (const ac_measure *m = measures; m < measures + AC_TENSOR_COUNT; m++)
        passes &= !m->failed && !m->inconclusive && !m->blurred && !m->waived_heads &&
                  2 * fabs(m->spread.gain) <= m->spread.gain_limit;
    return passes;
}

bool ac_compare_outputs(ac_measure *measures, ac_cache *cache, const ac_inputs *inputs,
                        const ac_tensors *outputs, const ac_accuracy *accuracy, float empty_lse,
                        bool hopeful, GError **error) {
    const ac_case *c = &inputs->c;
    const ac_inputs used = ac_inputs_used(inputs, outputs);
    const ac_class level =
        MAX(accuracy->level[AC_FORWARD], c->grad ? accuracy->level[AC_BACKWARD] : 0);
    comparison x = {measures,
                    cache,
                    &used,
                    outputs,
                    accuracy,
                    empty_lse,
                    .without_reruns =
                        hopeful && level >= AC_CLASS_PRESCALED && ac_compare_is_slow(c)};
    if (!measure_all(&x, error))
        return false;
    if (!x.without_reruns || passes_any_larger_budget(measures))
        return true;
    x.without_reruns = false;
    return measure_all(&x, error);
}
