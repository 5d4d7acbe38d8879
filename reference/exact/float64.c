#include "reference/exact/float64.h"

#include <cblas.h>

/* The logit of a query's sink. Padding has none. */
static double sink_of(const ac_f64 *f, int64_t query) {
    const ac_case *c = &f->inputs->c;
    const int64_t head = query / c->sq;
    return c->sinks && query % c->sq < ac_case_queries(c, head / c->hq)
               ? f->inputs->tensors.at[AC_SINK][head % c->hq]
               : -INFINITY;
}

void ac_f64_init(ac_f64 *f, const ac_inputs *inputs) {
    const ac_case *c = &inputs->c;
    /* The blocks are what runs in parallel. This holds OpenBLAS's own pool to one thread, and
     * ac_parallel_for does the same for a build that uses OpenMP. */
    openblas_set_num_threads(1);
    *f = (ac_f64){.inputs = inputs, .reducing = g_new(GMutex, 1)};
    g_mutex_init(f->reducing);
    f->softmax = g_new0(ac_softmax_row, ac_tensor_elements(c, AC_LSE));
    AC_FOR_TENSORS (tensor, AC_SUMMED_OUTPUTS)
        if (ac_tensor_present(c, tensor))
            f->whole[tensor] = ac_zeros(ac_tensor_elements(c, tensor));
}

static const ac_softmax_row *forward_result(const ac_f64 *f, int64_t query) {
    return &(f->given ? f->given : f->softmax)[query];
}

void ac_f64_finish(ac_f64 *f) {
    const ac_case *c = &f->inputs->c;
    for (int64_t query = 0; f->whole[AC_DSINK] && query < c->b * c->hq * c->sq; query++)
        f->whole[AC_DSINK][query / c->sq % c->hq] -=
            forward_result(f, query)->p_sink *
            (forward_result(f, query)->delta - ac_f64_dlse(f, query));
}

void ac_f64_clear(ac_f64 *f) {
    AC_FOR_TENSORS (tensor, AC_SUMMED_OUTPUTS)
        g_free(f->whole[tensor]);
    g_free(f->softmax);
    g_mutex_clear(f->reducing);
    g_free(f->reducing);
}

/* The real values of `rows` rows of an input, in a new array. */
static double *widened(const ac_f64 *f, ac_tensor_id tensor, int64_t first, int64_t rows) {
    const int64_t count = rows * ac_tensor_shape(&f->inputs->c, tensor).n[3];
    double *wide = ac_doubles(count);
    ac_inputs_load(f->inputs, tensor, first, rows, wide);
    if (f->alter)
        f->alter(f, tensor, wide, count);
    return wide;
}

static ac_operand operand(const double *x, int64_t width, bool narrow) {
    return (ac_operand){.exact = x, .width = width, .fits_fp32 = narrow};
}

/* A score or dP that is then rounded must be exact, or it could round the other way. */
static double *outer(const ac_f64 *f, const ac_tile *t, double factor, const double *queries,
                     const double *keys, int64_t width) {
    const bool narrow = f->narrow && !f->round_scores;
    return ac_tile_outer(t, factor, operand(queries, width, narrow), operand(keys, width, narrow));
}

/* x times the factors, as a new array; x itself if there are none. */
static double *times(const ac_tile *t, double *x, const double *factors) {
    double *product = factors ? ac_doubles(ac_tile_size(t)) : x;
    for (size_t at = 0; factors && at < ac_tile_size(t); at++)
        product[at] = x[at] * factors[at];
    return product;
}

/* x = round(x * factor), for the emulation of an eager kernel. */
AC_VECTORISED static void round_all(const ac_f64 *f, const ac_tile *t, double *x, double factor) {
    const ac_format format = *f->round_scores;
    for (size_t at = 0, count = ac_tile_size(t); at < count; at++)
        x[at] = ac_format_quantise(&format, x[at] * factor);
}

static void score(const ac_f64 *f, ac_tile *t, const double *q, const double *k) {
    const ac_case *c = &f->inputs->c;
    t->s = outer(f, t, f->round_scores ? 1 : c->scale, q, k, c->d);
    if (f->round_scores) {
        round_all(f, t, t->s, 1);
        round_all(f, t, t->s, c->scale);
    }
    ac_scores_finish(f->inputs, t);
    if (f->round_scores && t->raw2)
        round_all(f, t, t->s, 1);
    t->p = ac_doubles(ac_tile_size(t));
}

/* p = factor * exp(s - top); returns the sum. */
AC_VECTORISED static double exponentials(const double *s, double top, double factor, int64_t count,
                                         double *p) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t x = 0; x < count; x++) {
        const double power = ac_exp_floored(s[x] - top) * factor;
        p[x] = s[x] - top > -700 ? power : 0;
        total += p[x];
    }
    return total;
}

