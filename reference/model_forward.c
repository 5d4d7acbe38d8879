/* The variance of O and LSE, and of delta, which the backward pass takes from O. */
#include "reference/model.h"

/* The variance of rounding a P whose square is p2. No rounding moves it by more than itself. */
static double rounding_of_p(const ac_rounding *rounding, double p2) {
    return rounding->rp * p2 + MIN(rounding->tp, p2) + AC_T32;
}

/* The weight in those of a row's `parts` that each weigh under `limit`. A kernel may cut the row
 * anywhere, so it is looked at in pieces of half the size. */
static double light_weight(const ac_tile *t, int64_t r, double kept, double parts, double limit) {
    const double size = floor(MAX(kept / parts / 2, 1));
    double light = 0, piece = 0, count = 0;
    for (int64_t at = r * t->cols; at < (r + 1) * t->cols; at++) {
        piece += t->p[at];
        count += t->s[at] != -INFINITY;
        if (count == size) {
            light += piece * kept / parts / size < limit ? piece : 0;
            piece = count = 0;
        }
    }
    return light;
}

/* What merging partial sums in the input dtype does when their weights are far from equal. */
static void merge_errors(ac_model *m, const ac_tile *t, int64_t r) {
    ac_model_query *query = &m->queries[t->query + r];
    const double p_sink = m->f->softmax[t->query + r].p_sink;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++) {
        const double u = sqrt(3 * m->rounding[pass].held),
                     parts = MIN(m->rounding[pass].partials, query->kept);
        if (!parts)
            continue;
        query->lost[pass] = MIN(light_weight(t, r, query->kept, parts, 4 * u), u * parts);
        if (pass == AC_BACKWARD)
            continue;
        query->lost[pass] += MIN(p_sink, u);
        /* A running sum is on average half of its total, unless it starts with most of it. */
        double heaviest = 0;
        for (int64_t at = r * t->cols; at < (r + 1) * t->cols; at++)
            heaviest = MAX(heaviest, t->p[at]);
        heaviest /= MAX(1 - p_sink, heaviest + AC_T32);
        query->merged = m->rounding[pass].held * parts * heaviest;
        /* A light part or sink multiplies an O that is already rounded by nearly 1. After a heavy
         * key, the light parts move O by much the same step, which rounds the same way each time.
         */
        const double light =
            light_weight(t, r, query->kept, parts, 16 * u) + (p_sink < 16 * u ? p_sink : 0);
        query->light = MIN(light, u * sqrt(parts / 4 + ac_square((parts - 1) * heaviest) / 3));
    }
}

/* Rounded scores lie on a grid. The chance that two of a row's keys, drawn by weight, fall on the
 * same point of it takes their scores to be spread normally. */
static void measure_grid(ac_model *m, const ac_tile *t, int64_t r) {
    double weight = 0, mean = 0, square = 0;
    for (int64_t at = r * t->cols; at < (r + 1) * t->cols; at++) {
        if (t->s[at] == -INFINITY)
            continue;
        const double p = exp(t->s[at] - m->f->softmax[t->query + r].top);
        weight += p;
        mean += p * t->s[at];
        square += p * t->s[at] * t->s[at];
    }
    if (!(weight > 0))
        return;
    const double step = 2 * m->operands.unit * sqrt(square / weight);
    const double spread = sqrt(MAX(square / weight - ac_square(mean / weight), 0));
    m->queries[t->query + r].grid_step = step;
    m->queries[t->query + r].same_point = step / MAX(2 * sqrt(M_PI) * spread, step + AC_T32);
}

