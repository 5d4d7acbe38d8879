/* The emulations that share the reference's own pass: those that round P and dS. */
#include "reference/budget/emulation.h"

/* The error of rounding x after multiplying it by `factor`, in x's own units. Returns their sum. */
AC_VECTORISED static double rounding_errors(ac_matmul_format matmul, const double *x, int64_t count,
                                            double factor, double *errors) {
    const double inverse = factor ? 1 / factor : 0;
    double sum = 0;
    /* The usual conversion takes a third of the time by itself. */
    if (!matmul.toward_zero && !matmul.flush_below) {
#pragma omp simd reduction(+ : sum)
        for (int64_t at = 0; at < count; at++) {
            const double scaled = x[at] * factor;
            sum += errors[at] = (ac_format_quantise(&matmul.format, scaled) - scaled) * inverse;
        }
        return sum;
    }
#pragma omp simd reduction(+ : sum)
    for (int64_t at = 0; at < count; at++) {
        const double scaled = x[at] * factor;
        sum += errors[at] = (ac_matmul_convert(&matmul, scaled) - scaled) * inverse;
    }
    return sum;
}

/* With dropout16, adds the error of converting each value again, once dropout's factor is in it. */
static void round_again(const ac_model *m, const double *x, int64_t count, double factor,
                        double *errors) {
    const ac_matmul_format *matmul = &m->precision.matmul;
    if (!(m->precision.habits & AC_HABIT_DROPOUT16) || !factor)
        return;
    factor *= ac_format_quantise(&matmul->format, 1 / (1 - m->c->dropout));
    /* The product is exact in fp32, and is often a tie, so the last bits of a double must go. */
    for (int64_t at = 0; at < count; at++)
        errors[at] =
            ac_matmul_convert(matmul, (float)((x[at] + errors[at]) * factor)) / factor - x[at];
}

static void drop_errors(const ac_tile *t, int64_t r, double *errors) {
    for (int64_t x = 0; t->drop && x < t->cols; x++)
        errors[x] *= t->drop[r * t->cols + x];
}

static bool rounds_operands(const ac_emulations *emulations, ac_pass pass) {
    return emulations->accuracy.level[pass] >= AC_CLASS_FLASH ||
           emulations->m->precision.matmul.narrowed ||
           emulations->m->precision.weights != emulations->m->precision.compute;
}

/* `of_keys` takes each row's P to exp(s - max), where the max leaves out the sink. */
static void emulate_p_rounding(const ac_emulation_block *eb, const ac_tile *t,
                               const double *of_keys, bool second) {
    const ac_model *m = eb->emulations->m;
    const bool normalised = second && !m->precision.p_unnormalised;
    ac_matmul_format matmul = m->precision.matmul;
    /* As in ac_model_forward_rounding. */
    if (normalised && !m->rounding[AC_FORWARD].eager)
        matmul.flush_below = 0;
    g_auto(ac_weights) w = ac_weights_new(t, m->fits_fp32);
    for (int64_t r = 0, at = 0; r < t->rows; r++, at += t->cols) {
        _Alignas(64) double errors[AC_TILE_COLS];
        const double factor =
            matmul.p_scale * (second ? 2 * of_keys[r] : m->f->softmax[t->query + r].total);
        const double sum = rounding_errors(matmul, (normalised ? t->pd : t->p) + at, t->cols,
                                           normalised ? 1 : factor, errors);
        round_again(m, t->p + at, t->cols, second ? 0 : factor, errors);
        eb->shared_pass[AC_LSE][0].total[r] += second ? 0 : sum;
        if (!normalised)
            drop_errors(t, r, errors);
        ac_weights_put(&w, r, errors);
    }
    ac_tile_accumulate(t, AC_PER_QUERY, 1, &w, ac_model_operand(m, t, AC_V, false),
                       &eb->shared_pass[AC_O][second]);
}

void ac_emulations_forward(const ac_emulation_block *eb) {
    const ac_model *m = eb->emulations->m;
    const ac_block *block = eb->block;
    if (!rounds_operands(eb->emulations, AC_FORWARD))
        return;
    g_autofree double *of_keys = ac_zeros((size_t)block->count);
    for (int64_t r = 0; m->precision.p_unnormalised && r < block->count; r++)
        of_keys[r] = m->c->sinks ? 1 / MAX(ac_heaviest_key(block, r), AC_T32)
                                 : m->f->softmax[block->first + r].total;
    for (int64_t n = 0; n < block->tile_count; n++)
        for (int second = 0; second < 2; second++)
            emulate_p_rounding(eb, &block->tiles[n], of_keys, second);
}

static void emulate_p_for_dv(const ac_emulation_block *keys, const ac_tile *t, bool dropped) {
    const ac_model *m = keys->emulations->m;
    g_auto(ac_weights) w = ac_weights_new(t, m->fits_fp32);
    for (int64_t r = 0, at = 0; r < t->rows; r++, at += t->cols) {
        _Alignas(64) double errors[AC_TILE_COLS];
        rounding_errors(m->precision.matmul, (dropped ? t->pd : t->p) + at, t->cols, 1, errors);
        round_again(m, t->p + at, t->cols, dropped ? 0 : 1, errors);
        if (!dropped)
            drop_errors(t, r, errors);
        ac_weights_put(&w, r, errors);
    }
    ac_tile_apply(t, AC_PER_KEY, 1, &w, ac_model_operand(m, t, AC_DO, false),
                  keys->shared_pass[AC_DV][dropped].total);
}

