/* The variance of O and LSE, and of delta, which the backward pass takes from O. */
#include "reference/budget/model.h"

/* Rounded scores lie on a grid. The chance that two of a row's keys, drawn by weight, fall on the
 * same point of it takes their scores to be spread normally. */
AC_VECTORISED static void measure_grid(const ac_model *m, const ac_block *block, int64_t r) {
    double weight = 0, mean = 0, square = 0;
    for (const ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++) {
        const double *logits = t->s + r * t->cols, *p = t->p + r * t->cols;
#pragma omp simd reduction(+ : weight, mean, square)
        for (int64_t x = 0; x < t->cols; x++) {
            const double s = logits[x] != -INFINITY ? logits[x] : 0;
            weight += p[x];
            mean += p[x] * s;
            square += p[x] * s * s;
        }
    }
    if (!(weight > 0))
        return;
    const double step = 2 * m->precision.matmul.unit * sqrt(square / weight);
    const double spread = sqrt(MAX(square / weight - ac_square(mean / weight), 0));
    m->queries[block->first + r].grid_step = step;
    m->queries[block->first + r].same_point = step / MAX(2 * sqrt(M_PI) * spread, step + AC_T32);
}

/* Sums along one query's keys. */
typedef struct {
    double var_total;       /* of the denominator, in a kernel that sums the rounded P */
    double clustered_terms; /* keys that have others like them */
    double lost;            /* relative bias of an fp32 sum, from its light terms */
    double mean_score;      /* magnitude, by weight */
    double var_delta;       /* from the errors of P */
    double underflow;       /* the part of delta in entries of P that underflow */
} row_sums;

/* One row of the weights of V^2, of what alike keys share of V, and of V itself. */
typedef struct {
    _Alignas(64) double own[AC_TILE_COLS], shared[AC_TILE_COLS], cross[AC_TILE_COLS];
} row_weights;

AC_VECTORISED static void weigh_values(const ac_model *m, const ac_tile *t, int64_t r,
                                       const ac_score_noise *noise, row_weights *w,
                                       row_sums *sums) {
    ac_model_query *query = &m->queries[t->query + r];
    const double *s = t->s + r * t->cols, *p = t->p + r * t->cols;
    const double *drop = ac_tile_factors(t, t->drop, r),
                 *size = m->same_p[AC_PER_KEY].size + t->key;
    const ac_rounding rounding = ac_model_forward_rounding(m, t->query + r);
    const double kept = query->kept, summing = ac_sum_variance(m, AC_FORWARD, kept);
    double var_total = 0, own_a = 0, clustered_terms = 0;
#pragma omp simd reduction(+ : var_total, own_a, clustered_terms)
    for (int64_t x = 0; x < t->cols; x++) {
        const double live = s[x] != -INFINITY ? 1.0 : 0.0,
                     others = live * ac_cluster_others(size[x], kept);
        const double rounded = live * ac_rounding_of_p(&rounding, p[x] * p[x] + noise->vp[x]);
        w->own[x] = drop[x] * drop[x] * (rounded + noise->a[x] + summing * p[x] * p[x]);
        w->shared[x] = drop[x] * drop[x] * (rounded + noise->vp[x]) * others;
        w->cross[x] = drop[x] * noise->a[x];
        var_total += rounded * (1 + others);
        own_a += noise->a[x] * (1 + others * ac_square(1 - p[x]));
        clustered_terms += others > 0 ? 1.0 : 0.0;
    }
    sums->var_total += var_total;
    sums->clustered_terms += clustered_terms;
    query->own_a += own_a;
}

