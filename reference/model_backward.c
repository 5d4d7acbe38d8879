/* The variance of dQ, dK and dV. */
#include "reference/model.h"

/* Passes that round their scores need not round them alike, and then their errors do not cancel. */
double ac_model_rebuilt(const ac_model *m, const ac_model_query *query) {
    if (!m->rounding[AC_BACKWARD].prescale)
        return query->rebuilt;
    const double reach = 3 * sqrt(query->mean_e[AC_BACKWARD]);
    return query->rebuilt + ac_square(expm1(MIN(reach, 20)) / 3);
}

static void noise_init(ac_backward_noise *v, const ac_model *m, const ac_tile *t,
                       const ac_score_noise *noise) {
    const ac_case *c = m->c;
    const ac_rounding *rounding = &m->rounding[AC_BACKWARD];
    const size_t size = ac_tile_size(t);
    *v = (ac_backward_noise){.p = g_new0(double, size),
                             .ds = g_new0(double, size),
                             .p2 = g_new0(double, size),
                             .drift = g_new0(double, size),
                             .scratch =
                                 ac_tile_outer(t, 1, m->square[AC_DO], m->square[AC_V], c->dv)};
    v->dr = t->slope ? g_new0(double, size) : v->ds;
    v->r2 = t->slope ? g_new0(double, size) : v->p2;
    const double *dp_terms = v->scratch, dotting = AC_R32 * (double)c->dv / 2;
    /* dS may be scaled first, and then rounded to a subnormal. */
    const double unscale =
        (c->scale ? MAX(1, 1 / ac_square(c->scale)) : 1) / ac_square(1 - c->dropout);
    for (int64_t r = 0; r < t->rows; r++) {
        const ac_model_query *query = &m->queries[t->query + r];
        const double rebuilt = ac_model_rebuilt(m, query),
                     delta = m->f->softmax[t->query + r].delta;
        for (int64_t at = r * t->cols; at < (r + 1) * t->cols; at++) {
            if (t->s[at] == -INFINITY)
                continue;
            const double p = t->p[at], dp2 = ac_square(t->dp[at]),
                         g2 = ac_square(t->dp[at] - delta);
            const double drop2 = ac_square(ac_tile_factor(t->drop, at));
            /* The two passes need not sum a score in the same order. */
            const double vp = noise->vp[at] + p * p * (rebuilt + 2 * p * noise->e32[at]);
            const double p2 = p * p + vp;
            const double rounded = vp + rounding->rp * p2 + MIN(rounding->tp, p2) + AC_T32;
            const double var_dp = (dotting + rounding->narrow) * drop2 * dp_terms[at] +
                                  (dotting + rounding->eager + m->bias * m->bias) * dp2;
            const double ds2 = p2 * (g2 + var_dp + query->var_delta);
            const double underflow = MIN(rounding->tp * unscale, ds2) + AC_T32 * unscale;
            const double var_ds = rounded * g2 + p2 * var_dp + rounding->rp * ds2;
            v->p[at] = drop2 * rounded;
            v->p2[at] = p2;
            v->drift[at] = query->drift + (query->repeats_do ? sqrt(var_dp) : 0);
            v->ds[at] = var_ds + underflow;
            if (t->slope) {
                const double slope2 = ac_square(t->slope[at]) + noise->vs[at];
                v->r2[at] = p2 * slope2;
                v->dr[at] = var_ds * slope2 + ds2 * noise->vs[at] + MIN(underflow, ds2 * slope2) +
                            AC_T32 * unscale;
            }
        }
    }
}

static void noise_clear(ac_backward_noise *v) {
    if (v->dr != v->ds) {
        g_free(v->dr);
        g_free(v->r2);
    }
    g_free(v->p);
    g_free(v->ds);
    g_free(v->p2);
    g_free(v->drift);
    g_free(v->scratch);
}

/* At most how many terms the sum for this key has. */
static double terms_of_key(const ac_model *m, const ac_tile *t, int64_t x) {
    const ac_range queries = ac_queries_of(m->f->inputs, t->b, (ac_range){t->j + x, t->j + x + 1});
    const int64_t group = m->c->hq / m->c->hkv;
    return (double)((queries.end - queries.begin) * group);
}

/* Adds to the variance of output = factor * operand @ input what the operand's errors bring, each
 * by itself and shared among alike tokens, and what rounding each term of the sum does. */
static void add_product(ac_model *m, const ac_tile *t, const ac_backward_noise *v, ac_slot output,
                        ac_slot input, const ac_alike *alike, const double *terms) {
    const ac_side side = output == AC_DQ ? AC_PER_QUERY : AC_PER_KEY;
    const double *operand = output == AC_DV ? t->pd : t->dr;
    const double *variance = output == AC_DV ? v->p : v->dr;
    const double factor = output == AC_DV ? 1 : ac_square(m->c->scale);
    const int64_t width = ac_slot_shape(m->c, input).n[3];
    for (int64_t r = 0, at = 0; r < t->rows; r++)
        for (int64_t x = 0; x < t->cols; x++, at++)
            v->scratch[at] =
                variance[at] +
                ac_square(operand[at]) *
                    ac_sum_variance(m, AC_BACKWARD, terms[side == AC_PER_QUERY ? r : x]);
    ac_tile_apply(t, side, factor, v->scratch, m->square[input], width, m->variance[output]);
    if (!alike->shared[input])
        return;
    for (int64_t r = 0, at = 0; r < t->rows; r++)
        for (int64_t x = 0; x < t->cols; x++, at++)
            v->scratch[at] =
                variance[at] * (side == AC_PER_QUERY ? ac_peers(alike, t->key + x, terms[r])
                                                     : ac_peers(alike, t->query + r, terms[x]));
    ac_tile_apply(t, side, factor, v->scratch, alike->shared[input], width, m->variance[output]);
}