AC_VECTORISED static void raise_top(ac_softmax_row *row, const double *s, int64_t count) {
    double top = row->top, kept = 0;
#pragma omp simd reduction(max : top) reduction(+ : kept)
    for (int64_t x = 0; x < count; x++) {
        top = s[x] > top ? s[x] : top;
        kept += s[x] != -INFINITY ? 1.0 : 0.0;
    }
    row->top = top;
    row->kept += kept;
}

static double inverse(double total) {
    return total > 0 ? 1 / total : 0;
}

/* Leaves each tile's P unnormalised. */
static void softmax(const ac_f64 *f, ac_block *block) {
    ac_softmax_row *rows = f->softmax + block->first;
    for (int64_t r = 0; r < block->count; r++)
        rows[r].top = sink_of(f, block->first + r);
    for (ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++) {
        g_autofree double *k = widened(f, AC_K, t->key, t->cols);
        score(f, t, block->in[AC_Q], k);
        for (int64_t r = 0; r < t->rows; r++)
            raise_top(&rows[r], t->s + r * t->cols, t->cols);
    }
    for (const ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++)
        for (int64_t r = 0, at = 0; r < t->rows; r++, at += t->cols)
            rows[r].total += exponentials(t->s + at, rows[r].top, 1, t->cols, t->p + at);
    for (int64_t r = 0; r < block->count; r++) {
        const double sink = sink_of(f, block->first + r);
        rows[r].total += exponentials(&sink, rows[r].top, 1, 1, &rows[r].p_sink);
        rows[r].p_sink *= inverse(rows[r].total);
        block->out[AC_LSE].total[r] = rows[r].lse = rows[r].top + log(rows[r].total);
    }
}

static void weight_gradient(const ac_f64 *f, ac_tile *t, const double *dout, const double *v) {
    t->dp = outer(f, t, 1, dout, v, f->inputs->c.dv);
    if (f->round_scores)
        round_all(f, t, t->dp, 1);
    for (size_t at = 0; t->drop && at < ac_tile_size(t); at++)
        t->dp[at] *= t->drop[at];
}

AC_VECTORISED static void normalise(const ac_tile *t, const ac_softmax_row *rows) {
    double *p = t->p;
    for (int64_t r = 0, cols = t->cols; r < t->rows; r++) {
        const double factor = inverse(rows[r].total);
        for (int64_t at = r * cols; at < (r + 1) * cols; at++)
            p[at] *= factor;
    }
}

void ac_f64_forward(const ac_f64 *f, ac_block *queries, bool and_dp) {
    const ac_case *c = &f->inputs->c;
    ac_softmax_row *rows = f->softmax + queries->first;
    AC_FOR_LISTED (tensor, AC_Q, AC_DO)
        if (ac_tensor_present(c, tensor))
            queries->in[tensor] = widened(f, tensor, queries->first, queries->count);
    ac_block_lay_tiles(queries, f->inputs);
    if (f->given)
        return;
    softmax(f, queries);
    for (ac_tile *t = queries->tiles; t < queries->tiles + queries->tile_count; t++) {
        normalise(t, rows);
        t->pd = times(t, t->p, t->drop);
        g_autofree double *v = widened(f, AC_V, t->key, t->cols);
        g_auto(ac_weights) pd = ac_weights_of(t, t->pd, f->narrow);
        ac_tile_accumulate(t, AC_PER_QUERY, 1, &pd, operand(v, c->dv, f->narrow),
                           &queries->out[AC_O]);
        if (c->grad && and_dp)
            weight_gradient(f, t, queries->in[AC_DO], v);
    }
    for (int64_t r = 0; c->grad && r < queries->count; r++)
        rows[r].delta = cblas_ddot((int)c->dv, queries->in[AC_DO] + r * c->dv, 1,
                                   queries->out[AC_O].total + r * c->dv, 1);
}

static void rebuild_p(const ac_f64 *f, ac_tile *t) {
    for (int64_t r = 0, at = 0; r < t->rows; r++, at += t->cols) {
        const ac_softmax_row *row = forward_result(f, t->query + r);
        exponentials(t->s + at, row->top, inverse(row->total), t->cols, t->p + at);
    }
    t->pd = times(t, t->p, t->drop);
}

/* dS = P (dP - delta + dLSE), the gradient of the logits. */
AC_VECTORISED static void logit_gradient(const ac_f64 *f, ac_tile *t) {
    double *ds = t->ds = ac_doubles(ac_tile_size(t));
    const double *p = t->p, *dp = t->dp;
    for (int64_t r = 0, cols = t->cols; r < t->rows; r++) {
        const double delta = forward_result(f, t->query + r)->delta - ac_f64_dlse(f, t->query + r);
        for (int64_t at = r * cols; at < (r + 1) * cols; at++)
            ds[at] = p[at] * (dp[at] - delta);
    }
    t->dr = times(t, t->ds, t->slope);
}