AC_VECTORISED static void weigh_sum(const ac_model *m, const ac_tile *t, int64_t r,
                                    row_sums *sums) {
    const double *s = t->s + r * t->cols, *p = t->p + r * t->cols;
    const double *size = m->same_p[AC_PER_KEY].size + t->key;
    double lost = 0, mean_score = 0;
#pragma omp simd reduction(+ : lost, mean_score)
    for (int64_t x = 0; x < t->cols; x++) {
        const double tiny = MIN(p[x], 0x1p-24), magnitude = p[x] * fabs(s[x]);
        lost += p[x] < 0x1p-22 ? tiny : 0; /* too small to move an fp32 sum */
        mean_score += p[x] > 0 ? magnitude : 0;
    }
    /* Light terms need only agree to within the sum's last bit to round the same way. */
#pragma omp simd reduction(+ : lost)
    for (int64_t x = 1; x < t->cols; x++) {
        const double close = fabs(p[x] - p[x - 1]) < 0x1p-24 ? 0x1p-25 : 0;
        const double counted = p[x] >= 0x1p-22 ? close : 0;
        lost += size[x] > 1 ? 0 : counted;
    }
    if (t->raw2) {
        const double *raw2 = t->raw2 + r * t->cols, *slope = ac_tile_factors(t, t->slope, r);
        mean_score = 0;
#pragma omp simd reduction(+ : mean_score)
        for (int64_t x = 0; x < t->cols; x++)
            mean_score += p[x] * sqrt(raw2[x]) * slope[x];
    }
    sums->lost += lost;
    sums->mean_score += mean_score;
}

/* delta = sum of P dP, so an error in one P moves it by that error times dP, across all of dv.
 * Entries of P that underflow are all lost, so they add up. */
AC_VECTORISED static void weigh_delta(const ac_model *m, const ac_tile *t, int64_t r,
                                      const ac_score_noise *noise, row_sums *sums) {
    const double *s = t->s + r * t->cols, *p = t->p + r * t->cols, *dp = t->dp + r * t->cols;
    const double *size = m->same_p[AC_PER_KEY].size + t->key,
                 *correlation = m->same_p[AC_PER_KEY].correlation + t->key;
    const double kept = m->queries[t->query + r].kept, delta = m->f->softmax[t->query + r].delta;
    /* Autograd forms that sum itself, from the rounded P and the rounded dP. */
    ac_rounding rounding = ac_model_forward_rounding(m, t->query + r);
    rounding.rp += 2 * m->rounding[AC_BACKWARD].eager;
    const double limit = sqrt(MAX(3 * rounding.tp, rounding.flush));
    double variance = 0, underflow = 0;
#pragma omp simd reduction(+ : variance, underflow)
    for (int64_t x = 0; x < t->cols; x++) {
        const double rounded = ac_rounding_of_p(&rounding, p[x] * p[x] + noise->vp[x]);
        const double copies = 1 + ac_cluster_others(size[x], kept) * correlation[x],
                     part = p[x] * dp[x];
        const double own =
            copies * (rounded * dp[x] * dp[x] + noise->a[x] * ac_square(dp[x] - delta));
        variance += s[x] != -INFINITY ? own : 0;
        underflow += p[x] < limit ? part : 0;
    }
    sums->var_delta += variance;
    sums->underflow += underflow;
}

/* An error in a score pulls O towards its V: the sum of a (V - O)^2, which is multiplied out. Its
 * cross term is nothing beside the rounding of P, or worth estimating, or cancels the others. */
typedef enum { CROSS_NEGLIGIBLE, CROSS_SMALL, CROSS_CANCELS } cross_term;

static cross_term cross_term_of(const ac_model *m, const ac_block *block) {
    cross_term size = CROSS_NEGLIGIBLE;
    for (int64_t row = block->first; row < block->first + block->count; row++) {
        const ac_model_query *query = &m->queries[row];
        const double least = m->store[AC_O].r + AC_R32 * 4 * ac_square(m->f->softmax[row].lse);
        if (query->sum_a[AC_FORWARD] > 0x1p10 * least)
            return CROSS_CANCELS;
        if (query->most_e[AC_FORWARD] > 0x1p-10 * m->rounding[AC_FORWARD].rp)
            size = CROSS_SMALL;
    }
    return size;
}

