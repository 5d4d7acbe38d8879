#include "harness/diagnose/verify.h"

#include "base/vector.h"

/* The squared z of an element that is far off, or is not finite on one side only. */
#define FAR 1e8

/* One tensor against a prediction. If `judged` is set, it gets what the gates are to see. */
typedef struct {
    const ac_scene *scene;
    ac_tensor_id tensor;
    const double *predicted;
    double slack;
    int64_t width;
    float *got, *sigma;
    double *value;
} comparison;

/* The roundoff with which a kernel would compute the change that a mistake makes. */
static double unit_of(const comparison *x) {
    const ac_precision *p = &x->scene->truth.precision;
    const double unit = MAX(MAX(ac_dtype_unit(p->compute), ac_dtype_unit(p->stored[x->tensor])),
                            MAX(p->matmul.unit, 0x1p-15));
    return x->tensor == AC_LSE ? 0x1p-12 : MIN(2 * unit, 0x1p-4);
}

/* The variance for a mistake is sigma^2 * growth + shared + (unit * change)^2: the truth's own,
 * and as much again for the change as rounding would leave in a result of that size. */
typedef struct {
    double growth, shared, unit;
    bool faint;   /* it leaves the row so small that any other small row would pass for it */
    bool emptied; /* the mistake leaves the row no key, and a kernel may then give anything */
} spread;

static spread spread_of(const comparison *x, int64_t row) {
    const double *value = x->scene->truth.value[x->tensor];
    const float *sigma = x->scene->truth.sigma[x->tensor];
    double changes = 0, sizes = DBL_MIN, predictions = 0, truths = 0, misses = 0;
    for (int64_t at = row * x->width; at < (row + 1) * x->width; at++) {
        const double change = x->predicted[at] - value[at];
        if (isfinite(change * sigma[at])) {
            changes += change * change;
            truths += value[at] * value[at];
            misses += pow(x->scene->got.at[x->tensor][at] - x->predicted[at], 2);
            sizes += value[at] * value[at] + 256.0 * sigma[at] * sigma[at];
        }
        predictions += x->predicted[at] * x->predicted[at];
    }
    const double unit = hypot(unit_of(x), fmax(x->slack, x->scene->looseness));
    return (spread){1 + (x->tensor == AC_LSE ? 0 : fmin(changes / sizes, 1e30)),
                    unit * unit * changes / (double)x->width, unit,
                    x->tensor != AC_LSE && predictions < truths / 100 && misses > predictions / 10,
                    (x->tensor == AC_O || x->tensor == AC_DQ) && !predictions && changes};
}

static void add_unit(ac_fit *fit, double error, double change) {
    const double left = error - change;
    fit->before += fmin(error * error, FAR);
    fit->after += fmin(left * left, FAR);
    fit->along += CLAMP(error * change, -FAR, FAR);
    fit->effect += fmin(change * change, FAR);
    fit->largest = fmax(fit->largest, fabs(left));
}

/* Where the truth or the prediction is the -inf of an empty row. Returns whether they agree. */
static bool add_empty(const comparison *x, int64_t at, ac_fit *fit) {
    const double got = x->scene->got.at[x->tensor][at], predicted = x->predicted[at];
    const double value = x->scene->truth.value[x->tensor][at];
    const bool agrees =
        predicted == -INFINITY
            ? got == value || (isfinite(value) && (!isfinite(got) || got < -1e30 ||
                                                   got == x->scene->verdict->lse.empty))
            : fabs(got - predicted) <= 0x1p-6 * (1 + fabs(predicted));
    const double change = predicted == value ? 0 : 2 * AC_MAX_Z;
    add_unit(fit, agrees ? change : -FAR, change);
    return agrees;
}

/* Returns the element's sigma; or 0 if the gates are to pass over it. */
static double add_element(const comparison *x, const spread *s, int64_t at, ac_fit *fit) {
    const double got = x->scene->got.at[x->tensor][at], predicted = x->predicted[at];
    const double value = x->scene->truth.value[x->tensor][at];
    const double own = x->scene->truth.sigma[x->tensor][at], change = predicted - value;
    const double limit = ac_dtype_format(x->scene->truth.precision.stored[x->tensor])->max;
    if (isinf(own))
        return 0;
    if (x->tensor == AC_LSE && (predicted == -INFINITY || value == -INFINITY) && !isnan(predicted))
        return add_empty(x, at, fit) ? 0 : AC_SIGMA_EXACT;
    if (!(fabs(predicted) < 0.99 * limit) || (s->emptied && !isfinite(got))) {
        fit->unknown++;
        return 0;
    }
    const double sigma =
        change || s->shared
            ? sqrt(own * own * s->growth + s->shared + s->unit * s->unit * change * change)
            : own;
    fit->plain += fmin((got - predicted) / own * (got - predicted) / own, FAR);
    add_unit(fit, isfinite(got) ? (got - value) / sigma : FAR, change / sigma);
    return sigma;
}

