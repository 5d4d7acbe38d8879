/* How errors in the scores reach P. */
#include "reference/model.h"

/* The variance of exp(s - LSE), for a score of variance e in a row whose LSE has variance mean_e.
 * It is P^2 e while errors are small. Large ones can lift a negligible key to the top, so the slope
 * of exp is taken over three standard deviations. */
static double exp_variance(double p, double log_p, double e, double mean_e) {
    const double linear = p * p * e;
    if (e + mean_e < 3e-4)
        return linear;
    const double reach = 3 * sqrt(e + mean_e);
    const double slope = exp(MIN(log_p + reach, 100)) * -expm1(-reach) / reach;
    return MAX(linear, MIN(slope * slope * e, 1));
}

static void row_noise(const ac_score_noise *noise, ac_model *m, const ac_tile *t, int64_t r,
                      ac_side side, ac_pass pass, const double *products) {
    const ac_rounding *rounding = &m->rounding[pass];
    const int64_t at = r * t->cols;
    const double *s = t->s + at, *p = t->p + at, *terms = products + at;
    double *e32 = noise->e32 + at, *a = noise->a + at, *vp = noise->vp + at;
    const double lse = m->f->out[AC_LSE].total[t->query + r], d = (double)m->c->d;
    ac_model_query *query = &m->queries[t->query + r];

    double mean_e = 0, kept = 0, sum_a = 0;
    for (int64_t x = 0; x < t->cols; x++) {
        e32[x] = a[x] = 0;
        if (s[x] == -INFINITY)
            continue;
        /* The dot product's own sum; scaling and subtracting the max; exp and the division. */
        const double s2 = s[x] * s[x];
        e32[x] = AC_R32 * (d * (terms[x] + s2) / 2 + 4 * (s2 + lse * lse) + 16);
        a[x] = e32[x] + rounding->prescale * terms[x] + 2 * rounding->eager * s2;
        mean_e += p[x] * a[x];
        kept++;
    }
    /* The backward pass has the forward's figures unless it is given its own. */
    for (ac_pass later = pass; side == AC_PER_QUERY && later < AC_PASS_COUNT; later++)
        query->mean_e[later] = mean_e;
    for (int64_t x = 0; x < t->cols; x++) {
        if (a[x] > 0)
            a[x] = exp_variance(p[x], s[x] - lse, a[x], query->mean_e[pass]);
        sum_a += a[x] * (1 + ac_peers(&m->same_p[AC_PER_KEY], t->key + x, kept));
    }
    for (ac_pass later = pass; side == AC_PER_QUERY && later < AC_PASS_COUNT; later++) {
        query->sum_a[later] = sum_a;
        query->kept = kept;
    }
    /* A score's own error partly cancels in the denominator, where those of the others enter. */
    for (int64_t x = 0; x < t->cols; x++)
        vp[x] = a[x] * ac_square(1 - p[x]) + p[x] * p[x] * MAX(query->sum_a[pass] - a[x], 0);
}

void ac_score_noise_init(ac_score_noise *noise, ac_model *m, const ac_tile *t, ac_side side,
                         ac_pass pass, const double *products) {
    const size_t size = ac_tile_size(t);
    *noise = (ac_score_noise){g_new(double, size), g_new(double, size), g_new(double, size)};
    for (int64_t r = 0; r < t->rows; r++)
        row_noise(noise, m, t, r, side, pass, products);
}

void ac_score_noise_clear(ac_score_noise *noise) {
    g_free(noise->e32);
    g_free(noise->a);
    g_free(noise->vp);
}