static void add_tile(const ac_model_block *mb, const ac_tile *t, cross_term size, row_sums *sums,
                     double *cross) {
    const ac_model *m = mb->m;
    const ac_clusters *clusters = &m->same_p[AC_PER_KEY];
    const bool shared = ac_model_any_clustered(clusters, t->key, t->cols);
    const bool narrow = m->fits_fp32 && size != CROSS_CANCELS;
    g_auto(ac_weights) own = ac_weights_new(t, narrow);
    g_auto(ac_weights) of_shared = shared ? ac_weights_new(t, m->fits_fp32) : (ac_weights){0};
    g_auto(ac_weights) of_cross = size ? ac_weights_new(t, narrow) : (ac_weights){0};
    for (int64_t r = 0; r < t->rows; r++) {
        ac_score_noise noise;
        row_weights w;
        ac_score_noise_of(&noise, m, t, r, AC_FORWARD);
        weigh_values(m, t, r, &noise, &w, &sums[r]);
        weigh_sum(m, t, r, &sums[r]);
        if (t->dp)
            weigh_delta(m, t, r, &noise, &sums[r]);
        ac_weights_put(&own, r, w.own);
        if (shared)
            ac_weights_put(&of_shared, r, w.shared);
        if (size)
            ac_weights_put(&of_cross, r, w.cross);
    }
    ac_tile_apply(t, AC_PER_QUERY, 1, &own, ac_model_operand(m, t, AC_V, true), mb->variance[AC_O]);
    if (shared)
        ac_model_apply_shared(m, t, 1, &of_shared, clusters, AC_V, mb->variance[AC_O]);
    if (size)
        ac_tile_apply(t, AC_PER_QUERY, 1, &of_cross, ac_model_operand(m, t, AC_V, false), cross);
}

static void finish_lse(const ac_model_block *mb, int64_t r, const row_sums *sums) {
    const ac_model *m = mb->m;
    ac_model_query *query = &m->queries[mb->block->first + r];
    const ac_softmax_row *row = &m->f->softmax[mb->block->first + r];
    ac_model_merge(mb, r, sums->clustered_terms > 0);
    if (m->rounding[AC_FORWARD].eager)
        measure_grid(m, mb->block, r);
    /* After a heavy key the sum is at its full size, so equal terms each err by up to a whole u. */
    const double clustered_terms = sums->clustered_terms * (1 + 2 / MAX(row->total, 1));
    query->sum_bias = ac_sum_bias(m, query->kept, clustered_terms) + sums->lost + query->unmerged;
    /* LSE is rounded as the row is normalised, and again each time that a part is merged. */
    const double roundings = 4 + MIN(m->rounding[AC_FORWARD].partials, query->kept);
    query->var_norm = AC_R32 * (query->kept / 2 + roundings * row->lse * row->lse + 16) +
                      ac_square(query->sum_bias);
    query->rebuilt = query->var_norm + sums->var_total;
    /* A bias in the dot products, or in the scale, moves all scores together. Only LSE shows it. */
    const double d = (double)m->c->d;
    const double common =
        ac_square(ac_sum_bias(m, d, 0) + m->precision.matmul.short_step * d / 2) + 2 * AC_R32;
    mb->variance[AC_LSE][r] =
        query->rebuilt + query->sum_a[AC_FORWARD] + common * ac_square(sums->mean_score);
}

static void finish_o(const ac_model_block *mb, int64_t r, const double *cross) {
    const ac_model_query *query = &mb->m->queries[mb->block->first + r];
    const int64_t dv = mb->m->c->dv;
    const double *o = mb->block->out[AC_O].total + r * dv;
    const double scaling = query->var_norm + query->merged + ac_square(query->light);
    double *variance = mb->variance[AC_O] + r * dv;
    for (int64_t e = 0; e < dv; e++) {
        const double terms = variance[e] - 2 * o[e] * cross[e] + query->own_a * o[e] * o[e];
        variance[e] = MAX(terms, 0) + scaling * o[e] * o[e];
    }
    ac_model_sum_and_store(mb, AC_O, r, query->kept, query->sum_bias, variance);
}

