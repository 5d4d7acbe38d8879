/* A sum that is rounded as it goes cannot be copied, unless its order is known. But its errors have
 * a mark: each is as large as that element's running sum has been, whatever the final value. */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"

/* How much likelier the errors must be under that rule than under its rivals, as a log: in all, and
 * for each element. */
#define LEAST_EVIDENCE 20.0
#define LEAST_EVIDENCE_EACH 0.01

/* Sets the sum of the squares of the running sums, from the first key or from the last. */
AC_VECTORISED static void square_partials(const ac_mistake *m, const ac_softmax *row,
                                          const double *v, double *o) {
    const int64_t dv = m->seen.c.dv;
    g_autofree double *sums = ac_zeros((size_t)dv);
    for (int64_t n = 0; n < row->count; n++) {
        const int64_t j = m->variant ? row->count - 1 - n : n;
        const double weight = row->weights[j];
        for (int64_t e = 0, end = row->logits[j] > -INFINITY ? dv : 0; e < end; e++) {
            sums[e] += weight * v[j * dv + e];
            o[e] += sums[e] * sums[e];
        }
    }
}

/* The log of the likelihood of the errors, if their variances are in proportion to `shape` and each
 * row has a factor of its own. Sets *factor to the mean one, and *count. */
static double likelihood(const ac_scene *scene, const double *shape, double *factor,
                         double *count) {
    const ac_shape size = ac_scene_shape(scene, AC_O);
    double log_sum = 0, all = 0;
    *count = 0;
    for (int64_t row = 0; row < ac_shape_rows(size); row++) {
        double ratios = 0, logs = 0, n = 0;
        for (int64_t at = row * size.n[3]; at < (row + 1) * size.n[3]; at++) {
            const double error = scene->got.at[AC_O][at] - scene->truth.value[AC_O][at];
            if (!isfinite(scene->truth.sigma[AC_O][at]) ||
                scene->truth.sigma[AC_O][at] == AC_SIGMA_EXACT)
                continue;
            ratios += error * error / (shape[at] + DBL_MIN);
            logs += log(shape[at] + DBL_MIN);
            n++;
        }
        log_sum -= ratios ? (logs + n * log(ratios / n)) / 2 : 0;
        all += ratios;
        *count += n;
    }
    *factor = all / *count;
    return log_sum;
}

/* The better of two rules: that the errors are as the budget has them, or alike along each row. */
static double rival_likelihood(const ac_scene *scene, double *shape) {
    const size_t count = ac_tensor_elements(&scene->view, AC_O);
    double best = -INFINITY, unused = 0;
    for (int rule = 0; rule < 2; rule++) {
        for (size_t at = 0; at < count; at++)
            shape[at] = rule ? 1 : pow(scene->truth.sigma[AC_O][at], 2);
        best = fmax(best, likelihood(scene, shape, &unused, &unused));
    }
    return best;
}

void ac_read_sums(ac_search *s) {
    const ac_scene *scene = s->scene;
    if (s->wanted != AC_SET(AC_O) || scene->failed[AC_O] == AC_GATE_NONFINITE ||
        !ac_search_goes_on(s) || ac_search_relative_error(s) > 0.5)
        return;
    double *squares = s->values.at[AC_O];
    const double rival = rival_likelihood(scene, squares);
    ac_mistake m = ac_mistake_none(scene);
    m.accumulate = square_partials;
    for (m.variant = 0; m.variant < 2 && !s->accounts->len; m.variant++) {
        ac_mistake_pass(&m, AC_FORWARD, &s->values);
        double factor = 0, count = 0;
        const double evidence = likelihood(scene, squares, &factor, &count) - rival;
        const ac_dtype dtype = scene->view.dtype == AC_FP32 ? (factor > 0x1p-23 ? AC_BF16 : AC_FP16)
                                                            : scene->truth.precision.partial_sums;
        /* One rounding leaves a variance of about u^2 / 5 of the sum's square. */
        const double keys = pow(ac_dtype_unit(dtype), 2) / 5 / factor;
        for (size_t at = 0; at < ac_tensor_elements(&scene->view, AC_O); at++)
            squares[at] *= 2 * factor;
        if (evidence > LEAST_EVIDENCE + LEAST_EVIDENCE_EACH * count && keys > 0.25 && keys < 1024 &&
            ac_verify_widened(scene, AC_O, scene->got.at[AC_O], squares, 0))
            ac_search_accept(s,
                             AC_SAY("O is accumulated in %s", scene->view.dtype == AC_FP32
                                                                  ? "16 bits"
                                                                  : ac_dtype_name(dtype)),
                             AC_SAY("its errors follow the size of each element's running sum"));
    }
}
