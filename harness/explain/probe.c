#include "harness/explain/probe.h"

#include "base/vector.h"

enum { MOST_CALLS = 600, MOST_KERNEL_SECONDS = 300 };
#define MOST_WEIGHTS 0x1p24

typedef struct {
    const ac_scene *scene;
    ac_tensor_id identity, answer; /* V and O, or dO and dV */
    ac_inputs inputs;
    ac_tensors own;
    float one;     /* what stands for 1: large, so that small weights do not underflow */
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

/* The row of V or dO that is row n of a KV head's identity. */
static int64_t row_of(const probe *p, int64_t kv_head, int64_t n) {
    const ac_case *c = &p->inputs.c;
    const int64_t rows = p->scene->view.sq;
    if (p->identity == AC_V)
        return kv_head * c->skv + n;
    return (kv_head * (c->hq / c->hkv) + n / rows) * c->sq + p->scene->queries[n % rows];
}

static void set_slice(probe *p, int64_t first) {
    const ac_case *c = &p->inputs.c;
    replace(p, p->identity, 0);
    for (int64_t head = 0; head < c->b * c->hkv; head++)
        for (int64_t n = first; n < MIN(first + c->dv, p->count); n++)
            if (p->identity == AC_V || ac_scene_judges(p->scene, AC_O, head * p->count + n))
                p->own.at[p->identity][row_of(p, head, n) * c->dv + n - first] = p->one;
}

static void take_slice(probe *p, int64_t first, const float *answer) {
    const ac_case *c = &p->inputs.c;
    const int64_t rows = p->scene->view.sq, group = c->hq / c->hkv;
    const int64_t width = MIN(c->dv, p->count - first);
    const float *descale = p->inputs.tensors.at[AC_V_DESCALE];
    const bool shared = ac_tensor_elements(c, AC_V_DESCALE) == 1;
    for (int64_t head = 0; p->identity == AC_V && head < c->b * c->hq; head++) {
        const float unit = p->one * (descale ? descale[shared ? 0 : head / group] : 1);
        for (int64_t r = 0; r < rows; r++)
            for (int64_t e = 0; e < width; e++)
                p->weights[(head * rows + r) * c->skv + first + e] =
                    answer[(head * c->sq + p->scene->queries[r]) * c->dv + e] / unit;
    }
    for (int64_t head = 0; p->identity == AC_DO && head < c->b * c->hkv; head++)
        for (int64_t e = 0; e < width; e++)
            for (int64_t j = 0; j < c->skv; j++)
                p->weights[(head * p->count + first + e) * c->skv + j] =
                    answer[(head * c->skv + j) * c->dv + e] / p->one;
}

bool ac_probe_weights(ac_trials *trials, const ac_scene *scene, ac_pass pass, float **weights,
                      GError **error) {
    const ac_case *c = &scene->view;
    const bool forward = pass == AC_FORWARD;
    g_auto(probe) p = {scene, forward ? AC_V : AC_DO, forward ? AC_O : AC_DV, scene->inputs,
                       .count = forward ? c->skv : c->hq / c->hkv * c->sq};
    const int64_t calls = (p.count + c->dv - 1) / c->dv, size = c->b * c->hq * c->sq * c->skv;
    *weights = NULL;
    if (scene->part || c->vfromk || scene->inputs.c.nan || ac_dtype_is_fp8((ac_dtype)c->odtype) ||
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
        set_slice(&p, call * c->dv);
        g_auto(ac_tensors) outputs = {0};
        g_auto(ac_verdict) verdict = {0};
        if (!ac_trials_run(trials, &p.inputs, &outputs, &verdict, error))
            return false;
        const gint64 all = (g_get_monotonic_time() - start) * (calls - call - 1);
        if (!outputs.at[p.answer] || !ac_trials_have_time(trials) ||
            all > MOST_KERNEL_SECONDS * G_TIME_SPAN_SECOND)
            return true;
        take_slice(&p, call * c->dv, outputs.at[p.answer]);
    }
    *weights = g_steal_pointer(&p.weights);
    return true;
}
