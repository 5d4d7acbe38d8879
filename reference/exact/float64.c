#include "reference/exact/float64.h"

#include <cblas.h>

enum { BLOCK_ENTRIES = 1 << 20, FEWEST_QUERIES = 16, MOST_QUERIES = 128, TILE_ROWS = 256 };

static int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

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
    *f = (ac_f64){.inputs = inputs, .checkpoints = 8, .reducing = g_new(GMutex, 1)};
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
            forward_result(f, query)->p_sink * forward_result(f, query)->delta;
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

static int64_t most_keys(const ac_case *c) {
    const bool narrow = c->window.left >= 0 && (c->causal || c->window.right != AC_UNBOUNDED);
    return narrow ? MIN(c->skv, c->window.left + MAX(c->window.right, 0) + 1) : c->skv;
}

int64_t ac_block_queries(const ac_case *c) {
    return CLAMP(BLOCK_ENTRIES / most_keys(c) / 16 * 16, FEWEST_QUERIES, MOST_QUERIES);
}

double ac_block_bytes(const ac_case *c) {
    const int64_t rows = MIN(ac_block_queries(c), c->sq);
    /* Sampled rows are far apart, so each may bring tiles of its own. */
    const int64_t keys = MIN(c->skv, (c->rows ? rows : 1) * (most_keys(c) + AC_TILE_COLS));
    const int arrays = 4 + 2 * (c->softcap || c->bias || c->prebias || c->alibi) + 2 * !!c->dropout;
    return (double)(rows * keys) * arrays * sizeof(double);
}

void ac_block_init(ac_block *block, const ac_f64 *f, ac_side side, int64_t head, ac_range tokens) {
    const ac_case *c = &f->inputs->c;
    const ac_tokens own = side == AC_PER_QUERY ? AC_QUERY_TOKENS : AC_KEY_TOKENS;
    *block = (ac_block){side, head, tokens,
                        .first = head * (side == AC_PER_QUERY ? c->sq : c->skv) + tokens.begin,
                        .count = tokens.end - tokens.begin};
    AC_FOR_TENSORS (tensor, AC_OPERANDS | AC_TOKEN_OUTPUTS) {
        if (ac_tensor_tokens(tensor) != own || !ac_tensor_present(c, tensor))
            continue;
        if (ac_tensor_is(tensor, AC_OPERANDS))
            block->in[tensor] = widened(f, tensor, block->first, block->count);
        else
            ac_sum_init(&block->out[tensor], (size_t)ac_block_elements(block, c, tensor));
    }
}

void ac_block_clear(ac_block *block) {
    AC_FOR_TENSORS (tensor, AC_OPERANDS)
        g_free(block->in[tensor]);
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS)
        ac_sum_clear(&block->out[tensor]);
    for (int64_t n = 0; n < block->tile_count; n++)
        ac_tile_clear(&block->tiles[n]);
    g_free(block->tiles);
}

