/* The variance of dQ, dK and dV. */
#include "reference/budget/model.h"

/* Passes that round their scores need not round them alike, and then their errors do not cancel. */
double ac_model_rebuilt(const ac_model *m, const ac_model_query *query) {
    if (!m->rounding[AC_BACKWARD].prescale)
        return query->rebuilt;
    const double reach = 3 * sqrt(query->mean_e[AC_BACKWARD]);
    return query->rebuilt + ac_square(expm1(MIN(reach, 20)) / 3);
}

/* What is the same along one row. */
typedef struct {
    const double *s, *p, *dp, *drop;
    const double *terms; /* times `squared_norm`: the sum of the squares of dP's terms */
    double squared_norm, delta, var_delta, rebuilt;
    ac_rounding rounding;
    double of_terms, of_dp; /* relative variances of dP */
    double of_dlse;         /* the variance that dLSE adds to dP - delta at each key */
    double unscale;         /* dS may be scaled first, and then rounded to a subnormal */
} row_view;

/* `dp_terms` is dO^2 @ V^2', or NULL if a bound will do. */
static row_view view_of(const ac_model *m, const ac_tile *t, int64_t r, const double *dp_terms) {
    const ac_case *c = m->c;
    const ac_rounding *rounding = &m->rounding[AC_BACKWARD];
    const ac_model_query *query = &m->queries[t->query + r];
    const double dotting = AC_R32 * (double)c->dv / 2;
    const double truncation = ac_square(ac_dot_truncation(m, (double)c->dv));
    const int64_t at = r * t->cols;
    const double dlse = ac_f64_dlse(m->f, t->query + r);
    return (row_view){
        .s = t->s + at,
        .p = t->p + at,
        .dp = t->dp + at,
        .drop = ac_tile_factors(t, t->drop, r),
        .terms = dp_terms ? dp_terms + at : m->squared_norm[AC_V] + t->key,
        .squared_norm = dp_terms ? 1 : m->squared_norm[AC_DO][t->query + r],
        .delta = m->f->softmax[t->query + r].delta - dlse,
        .var_delta = query->var_delta,
        .rebuilt = ac_model_rebuilt(m, query),
        .rounding = *rounding,
        .of_terms =
            dotting + rounding->narrow + (m->precision.habits & AC_HABIT_3XTF32 ? truncation : 0),
        .of_dp = dotting + rounding->eager + truncation,
        /* Autograd forms P dLSE apart from the rest of dS, and the two may cancel. */
        .of_dlse = (4 * AC_R32 + 4 * rounding->eager) * dlse * dlse,
        .unscale = (c->scale ? MAX(1, 1 / ac_square(c->scale)) : 1) / ac_square(1 - c->dropout),
    };
}

/* Variances and mean squares at one entry. */
typedef struct {
    double p2, rounded, var_dp, ds2, var_ds;
} entry;

static inline entry entry_of(const row_view *y, const ac_score_noise *noise, int64_t x) {
    entry e;
    const double p = y->p[x], g2 = ac_square(y->dp[x] - y->delta);
    /* The two passes need not sum a score in the same order. */
    const double vp = noise->vp[x] + p * p * (y->rebuilt + 2 * p * noise->e32[x]);
    e.p2 = p * p + vp;
    e.rounded = vp + ac_rounding_of_p(&y->rounding, e.p2);
    e.var_dp = y->of_terms * y->squared_norm * ac_square(y->drop[x]) * y->terms[x] +
               y->of_dp * ac_square(y->dp[x]) + y->of_dlse;
    e.ds2 = e.p2 * (g2 + e.var_dp + y->var_delta);
    e.var_ds = e.rounded * g2 + e.p2 * e.var_dp + y->rounding.rp * e.ds2;
    return e;
}

/* The variance of rounding a subnormal dS, or of flushing it. */
static inline double underflow_of(const row_view *y, double ds2) {
    return MIN(y->rounding.tp * y->unscale, ds2) +
           ac_flush_variance(ds2, y->rounding.flush * y->unscale) + AC_T32 * y->unscale;
}

