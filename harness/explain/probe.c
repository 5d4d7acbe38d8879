#include "harness/explain/probe.h"

#include "base/vector.h"
#include "harness/diagnose/mistake.h"

#include <cblas.h>

enum { MOST_CALLS = 600, MOST_KERNEL_SECONDS = 300 };
#define MOST_WEIGHTS 0x1p24

typedef struct {
    const ac_scene *scene;
    ac_tensor_id identity, answer; /* V and O, dO and dV, or K and dQ */
    ac_inputs inputs;
    ac_tensors own;
    float one;     /* what stands for 1: large, so that small weights do not underflow */
    int64_t width; /* of a slice */
    int64_t count; /* of the identity's rows in one KV head */
    float *weights;
} probe;

static void probe_clear(probe *p) {
    ac_tensors_clear(&p->own);
    g_free(p->weights);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(probe, probe_clear)

static void replace(probe *p, ac_tensor_id tensor, float value) {
    if (!p->inputs.tensors.at[tensor])
        return;
    const size_t count = ac_tensor_elements(&p->inputs.c, tensor);
    g_free(p->own.at[tensor]);
    float *x = p->inputs.tensors.at[tensor] = p->own.at[tensor] = ac_floats(count);
    for (size_t at = 0; at < count; at++)
        x[at] = value;
}

/* The row of the input that is row n of a KV head's identity. */
static int64_t row_of(const probe *p, int64_t kv_head, int64_t n) {
    const ac_case *c = &p->inputs.c;
    const int64_t rows = p->scene->view.sq;
    if (p->identity != AC_DO)
        return kv_head * c->skv + n;
    return (kv_head * (c->hq / c->hkv) + n / rows) * c->sq + p->scene->queries[n % rows];
}

static void set_slice(probe *p, int64_t first) {
    const ac_case *c = &p->inputs.c;
    replace(p, p->identity, 0);
    for (int64_t head = 0; head < c->b * c->hkv; head++)
        for (int64_t n = first; n < MIN(first + p->width, p->count); n++)
            if (p->identity != AC_DO || ac_scene_judges(p->scene, AC_O, head * p->count + n))
                p->own.at[p->identity][row_of(p, head, n) * p->width + n - first] = p->one;
}

static void take_slice(probe *p, int64_t first, const float *answer) {
    const ac_case *c = &p->inputs.c;
    const int64_t rows = p->scene->view.sq, group = c->hq / c->hkv;
    const int64_t width = MIN(p->width, p->count - first);
    const float *descale = p->inputs.tensors.at[AC_V_DESCALE];
    const bool shared = ac_tensor_elements(c, AC_V_DESCALE) == 1;
    for (int64_t head = 0; p->identity != AC_DO && head < c->b * c->hq; head++) {
        const float unit = p->one * (descale ? descale[shared ? 0 : head / group] : 1);
        for (int64_t r = 0; r < rows; r++)
            for (int64_t e = 0; e < width; e++)
                p->weights[(head * rows + r) * c->skv + first + e] =
                    answer[(head * c->sq + p->scene->queries[r]) * p->width + e] / unit;
    }
    for (int64_t head = 0; p->identity == AC_DO && head < c->b * c->hkv; head++)
        for (int64_t e = 0; e < width; e++)
            for (int64_t j = 0; j < c->skv; j++)
                p->weights[(head * p->count + first + e) * c->skv + j] =
                    answer[(head * c->skv + j) * c->dv + e] / p->one;
}

/* Turns a row of scale * dS into P after dropout, where dS = P * (dP * drop - delta). */
static void weigh_row(const ac_scene *scene, int64_t row, float *x) {
    const ac_case *c = &scene->inputs.c;
    const ac_mistake none = ac_mistake_none(scene);
    const int64_t head = row / scene->view.sq,
                  query = head * c->sq + scene->queries[row % scene->view.sq];
    const float *dout = scene->inputs.tensors.at[AC_DO] + query * c->dv,
                *keep = scene->inputs.tensors.at[AC_KEEP];
    const float *v = scene->inputs.tensors.at[AC_V] + head / (c->hq / c->hkv) * c->skv * c->dv;
    const double delta = ac_mistake_saved(&none, row).delta;
    for (int64_t j = 0; j < c->skv; j++) {
        const double drop = keep ? keep[query * c->skv + j] / (1 - c->dropout) : 1;
        const double dp = cblas_dsdot(c->dv, dout, 1, v + j * c->dv, 1) * drop;
        x[j] = fabs(dp - delta) > fabs(delta) / 4 ? (float)(x[j] * drop / (dp - delta) / c->scale)
                                                  : NAN;
    }
}

ac_tensor_id ac_probe_answer(const ac_scene *scene, ac_tensor_set failing) {
    const ac_case *c = &scene->inputs.c;
    AC_FOR_LISTED (tensor, AC_O, AC_DV, AC_DQ)
        if (failing & AC_SET(tensor) && scene->telling[tensor] &&
            (tensor != AC_DQ || (c->scale && !c->prebias &&
                                 ac_all_within(scene->inputs.tensors.at[AC_Q],
                                               (int64_t)ac_tensor_elements(c, AC_Q), 0))))
            return tensor;
    return AC_NO_TENSOR;
}

bool ac_probe_weights(ac_trials *trials, const ac_scene *scene, ac_tensor_id answer,
                      float **weights, GError **error) {
    const ac_case *c = &scene->view;
    const ac_tensor_id identity = answer == AC_O ? AC_V : answer == AC_DV ? AC_DO : AC_K;
    g_auto(probe) p = {scene,
                       identity,
                       answer,
                       scene->inputs,
                       .width = ac_tensor_shape(c, identity).n[3],
                       .count = answer == AC_DV ? c->hq / c->hkv * c->sq : c->skv};
    const int64_t calls = (p.count + p.width - 1) / p.width, size = c->b * c->hq * c->sq * c->skv;
    *weights = NULL;
    if (scene->is_cut || c->vfromk || scene->inputs.c.nan || ac_dtype_is_fp8((ac_dtype)c->odtype) ||
        calls > MOST_CALLS || (double)size > MOST_WEIGHTS)
        return true;
    p.inputs.generated = false;
    p.one = ac_dtype_is_narrow(ac_tensor_dtype(c, p.identity)) ? 4 : 64;
    replace(&p, AC_V_SCALE, 1);
    replace(&p, AC_V_ZERO, 0);
    replace(&p, AC_V_HEAD_ZERO, 0);
    p.weights = ac_floats(size);
    for (int64_t call = 0; call < calls; call++) {
        const gint64 start = g_get_monotonic_time();
        trials->progress((size_t)call, (size_t)calls, "asking the kernel for its weights");
        set_slice(&p, call * p.width);
        g_auto(ac_tensors) outputs = {0};
        g_auto(ac_verdict) verdict = {0};
        if (!ac_trials_run(trials, &p.inputs, &outputs, &verdict, error))
            return false;
        const gint64 all = (g_get_monotonic_time() - start) * (calls - call - 1);
        if (!outputs.at[p.answer] || !ac_trials_have_time(trials) ||
            all > MOST_KERNEL_SECONDS * G_TIME_SPAN_SECOND)
            return true;
        take_slice(&p, call * p.width, outputs.at[p.answer]);
    }
    for (int64_t row = 0; answer == AC_DQ && row < size / c->skv; row++)
        weigh_row(scene, row, p.weights + row * c->skv);
    *weights = g_steal_pointer(&p.weights);
    return true;
}