/* Sets the weights of V^2, and of what alike keys share of V, and finishes LSE. */
static void forward_row(ac_model *m, const ac_tile *t, int64_t r, const ac_score_noise *noise,
                        double *own, double *shared) {
    ac_rounding of_row = m->rounding[AC_FORWARD];
    const ac_rounding *rounding = &of_row;
    /* fp8 P is rounded before it is normalised, or nearly all of it would underflow. */
    if (ac_dtype_is_fp8((ac_dtype)m->c->dtype))
        of_row.tp /= ac_square(MAX(m->f->softmax[t->query + r].total, 1));
    ac_model_query *query = &m->queries[t->query + r];
    const double summing = ac_sum_variance(m, AC_FORWARD, query->kept);
    double alike_terms = 0, lost = 0, var_total = 0, mean_score = 0;
    for (int64_t x = 0, at = r * t->cols; x < t->cols; x++, at++) {
        own[at] = shared[at] = 0;
        if (t->s[at] == -INFINITY)
            continue;
        const double p = t->p[at];
        const double peers = ac_peers(&m->same_p[AC_PER_KEY], t->key + x, query->kept);
        const double rounded = rounding_of_p(rounding, p * p + noise->vp[at]);
        const double drop2 = ac_square(ac_tile_factor(t->drop, at));
        own[at] = drop2 * (rounded + noise->a[at] + summing * p * p);
        shared[at] = drop2 * (rounded + noise->vp[at]) * peers;
        var_total += rounded * (1 + peers); /* some kernels sum the rounded P */
        query->own_a += noise->a[at] * (1 + peers * ac_square(1 - p));

        alike_terms += peers > 0;
        lost += p < 0x1p-22 ? MIN(p, 0x1p-24) : 0; /* too small to move an fp32 sum */
        /* Light terms need only agree to within the sum's last bit to round the same way. */
        lost += !peers && p >= 0x1p-22 && x > 0 && fabs(p - t->p[at - 1]) < 0x1p-24 ? 0x1p-25 : 0;
        mean_score +=
            p * (t->raw2 ? sqrt(t->raw2[at]) * ac_tile_factor(t->slope, at) : fabs(t->s[at]));
    }
    if (!query->kept)
        return;
    const double lse = m->f->out[AC_LSE].total[t->query + r];
    merge_errors(m, t, r);
    if (rounding->eager)
        measure_grid(m, t, r);
    /* After a heavy key the sum is at its full size, so equal terms each err by up to a whole u. */
    alike_terms *= 1 + 2 / MAX(m->f->softmax[t->query + r].total, 1);
    query->sum_bias = ac_sum_bias(m, query->kept, alike_terms) + lost;
    query->var_norm = AC_R32 * (query->kept / 2 + 4 * lse * lse + 16) + ac_square(query->sum_bias);
    query->rebuilt = query->var_norm + var_total;
    /* A bias in the dot products, or in the scale, moves all scores together. Only LSE shows it. */
    const double common = ac_square(ac_sum_bias(m, (double)m->c->d, 0)) + 2 * AC_R32;
    m->variance[AC_LSE][t->query + r] =
        query->rebuilt + query->sum_a[AC_FORWARD] + common * mean_score * mean_score;
}

void ac_model_forward(ac_model *m, const ac_tile *t, const ac_score_noise *noise) {
    const int64_t dv = m->c->dv;
    g_autofree double *own = g_new(double, ac_tile_size(t));
    g_autofree double *shared = g_new(double, ac_tile_size(t));
    for (int64_t r = 0; r < t->rows; r++)
        forward_row(m, t, r, noise, own, shared);
    ac_tile_apply(t, AC_PER_QUERY, 1, own, m->square[AC_V], dv, m->variance[AC_O]);
    const double *shared_v = m->same_p[AC_PER_KEY].shared[AC_V];
    if (shared_v)
        ac_tile_apply(t, AC_PER_QUERY, 1, shared, shared_v, dv, m->variance[AC_O]);

    /* An error in a score pulls O towards its V: the sum of a (V - O)^2, multiplied out. */
    for (int64_t at = 0; at < t->rows * t->cols; at++)
        own[at] = noise->a[at] * ac_tile_factor(t->drop, at);
    ac_tile local = *t;
    local.query = 0;
    g_autofree double *pull = g_new0(double, (size_t)(t->rows * dv));
    ac_tile_apply(&local, AC_PER_QUERY, 1, own, m->f->in[AC_V], dv, pull);
    for (int64_t r = 0; r < t->rows; r++) {
        const ac_model_query *query = &m->queries[t->query + r];
        for (int64_t e = 0, at = (t->query + r) * dv; query->kept && e < dv; e++, at++) {
            const double o = m->f->out[AC_O].total[at];
            const double terms =
                m->variance[AC_O][at] - 2 * o * pull[r * dv + e] + query->own_a * o * o;
            m->variance[AC_O][at] =
                MAX(terms, 0) +
                (query->var_norm + query->merged + ac_square(query->light)) * o * o +
                ac_model_sum_and_store(m, AC_O, at, query->kept, query->sum_bias);
        }
    }
}