static void finish_dq(ac_model *m, const ac_tile *t, const ac_backward_noise *v) {
    const ac_case *c = m->c;
    g_autofree double *terms = g_new(double, (size_t)t->rows);
    for (int64_t r = 0; r < t->rows; r++)
        terms[r] = m->queries[t->query + r].kept;
    add_product(m, t, v, AC_DQ, AC_K, &m->same_ds[AC_PER_KEY], terms);

    /* An error in delta reaches dQ along P @ K, with the cap's slope in between. */
    for (int64_t at = 0; at < t->rows * t->cols; at++)
        v->scratch[at] = t->p[at] * ac_tile_factor(t->slope, at);
    ac_tile local = *t;
    local.query = 0;
    g_autofree double *mean_k = g_new0(double, (size_t)(t->rows * c->d));
    ac_tile_apply(&local, AC_PER_QUERY, c->scale, v->scratch, m->f->in[AC_K], c->d, mean_k);
    for (int64_t r = 0; r < t->rows; r++) {
        const ac_model_query *query = &m->queries[t->query + r];
        const double var_delta = query->var_delta + ac_square(query->shift);
        const double rebuilt = ac_model_rebuilt(m, query);
        for (int64_t e = 0, at = (t->query + r) * c->d; query->kept && e < c->d; e++, at++)
            m->variance[AC_DQ][at] +=
                var_delta * ac_square(mean_k[r * c->d + e]) +
                rebuilt * ac_square(m->f->out[AC_DQ].total[at]) +
                ac_model_sum_and_store(m, AC_DQ, at, query->kept, query->sum_bias);
    }
}

/* out += scale * (P times a figure of each query)' @ Q */
static void add_common_error(ac_model *m, const ac_tile *t, const ac_backward_noise *v,
                             bool with_sign, double *out) {
    for (int64_t r = 0, at = 0; r < t->rows; r++) {
        const ac_model_query *query = &m->queries[t->query + r];
        for (int64_t x = 0; x < t->cols; x++, at++)
            v->scratch[at] =
                t->p[at] * ac_tile_factor(t->slope, at) * (with_sign ? query->shift : v->drift[at]);
    }
    ac_tile_apply(t, AC_PER_KEY, m->c->scale, v->scratch, m->f->in[AC_Q], m->c->d, out);
}

static void add_to_dk_dv(ac_model *m, const ac_tile *t, const ac_backward_noise *v) {
    const ac_alike *same_p = &m->same_p[AC_PER_QUERY];
    g_autofree double *terms = g_new(double, (size_t)t->cols);
    for (int64_t x = 0; x < t->cols; x++)
        terms[x] = terms_of_key(m, t, x);
    for (int64_t r = 0, at = 0; r < t->rows; r++) {
        const int64_t row = t->query + r;
        for (int64_t x = 0; x < t->cols; x++, at++) {
            const bool kept = t->s[at] != -INFINITY;
            m->seen[t->key + x] += kept;
            m->seen_alike[t->key + x] += kept && same_p->size[row] > 1;
            const double from_delta = v->r2[at] * m->queries[row].var_delta;
            v->dr[at] += from_delta;
            /* Alike queries have the same errors in O, and so in delta as far as dO agrees. */
            v->scratch[at] = from_delta * ac_peers(same_p, row, terms[x]) * same_p->likeness[row];
        }
    }
    if (same_p->shared[AC_Q])
        ac_tile_apply(t, AC_PER_KEY, ac_square(m->c->scale), v->scratch, same_p->shared[AC_Q],
                      m->c->d, m->variance[AC_DK]);
    add_product(m, t, v, AC_DV, AC_DO, same_p, terms);
    add_product(m, t, v, AC_DK, AC_Q, &m->same_ds[AC_PER_QUERY], terms);
    add_common_error(m, t, v, true, m->shift[AC_DK]);
    add_common_error(m, t, v, false, m->drift[AC_DK]);
}

void ac_model_backward(ac_model *m, const ac_tile *t, ac_side side, const ac_score_noise *noise) {
    ac_backward_noise v;
    noise_init(&v, m, t, noise);
    if (side == AC_PER_QUERY && m->c->bias)
        ac_model_bias_gradient(m, t, AC_DBIAS, &v);
    if (side == AC_PER_QUERY && m->c->prebias)
        ac_model_bias_gradient(m, t, AC_DPREBIAS, &v);
    if (side == AC_PER_QUERY)
        finish_dq(m, t, &v);
    else
        add_to_dk_dv(m, t, &v);
    noise_clear(&v);
}

void ac_model_finish_key(ac_model *m, int64_t key) {
    const double terms = m->seen[key], bias = ac_sum_bias(m, terms, m->seen_alike[key]);
    if (!terms)
        return;
    for (int64_t at = key * m->c->dv; at < (key + 1) * m->c->dv; at++)
        m->variance[AC_DV][at] += ac_model_sum_and_store(m, AC_DV, at, terms, bias);
    for (int64_t at = key * m->c->d; at < (key + 1) * m->c->d; at++)
        m->variance[AC_DK][at] += ac_model_sum_and_store(m, AC_DK, at, terms, bias) +
                                  ac_square(m->shift[AC_DK][at]) + ac_square(m->drift[AC_DK][at]);
}