static ac_fit fit_row(const comparison *x, int64_t row) {
    const spread s = spread_of(x, row);
    ac_fit fit = {0};
    for (int64_t at = row * x->width; at < (row + 1) * x->width; at++) {
        const double sigma = add_element(x, &s, at, &fit);
        if (!x->got)
            continue;
        x->got[at] = sigma ? x->scene->got.at[x->tensor][at] : 0;
        x->value[at] = sigma ? x->predicted[at] : 0;
        x->sigma[at] = (float)CLAMP(sigma, AC_SIGMA_EXACT, FLT_MAX);
    }
    /* A blank row can refute a mistake, but is no evidence for it. */
    return (s.faint || ac_scene_is_blank(x->scene, x->tensor, row)) && x->scene->bad[x->tensor][row]
               ? (ac_fit){.largest = fit.largest, .unknown = fit.unknown}
               : fit;
}

static void add_fit(ac_fit *all, ac_fit one) {
    *all =
        (ac_fit){all->before + one.before,  all->after + one.after, all->along + one.along,
                 all->effect + one.effect,  all->plain + one.plain, fmax(all->largest, one.largest),
                 all->unknown + one.unknown};
}

ac_fit ac_verify_rows(const ac_scene *scene, ac_tensor_id tensor, const double *predicted,
                      ac_range rows, double slack) {
    const comparison x = {scene, tensor, predicted, slack,
                          .width = ac_scene_shape(scene, tensor).n[3]};
    ac_fit fit = {0};
    for (int64_t row = rows.begin; row < rows.end; row++)
        add_fit(&fit, fit_row(&x, row));
    return fit;
}

static bool passes_gates(const comparison *x) {
    ac_truth truth = x->scene->truth;
    truth.value[x->tensor] = x->value;
    truth.sigma[x->tensor] = x->sigma;
    g_autofree ac_measure *measure = g_new(ac_measure, 1);
    ac_gates_measure(measure, &x->scene->view, &truth, x->tensor, x->got);
    return !measure->failed;
}

