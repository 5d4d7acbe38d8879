/* The variance of the gradients of biases and sinks, which are plain sums of dS over some axes. */
#include "reference/budget/model.h"

/* How many entries of dS each element of the gradient sums, at most. */
static double terms_of(const ac_model *m, ac_tensor_id tensor) {
    const ac_case *c = m->c;
    return (double)(c->b * c->hq) * (double)c->sq * (double)c->skv /
           (double)ac_tensor_elements(c, tensor);
}

void ac_model_bias_row(const ac_model *m, const ac_tile *t, int64_t r, ac_tensor_id tensor,
                       const ac_backward_noise *v) {
    const double *variance = tensor == AC_DBIAS ? v->ds : v->dr,
                 *reach2 = tensor == AC_DBIAS ? v->p2 : v->r2;
    const ac_case *c = m->c;
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const int64_t row = t->query + r;
    ac_model_query *query = &m->queries[row];
    const double *gradient = (tensor == AC_DBIAS ? t->ds : t->dr) + r * t->cols;
    const double *slope = ac_tile_factors(t, tensor == AC_DBIAS ? NULL : t->slope, r);
    const bool over_keys = shape.n[3] == 1;
    const double queries = terms_of(m, tensor) / (over_keys ? (double)c->skv : 1);
    const ac_clusters *same_p = &m->same_p[AC_PER_QUERY];
    const double ds_copies = 1 + ac_cluster_others(m->same_ds[AC_PER_QUERY].size[row], queries);
    const double delta_copies =
        ds_copies + ac_cluster_others(same_p->size[row], queries) * same_p->correlation[row];
    const double summing = ac_sum_variance(m, AC_BACKWARD, terms_of(m, tensor));
    /* Under this, a rounded dS is lost: always towards zero, so the losses add up. */
    const double tiny =
        sqrt(MAX(12 * m->rounding[AC_BACKWARD].tp, m->rounding[AC_BACKWARD].flush)) /
        (c->scale ? MIN(fabs(c->scale), 1) : 1);

    /* What each entry adds to the variance, and to the errors that queries share. */
    double own[AC_TILE_COLS], shift[AC_TILE_COLS], shift_sigma[AC_TILE_COLS];
    for (int64_t x = 0; x < t->cols; x++) {
        const double p = t->p[r * t->cols + x] * slope[x], size = fabs(gradient[x]);
        double others = 0, from_delta = reach2[x];
        /* The error of delta is one error, so over the keys it adds up in full. */
        if (over_keys) {
            double *reach = &query->reach[tensor == AC_DPREBIAS];
            others = ac_cluster_others(m->same_ds[AC_PER_KEY].size[t->key + x], query->kept);
            from_delta += 2 * *reach * sqrt(reach2[x]);
            *reach += sqrt(reach2[x]);
        }
        own[x] = variance[x] * ds_copies * (1 + others) + summing * size * size +
                 from_delta * query->var_delta * delta_copies;
        shift[x] = p * query->shift;
        shift_sigma[x] = p * v->shift_sigma[x] + size * (size < tiny ? 0.5 : 0x1p-24);
    }
    const ac_tile strip = {t->b, t->h, t->i + r, t->j, .rows = 1, .cols = t->cols};
    const double factor = tensor == AC_DBIAS ? 1 : c->scale;
    g_mutex_lock(m->f->reducing);
    ac_tile_reduce(&strip, shape, factor * factor, own, m->variance[tensor]);
    ac_tile_reduce(&strip, shape, factor, shift, m->shift[tensor]);
    ac_tile_reduce(&strip, shape, factor, shift_sigma, m->shift_sigma[tensor]);
    g_mutex_unlock(m->f->reducing);
}

/* For each element of the gradient, the largest sum of any stretch of this tile's terms. It is put
 * at the first of them. */
static double *spans_of(const ac_tile *t, ac_shape shape, const double *gradient) {
    double *spans = g_new0(double, ac_tile_size(t));
    const int64_t down = shape.n[2] > 1 ? 1 : t->rows, across = shape.n[3] > 1 ? 1 : t->cols;
    for (int64_t r = 0; r < t->rows; r += down) {
        for (int64_t x = 0; x < t->cols; x += across) {
            double sum = 0, low = 0, high = 0;
            for (int64_t n = 0; n < down * across; n++) {
                sum += gradient[(r + n / across) * t->cols + x + n % across];
                low = MIN(low, sum);
                high = MAX(high, sum);
            }
            spans[r * t->cols + x] = high - low;
        }
    }
    return spans;
}

