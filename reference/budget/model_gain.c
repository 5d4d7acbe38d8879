/* The gain of O and dV that the model explains: errors that do not average out over the tensor. */
#include "reference/budget/model.h"

void ac_part_sums_add(ac_part_sums *sums, const ac_part_sums *more) {
    sums->reach += more->reach;
    sums->spans += more->spans;
    sums->totals += more->totals;
    sums->live += more->live;
    sums->weight += more->weight;
    sums->copied += more->copied;
    sums->lost += more->lost;
}

AC_VECTORISED ac_part_sums ac_model_parts_of(const ac_model_block *mb, ac_tensor_id tensor,
                                             ac_range rows, const float *sigma) {
    const ac_block *block = mb->block;
    const ac_sum sum = block->out[tensor];
    const int64_t dv = mb->m->c->dv;
    ac_part_sums sums = {0};
    for (int64_t n = rows.begin; n < rows.end; n++) {
        double reach = 0, spans = 0, totals = 0, live = 0, weight = 0;
#pragma omp simd reduction(+ : reach, spans, totals, live, weight)
        for (int64_t at = n * dv; at < (n + 1) * dv; at++) {
            reach += sum.high[at] + sum.low[at];
            spans += ac_square(ac_sum_span(&sum, at));
            totals += ac_square(sum.total[at]);
            live += sum.total[at] != 0 ? 1.0 : 0.0;
            weight += ac_square(sum.total[at] / sigma[at - rows.begin * dv]);
        }
        const double others = mb->m->close[block->side].size[block->first + n] - 1;
        const double lost = tensor == AC_O ? mb->m->queries[block->first + n].lost[AC_FORWARD] : 0;
        ac_part_sums_add(&sums, &(ac_part_sums){reach, spans, totals, live, weight, weight * others,
                                                weight * lost});
    }
    return sums;
}

/* Where all elements are alike, or all rows, so are their partial sums and how those round. This
 * is the mean square of that part of the running sums, relative to the totals'. */
static double shared_parts(const ac_part_sums *s, double clustered_rows) {
    return s->totals > 0 ? (s->reach * s->reach / s->live + clustered_rows * s->spans) / s->totals
                         : 0;
}

/* Figures of the queries, each weighted as the gain gate weighs that query's results. */
typedef struct {
    double weight, bias, shared, clustered;
} means;

static void add_query(means *sums, const ac_model *m, ac_tensor_id tensor, int64_t row,
                      double others, double per_head) {
    const ac_pass pass = ac_tensor_pass(tensor);
    const ac_rounding *rounding = &m->rounding[pass];
    const ac_model_query *query = &m->queries[row];
    /* A row that rounding blurs, such as one masked by the lowest float, counts for nothing. */
    const double plain = m->store[tensor].r + rounding->rp;
    /* In dV all rows add into the same elements, so a little noise does not keep one out. */
    const double weight =
        1 / ((tensor == AC_DV ? MAX(plain, 1e-4) : plain) + query->var_norm + query->sum_a[pass]);
    /* Noise in the scores raises the mean of their exponentials. A large LSE is coarse, and a merge
     * that is too small to move it is lost. To rebuild P in base 2, the backward pass rounds LSE
     * again, and the scale too. */
    const double coarse = (tensor == AC_O ? 1 : 3) * 0x1p-24 * fabs(m->f->softmax[row].lse);
    const double bias = MIN(query->sum_a[pass], 1) + MIN(coarse, 1) +
                        (tensor == AC_O ? query->sum_bias + query->short_loss : query->lost[pass]);
    /* Alike rows have the same errors from rounding P, and then from being stored. */
    const bool noisy = rounding->rp || rounding->partials;
    /* The heavy scores' errors move LSE, and so the whole row of P that is rebuilt from it. */
    const double moved = tensor == AC_DV ? query->sum_a[AC_FORWARD] : 0;
    const double errors = query->rebuilt - query->var_norm + moved + rounding->rp / query->kept +
                          (noisy ? m->store[tensor].r / (double)m->c->dv : 0);
    /* Scores that round to one value have one error, which does not cancel against a sink. */
    const double against_sink =
        m->f->softmax[row].p_sink * query->same_point * MIN(query->grid_step / 2, 1);
    sums->weight += weight;
    sums->bias += weight * (bias + against_sink);
    sums->shared += weight * MIN(errors, 1) * (1 + others) / per_head;
    sums->clustered += weight * others / per_head;
}

/* The gain of conversions, beyond what the emulations show. */
static double conversions_of(const ac_model *m, ac_tensor_id tensor) {
    const ac_rounding *rounding = &m->rounding[ac_tensor_pass(tensor)];
    const ac_matmul_format *matmul = &m->precision.matmul;
    /* Eager code may hold dropout's factor in the input dtype. */
    const bool drops = rounding->eager || m->precision.habits & AC_HABIT_DROPOUT16;
    /* Truncating P loses from u/2 to u on average, by where in their binades the kernel's max puts
     * its values. A second conversion, for dropout, can lose u more. */
    const double truncated = matmul->toward_zero && rounding->rp
                                 ? matmul->unit * (m->c->dropout && drops ? 1.5 : 0.5)
                                 : 0;
    /* Small values of P are commoner than large ones, so even rounding to nearest loses u^2 / 12.
     */
    return (drops ? ac_model_dropout_error(m) : 0) + truncated + rounding->rp / 4 +
           ac_model_partials_cut(m, tensor);
}