static void comparison_clear(comparison *x) {
    g_free(x->got);
    g_free(x->sigma);
    g_free(x->value);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(comparison, comparison_clear)

static comparison comparison_of(const ac_scene *scene, ac_tensor_id tensor, const double *predicted,
                                double slack) {
    const ac_shape shape = ac_scene_shape(scene, tensor);
    const size_t count = ac_shape_count(shape);
    return (comparison){scene,      tensor,           predicted,        slack,
                        shape.n[3], ac_floats(count), ac_floats(count), ac_doubles(count)};
}

/* Passing is not enough: a failure that was just over a limit passes after almost any change. The
 * error must have the size and the direction that are predicted, and most of it must go. */
static bool removes_error(const ac_fit *all, const ac_fit *bad, ac_gate gate, double slack) {
    const double slope = all->along / all->effect;
    return all->effect >= 2 && fabs(slope - 1) <= 0.15 + slack / 2 + 2 / sqrt(all->effect) &&
           (gate <= AC_GATE_MAX   ? bad->after <= 0.35 * bad->before && bad->effect > 0
            : gate == AC_GATE_RMS ? all->after <= 0.4 * all->before
                                  : all->before - all->after >= 25);
}

/* Many mistakes make an output a little too large or too small. One that is to account for a gain
 * must fit better than a constant factor does, unless it is that. */
static bool beats_a_factor(const ac_scene *scene, ac_tensor_id tensor, const ac_fit *fit) {
    const ac_shape shape = ac_scene_shape(scene, tensor);
    const double factor =
        1 + ac_verify_slope(scene, tensor, NULL, ac_scene_all_rows(scene, tensor));
    double squares = 0;
    for (size_t at = 0; at < ac_shape_count(shape); at++) {
        const double z = (scene->got.at[tensor][at] - factor * scene->truth.value[tensor][at]) /
                         scene->truth.sigma[tensor][at];
        squares += isfinite(z) ? z * z : 0;
    }
    return fabs(fit->plain - squares) < 1e-6 * squares ||
           fit->plain < squares * (1 - 12.0 / (double)ac_shape_count(shape));
}

static bool is_only_scaled(const ac_scene *scene, ac_tensor_id tensor, int64_t row) {
    const int64_t width = ac_scene_shape(scene, tensor).n[3];
    const double factor = 1 + ac_verify_slope(scene, tensor, NULL, (ac_range){row, row + 1});
    for (int64_t at = row * width; at < (row + 1) * width; at++)
        if (fabs(scene->got.at[tensor][at] - factor * scene->truth.value[tensor][at]) >
            AC_MAX_Z * scene->truth.sigma[tensor][at])
            return false;
    return true;
}

/* A row that is the right one times a factor is a single number to match. Among so many mistakes,
 * one that may choose its rows matches a few numbers by chance. */
static bool are_few_factors(const ac_scene *scene, ac_tensor_id tensor) {
    enum { FEWEST_ROWS = 4 };
    int64_t rows = 0;
    for (int64_t row = 0; row < ac_shape_rows(ac_scene_shape(scene, tensor)); row++)
        if (scene->bad[tensor][row] && !ac_scene_is_blank(scene, tensor, row) &&
            (++rows == FEWEST_ROWS || !is_only_scaled(scene, tensor, row)))
            return false;
    return rows && ac_scene_shape(scene, tensor).n[3] > 1;
}

ac_holding ac_verify(const ac_scene *scene, ac_tensor_id tensor, const double *predicted,
                     double slack, ac_fit *fit) {
    g_auto(comparison) x = comparison_of(scene, tensor, predicted, slack);
    comparison without = x;
    without.predicted = scene->truth.value[tensor];
    const ac_gate gate = scene->failed[tensor];
    const bool may_be_partial = gate && gate <= AC_GATE_MAX && !slack;
    ac_holding outcome = AC_HOLDS;
    ac_fit all = {0}, bad = {0};
    for (int64_t row = 0; row < ac_shape_rows(ac_scene_shape(scene, tensor)); row++) {
        ac_fit own = fit_row(&x, row);
        if (may_be_partial && !scene->bad[tensor][row] && own.after > 4 * own.before + 25) {
            own = fit_row(&without, row);
            outcome = AC_IN_PART;
        }
        if (own.largest > AC_MAX_Z)
            return AC_REFUTED;
        add_fit(&all, own);
        if (scene->bad[tensor][row])
            add_fit(&bad, own);
    }
    if ((gate && scene->telling[tensor] && !removes_error(&all, &bad, gate, slack)) ||
        (outcome == AC_IN_PART && are_few_factors(scene, tensor)) ||
        (gate == AC_GATE_GAIN && !beats_a_factor(scene, tensor, &all)) || !passes_gates(&x))
        return AC_REFUTED;
    add_fit(fit, all);
    return outcome;
}

bool ac_verify_widened(const ac_scene *scene, ac_tensor_id tensor, const float *got,
                       const double *variances, double gain) {
    ac_scene wider = *scene;
    wider.truth.slack[tensor] += gain;
    g_auto(comparison) x = comparison_of(&wider, tensor, NULL, 0);
    for (size_t at = 0, count = ac_tensor_elements(&scene->view, tensor); at < count; at++) {
        const double value = scene->truth.value[tensor][at], own = scene->truth.sigma[tensor][at];
        const bool judged = isfinite(own) && isfinite(value);
        x.got[at] = judged ? got[at] : 0;
        x.value[at] = judged ? value : 0;
        x.sigma[at] = judged ? (float)sqrt(own * own + variances[at]) : AC_SIGMA_EXACT;
    }
    return passes_gates(&x);
}

bool ac_verify_rounded(const ac_scene *scene, ac_tensor_id tensor, const float *got,
                       const ac_format *format) {
    const size_t count = ac_tensor_elements(&scene->view, tensor);
    const double unit = ldexp(1, -format->fraction_bits - 1);
    g_autofree double *variances = ac_doubles(count);
    for (size_t at = 0; at < count; at++)
        variances[at] = pow(unit * ac_format_binade(format, scene->truth.value[tensor][at]), 2);
    return ac_verify_widened(scene, tensor, got, variances, 2 * unit);
}

double ac_verify_slope(const ac_scene *scene, ac_tensor_id tensor, const double *predicted,
                       ac_range rows) {
    const int64_t width = ac_scene_shape(scene, tensor).n[3];
    double along = 0, squares = DBL_MIN;
    for (int64_t at = rows.begin * width; at < rows.end * width; at++) {
        const double value = scene->truth.value[tensor][at], sigma = scene->truth.sigma[tensor][at];
        const double change = ((predicted ? predicted[at] : 2 * value) - value) / sigma;
        const double product = change * (scene->got.at[tensor][at] - value) / sigma;
        along += isfinite(product) ? product : 0;
        squares += isfinite(product) ? change * change : 0;
    }
    return along / squares;
}