void ac_model_bias_parts(const ac_model *m, const ac_tile *t, ac_tensor_id tensor) {
    const ac_shape shape = ac_tensor_shape(m->c, tensor);
    g_autofree double *spans = spans_of(t, shape, tensor == AC_DBIAS ? t->ds : t->dr);
    g_mutex_lock(m->f->reducing);
    ac_tile_reduce(t, shape, tensor == AC_DBIAS ? 1 : fabs(m->c->scale), spans, m->parts[tensor]);
    g_mutex_unlock(m->f->reducing);
}

static void finish_sums(ac_model *m, ac_tensor_id tensor, double terms) {
    /* Rows that are alike have the same error in their rebuilt P, which then scales the sum. */
    const double scaling = ac_sum_variance(m, AC_BACKWARD, terms) +
                           ac_square(ac_sum_bias(m, terms, terms)) + m->rounding[AC_BACKWARD].rp;
    for (size_t at = 0, count = ac_tensor_elements(m->c, tensor); at < count; at++) {
        const double total = m->f->whole[tensor][at];
        if (m->variance[tensor][at] > 0)
            m->variance[tensor][at] += ac_square(m->shift[tensor][at]) +
                                       ac_square(m->shift_sigma[tensor][at]) +
                                       scaling * total * total + ac_model_store(m, tensor, total);
    }
}

static void finish_bias(ac_model *m, ac_tensor_id tensor) {
    /* Parts are rounded to the bias's own dtype, and may be far larger than their total. */
    for (size_t at = 0; m->parts[tensor] && at < ac_tensor_elements(m->c, tensor); at++)
        m->variance[tensor][at] += m->store[tensor].r * ac_square(m->parts[tensor][at]);
    finish_sums(m, tensor, terms_of(m, tensor));
}

/* dSink = -sum over queries of P_sink (delta - dLSE) */
static void add_to_dsink(ac_model *m, int64_t row) {
    const ac_case *c = m->c;
    const ac_model_query *query = &m->queries[row];
    const ac_softmax_row *softmax = &m->f->softmax[row];
    const ac_clusters *clusters = &m->same_p[AC_PER_QUERY];
    const int64_t h = row / c->sq % c->hq;
    const double terms = (double)(c->b * c->sq), p = softmax->p_sink;
    const double sink2 = ac_square(m->f->inputs->tensors.at[AC_SINK][h]);
    /* Large errors in the keys' scores can raise P_sink by a large factor. */
    const double reach = 3 * sqrt(MAX(query->sum_a[AC_BACKWARD], query->mean_e[AC_BACKWARD]));
    const double relative = ac_model_rebuilt(m, query) + ac_square(expm1(MIN(reach, 100)) / 3) +
                            (8 * AC_R32 + m->rounding[AC_BACKWARD].eager) * (sink2 + 2) +
                            ac_sum_variance(m, AC_BACKWARD, terms);
    const double copies =
        1 + ac_cluster_others(clusters->size[row], (double)c->sq) * clusters->correlation[row];
    const double delta2 = ac_square(softmax->delta) + ac_square(ac_f64_dlse(m->f, row));
    m->variance[AC_DSINK][h] +=
        AC_T32 * (1 + delta2) +
        copies * p * p * (query->var_delta * (1 + relative) + relative * delta2);
    m->shift[AC_DSINK][h] += p * query->shift;
    m->shift_sigma[AC_DSINK][h] += p * query->shift_sigma;
}

void ac_model_finish(ac_model *m) {
    const ac_case *c = m->c;
    AC_FOR_LISTED (tensor, AC_DBIAS, AC_DPREBIAS)
        if (m->variance[tensor])
            finish_bias(m, tensor);
    if (!m->variance[AC_DSINK])
        return;
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++)
        if (m->queries[row].kept || (m->f->softmax[row].p_sink && ac_f64_dlse(m->f, row)))
            add_to_dsink(m, row);
    finish_sums(m, AC_DSINK, (double)(c->b * c->sq));
}
