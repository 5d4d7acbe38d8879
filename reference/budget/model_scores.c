/* How errors in the scores reach P. */
#include "reference/budget/model.h"

/* Under this, errors in the scores are so small that exp is linear in them. */
#define SMALL_VARIANCE 3e-4

void ac_model_prepare_tile(const ac_model *m, ac_tile *t) {
    if (!t->quantized)
        t->quantized = ac_model_operand_scores(m, t);
    if (!t->products && !m->bounded_scores)
        t->products = ac_tile_outer(t, ac_square(m->c->scale), ac_model_operand(m, t, AC_Q, true),
                                    ac_model_operand(m, t, AC_K, true));
}

/* One row's variances, from fp32 arithmetic alone and in all. */
typedef struct {
    double *fp32, *all;
} variances;

/* The softcap scales a score's error by the steepest that it gets within three standard deviations.
 * Its slope is taken as 1 - tanh^2, and so has tanh's absolute error. An approximate tanh adds its
 * relative error to both. */
AC_VECTORISED static void through_cap(const ac_model *m, double eager, const ac_tile *t, int64_t r,
                                      variances e, double *slope_variance) {
    const double *slope = t->slope + r * t->cols, spread = 6 / m->c->softcap;
    const double approx = m->precision.habits & AC_HABIT_APPROX_TANH ? ac_square(AC_TANH_ERROR) : 0;
    const double of_score = approx * ac_square(m->c->softcap);
#pragma omp simd
    for (int64_t x = 0; x < t->cols; x++) {
        const double reach = spread * sqrt(e.all[x]);
        const double raised = slope[x] * exp(MIN(reach, 700)), steepest = MIN(raised, 1);
        const double tanh2 = 1 - slope[x];
        slope_variance[x] = ac_square((steepest - slope[x]) / 3) + 16 * AC_R32 + 8 * eager * tanh2 +
                            4 * approx * tanh2 * tanh2;
        e.fp32[x] = e.fp32[x] * steepest * steepest + of_score * tanh2;
        e.all[x] = e.all[x] * steepest * steepest + of_score * tanh2;
    }
}

/* Carries the variances through the softcap and the biases, each of which rounds again. */
AC_VECTORISED static void through_modifiers(const ac_model *m, double eager, const ac_tile *t,
                                            int64_t r, variances e, double *slope_variance) {
    const ac_case *c = m->c, *whole = m->f->inputs->whole ? m->f->inputs->whole : c;
    const double *raw2 = t->raw2 + r * t->cols, *s = t->s + r * t->cols;
    const double before = 4 * AC_R32 + (c->prebias ? eager : 0), cap2 = ac_square(c->softcap);
    for (int64_t x = 0; x < t->cols; x++) {
        e.fp32[x] += 4 * AC_R32 * raw2[x];
        e.all[x] += before * raw2[x];
    }
    if (t->slope)
        through_cap(m, eager, t, r, e, slope_variance);
    /* tanh may be made from exp, and then is exact only to 2^-23. A causal kernel may add ALiBi as
     * slope * j, and leave the rest to the softmax. */
    const double alibi = c->alibi ? m->f->inputs->tensors.at[AC_SLOPES][t->h] : 0;
    const double fp32 =
        AC_R32 * (16 * cap2 + 4 * ac_square(alibi * (double)MAX(whole->sq, whole->skv)));
    const double biased = c->bias || c->alibi, uncapped = t->slope ? 0 : biased;
    for (int64_t x = 0; x < t->cols; x++) {
        const double low = biased * 2 * s[x] * s[x] + uncapped * raw2[x] + 3 * MIN(raw2[x], cap2);
        e.fp32[x] += fp32;
        e.all[x] += fp32 + eager * low;
    }
}

/* What is the same along one row of scores. */
typedef struct {
    /* The sum of the squares of the terms of scale * q . k is squared_norm * products[x]. */
    const double *products;
    double squared_norm;
    const double *quantized;
    double dotting, of_terms, of_score; /* relative variances */
    double of_row, top, subtracting;
} score_row;

/* One score's variances, as above. */
typedef struct {
    double fp32, all;
} variance;

static score_row score_row_of(const ac_model *m, const ac_tile *t, int64_t r, ac_pass pass) {
    static const double none[AC_TILE_COLS];
    const ac_rounding *rounding = &m->rounding[pass];
    const ac_softmax_row *row = &m->f->softmax[t->query + r];
    const double d = (double)m->c->d, truncation = ac_square(ac_dot_truncation(m, d));
    return (score_row){
        .products = t->products ? t->products + r * t->cols : m->squared_norm[AC_K] + t->key,
        .squared_norm =
            t->products ? 1 : ac_square(m->c->scale) * m->squared_norm[AC_Q][t->query + r],
        .quantized = t->quantized ? t->quantized + r * t->cols : none,
        .dotting = AC_R32 * d / 2,
        .of_terms = rounding->prescale + rounding->narrow + truncation,
        .of_score = 2 * rounding->eager + truncation,
        .of_row = AC_R32 * (4 * row->lse * row->lse + 16),
        .top = row->top,
        .subtracting = m->c->sinks ? rounding->eager : 0};
}

