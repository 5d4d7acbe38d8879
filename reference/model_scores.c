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

/* The variance of a score, from fp32 arithmetic alone and in all. */
typedef struct {
    double fp32, all;
} score_variance;

/* Of scale * q . k, whose square is raw2 and whose terms' squares add up to `terms`. */
static score_variance product_variance(const ac_model *m, const ac_rounding *rounding, double terms,
                                       double raw2) {
    const double d = (double)m->c->d, step = m->operands.sum_step;
    const double cut = m->bias + (step > 0x1p-24 ? step * (1 + d / 16) : 0);
    const double fp32 = AC_R32 * d * (terms + raw2) / 2;
    return (score_variance){fp32, fp32 + (rounding->prescale + rounding->narrow) * terms +
                                      2 * rounding->eager * raw2 + cut * cut * (terms + raw2)};
}

/* Carries that through the softcap and the biases, each of which rounds again. */
static score_variance modified_variance(const ac_model *m, const ac_rounding *rounding,
                                        const ac_tile *t, int64_t at, score_variance e,
                                        double *slope_variance) {
    const ac_case *c = m->c;
    const double raw2 = t->raw2[at], s2 = ac_square(t->s[at]), cap2 = ac_square(c->softcap);
    e = (score_variance){e.fp32 + 4 * AC_R32 * raw2,
                         e.all + (4 * AC_R32 + (c->prebias ? rounding->eager : 0)) * raw2};
    double fp32 = 0, low = c->bias || c->alibi ? 2 * s2 + (t->slope ? 0 : raw2) : 0;
    if (t->slope) {
        /* The steepest that the cap gets within three standard deviations. */
        const double steepest = MIN(t->slope[at] * exp(MIN(6 * sqrt(e.all) / c->softcap, 700)), 1);
        /* The slope is taken as 1 - tanh^2, so it has tanh's absolute error. */
        *slope_variance = ac_square((steepest - t->slope[at]) / 3) + 16 * AC_R32 +
                          8 * rounding->eager * (1 - t->slope[at]);
        e = (score_variance){e.fp32 * steepest * steepest, e.all * steepest * steepest};
        fp32 += 16 * cap2; /* tanh may be made from exp, and then is exact only to 2^-23 */
        low += 3 * MIN(raw2, cap2);
    }
    if (c->alibi) /* a causal kernel may add slope * j, and leave the rest to the softmax */
        fp32 +=
            4 * ac_square(m->f->inputs->tensors.at[AC_SLOPES][t->h] * (double)MAX(c->sq, c->skv));
    return (score_variance){e.fp32 + AC_R32 * fp32, e.all + AC_R32 * fp32 + rounding->eager * low};
}

/* The variance that the sink's own logit gives the denominator. */
static double sink_noise(const ac_model *m, const ac_rounding *rounding, const ac_tile *t,
                         int64_t r) {
    if (!m->c->sinks)
        return 0;
    const double sink2 = ac_square(m->f->inputs->tensors.at[AC_SINK][t->h]);
    return ac_square(m->f->softmax[t->query + r].p_sink) *
           ((8 * AC_R32 + rounding->eager) * sink2 + 16 * AC_R32);
}

static void row_noise(const ac_score_noise *noise, ac_model *m, const ac_tile *t, int64_t r,
                      ac_side side, ac_pass pass, const double *products) {
    const ac_rounding *rounding = &m->rounding[pass];
    const int64_t at = r * t->cols;
    const double *s = t->s + at, *p = t->p + at;
    double *e32 = noise->e32 + at, *a = noise->a + at, *vp = noise->vp + at;
    const double lse = m->f->out[AC_LSE].total[t->query + r];
    ac_model_query *query = &m->queries[t->query + r];

    double mean_e = 0, kept = 0, sum_a = sink_noise(m, rounding, t, r);
    for (int64_t x = 0; x < t->cols; x++) {
        e32[x] = a[x] = 0;
        if (s[x] == -INFINITY)
            continue;
        const double s2 = s[x] * s[x];
        score_variance e =
            product_variance(m, rounding, products[at + x], t->raw2 ? t->raw2[at + x] : s2);
        if (t->raw2)
            e = modified_variance(m, rounding, t, at + x, e, t->slope ? noise->vs + at + x : NULL);
        /* Scaling and subtracting the max; exp and the division. */
        const double softmax = AC_R32 * (4 * (s2 + lse * lse) + 16);
        e32[x] = e.fp32 + softmax;
        a[x] = e.all + softmax;
        /* Eager code that appends a sink subtracts the max itself, in the input dtype. */
        if (m->c->sinks)
            a[x] += rounding->eager * ac_square(s[x] - m->f->softmax[t->query + r].top);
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
    if (side == AC_PER_QUERY && pass == AC_FORWARD)
        query->own_a = sink_noise(m, rounding, t, r);
    /* A score's own error partly cancels in the denominator, where those of the others enter. */
    for (int64_t x = 0; x < t->cols; x++)
        vp[x] = a[x] * ac_square(1 - p[x]) + p[x] * p[x] * MAX(query->sum_a[pass] - a[x], 0);
}

void ac_score_noise_init(ac_score_noise *noise, ac_model *m, const ac_tile *t, ac_side side,
                         ac_pass pass, const double *products) {
    const size_t size = ac_tile_size(t);
    *noise = (ac_score_noise){g_new(double, size), g_new(double, size), g_new(double, size),
                              t->slope ? g_new0(double, size) : NULL};
    for (int64_t r = 0; r < t->rows; r++)
        row_noise(noise, m, t, r, side, pass, products);
}

void ac_score_noise_clear(ac_score_noise *noise) {
    g_free(noise->e32);
    g_free(noise->a);
    g_free(noise->vp);
    g_free(noise->vs);
}
