#include "reference/float64.h"

#include "base/parallel.h"

#include <cblas.h>

enum { PANEL_ENTRIES = 1 << 18, MAX_PANEL_ROWS = 64, KEY_BLOCK = 64, QUERY_BLOCK = 512 };

static int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static double *widened(const ac_inputs *inputs, ac_slot slot) {
    const ac_shape shape = ac_slot_shape(&inputs->c, slot);
    const int64_t size = shape.n[2] * shape.n[3];
    double *wide = g_new(double, ac_shape_count(shape));
    for (int64_t head = 0; head < shape.n[0] * shape.n[1]; head++) {
        const double descale =
            ac_inputs_descale(inputs, slot, head / shape.n[1], head % shape.n[1]);
        for (int64_t at = head * size; at < (head + 1) * size; at++)
            wide[at] = inputs->tensors.at[slot][at] * descale;
    }
    return wide;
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
    *f = (ac_f64){.inputs = inputs, .looks = 8, .reducing = g_new(GMutex, 1)};
    g_mutex_init(f->reducing);
    f->softmax = g_new0(ac_softmax_row, ac_slot_count(c, AC_LSE));
    for (ac_slot slot = AC_Q; slot <= AC_DO; slot++)
        f->in[slot] = ac_slot_present(c, slot) ? widened(inputs, slot) : NULL;
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        if (ac_slot_present(c, slot))
            ac_sum_init(&f->out[slot], ac_slot_count(c, slot));
    for (int64_t query = 0; query < c->b * c->hq * c->sq; query++)
        f->out[AC_LSE].total[query] = sink_of(f, query);
}

void ac_f64_clear(ac_f64 *f) {
    for (ac_slot slot = AC_Q; slot <= AC_DO; slot++)
        g_free(f->in[slot]);
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        ac_sum_clear(&f->out[slot]);
    g_free(f->softmax);
    g_mutex_clear(f->reducing);
    g_free(f->reducing);
}

/* x times the factors, as a new array; x itself if there are none. */
static double *times(const ac_tile *t, double *x, const double *factors) {
    double *product = factors ? g_new(double, ac_tile_size(t)) : x;
    for (size_t at = 0; factors && at < ac_tile_size(t); at++)
        product[at] = x[at] * factors[at];
    return product;
}

/* x = round(x * factor), for the twin of an eager kernel. */
static void round_all(const ac_f64 *f, double *x, size_t count, double factor) {
    const ac_format *format = ac_dtype_format((ac_dtype)f->inputs->c.dtype);
    for (size_t at = 0; at < count; at++)
        x[at] = ac_format_quantise(format, x[at] * factor);
}

static ac_tile tile_with_scores(const ac_f64 *f, int64_t head, ac_range queries, ac_range keys) {
    const ac_case *c = &f->inputs->c;
    ac_tile t = {.b = head / c->hq,
                 .h = head % c->hq,
                 .i = queries.begin,
                 .j = keys.begin,
                 .rows = queries.end - queries.begin,
                 .cols = keys.end - keys.begin,
                 .query = head * c->sq + queries.begin,
                 .key = head / (c->hq / c->hkv) * c->skv + keys.begin};
    t.s = ac_tile_outer(&t, f->round_scores ? 1 : c->scale, f->in[AC_Q], f->in[AC_K], c->d);
    if (f->round_scores) {
        round_all(f, t.s, ac_tile_size(&t), 1);
        round_all(f, t.s, ac_tile_size(&t), c->scale);
    }
    ac_scores_finish(f->inputs, &t);
    if (f->round_scores && t.raw2)
        round_all(f, t.s, ac_tile_size(&t), 1);
    t.p = g_new0(double, ac_tile_size(&t));
    return t;
}

static void tile_finish(const ac_f64 *f, ac_tile *t, ac_side side) {
    if (f->visit)
        f->visit(f->visitor, t, side);
    double *arrays[] = {t->s,
                        t->p,
                        t->dp,
                        t->ds,
                        t->raw2,
                        t->slope,
                        t->drop,
                        t->drop ? t->pd : NULL,
                        t->slope ? t->dr : NULL};
    for (size_t n = 0; n < G_N_ELEMENTS(arrays); n++)
        g_free(arrays[n]);
}

/* p = exp(s - top); returns the sum. */
static double exponentials(const double *s, double top, int64_t count, double *p) {
    double total = 0;
    for (int64_t x = 0; x < count; x++) {
        p[x] = s[x] - top > -700 ? exp(s[x] - top) : 0;
        total += p[x];
    }
    return total;
}

static void normalise(double *p, int64_t count, double total) {
    if (total > 0)
        cblas_dscal((int)count, 1 / total, p, 1);
}

static void softmax(const ac_f64 *f, const ac_tile *t) {
    for (int64_t r = 0; r < t->rows; r++) {
        const double *s = t->s + r * t->cols;
        ac_softmax_row *row = &f->softmax[t->query + r];
        const double sink = sink_of(f, t->query + r);
        row->top = sink;
        for (int64_t x = 0; x < t->cols; x++)
            row->top = MAX(row->top, s[x]);
        row->total = exponentials(s, row->top, t->cols, t->p + r * t->cols) +
                     exponentials(&sink, row->top, 1, &row->p_sink);
        normalise(&row->p_sink, 1, row->total);
        normalise(t->p + r * t->cols, t->cols, row->total);
        f->out[AC_LSE].total[t->query + r] = row->top + log(row->total);
    }
}

static const ac_softmax_row *forward_result(const ac_f64 *f, int64_t query) {
    return &(f->given ? f->given : f->softmax)[query];
}