AC_VECTORISED static void noise_of(ac_backward_noise *v, const ac_model *m, const ac_tile *t,
                                   int64_t r, const double *dp_terms) {
    const ac_model_query *query = &m->queries[t->query + r];
    const row_view y = view_of(m, t, r, dp_terms);
    const double shift_sigma = query->shift_sigma;
    const int64_t cols = t->cols;
    ac_score_noise noise;
    ac_score_noise_of(&noise, m, t, r, AC_BACKWARD);
    for (int64_t x = 0; x < cols; x++) {
        const entry e = entry_of(&y, &noise, x);
        const double live = y.s[x] != -INFINITY ? 1.0 : 0.0;
        v->p[x] = live * ac_square(y.drop[x]) * e.rounded;
        v->p2[x] = e.p2;
        v->ds[x] = live * (e.var_ds + underflow_of(&y, e.ds2));
        v->shift_sigma[x] = shift_sigma;
    }
    if (query->repeats_do)
        for (int64_t x = 0; x < cols; x++)
            v->shift_sigma[x] += sqrt(entry_of(&y, &noise, x).var_dp);
    v->dr = t->slope ? v->capped[0] : v->ds;
    v->r2 = t->slope ? v->capped[1] : v->p2;
    for (int64_t x = 0; t->slope && x < cols; x++) {
        const entry e = entry_of(&y, &noise, x);
        const bool live = y.s[x] != -INFINITY;
        const double slope2 = ac_square(t->slope[r * cols + x]) + noise.vs[x];
        v->capped[0][x] =
            live ? e.var_ds * slope2 + e.ds2 * noise.vs[x] + underflow_of(&y, e.ds2 * slope2) : 0;
        v->capped[1][x] = live ? e.p2 * slope2 : 0;
    }
}

/* The weights of the products that a tile adds to a block. */
enum {
    OF_DS,        /* for dQ or dK: the errors of dR, and of rounding each term */
    OF_DS_SHARED, /* what alike tokens share of those errors */
    ALONG,        /* P times the cap's slope, along which an error in delta goes */
    /* The rest are for keys. */
    OF_DRIFT, /* ALONG times the error that queries share without its sign */
    OF_P,     /* for dV */
    OF_P_SHARED,
    OF_DELTA_SHARED,
    WEIGHT_KINDS
};

/* Those that the tile does not need have no rows. */
typedef struct {
    _Alignas(64) double row[WEIGHT_KINDS][AC_TILE_COLS]; /* room for one of each */
    ac_weights of[WEIGHT_KINDS];
} weights;

