/* The hypothesis that the kernel is right for another scale, which is fitted to its O and LSE. */
#include "harness/explain/evidence.h"
#include "harness/judge/compare.h"

enum { MOST_STEPS = 12 };

static void forward_at(ac_truth *truth, const ac_inputs *inputs, double scale) {
    ac_inputs changed = *inputs;
    changed.c.scale = scale;
    changed.c.grad = 0;
    ac_truth_compute(truth, &changed, &AC_DEFAULT_ACCURACY);
}

/* One step of Gauss-Newton, in the log of the scale. */
static double step_from(const ac_inputs *inputs, const ac_tensors *got, double scale) {
    const double nudge = 0x1p-20;
    g_auto(ac_truth) here, there;
    forward_at(&here, inputs, scale);
    forward_at(&there, inputs, scale * (1 + nudge));
    double along = 0, squares = 0;
    AC_FOR_LISTED (tensor, AC_O, AC_LSE) {
        for (size_t at = 0, count = got->at[tensor] ? ac_tensor_elements(&inputs->c, tensor) : 0;
             at < count; at++) {
            const double sigma = here.sigma[tensor][at], value = here.value[tensor][at];
            const double z = (got->at[tensor][at] - value) / sigma;
            const double slope = (there.value[tensor][at] - value) / nudge / sigma;
            along += isfinite(z * slope) ? z * slope : 0;
            squares += isfinite(z * slope) ? slope * slope : 0;
        }
    }
    return squares > 0 ? CLAMP(along / squares, -1, 1) : 0;
}

static double fit(const ac_inputs *inputs, const ac_tensors *got) {
    double scale = inputs->c.scale, step = 1;
    for (int n = 0; n < MOST_STEPS && fabs(step) > 1e-7; n++) {
        step = step_from(inputs, got, scale);
        scale *= exp(step);
    }
    return scale;
}

/* A sampled case is fitted on its first KV head. */
static double fitted_scale(const ac_evidence *e) {
    const ac_inputs inputs = ac_inputs_used(e->inputs, e->outputs);
    if (!inputs.c.rows)
        return fit(&inputs, e->outputs);
    g_auto(ac_sample) sample;
    ac_sample_init(&sample, &inputs, 0);
    g_auto(ac_tensors) part = {0};
    AC_FOR_LISTED (tensor, AC_O, AC_LSE)
        part.at[tensor] =
            e->outputs->at[tensor] ? ac_sample_take(&sample, tensor, e->outputs->at[tensor]) : NULL;
    return fit(&sample.inputs, &part);
}

/* The nearest of the usual mistakes, if it is within a twentieth of the way from the true scale. */
static const char *name_of(const ac_case *c, double fitted) {
    const double scale = c->scale;
    const struct {
        double scale;
        const char *name;
    } usual[] = {
        {ac_dtype_round(AC_BF16, scale), ": it is rounded to bf16"},
        {ac_dtype_round(AC_FP16, scale), ": it is rounded to fp16"},
        {scale * ac_dtype_round(AC_BF16, M_LOG2E) / M_LOG2E, ": log2(e) is rounded to bf16"},
        {scale * ac_dtype_round(AC_FP16, M_LOG2E) / M_LOG2E, ": log2(e) is rounded to fp16"},
        {ac_dtype_round(AC_BF16, scale * M_LOG2E) / M_LOG2E,
         ": scale * log2(e) is rounded to bf16"},
        {ac_dtype_round(AC_FP16, scale * M_LOG2E) / M_LOG2E,
         ": scale * log2(e) is rounded to fp16"},
        {scale * M_LN2, ": exp2 is used without log2(e)"},
        {scale * M_LOG2E, ": exp is used after log2(e)"},
        {1 / sqrt((double)c->d), ": it is 1 / sqrt(d)"},
        {1 / sqrt((double)c->dv), ": it is 1 / sqrt(dv)"},
        {scale * scale, ": it is applied twice"},
        {1, ": none is applied"},
    };
    const char *name = "";
    double nearest = MIN(fabs(fitted - scale) / 20, fabs(fitted) / 200);
    for (size_t i = 0; i < G_N_ELEMENTS(usual); i++) {
        if (fabs(usual[i].scale - fitted) < nearest) {
            nearest = fabs(usual[i].scale - fitted);
            name = usual[i].name;
        }
    }
    return name;
}

bool ac_explain_by_scale(const ac_evidence *e, GError **error) {
    const ac_case *c = &e->inputs->c;
    ac_case other = *c;
    other.scale = fitted_scale(e);
    bool passes = false;
    if (other.scale != c->scale &&
        !ac_evidence_passes_as(e, &other, &e->verdict->accuracy, 1, &passes, error))
        return false;
    if (passes)
        g_ptr_array_add(e->findings,
                        g_strdup_printf("a fitted scale of %.6g, not %.6g (%+.2g%%)%s", other.scale,
                                        c->scale, 100 * (other.scale / c->scale - 1),
                                        name_of(c, other.scale)));
    return true;
}