/* delta = sum of P dP, so an error in one P moves it by that error times dP, across all of dv. */
static double delta_from_p(const ac_model *m, const ac_tile *t, int64_t r,
                           const ac_score_noise *noise) {
    const ac_alike *alike = &m->same_p[AC_PER_KEY];
    const double kept = m->queries[t->query + r].kept, delta = m->f->softmax[t->query + r].delta;
    /* Autograd forms that sum itself, from the rounded P and the rounded dP. */
    const double eager = 2 * m->rounding[AC_BACKWARD].eager;
    double variance = 0;
    for (int64_t x = 0, at = r * t->cols; x < t->cols; x++, at++) {
        if (t->s[at] == -INFINITY)
            continue;
        const double p2 = ac_square(t->p[at]) + noise->vp[at];
        const double rounded = rounding_of_p(&m->rounding[AC_FORWARD], p2) + eager * p2;
        const double copies = 1 + ac_peers(alike, t->key + x, kept) * alike->likeness[t->key + x];
        variance +=
            copies * (rounded * ac_square(t->dp[at]) + noise->a[at] * ac_square(t->dp[at] - delta));
    }
    return variance;
}

/* The part of delta in entries of P that underflow. They are all lost, so they add up. */
static double delta_underflow(const ac_model *m, const ac_tile *t, int64_t r) {
    const double limit = sqrt(3 * m->rounding[AC_FORWARD].tp);
    double lost = 0;
    for (int64_t at = r * t->cols; at < (r + 1) * t->cols; at++)
        lost += t->p[at] < limit ? t->p[at] * t->dp[at] : 0;
    return fabs(lost);
}

void ac_model_delta(ac_model *m, const ac_tile *t, const ac_score_noise *noise) {
    const ac_case *c = m->c;
    const ac_format *format = ac_dtype_format(ac_slot_dtype(c, AC_O));
    const double *mean_do = m->mean_do + t->key / c->skv * c->dv;
    for (int64_t row = t->query; row < t->query + t->rows; row++) {
        ac_model_query *query = &m->queries[row];
        if (!query->kept)
            continue;
        const double summing = ac_sum_variance(m, AC_FORWARD, query->kept);
        const double dotting = AC_R32 * (double)c->dv + ac_square(ac_sum_bias(m, (double)c->dv, 0));
        double variance = delta_from_p(m, t, row - t->query, noise), mean_delta = 0, partials = 0;
        for (int64_t e = 0, at = row * c->dv; e < c->dv; e++, at++) {
            const double o = m->f->out[AC_O].total[at];
            variance += m->square[AC_DO][at] *
                        (ac_model_sum_and_store(m, AC_O, at, query->kept, query->sum_bias) +
                         (dotting + m->rounding[AC_BACKWARD].narrow + query->merged) * o * o);
            /* dP may lose a subnormal dO that delta keeps. */
            if (fabs(m->f->in[AC_DO][at]) < m->operands.flush_below)
                variance += m->square[AC_DO][at] * o * o;
            /* Rows of O that look alike round alike, when stored and as they are summed. */
            query->shift += m->f->in[AC_DO][at] * (ac_format_quantise(format, o) - o);
            partials += summing * ac_square(mean_do[e] * ac_sum_span(&m->f->out[AC_O], at));
            mean_delta += mean_do[e] * o;
        }
        /* What scales all of O scales delta. */

        const double common = dotting + query->var_norm + ac_square(query->light);
        const double underflow = delta_underflow(m, t, row - t->query);
        query->var_delta =
            variance + underflow * underflow + common * ac_square(m->f->softmax[row].delta);
        /* Scores on a grid give P few values, which round the same way in every row. */
        const double few_values = sqrt(m->rounding[AC_FORWARD].rp * query->same_point);
        query->drift =
            sqrt(partials) + underflow +
            (query->sum_bias + ac_sum_bias(m, (double)c->dv, 0) + query->light + few_values) *
                fabs(mean_delta);
    }
}
