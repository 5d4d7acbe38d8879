/* What the errors of a rounded Q, K or V do to the scores, to O and to LSE. */
#include "reference/budget/model.h"

/* The channels of Q are dealt to this many groups, each of which is taken to err as one. */
enum { GROUPS = 32 };

static ac_operand variances_of(const ac_model *m, const ac_tile *t, ac_tensor_id tensor) {
    const int64_t width = ac_tensor_shape(m->c, tensor).n[3];
    return (ac_operand){.width = width,
                        .x = m->deviations[tensor] + (tensor == AC_Q ? t->query : t->key) * width,
                        .factor = 1,
                        .squared = true};
}

double *ac_model_operand_scores(const ac_model *m, const ac_tile *t) {
    const double scale2 = ac_square(m->c->scale);
    double *of_q = !m->deviations[AC_Q] ? NULL
                                        : ac_tile_outer(t, scale2, variances_of(m, t, AC_Q),
                                                        ac_model_operand(m, t, AC_K, true));
    if (!m->deviations[AC_K])
        return of_q;
    double *all =
        ac_tile_outer(t, scale2, ac_model_operand(m, t, AC_Q, true), variances_of(m, t, AC_K));
    for (size_t at = 0; of_q && at < ac_tile_size(t); at++)
        all[at] += of_q[at];
    g_free(of_q);
    return all;
}

/* Alike keys with alike values have the same errors in V. */
static void add_values(const ac_model_block *mb, const ac_tile *t) {
    const ac_model *m = mb->m;
    const ac_clusters *clusters = &m->same_p[AC_PER_KEY];
    g_auto(ac_weights) weights = ac_weights_new(t, false);
    for (int64_t r = 0; r < t->rows; r++) {
        const double kept = m->queries[t->query + r].kept;
        _Alignas(64) double w[AC_TILE_COLS];
        for (int64_t x = 0, key = t->key; x < t->cols; x++, key++)
            w[x] = ac_square(t->pd[r * t->cols + x]) *
                   (1 + ac_cluster_others(clusters->size[key], kept) * clusters->correlation[key]);
        ac_weights_put(&weights, r, w);
    }
    ac_tile_apply(t, AC_PER_QUERY, 1, &weights, variances_of(m, t, AC_V), mb->variance[AC_O]);
}

/* Moves one group of each query's channels by their deviations. That adds (P ds) @ V to `moved`,
 * and rowsum(P ds) to `lse`, where ds is what it does to the scores. */
AC_VECTORISED static void move_group(const ac_model *m, const ac_tile *t, int64_t group,
                                     double *moved, double *lse) {
    const int64_t d = m->c->d, count = (d - 1 - group) / GROUPS + 1, cols = t->cols;
    const ac_operand k = ac_model_operand(m, t, AC_K, false);
    g_autofree double *channels = ac_doubles(count * cols);
    for (int64_t n = 0; n < count; n++)
        for (int64_t x = 0; x < cols; x++)
            channels[n * cols + x] = m->c->scale * k.factor * k.x[x * d + group + n * GROUPS];
    g_auto(ac_weights) weights = ac_weights_new(t, m->fits_fp32);
    for (int64_t r = 0; r < t->rows; r++) {
        const float *deviation = m->deviations[AC_Q] + (t->query + r) * d + group;
        const double *p = t->p + r * cols, *pd = t->pd + r * cols;
        const double *slope = ac_tile_factors(t, t->slope, r);
        _Alignas(64) double ds[AC_TILE_COLS] = {0};
        for (int64_t n = 0; n < count; n++)
            for (int64_t x = 0; x < cols; x++)
                ds[x] += deviation[n * GROUPS] * channels[n * cols + x];
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t x = 0; x < cols; x++) {
            sum += p[x] * slope[x] * ds[x];
            ds[x] *= pd[x] * slope[x];
        }
        lse[r] += sum;
        ac_weights_put(&weights, r, ds);
    }
    ac_tile_apply(t, AC_PER_QUERY, 1, &weights, ac_model_operand(m, t, AC_V, false), moved);
}

/* All of a query's keys meet its one error, so what that does adds up as far as V follows K. */
static void add_queries(const ac_model_block *mb, int64_t group) {
    const ac_block *block = mb->block;
    const int64_t dv = mb->m->c->dv;
    g_autofree double *moved = ac_zeros((size_t)(block->count * dv));
    g_autofree double *lse = ac_zeros((size_t)block->count);
    for (const ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++)
        move_group(mb->m, t, group, moved, lse);
    for (int64_t r = 0; r < block->count; r++) {
        mb->variance[AC_LSE][r] += ac_square(lse[r]);
        for (int64_t at = r * dv; at < (r + 1) * dv; at++)
            mb->variance[AC_O][at] += ac_square(moved[at] - lse[r] * block->out[AC_O].total[at]);
    }
}

void ac_model_add_operands(const ac_model_block *mb) {
    const ac_model *m = mb->m;
    for (int64_t n = 0; m->deviations[AC_V] && n < mb->block->tile_count; n++)
        add_values(mb, &mb->block->tiles[n]);
    for (int64_t group = 0; m->deviations[AC_Q] && group < MIN(m->c->d, GROUPS); group++)
        add_queries(mb, group);
}