/* Of scale * q . k, whose square is raw2. */
static inline variance of_product(const score_row *y, int64_t x, double raw2) {
    const double terms = y->squared_norm * y->products[x], fp32 = y->dotting * (terms + raw2);
    return (variance){fp32, fp32 + y->of_terms * terms + y->of_score * raw2 + y->quantized[x]};
}

/* Scaling and subtracting the max; exp and the division. Eager code that appends a sink subtracts
 * the max itself, in the input dtype. */
static inline variance through_softmax(const score_row *y, variance e, double s) {
    const double softmax = 4 * AC_R32 * s * s + y->of_row;
    const double fp32 = e.fp32 + softmax,
                 all = e.all + softmax + y->subtracting * ac_square(s - y->top);
    return (variance){s != -INFINITY ? fp32 : 0, s != -INFINITY ? all : 0};
}

/* Sets e32, and puts the whole variance of each score in `a`. */
AC_VECTORISED static void score_variances(ac_score_noise *noise, const ac_model *m,
                                          const ac_tile *t, int64_t r, ac_pass pass) {
    const score_row y = score_row_of(m, t, r, pass);
    const int64_t cols = t->cols;
    const double *restrict s = t->s + r * cols;
    double *restrict e32 = noise->e32, *restrict e = noise->a;
    if (!t->raw2) {
        for (int64_t x = 0; x < cols; x++) {
            const variance v = through_softmax(&y, of_product(&y, x, s[x] * s[x]), s[x]);
            e32[x] = v.fp32;
            e[x] = v.all;
        }
        return;
    }
    const double *raw2 = t->raw2 + r * cols;
    for (int64_t x = 0; x < cols; x++) {
        const variance v = of_product(&y, x, raw2[x]);
        e32[x] = v.fp32;
        e[x] = v.all;
    }
    through_modifiers(m, m->rounding[pass].eager, t, r, (variances){e32, e}, noise->vs);
    for (int64_t x = 0; x < cols; x++) {
        const variance v = through_softmax(&y, (variance){e32[x], e[x]}, s[x]);
        e32[x] = v.fp32;
        e[x] = v.all;
    }
}

static bool is_steep(const ac_model_query *query, ac_pass pass) {
    return query->most_e[pass] + query->mean_e[pass] >= SMALL_VARIANCE;
}

static inline double largest(const double *x, int64_t count) {
    double most = 0;
#pragma omp simd reduction(max : most)
    for (int64_t at = 0; at < count; at++)
        most = x[at] > most ? x[at] : most;
    return most;
}

AC_VECTORISED static void through_steep_exp(double *e, const double *s, const double *p,
                                            int64_t count, double lse, double mean_e) {
#pragma omp simd
    for (int64_t x = 0; x < count; x++) {
        const double linear = p[x] * p[x] * e[x], reach = 3 * sqrt(e[x] + mean_e);
        const double lifted = s[x] - lse + reach;
        const double slope =
            ac_exp_floored(MIN(lifted, 100)) * (1 - ac_exp_floored(-reach)) / reach;
        const double steep = MIN(slope * slope * e[x], 1), larger = MAX(linear, steep);
        e[x] = e[x] + mean_e < SMALL_VARIANCE ? linear : larger;
    }
}

/* Turns the variance e of each score into that of exp(s - LSE). It is P^2 e while errors are small.
 * Large ones can lift a negligible key to the top, so the slope of exp is taken over three standard
 * deviations. */
AC_VECTORISED static void through_exp(double *e, const ac_model *m, const ac_tile *t, int64_t r,
                                      ac_pass pass) {
    const double *s = t->s + r * t->cols, *p = t->p + r * t->cols;
    const double lse = m->f->softmax[t->query + r].lse,
                 mean_e = m->queries[t->query + r].mean_e[pass];
    const int64_t cols = t->cols;
    const bool steep = is_steep(&m->queries[t->query + r], pass);
    /* Even in a steep row, most stretches have no large error. */
    for (int64_t first = 0, size = steep ? 16 : cols; first < cols; first += size) {
        const int64_t end = MIN(first + size, cols);
        if (steep && largest(e + first, end - first) + mean_e >= SMALL_VARIANCE) {
            through_steep_exp(e + first, s + first, p + first, end - first, lse, mean_e);
            continue;
        }
#pragma omp simd
        for (int64_t x = first; x < end; x++)
            e[x] *= p[x] * p[x];
    }
}