/* Adds errors in dS to sum n of dQ or dK, if there is such a block. */
static void add_ds_errors(const ac_emulation_block *eb, const ac_tile *t, int n, double sign,
                          const ac_weights *errors) {
    if (!eb)
        return;
    const ac_model *m = eb->emulations->m;
    const bool of_queries = eb->block->side == AC_PER_QUERY;
    ac_tile_apply(t, eb->block->side, sign * m->c->scale, errors,
                  ac_model_operand(m, t, of_queries ? AC_K : AC_Q, false),
                  eb->shared_pass[of_queries ? AC_DQ : AC_DK][n].total);
}

/* Whether query r of the tile is near queries that are alike, among those of a run of keys. */
static bool near_alike_queries(const ac_model *m, const ac_tile *t, const ac_key_run *run,
                               int64_t r) {
    const int64_t i = t->i + r, first = i - (i - run->queries.begin) % AC_KEY_TILE_ROWS;
    return i >= run->queries.begin &&
           ac_model_any_clustered(&m->same_ds[AC_PER_QUERY], t->query - t->i + first,
                                  MIN(AC_KEY_TILE_ROWS, run->queries.end - first));
}

/* With `only_alike`, the errors are zero unless their query is near alike ones. */
static void emulate_ds(const ac_emulation_block *queries, const ac_emulation_block *keys,
                       const ac_tile *t, bool only_alike) {
    const ac_model *m = (queries ? queries : keys)->emulations->m;
    for (int scaled = 0; scaled < 2; scaled++) {
        g_auto(ac_weights) w = ac_weights_new(t, m->fits_fp32);
        for (int64_t r = 0; r < t->rows; r++) {
            _Alignas(64) double errors[AC_TILE_COLS];
            rounding_errors(m->precision.matmul, t->dr + r * t->cols, t->cols,
                            scaled ? m->c->scale : 1, errors);
            for (const ac_key_run *run = t->runs; only_alike && run < t->runs + t->run_count; run++)
                if (!near_alike_queries(m, t, run, r))
                    memset(errors + run->cols.begin, 0,
                           (size_t)ac_range_size(run->cols) * sizeof *errors);
            ac_weights_put(&w, r, errors);
        }
        add_ds_errors(queries, t, scaled, 1, &w);
        add_ds_errors(keys, t, scaled, 1, &w);
    }
}

/* Errors in dS line up only if it underflows, is narrowed or truncated, or has equal terms.
 * Otherwise an emulation's are one more draw of what the model has already counted. */
static void emulate_ds_if_lined_up(const ac_emulation_block *queries,
                                   const ac_emulation_block *keys, const ac_tile *t) {
    const ac_model *m = (queries ? queries : keys)->emulations->m;
    if (m->precision.compute != AC_BF16 || !m->bounded_scores || m->precision.matmul.toward_zero) {
        emulate_ds(queries, keys, t, false);
        return;
    }
    if (queries && ac_model_any_clustered(&m->same_ds[AC_PER_KEY], t->key, t->cols))
        emulate_ds(queries, NULL, t, false);
    const ac_range near =
        ac_range_overlap((ac_range){t->i - AC_KEY_TILE_ROWS, t->i + t->rows + AC_KEY_TILE_ROWS},
                         (ac_range){0, m->c->sq});
    if (keys && ac_model_any_clustered(&m->same_ds[AC_PER_QUERY], t->query - t->i + near.begin,
                                       ac_range_size(near)))
        emulate_ds(NULL, keys, t, true);
}

/* Where a cap is saturated, 1 - tanh^2 is nothing but tanh's error, which may have one sign
 * throughout. The two sums take it with opposite signs, so that one adds to the errors of dS. */
static void emulate_slope(const ac_emulation_block *queries, const ac_emulation_block *keys,
                          const ac_tile *t, bool narrow) {
    g_autofree double *errors = ac_doubles(ac_tile_size(t));
    for (size_t at = 0; at < ac_tile_size(t); at++)
        errors[at] = 2 * AC_TANH_ERROR * (1 - t->slope[at]) * t->ds[at];
    g_auto(ac_weights) w = ac_weights_of(t, errors, narrow);
    for (int n = 0; n < 2; n++) {
        add_ds_errors(queries, t, n, n ? 1 : -1, &w);
        add_ds_errors(keys, t, n, n ? 1 : -1, &w);
    }
}

void ac_emulations_backward(const ac_emulation_block *queries, const ac_emulation_block *keys,
                            const ac_tile *t) {
    const ac_emulations *emulations = (queries ? queries : keys)->emulations;
    if (emulations->m->precision.habits & AC_HABIT_APPROX_TANH)
        emulate_slope(queries, keys, t, emulations->m->fits_fp32);
    if (!rounds_operands(emulations, AC_BACKWARD))
        return;
    emulate_ds_if_lined_up(queries, keys, t);
    for (int dropped = 0; keys && dropped <= (t->drop != NULL); dropped++)
        emulate_p_for_dv(keys, t, dropped);
}