static double slack_of(const ac_model *m, ac_tensor_id tensor, const ac_part_sums *running) {
    const ac_clusters *close = &m->close[AC_PER_QUERY];
    const ac_case *c = m->c;
    const ac_rounding *rounding = &m->rounding[ac_tensor_pass(tensor)];
    const int64_t group = c->hq / c->hkv;
    const double per_head = (double)(group * c->sq);
    means sums = {0};
    double most_keys = 0;
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++) {
        most_keys = MAX(most_keys, m->queries[row].kept);
        if (m->queries[row].kept)
            add_query(&sums, m, tensor, row, ac_cluster_others(close->size[row], per_head),
                      per_head);
    }
    if (!sums.weight)
        return 0;
    const double clustered = sums.clustered / sums.weight,
                 parts = MIN(rounding->partials, tensor == AC_O ? most_keys : per_head);

    const double partials = sqrt(3 * rounding->held * parts * shared_parts(running, clustered)) / 2;
    /* Alike rows are copies of one another, errors included, so they count once towards the gain's
     * standard error. That is the larger where the terms of a sum cancel. */
    const double of_copies = running->weight > 0 ? running->copied / ac_square(running->weight) : 0;
    const double shared = MAX(sums.shared / sums.weight, of_copies);
    const double lost = running->weight > 0 ? running->lost / running->weight : 0;
    /* All of a KV head's queries meet the same errors of a quantized K and V. */
    const bool of_cache = m->precision.declared[AC_K] || m->precision.declared[AC_V];
    const double quantized =
        of_cache && running->weight > 0 ? 3 * sqrt(per_head / running->weight) : 0;
    return sums.bias / sums.weight + lost + quantized + sqrt(3 * shared) + partials +
           conversions_of(m, tensor) +
           (tensor == AC_DV ? ac_sum_bias(m, per_head, per_head * clustered) : 0);
}

void ac_model_add_slack(const ac_model *m, const ac_part_sums *sums, double *slack) {
    slack[AC_O] += slack_of(m, AC_O, &sums[AC_O]);
    if (m->c->grad)
        slack[AC_DV] += slack_of(m, AC_DV, &sums[AC_DV]);
}

/* The variance of one row's gain times its weight. An error in one P moves that by `along`, or by
 * `along` less the weight if the denominator has the same error. */
static double row_gain_noise(const ac_model *m, const ac_tile *t, int64_t r, const double *along,
                             double weight) {
    const ac_rounding rounding = ac_model_forward_rounding(m, t->query + r);
    const double *s = t->s + r * t->cols, *p = t->p + r * t->cols;
    const double *drop = ac_tile_factors(t, t->drop, r),
                 *size = m->same_p[AC_PER_KEY].size + t->key;
    ac_score_noise noise;
    ac_score_noise_of(&noise, m, t, r, AC_FORWARD);
    double variance = 0;
    for (int64_t x = 0; x < t->cols; x++) {
        const double alone = ac_square(along[x] * drop[x]),
                     both = ac_square(along[x] * drop[x] - weight);
        const double own =
            ac_rounding_of_p(&rounding, p[x] * p[x] + noise.vp[x]) * MAX(alone, both) +
            noise.a[x] * both;
        const double copies = 1 + ac_cluster_others(size[x], m->queries[t->query + r].kept);
        variance += s[x] != -INFINITY ? copies * own : 0;
    }
    return variance;
}

/* The gate trusts the spread of the rows from 12 rows of equal weight on, and few rows are equal.
 */
enum { FEW_ROWS = 64 };

void ac_model_add_gain_noise(const ac_model_block *mb, ac_gain_noise *sums) {
    const ac_model *m = mb->m;
    const ac_block *block = mb->block;
    const int64_t dv = m->c->dv;
    if (ac_tensor_elements(m->c, AC_LSE) > FEW_ROWS)
        return;
    /* A row's gain is the sum of its errors times O / sigma^2, over that of (O / sigma)^2. */
    const double *o = block->out[AC_O].total, *variance = mb->variance[AC_O];
    g_autofree double *weights = ac_zeros((size_t)(block->count * dv));
    double totals[FEW_ROWS] = {0}, noise[FEW_ROWS] = {0};
    for (int64_t at = 0; at < block->count * dv; at++) {
        weights[at] = variance[at] > 0 ? o[at] / variance[at] : 0;
        totals[at / dv] += weights[at] * o[at];
    }
    for (const ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++) {
        g_autofree double *along = ac_tile_outer(t, 1, (ac_operand){.width = dv, .exact = weights},
                                                 ac_model_operand(m, t, AC_V, false));
        for (int64_t r = 0; r < t->rows; r++)
            noise[r] += row_gain_noise(m, t, r, along + r * t->cols, totals[r]);
    }
    for (int64_t r = 0; r < block->count; r++) {
        const ac_model_query *query = &m->queries[block->first + r];
        const double scaling = query->var_norm + query->merged + ac_square(query->light);
        const double copies = m->same_p[AC_PER_QUERY].size[block->first + r];
        sums->variance += query->kept ? copies * (noise[r] + ac_square(totals[r]) * scaling) : 0;
        sums->weight += totals[r];
    }
}
