/* Whether another kernel's errors are those of the failure. */
#include "harness/explain/evidence.h"

/* Sums over a tensor, in units of what rounding could put between the two kernels. */
typedef struct {
    double elements, apart, squares;
    double error, left; /* squared, where the failure is: all of it, and what the other leaves */
} residual;

static double change_in_row(const float *other, const double *expected, int64_t width) {
    double sum = 0;
    for (int64_t e = 0; e < width; e++) {
        const double change = other[e] - expected[e];
        sum += isfinite(change) ? change * change : 0;
    }
    return sum / (double)width;
}

static void add_element(residual *r, double got, double other, double expected, double variance,
                        bool focused) {
    const bool same = got == other || (!isfinite(got) && !isfinite(other));
    const double square = same ? 0 : fmin((got - other) * (got - other) / variance, 1e12);
    r->elements++;
    r->apart += square > AC_MAX_Z * AC_MAX_Z;
    r->squares += square;
    if (focused && got != expected) {
        r->error += fmin((got - expected) * (got - expected) / variance, 1e12);
        r->left += square;
    }
}

/* Both kernels round; and where a fault changes the result, it changes what there is to round. */
static residual residual_of(const ac_evidence *e, const ac_truth *truth, ac_tensor_id tensor,
                            const float *other) {
    const ac_case *c = &e->inputs->c;
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const double unit = 4 * MAX(ac_dtype_unit(truth->precision.compute), 0x1p-16);
    const bool everywhere = e->verdict->measures[tensor].failed > AC_GATE_MAX;
    const float *got = e->outputs->at[tensor];
    const double *expected = truth->value[tensor];
    residual r = {0};
    for (int64_t row = 0, width = shape.n[3]; row < ac_shape_rows(shape); row++) {
        const double change = change_in_row(other + row * width, expected + row * width, width);
        for (int64_t at = row * width; at < (row + 1) * width; at++) {
            const double sigma = truth->sigma[tensor][at];
            add_element(&r, got[at], other[at], expected[at],
                        2 * sigma * sigma + unit * unit * change,
                        everywhere || !(fabs(got[at] - expected[at]) <= AC_MAX_Z / 2 * sigma));
        }
    }
    return r;
}

/* By what factor two sizes of error differ, as a log. Sizes well within the budget are all alike.
 */
static double mismatch(const ac_measure *a, const ac_measure *b) {
    const double rms = log(CLAMP(a->spread.rms, 0.5, 1e30) / CLAMP(b->spread.rms, 0.5, 1e30));
    return fabs(rms) + (a->failed == AC_GATE_GAIN) * fabs(a->spread.gain - b->spread.gain);
}

ac_similarity ac_evidence_compare(const ac_evidence *e, const ac_truth *truth,
                                  const ac_tensors *other) {
    const ac_case *c = &e->inputs->c;
    ac_similarity similarity = {.resembles = true};
    bool fails[AC_PASS_COUNT] = {0}, differs[AC_PASS_COUNT] = {0}, forward_wrong = false;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!e->outputs->at[tensor])
            continue;
        if (!other->at[tensor])
            return (ac_similarity){0};
        const ac_measure *own = &e->verdict->measures[tensor];
        ac_measure its;
        ac_gates_measure(&its, c, truth, tensor, other->at[tensor]);
        const residual r = residual_of(e, truth, tensor, other->at[tensor]);
        const double apart = mismatch(own, &its);
        const ac_pass pass = ac_tensor_pass(tensor);
        forward_wrong |= pass == AC_FORWARD && own->failed;
        fails[pass] |= its.failed != AC_GATE_NONE;
        differs[pass] |= r.apart > r.elements / 100 || (own->failed && !(r.left <= r.error / 4));
        similarity.resembles &= apart < log(1.5) && !own->nonfinite && !its.nonfinite;
        similarity.distance += log1p(r.squares / r.elements) + apart;
    }
    const bool any = fails[AC_FORWARD] || fails[AC_BACKWARD];
    similarity.reproduces = any && !differs[AC_FORWARD] && !differs[AC_BACKWARD];
    /* What a backward pass makes of a wrong O and LSE depends on its tiles. */
    similarity.forward = forward_wrong && fails[AC_FORWARD] && !differs[AC_FORWARD];
    similarity.resembles &= any;
    return similarity;
}