static void weights_clear(weights *w) {
    for (int kind = 0; kind < WEIGHT_KINDS; kind++)
        ac_weights_clear(&w->of[kind]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(weights, weights_clear)

static weights weights_for(const ac_model *m, const ac_tile *t, const bool *wanted) {
    weights w = {0};
    for (int kind = 0; kind < WEIGHT_KINDS; kind++)
        if (wanted[kind])
            w.of[kind] = ac_weights_new(t, m->fits_fp32);
    return w;
}

static weights weights_for_queries(const ac_model *m, const ac_tile *t) {
    const bool shared = ac_model_any_clustered(&m->same_ds[AC_PER_KEY], t->key, t->cols);
    return weights_for(
        m, t, (bool[WEIGHT_KINDS]){[OF_DS] = true, [OF_DS_SHARED] = shared, [ALONG] = true});
}

AC_VECTORISED static void weigh_query(const ac_model *m, const ac_tile *t, int64_t r,
                                      const ac_backward_noise *v, weights *w) {
    const int64_t cols = t->cols;
    const double kept = m->queries[t->query + r].kept,
                 summing = ac_sum_variance(m, AC_BACKWARD, kept);
    const double *size = m->same_ds[AC_PER_KEY].size + t->key, *dr = t->dr + r * cols,
                 *p = t->p + r * cols;
    double *row = w->row[0];
#pragma omp simd
    for (int64_t x = 0; x < cols; x++)
        row[x] = v->dr[x] + summing * dr[x] * dr[x];
    ac_weights_put(&w->of[OF_DS], r, row);
    if (w->of[OF_DS_SHARED].rows) {
        for (int64_t x = 0; x < cols; x++)
            row[x] = v->dr[x] * ac_cluster_others(size[x], kept);
        ac_weights_put(&w->of[OF_DS_SHARED], r, row);
    }
    for (int64_t x = 0; t->slope && x < cols; x++)
        row[x] = p[x] * t->slope[r * cols + x];
    ac_weights_put(&w->of[ALONG], r, t->slope ? row : p);
    AC_FOR_LISTED (tensor, AC_DBIAS, AC_DPREBIAS)
        if (m->variance[tensor])
            ac_model_bias_row(m, t, r, tensor, v);
}

static void add_to_dq(const ac_model_block *mb, const ac_tile *t, const weights *w) {
    const ac_model *m = mb->m;
    AC_FOR_LISTED (tensor, AC_DBIAS, AC_DPREBIAS)
        if (m->parts[tensor])
            ac_model_bias_parts(m, t, tensor);
    const double scale = m->c->scale;
    double *dq = mb->variance[AC_DQ];
    ac_tile_apply(t, AC_PER_QUERY, scale * scale, &w->of[OF_DS], ac_model_operand(m, t, AC_K, true),
                  dq);
    if (w->of[OF_DS_SHARED].rows)
        ac_model_apply_shared(m, t, scale * scale, &w->of[OF_DS_SHARED], &m->same_ds[AC_PER_KEY],
                              AC_K, dq);
    ac_tile_apply(t, AC_PER_QUERY, scale, &w->of[ALONG], ac_model_operand(m, t, AC_K, false),
                  mb->mean_k);
}

/* Even if all of the queries' drifts add up, they may be under 1% of their other errors in delta.
 */
static bool shared_errors_matter(const ac_model *m, const ac_tile *t) {
    const int64_t queries = m->c->hq / m->c->hkv * m->c->sq;
    bool any = false;
    for (const ac_model_query *y = m->queries + t->query; y < m->queries + t->query + t->rows; y++)
        any |= y->repeats_do || (double)queries * ac_square(y->shift_sigma) > 0x1p-7 * y->var_delta;
    return any;
}

static weights weights_for_keys(const ac_model *m, const ac_tile *t) {
    const bool same_p = ac_model_any_clustered(&m->same_p[AC_PER_QUERY], t->query, t->rows),
               same_ds = ac_model_any_clustered(&m->same_ds[AC_PER_QUERY], t->query, t->rows);
    return weights_for(m, t,
                       (bool[WEIGHT_KINDS]){[OF_DS] = true,
                                            [OF_DS_SHARED] = same_ds,
                                            [ALONG] = true,
                                            [OF_DRIFT] = shared_errors_matter(m, t),
                                            [OF_P] = true,
                                            [OF_P_SHARED] = same_p,
                                            [OF_DELTA_SHARED] = same_p});
}

AC_VECTORISED static void weigh_keys(const ac_model_block *mb, const ac_tile *t, int64_t r,
                                     const ac_backward_noise *v, weights *w) {
    const ac_model *m = mb->m;
    const int64_t at = r * t->cols, cols = t->cols, query = t->query + r;
    const double *s = t->s + at, *p = t->p + at, *pd = t->pd + at, *dr = t->dr + at;
    const double *slope = ac_tile_factors(t, t->slope, r);
    const double *summing = mb->summing + t->place, *terms = mb->terms + t->place;
    double *seen = mb->seen + t->place, *seen_clustered = mb->seen_clustered + t->place;
    const double var_delta = m->queries[query].var_delta, shift = m->queries[query].shift;
    const double same_p = m->same_p[AC_PER_QUERY].size[query];
    double(*row)[AC_TILE_COLS] = w->row;
#pragma omp simd
    for (int64_t x = 0; x < cols; x++) {
        seen[x] += s[x] != -INFINITY ? 1.0 : 0.0;
        row[OF_P][x] = v->p[x] + summing[x] * pd[x] * pd[x];
        row[OF_DS][x] = v->dr[x] + v->r2[x] * var_delta + summing[x] * dr[x] * dr[x];
        row[ALONG][x] = p[x] * slope[x] * shift;
    }
    for (int64_t x = 0; same_p > 1 && x < cols; x++)
        seen_clustered[x] += s[x] != -INFINITY ? 1.0 : 0.0;
    for (int64_t x = 0; w->of[OF_DRIFT].rows && x < cols; x++)
        row[OF_DRIFT][x] = p[x] * slope[x] * v->shift_sigma[x];
    /* Alike queries have the same errors in O, and so in delta as far as dO agrees. */
    const double correlation = m->same_p[AC_PER_QUERY].correlation[query];
    for (int64_t x = 0; w->of[OF_P_SHARED].rows && x < cols; x++) {
        const double others = ac_cluster_others(same_p, terms[x]);
        row[OF_P_SHARED][x] = v->p[x] * others;
        row[OF_DELTA_SHARED][x] = v->r2[x] * var_delta * others * correlation;
    }
    const double same_ds = m->same_ds[AC_PER_QUERY].size[query];
    for (int64_t x = 0; w->of[OF_DS_SHARED].rows && x < cols; x++)
        row[OF_DS_SHARED][x] =
            (v->dr[x] + v->r2[x] * var_delta) * ac_cluster_others(same_ds, terms[x]);
    for (int kind = 0; kind < WEIGHT_KINDS; kind++)
        if (w->of[kind].rows)
            ac_weights_put(&w->of[kind], r, row[kind]);
}

/* With gqa16, what a query head has added to dK and dV is rounded by itself. */
static void round_head(const ac_model_block *mb, const ac_tile *t, ac_tensor_id tensor) {
    const ac_model *m = mb->m;
    const double *total = mb->block->out[tensor].total;
    const int64_t width = ac_tensor_shape(m->c, tensor).n[3];
    for (int64_t at = (t->place + t->closing.begin) * width;
         at < (t->place + t->closing.end) * width; at++) {
        const double part2 = ac_square(total[at] - mb->before[tensor][at]);
        mb->of_heads[tensor][at] += m->store[tensor].r * part2 + MIN(m->store[tensor].t, part2) +
                                    ac_flush_variance(part2, m->store[tensor].flush);
        mb->before[tensor][at] = total[at];
    }
}

static void add_to_dk_dv(const ac_model_block *mb, const ac_tile *t, const weights *w) {
    const ac_model *m = mb->m;
    const ac_clusters *same_p = &m->same_p[AC_PER_QUERY], *same_ds = &m->same_ds[AC_PER_QUERY];
    const ac_operand q = ac_model_operand(m, t, AC_Q, false);
    const double scale = m->c->scale, scale2 = scale * scale;
    double *dk = mb->variance[AC_DK], *dv = mb->variance[AC_DV];
    ac_tile_apply(t, AC_PER_KEY, 1, &w->of[OF_P], ac_model_operand(m, t, AC_DO, true), dv);
    ac_tile_apply(t, AC_PER_KEY, scale2, &w->of[OF_DS], ac_model_operand(m, t, AC_Q, true), dk);
    ac_tile_apply(t, AC_PER_KEY, scale, &w->of[ALONG], q, mb->shift);
    if (w->of[OF_DRIFT].rows)
        ac_tile_apply(t, AC_PER_KEY, scale, &w->of[OF_DRIFT], q, mb->shift_sigma);
    if (w->of[OF_P_SHARED].rows) {
        ac_model_apply_shared(m, t, 1, &w->of[OF_P_SHARED], same_p, AC_DO, dv);
        ac_model_apply_shared(m, t, scale2, &w->of[OF_DELTA_SHARED], same_p, AC_Q, dk);
    }
    if (w->of[OF_DS_SHARED].rows)
        ac_model_apply_shared(m, t, scale2, &w->of[OF_DS_SHARED], same_ds, AC_Q, dk);
    AC_FOR_LISTED (tensor, AC_DK, AC_DV)
        if (mb->of_heads[tensor])
            round_head(mb, t, tensor);
}

void ac_model_backward(const ac_model_block *queries, const ac_model_block *keys, ac_tile *t) {
    const ac_model *m = (queries ? queries : keys)->m;
    ac_model_prepare_tile(m, t);
    g_autofree double *dp_terms = m->bounded_dp
                                      ? NULL
                                      : ac_tile_outer(t, 1, ac_model_operand(m, t, AC_DO, true),
                                                      ac_model_operand(m, t, AC_V, true));
    g_auto(weights) of_queries = queries ? weights_for_queries(m, t) : (weights){0};
    g_auto(weights) of_keys = keys ? weights_for_keys(m, t) : (weights){0};
    for (int64_t r = 0; r < t->rows; r++) {
        ac_backward_noise v;
        noise_of(&v, m, t, r, dp_terms);
        if (queries)
            weigh_query(m, t, r, &v, &of_queries);
        if (keys)
            weigh_keys(keys, t, r, &v, &of_keys);
    }
    if (queries)
        add_to_dq(queries, t, &of_queries);
    if (keys)
        add_to_dk_dv(keys, t, &of_keys);
}

/* An error in delta reaches dQ along P @ K. */
static void finish_query(const ac_model_block *mb, int64_t r) {
    const ac_model_query *query = &mb->m->queries[mb->block->first + r];
    const int64_t d = mb->m->c->d;
    const double *dq = mb->block->out[AC_DQ].total + r * d, *mean_k = mb->mean_k + r * d;
    const double var_delta = query->var_delta + ac_square(query->shift);
    const double rebuilt = ac_model_rebuilt(mb->m, query);
    double *variance = mb->variance[AC_DQ] + r * d;
    for (int64_t e = 0; e < d; e++)
        variance[e] += var_delta * ac_square(mean_k[e]) + rebuilt * ac_square(dq[e]);
    ac_model_sum_and_store(mb, AC_DQ, r, query->kept, query->sum_bias, variance);
}

/* Equal parts round alike, which is as if their total were rounded. */
static void add_heads(const ac_model_block *mb, ac_tensor_id tensor, int64_t first, int64_t count) {
    const double *total = mb->block->out[tensor].total, *of_heads = mb->of_heads[tensor];
    for (int64_t at = first; of_heads && at < first + count; at++)
        mb->variance[tensor][at] +=
            MAX(of_heads[at], mb->m->store[tensor].r * ac_square(total[at]));
}

static void finish_key(const ac_model_block *mb, int64_t x) {
    const ac_case *c = mb->m->c;
    /* Each query head is a product of its own, whose last 16 terms are truncated even if there is
     * only one of them. */
    const int64_t group = c->hq / c->hkv;
    const double terms = mb->seen[x], padding = 15 * (MIN((double)group, terms) - 1);
    const double bias = ac_sum_bias(mb->m, terms, mb->seen_clustered[x]) + 0x1p-28 * padding;
    add_heads(mb, AC_DV, x * c->dv, c->dv);
    add_heads(mb, AC_DK, x * c->d, c->d);
    ac_model_sum_and_store(mb, AC_DV, x, terms, bias, mb->variance[AC_DV] + x * c->dv);
    ac_model_sum_and_store(mb, AC_DK, x, terms, bias, mb->variance[AC_DK] + x * c->d);
    for (int64_t at = x * c->d; at < (x + 1) * c->d; at++)
        mb->variance[AC_DK][at] += ac_square(mb->shift[at]) + ac_square(mb->shift_sigma[at]);
}

void ac_model_finish_gradients(const ac_model_block *mb, ac_range rows) {
    for (int64_t n = rows.begin; n < rows.end; n++) {
        if (mb->block->side == AC_PER_QUERY && mb->m->queries[mb->block->first + n].kept)
            finish_query(mb, n);
        if (mb->block->side == AC_PER_KEY && mb->seen[n])
            finish_key(mb, n);
    }
}