AC_VECTORISED static void finish_delta(const ac_model_block *mb, int64_t r, const row_sums *sums) {
    const ac_model *m = mb->m;
    const ac_case *c = m->c;
    const ac_format format = *ac_dtype_format(m->precision.stored[AC_O]);
    ac_model_query *query = &m->queries[mb->block->first + r];
    const ac_sum sum = mb->block->out[AC_O];
    const double *mean_do = m->mean_do + mb->block->head / (c->hq / c->hkv) * c->dv;
    const double *o = sum.total + r * c->dv, *dout = mb->block->in[AC_DO] + r * c->dv;
    g_autofree double *stored = ac_zeros((size_t)c->dv);
    ac_model_sum_and_store(mb, AC_O, r, query->kept, query->sum_bias, stored);

    const double dotting = AC_R32 * (double)c->dv + ac_square(ac_sum_bias(m, (double)c->dv, 0));
    const double relative = dotting + m->rounding[AC_BACKWARD].narrow + query->merged;
    const double flush_below = m->precision.matmul.flush_below;
    double variance = sums->var_delta, shift = 0, mean_delta = 0, spans = 0, squares = 0;
#pragma omp simd reduction(+ : variance, shift, mean_delta, spans, squares)
    for (int64_t e = 0; e < c->dv; e++) {
        /* dP may lose a subnormal dO that delta keeps. */
        const double flushed = fabs(dout[e]) < flush_below ? 1.0 : 0.0;
        variance += dout[e] * dout[e] * (stored[e] + (relative + flushed) * o[e] * o[e]);
        /* Rows of O that look alike round alike, when stored and as they are summed. */
        shift += dout[e] * (ac_format_quantise(&format, o[e]) - o[e]);
        spans += ac_square(mean_do[e] * ac_sum_span(&sum, r * c->dv + e));
        mean_delta += mean_do[e] * o[e];
        squares += ac_square(mean_do[e] * o[e]);
    }
    /* What scales all of O scales delta. Truncation does so with a sign that is known. */
    const double delta = m->f->softmax[mb->block->first + r].delta;
    const double scaling = m->store[AC_O].lean + m->store[AC_O].cut;
    const double loss = m->precision.habits & AC_HABIT_TRUNCATES ? scaling : 0,
                 lean = scaling - loss;
    const double common = dotting + query->var_norm + ac_square(query->light) + lean * lean;
    query->var_delta = variance + ac_square(sums->underflow) + common * delta * delta;
    /* P dLSE may have another normaliser than the rest of dS. */
    query->var_delta += query->var_norm * ac_square(ac_f64_dlse(m->f, mb->block->first + r));
    query->shift = shift - loss * delta;
    /* Scores on a grid give P few values, which round the same way in every row. */
    const double few_values = sqrt(m->rounding[AC_FORWARD].rp * query->same_point);
    query->shift_sigma =
        sqrt(ac_sum_variance(m, AC_FORWARD, query->kept) * spans) + fabs(sums->underflow) +
        (query->sum_bias + ac_sum_bias(m, (double)c->dv, 0) + query->light + few_values + lean) *
            fabs(mean_delta);
    /* Where O is truncated, only the size is known of how each element differs from that loss. */
    query->shift_sigma += m->store[AC_O].cut ? sqrt(m->store[AC_O].r * squares) : 0;
}

void ac_model_forward(const ac_model_block *mb) {
    const ac_model *m = mb->m;
    const ac_block *block = mb->block;
    ac_model_weigh_scores(m, block);
    g_autofree row_sums *sums = g_new0(row_sums, (size_t)block->count);
    g_autofree double *cross = ac_zeros((size_t)(block->count * m->c->dv));
    const cross_term size = cross_term_of(m, block);
    ac_sum signs = {0};
    if (m->precision.matmul.short_step)
        ac_sum_init(&signs, (size_t)(block->count * m->c->dv));
    for (const ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++) {
        add_tile(mb, t, size, sums, cross);
        if (signs.total)
            ac_model_count_signs(m, t, &signs);
    }
    for (int64_t r = 0; r < block->count; r++) {
        const ac_softmax_row *row = &m->f->softmax[block->first + r];
        if (row->kept) {
            finish_lse(mb, r, &sums[r]);
            finish_o(mb, r, cross + r * m->c->dv);
        } else if (isfinite(row->lse)) {
            /* With no keys LSE is the sink, perhaps by way of base 2. */
            mb->variance[AC_LSE][r] =
                (4 * AC_R32 + m->rounding[AC_FORWARD].eager) * (row->lse * row->lse + 4);
        }
        if (row->kept && signs.total)
            ac_model_add_short_sum(mb, r, &signs, sums[r].mean_score);
        if (row->kept && m->c->grad)
            finish_delta(mb, r, &sums[r]);
    }
    ac_sum_clear(&signs);
    ac_model_add_operands(mb);
}