static void rebuild_p(const ac_f64 *f, const ac_tile *t) {
    for (int64_t r = 0; r < t->rows; r++) {
        const ac_softmax_row *row = forward_result(f, t->query + r);
        exponentials(t->s + r * t->cols, row->top, t->cols, t->p + r * t->cols);
        normalise(t->p + r * t->cols, t->cols, row->total);
    }
}

/* dS = P (dP - delta), the gradient of the logits. */
static void logit_gradient(const ac_f64 *f, ac_tile *t) {
    t->dp = ac_tile_outer(t, 1, f->in[AC_DO], f->in[AC_V], f->inputs->c.dv);
    if (f->round_scores)
        round_all(f, t->dp, ac_tile_size(t), 1);
    t->ds = g_new0(double, ac_tile_size(t));
    for (int64_t r = 0; r < t->rows; r++) {
        const double delta = forward_result(f, t->query + r)->delta;
        for (int64_t at = r * t->cols; at < (r + 1) * t->cols; at++) {
            t->dp[at] *= ac_tile_factor(t->drop, at);
            t->ds[at] = t->p[at] * (t->dp[at] - delta);
        }
    }
    t->dr = times(t, t->ds, t->slope);
}

static void bias_gradients(const ac_f64 *f, const ac_tile *t) {
    const ac_case *c = &f->inputs->c;
    g_mutex_lock(f->reducing);
    if (c->bias)
        ac_tile_reduce(t, ac_slot_shape(c, AC_DBIAS), 1, t->ds, f->out[AC_DBIAS].total);
    if (c->prebias)
        ac_tile_reduce(t, ac_slot_shape(c, AC_DPREBIAS), c->scale, t->dr,
                       f->out[AC_DPREBIAS].total);
    g_mutex_unlock(f->reducing);
}

static int64_t panel_rows(const ac_case *c) {
    const bool narrow = c->window.left >= 0 && (c->causal || c->window.right >= 0);
    const int64_t keys =
        narrow ? MIN(c->skv, c->window.left + MAX(c->window.right, 0) + 1) : c->skv;
    return CLAMP(PANEL_ENTRIES / keys, 4, MAX_PANEL_ROWS);
}

static void sweep_queries(void *context, int64_t task) {
    const ac_f64 *f = context;
    const ac_case *c = &f->inputs->c;
    const int64_t rows = panel_rows(c), panels = ceil_div(c->sq, rows), head = task / panels;
    const ac_range queries = {task % panels * rows, MIN((task % panels + 1) * rows, c->sq)};
    const ac_range keys = ac_keys_of(f->inputs, head / c->hq, queries);
    if (keys.begin == keys.end)
        return;

    ac_tile t = tile_with_scores(f, head, queries, keys);
    t.stride = ceil_div(t.cols, f->looks);
    softmax(f, &t);
    t.pd = times(&t, t.p, t.drop);
    ac_tile_accumulate(&t, AC_PER_QUERY, 1, t.pd, f->in[AC_V], c->dv, &f->out[AC_O]);
    if (c->grad) {
        for (int64_t row = t.query; row < t.query + t.rows; row++)
            f->softmax[row].delta = cblas_ddot((int)c->dv, f->in[AC_DO] + row * c->dv, 1,
                                               f->out[AC_O].total + row * c->dv, 1);
        if (f->given)
            rebuild_p(f, &t);
        logit_gradient(f, &t);
        ac_tile_accumulate(&t, AC_PER_QUERY, c->scale, t.dr, f->in[AC_K], c->d, &f->out[AC_DQ]);
        bias_gradients(f, &t);
    }
    tile_finish(f, &t, AC_PER_QUERY);
}

static void sweep_keys(void *context, int64_t task) {
    const ac_f64 *f = context;
    const ac_case *c = &f->inputs->c;
    const int64_t blocks = ceil_div(c->skv, KEY_BLOCK), kv_head = task / blocks;
    const ac_range keys = {task % blocks * KEY_BLOCK, MIN((task % blocks + 1) * KEY_BLOCK, c->skv)};
    const ac_range queries = ac_queries_of(f->inputs, kv_head / c->hkv, keys);
    const int64_t group = c->hq / c->hkv;
    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; head++) {
        for (int64_t i = queries.begin; i < queries.end; i += QUERY_BLOCK) {
            const ac_range block = {i, MIN(i + QUERY_BLOCK, queries.end)};
            ac_tile t = tile_with_scores(f, head, block, keys);
            t.stride = ceil_div(queries.end - queries.begin, f->looks);
            rebuild_p(f, &t);
            logit_gradient(f, &t);
            t.pd = times(&t, t.p, t.drop);
            ac_tile_accumulate(&t, AC_PER_KEY, 1, t.pd, f->in[AC_DO], c->dv, &f->out[AC_DV]);
            ac_tile_accumulate(&t, AC_PER_KEY, c->scale, t.dr, f->in[AC_Q], c->d, &f->out[AC_DK]);
            tile_finish(f, &t, AC_PER_KEY);
        }
    }
}

void ac_f64_run(ac_f64 *f) {
    const ac_case *c = &f->inputs->c;
    openblas_set_num_threads(1);
    ac_parallel_for(c->b * c->hq * ceil_div(c->sq, panel_rows(c)), sweep_queries, f);
    if (c->grad)
        ac_parallel_for(c->b * c->hkv * ceil_div(c->skv, KEY_BLOCK), sweep_keys, f);
    for (int64_t query = 0; c->grad && c->sinks && query < c->b * c->hq * c->sq; query++)
        f->out[AC_DSINK].total[query / c->sq % c->hq] -=
            forward_result(f, query)->p_sink * forward_result(f, query)->delta;
}