static void add_to_queries(const ac_f64 *f, const ac_block *queries, const ac_tile *t,
                           const ac_weights *dr) {
    const ac_case *c = &f->inputs->c;
    g_autofree double *k = widened(f, AC_K, t->key, t->cols);
    ac_tile_accumulate(t, AC_PER_QUERY, c->scale, dr, operand(k, c->d, f->narrow),
                       &queries->out[AC_DQ]);
    if (!c->bias && !c->prebias)
        return;
    g_mutex_lock(f->reducing);
    if (c->bias)
        ac_tile_reduce(t, ac_tensor_shape(c, AC_DBIAS), 1, t->ds, f->whole[AC_DBIAS]);
    if (c->prebias)
        ac_tile_reduce(t, ac_tensor_shape(c, AC_DPREBIAS), c->scale, t->dr, f->whole[AC_DPREBIAS]);
    g_mutex_unlock(f->reducing);
}

static void add_to_keys(const ac_f64 *f, const ac_block *keys, ac_tile *t, const ac_weights *dr,
                        const double *q, const double *dout) {
    const ac_case *c = &f->inputs->c;
    ac_block_admit(keys, f->inputs, t);
    g_auto(ac_weights) pd = ac_weights_of(t, t->pd, f->narrow);
    ac_tile_accumulate(t, AC_PER_KEY, c->scale, dr, operand(q, c->d, f->narrow), &keys->out[AC_DK]);
    ac_tile_accumulate(t, AC_PER_KEY, 1, &pd, operand(dout, c->dv, f->narrow), &keys->out[AC_DV]);
}

static void finish_tile(ac_tile *t, ac_tile_visitor *visit, void *context) {
    if (visit)
        visit(context, t);
    ac_tile_clear(t);
}

static void follow_queries(const ac_f64 *f, const ac_block *queries, const ac_block *keys,
                           ac_turn *turn, ac_tile_visitor *visit, void *context) {
    for (ac_tile *t = queries->tiles; t < queries->tiles + queries->tile_count; t++) {
        const int64_t end = t->j + t->cols;
        if (!t->s) {
            g_autofree double *k = widened(f, AC_K, t->key, t->cols);
            score(f, t, queries->in[AC_Q], k);
            rebuild_p(f, t);
        }
        if (!t->dp) {
            g_autofree double *v = widened(f, AC_V, t->key, t->cols);
            weight_gradient(f, t, queries->in[AC_DO], v);
        }
        logit_gradient(f, t);
        g_auto(ac_weights) dr = ac_weights_of(t, t->dr, f->narrow);
        add_to_queries(f, queries, t, &dr);
        ac_turn_wait(turn, end);
        if (keys)
            add_to_keys(f, keys, t, &dr, queries->in[AC_Q], queries->in[AC_DO]);
        finish_tile(t, visit, context);
        ac_turn_pass(turn, end);
    }
    ac_turn_finish_lap(turn);
}

static void follow_keys(const ac_f64 *f, const ac_block *keys, ac_tile_visitor *visit,
                        void *context) {
    const ac_case *c = &f->inputs->c;
    const ac_range queries = ac_queries_of(f->inputs, keys->head / c->hkv, keys->tokens);
    const int64_t group = c->hq / c->hkv;
    g_autofree double *k = widened(f, AC_K, keys->first, keys->count);
    g_autofree double *v = widened(f, AC_V, keys->first, keys->count);
    for (int64_t head = keys->head * group; head < (keys->head + 1) * group; head++) {
        for (int64_t i = queries.begin; i < queries.end; i += AC_KEY_TILE_ROWS) {
            const ac_range some = {i, MIN(i + AC_KEY_TILE_ROWS, queries.end)};
            ac_tile t = ac_tile_at(c, head, some, keys->tokens);
            g_autofree double *q = widened(f, AC_Q, t.query, t.rows);
            g_autofree double *dout = widened(f, AC_DO, t.query, t.rows);
            score(f, &t, q, k);
            rebuild_p(f, &t);
            weight_gradient(f, &t, dout, v);
            logit_gradient(f, &t);
            g_auto(ac_weights) dr = ac_weights_of(&t, t.dr, f->narrow);
            add_to_keys(f, keys, &t, &dr, q, dout);
            finish_tile(&t, visit, context);
        }
    }
}

void ac_f64_backward(const ac_f64 *f, ac_block *queries, const ac_block *keys, ac_turn *turn,
                     ac_tile_visitor *visit, void *context) {
    if (queries)
        follow_queries(f, queries, keys, turn, visit, context);
    else
        follow_keys(f, keys, visit, context);
}