/* The variance that the sink's own logit gives the denominator. */
static double sink_noise(const ac_model *m, int64_t query, ac_pass pass) {
    if (!m->c->sinks)
        return 0;
    const double sink2 = ac_square(m->f->inputs->tensors.at[AC_SINK][query / m->c->sq % m->c->hq]);
    return ac_square(m->f->softmax[query].p_sink) *
           ((8 * AC_R32 + m->rounding[pass].eager) * sink2 + 16 * AC_R32);
}

/* Takes exp to be linear. Where it is not, sum_a is made again. */
AC_VECTORISED static void weigh_row(const ac_model *m, const ac_tile *t, int64_t r, ac_pass pass) {
    ac_model_query *query = &m->queries[t->query + r];
    ac_score_noise noise;
    score_variances(&noise, m, t, r, pass);
    const double *p = t->p + r * t->cols, *size = m->same_p[AC_PER_KEY].size + t->key;
    const double kept = query->kept;
    double mean = 0, most = query->most_e[pass], sum = 0;
#pragma omp simd reduction(+ : mean, sum) reduction(max : most)
    for (int64_t x = 0; x < t->cols; x++) {
        mean += p[x] * noise.a[x];
        most = noise.a[x] > most ? noise.a[x] : most;
        sum += p[x] * p[x] * noise.a[x] * (1 + ac_cluster_others(size[x], kept));
    }
    query->mean_e[pass] += mean;
    query->most_e[pass] = most;
    query->sum_a[pass] += sum;
}

AC_VECTORISED static double steep_sum(const ac_model *m, const ac_block *block, int64_t r,
                                      ac_pass pass) {
    const double kept = m->queries[block->first + r].kept;
    double sum = 0;
    for (const ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++) {
        ac_score_noise noise;
        score_variances(&noise, m, t, r, pass);
        through_exp(noise.a, m, t, r, pass);
        const double *size = m->same_p[AC_PER_KEY].size + t->key;
#pragma omp simd reduction(+ : sum)
        for (int64_t x = 0; x < t->cols; x++)
            sum += noise.a[x] * (1 + ac_cluster_others(size[x], kept));
    }
    return sum;
}

static void weigh_pass(const ac_model *m, const ac_block *block, ac_pass pass) {
    for (ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++) {
        ac_model_prepare_tile(m, t);
        for (int64_t r = 0; r < t->rows; r++)
            weigh_row(m, t, r, pass);
    }
    for (int64_t r = 0; r < block->count; r++) {
        ac_model_query *query = &m->queries[block->first + r];
        query->sum_a[pass] =
            sink_noise(m, block->first + r, pass) +
            (is_steep(query, pass) ? steep_sum(m, block, r, pass) : query->sum_a[pass]);
    }
}

void ac_model_weigh_scores(const ac_model *m, const ac_block *block) {
    ac_model_query *queries = m->queries + block->first;
    for (int64_t r = 0; r < block->count; r++) {
        queries[r].kept = m->f->softmax[block->first + r].kept;
        queries[r].own_a = sink_noise(m, block->first + r, AC_FORWARD);
    }
    weigh_pass(m, block, AC_FORWARD);
    const ac_rounding *forward = &m->rounding[AC_FORWARD], *backward = &m->rounding[AC_BACKWARD];
    if (m->c->grad &&
        (forward->prescale != backward->prescale || forward->eager != backward->eager)) {
        weigh_pass(m, block, AC_BACKWARD);
        return;
    }
    for (ac_model_query *query = queries; query < queries + block->count; query++) {
        query->mean_e[AC_BACKWARD] = query->mean_e[AC_FORWARD];
        query->most_e[AC_BACKWARD] = query->most_e[AC_FORWARD];
        query->sum_a[AC_BACKWARD] = query->sum_a[AC_FORWARD];
    }
}

AC_VECTORISED void ac_score_noise_of(ac_score_noise *noise, const ac_model *m, const ac_tile *t,
                                     int64_t r, ac_pass pass) {
    score_variances(noise, m, t, r, pass);
    through_exp(noise->a, m, t, r, pass);
    /* A score's own error partly cancels in the denominator, where those of the others enter. */
    const double *p = t->p + r * t->cols, sum_a = m->queries[t->query + r].sum_a[pass];
#pragma omp simd
    for (int64_t x = 0; x < t->cols; x++) {
        const double others = sum_a - noise->a[x];
        noise->vp[x] = noise->a[x] * ac_square(1 - p[x]) + p[x] * p[x] * MAX(others, 0);
    }
}
