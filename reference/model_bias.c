/* The variance of the gradients of biases and sinks, which are plain sums of dS over some axes. */
#include "reference/model.h"

/* How many entries of dS each element of the gradient sums, at most. */
static double terms_of(const ac_model *m, ac_slot slot) {
    const ac_case *c = m->c;
    return (double)(c->b * c->hq) * (double)c->sq * (double)c->skv / (double)ac_slot_count(c, slot);
}

/* Each is rows x cols: what an entry adds to the variance, and to the errors that queries share. */
typedef struct {
    double *own, *shift, *drift;
} shares;

static void row_shares(const ac_model *m, const ac_tile *t, int64_t r, ac_slot slot,
                       const ac_backward_noise *v, const shares *out) {
    const double *variance = slot == AC_DBIAS ? v->ds : v->dr,
                 *reach2 = slot == AC_DBIAS ? v->p2 : v->r2;
    const ac_case *c = m->c;
    const ac_shape shape = ac_slot_shape(c, slot);
    const ac_model_query *query = &m->queries[t->query + r];
    const double *gradient = slot == AC_DBIAS ? t->ds : t->dr;
    const double *slope = slot == AC_DBIAS ? NULL : t->slope;
    const bool over_keys = shape.n[3] == 1;
    const double queries = terms_of(m, slot) / (over_keys ? (double)c->skv : 1);
    const ac_alike *same_p = &m->same_p[AC_PER_QUERY];
    const double ds_copies = 1 + ac_peers(&m->same_ds[AC_PER_QUERY], t->query + r, queries);
    const double delta_copies =
        ds_copies + ac_peers(same_p, t->query + r, queries) * same_p->likeness[t->query + r];
    const double summing = ac_sum_variance(m, AC_BACKWARD, terms_of(m, slot));
    /* Under this, a rounded dS is lost: always towards zero, so the losses add up. */
    const double tiny =
        sqrt(12 * m->rounding[AC_BACKWARD].tp) / (c->scale ? MIN(fabs(c->scale), 1) : 1);

    /* The error of delta is one error, so over the keys it adds up in full. */
    double reach = 0;
    for (int64_t at = r * t->cols; over_keys && at < (r + 1) * t->cols; at++)
        reach += sqrt(reach2[at]);
    for (int64_t x = 0, at = r * t->cols; x < t->cols; x++, at++) {
        const double p = t->p[at] * ac_tile_factor(slope, at), size = fabs(gradient[at]);
        const double peers =
            over_keys ? ac_peers(&m->same_ds[AC_PER_KEY], t->key + x, query->kept) : 0;
        out->own[at] =
            variance[at] * ds_copies * (1 + peers) + summing * size * size +
            (over_keys ? reach * sqrt(reach2[at]) : reach2[at]) * query->var_delta * delta_copies;
        out->shift[at] = p * query->shift;
        out->drift[at] = p * v->drift[at] + size * (size < tiny ? 0.5 : 0x1p-24);
    }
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

void ac_model_bias_gradient(ac_model *m, const ac_tile *t, ac_slot slot,
                            const ac_backward_noise *v) {
    const size_t size = ac_tile_size(t);
    g_autofree double *all = g_new(double, 3 * size);
    const shares out = {all, all + size, all + 2 * size};
    for (int64_t r = 0; r < t->rows; r++)
        row_shares(m, t, r, slot, v, &out);
    const ac_shape shape = ac_slot_shape(m->c, slot);
    const double factor = slot == AC_DBIAS ? 1 : m->c->scale;
    g_autofree double *spans =
        m->parts[slot] ? spans_of(t, shape, slot == AC_DBIAS ? t->ds : t->dr) : NULL;
    g_mutex_lock(m->f->reducing);
    if (spans)
        ac_tile_reduce(t, shape, fabs(factor), spans, m->parts[slot]);
    ac_tile_reduce(t, shape, factor * factor, out.own, m->variance[slot]);
    ac_tile_reduce(t, shape, factor, out.shift, m->shift[slot]);
    ac_tile_reduce(t, shape, factor, out.drift, m->drift[slot]);
    g_mutex_unlock(m->f->reducing);
}

static void finish_sums(ac_model *m, ac_slot slot, double terms) {
    /* Rows that are alike have the same error in their rebuilt P, which then scales the sum. */
    const double scaling = ac_sum_variance(m, AC_BACKWARD, terms) +
                           ac_square(ac_sum_bias(m, terms, terms)) + m->rounding[AC_BACKWARD].rp;
    for (size_t at = 0, count = ac_slot_count(m->c, slot); at < count; at++) {
        const double total = m->f->out[slot].total[at];
        if (m->variance[slot][at] > 0)
            m->variance[slot][at] += ac_square(m->shift[slot][at]) + ac_square(m->drift[slot][at]) +
                                     scaling * total * total + ac_model_store(m, slot, total);
    }
}

void ac_model_finish_bias(ac_model *m, ac_slot slot) {
    /* Parts are rounded to the bias's own dtype, and may be far larger than their total. */
    for (size_t at = 0; m->parts[slot] && at < ac_slot_count(m->c, slot); at++)
        m->variance[slot][at] += m->store[slot].r * ac_square(m->parts[slot][at]);
    finish_sums(m, slot, terms_of(m, slot));
}

/* dSink = -sum over queries of P_sink delta */
static void add_to_dsink(ac_model *m, int64_t row) {
    const ac_case *c = m->c;
    const ac_model_query *query = &m->queries[row];
    const ac_softmax_row *softmax = &m->f->softmax[row];
    const ac_alike *alike = &m->same_p[AC_PER_QUERY];
    const int64_t h = row / c->sq % c->hq;
    const double terms = (double)(c->b * c->sq), p = softmax->p_sink;
    const double sink2 = ac_square(m->f->inputs->tensors.at[AC_SINK][h]);
    /* Large errors in the keys' scores can raise P_sink by a large factor. */
    const double reach = 3 * sqrt(MAX(query->sum_a[AC_BACKWARD], query->mean_e[AC_BACKWARD]));
    const double relative = ac_model_rebuilt(m, query) + ac_square(expm1(MIN(reach, 100)) / 3) +
                            (8 * AC_R32 + m->rounding[AC_BACKWARD].eager) * (sink2 + 2) +
                            ac_sum_variance(m, AC_BACKWARD, terms);
    const double copies = 1 + ac_peers(alike, row, (double)c->sq) * alike->likeness[row];
    m->variance[AC_DSINK][h] +=
        AC_T32 * (1 + ac_square(softmax->delta)) +
        copies * p * p * (query->var_delta * (1 + relative) + relative * ac_square(softmax->delta));
    m->shift[AC_DSINK][h] += p * query->shift;
    m->drift[AC_DSINK][h] += p * query->drift;
}

void ac_model_finish_sinks(ac_model *m) {
    const ac_case *c = m->c;
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++) {
        const double lse = m->f->out[AC_LSE].total[row];
        if (m->queries[row].kept && c->grad)
            add_to_dsink(m, row);
        /* With no keys LSE is the sink, perhaps by way of base 2. */
        if (!m->queries[row].kept && isfinite(lse))
            m->variance[AC_LSE][row] =
                (4 * AC_R32 + m->rounding[AC_FORWARD].eager) * (lse * lse + 4);
    }
    if (c->grad)
        finish_sums(m, AC_DSINK, (double)(c->b * c->sq));
}