static ac_operand exact(const double *x, int64_t width) {
    return (ac_operand){.exact = x, .width = width};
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

static ac_tile tile_at(const ac_case *c, int64_t head, ac_range queries, ac_range keys) {
    return (ac_tile){.b = head / c->hq,
                     .h = head % c->hq,
                     .i = queries.begin,
                     .j = keys.begin,
                     .rows = queries.end - queries.begin,
                     .cols = keys.end - keys.begin,
                     .query = head * c->sq + queries.begin,
                     .key = head / (c->hq / c->hkv) * c->skv + keys.begin};
}

static void score(const ac_f64 *f, ac_tile *t, const double *q, const double *k) {
    const ac_case *c = &f->inputs->c;
    t->s = ac_tile_outer(t, f->round_scores ? 1 : c->scale, exact(q, c->d), exact(k, c->d));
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

/* The tiles in which any of the block's queries keeps a key. */
static void lay_tiles(const ac_f64 *f, ac_block *block) {
    const ac_case *c = &f->inputs->c;
    const int64_t b = block->head / c->hq;
    const ac_range keys = ac_keys_of(f->inputs, b, block->tokens);
    int64_t longest = 0;
    for (int64_t i = block->tokens.begin; i < block->tokens.end; i++)
        longest = MAX(longest, ac_range_size(ac_keys_of(f->inputs, b, (ac_range){i, i + 1})));
    const int64_t stride =
        ceil_div(MIN(ac_range_size(keys), longest + block->count), f->checkpoints);
    block->tiles = g_new(ac_tile, (size_t)ceil_div(ac_range_size(keys), AC_TILE_COLS));
    for (int64_t j = keys.begin; j < keys.end; j += AC_TILE_COLS) {
        const ac_range some = {j, MIN(j + AC_TILE_COLS, keys.end)};
        if (!ac_range_size(ac_range_overlap(ac_queries_of(f->inputs, b, some), block->tokens)))
            continue;
        ac_tile *t = &block->tiles[block->tile_count++];
        *t = tile_at(c, block->head, block->tokens, some);
        t->done = j - keys.begin;
        t->stride = stride;
    }
    if (block->tile_count)
        block->tiles[block->tile_count - 1].last = true;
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
    const int64_t dv = f->inputs->c.dv;
    t->dp = ac_tile_outer(t, 1, exact(dout, dv), exact(v, dv));
    if (f->round_scores)
        round_all(f, t, t->dp, 1);
    for (size_t at = 0; t->drop && at < ac_tile_size(t); at++)
        t->dp[at] *= t->drop[at];
}

void ac_f64_forward(const ac_f64 *f, ac_block *block) {
    const ac_case *c = &f->inputs->c;
    ac_softmax_row *rows = f->softmax + block->first;
    lay_tiles(f, block);
    softmax(f, block);
    for (ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++) {
        for (int64_t r = 0; r < t->rows; r++)
            cblas_dscal((int)t->cols, inverse(rows[r].total), t->p + r * t->cols, 1);
        t->pd = times(t, t->p, t->drop);
        g_autofree double *v = widened(f, AC_V, t->key, t->cols);
        ac_tile_accumulate(t, AC_PER_QUERY, 1, t->pd, exact(v, c->dv), &block->out[AC_O]);
        if (c->grad)
            weight_gradient(f, t, block->in[AC_DO], v);
    }
    for (int64_t r = 0; c->grad && r < block->count; r++)
        rows[r].delta = cblas_ddot((int)c->dv, block->in[AC_DO] + r * c->dv, 1,
                                   block->out[AC_O].total + r * c->dv, 1);
}

static void rebuild_p(const ac_f64 *f, const ac_tile *t) {
    for (int64_t r = 0, at = 0; r < t->rows; r++, at += t->cols) {
        const ac_softmax_row *row = forward_result(f, t->query + r);
        exponentials(t->s + at, row->top, inverse(row->total), t->cols, t->p + at);
    }
}

/* dS = P (dP - delta), the gradient of the logits. */
AC_VECTORISED static void logit_gradient(const ac_f64 *f, ac_tile *t) {
    double *ds = t->ds = ac_doubles(ac_tile_size(t));
    const double *p = t->p, *dp = t->dp;
    for (int64_t r = 0, cols = t->cols; r < t->rows; r++) {
        const double delta = forward_result(f, t->query + r)->delta;
        for (int64_t at = r * cols; at < (r + 1) * cols; at++)
            ds[at] = p[at] * (dp[at] - delta);
    }
    t->dr = times(t, t->ds, t->slope);
}

static void add_to_queries(const ac_f64 *f, const ac_block *block, ac_tile *t) {
    const ac_case *c = &f->inputs->c;
    if (f->given)
        rebuild_p(f, t);
    logit_gradient(f, t);
    g_autofree double *k = widened(f, AC_K, t->key, t->cols);
    ac_tile_accumulate(t, AC_PER_QUERY, c->scale, t->dr, exact(k, c->d), &block->out[AC_DQ]);
    g_mutex_lock(f->reducing);
    if (c->bias)
        ac_tile_reduce(t, ac_tensor_shape(c, AC_DBIAS), 1, t->ds, f->whole[AC_DBIAS]);
    if (c->prebias)
        ac_tile_reduce(t, ac_tensor_shape(c, AC_DPREBIAS), c->scale, t->dr, f->whole[AC_DPREBIAS]);
    g_mutex_unlock(f->reducing);
}

static void add_to_keys(const ac_f64 *f, const ac_block *block, ac_tile *t) {
    const ac_case *c = &f->inputs->c;
    g_autofree double *q = widened(f, AC_Q, t->query, t->rows);
    g_autofree double *dout = widened(f, AC_DO, t->query, t->rows);
    score(f, t, q, block->in[AC_K]);
    rebuild_p(f, t);
    weight_gradient(f, t, dout, block->in[AC_V]);
    logit_gradient(f, t);
    t->pd = times(t, t->p, t->drop);
    ac_tile_accumulate(t, AC_PER_KEY, 1, t->pd, exact(dout, c->dv), &block->out[AC_DV]);
    ac_tile_accumulate(t, AC_PER_KEY, c->scale, t->dr, exact(q, c->d), &block->out[AC_DK]);
}

static void finish_tile(ac_tile *t, ac_tile_visitor *visit, void *context) {
    if (visit)
        visit(context, t);
    ac_tile_clear(t);
}

void ac_f64_backward(const ac_f64 *f, ac_block *block, ac_tile_visitor *visit, void *context) {
    const ac_case *c = &f->inputs->c;
    for (int64_t n = 0; n < block->tile_count; n++) {
        add_to_queries(f, block, &block->tiles[n]);
        finish_tile(&block->tiles[n], visit, context);
    }
    if (block->side == AC_PER_QUERY)
        return;
    const ac_range queries = ac_queries_of(f->inputs, block->head / c->hkv, block->tokens);
    const int64_t group = c->hq / c->hkv;
    for (int64_t head = block->head * group; head < (block->head + 1) * group; head++) {
        for (int64_t i = queries.begin; i < queries.end; i += TILE_ROWS) {
            const ac_range some = {i, MIN(i + TILE_ROWS, queries.end)};
            ac_tile t = tile_at(c, head, some, block->tokens);
            t.done = i - queries.begin;
            t.stride = ceil_div(ac_range_size(queries), f->checkpoints);
            t.last = some.end == queries.end;
            add_to_keys(f, block, &t);
            finish_tile(&t, visit, context);
        }
    }
}
