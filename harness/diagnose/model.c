/* The two passes of attention with a mistake, a block of queries at a time. */
#include "base/vector.h"
#include "harness/diagnose/head.h"

#include <cblas.h>

/* A row of the backward pass takes as long as this many multiply-adds, beside its scores. */
enum { BLOCK_QUERIES = 32, ROW_WORK = 16000 };

void ac_values_init(ac_values *values, const ac_scene *scene, ac_tensor_set tensors) {
    *values = (ac_values){0};
    AC_FOR_SET (tensor, tensors)
        values->at[tensor] = ac_zeros(ac_tensor_elements(&scene->view, tensor));
}

void ac_values_clear(ac_values *values) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        g_clear_pointer(&values->at[tensor], g_free);
}

/* Some queries of a head, against its loaded keys. The matrices are rows x cols. */
typedef struct {
    ac_head *head;
    int64_t rows, cols;
    ac_query *queries;
    double *q, *dout;
    double *s, *drops, *slopes;
} block;

static void block_clear(block *x) {
    g_free(x->queries);
    g_free(x->q);
    g_free(x->dout);
    g_free(x->s);
    g_free(x->drops);
    g_free(x->slopes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(block, block_clear)

static double *load_queries(const block *x, ac_tensor_id tensor) {
    const int64_t width = ac_tensor_shape(&x->head->m->seen.c, tensor).n[3];
    double *out = ac_doubles(x->rows * width);
    for (const ac_query *q = x->queries; q < x->queries + x->rows; q++)
        ac_head_load(x->head->m, tensor, (ac_shape){{q->b, q->h, q->i}},
                     out + (q - x->queries) * width);
    return out;
}

/* A new matrix of each row of `left` times each loaded row of `right`. */
static double *outer(const block *x, const double *left, const double *right, int64_t width) {
    double *out = ac_doubles(x->rows * MAX(x->cols, 1));
    if (x->cols && x->rows == 1)
        cblas_dgemv(CblasRowMajor, CblasNoTrans, x->cols, width, 1, right, width, left, 1, 0, out,
                    1);
    else if (x->cols)
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, x->rows, x->cols, width, 1, left,
                    width, right, width, 0, out, x->cols);
    return out;
}

static void block_init(block *x, ac_head *head, ac_range tokens, bool backward) {
    *x = (block){head, ac_range_size(tokens), ac_range_size(head->keys),
                 .queries = g_new(ac_query, (size_t)ac_range_size(tokens))};
    for (int64_t r = 0; r < x->rows; r++)
        x->queries[r] = ac_head_query(head, tokens.begin + r);
    x->q = load_queries(x, AC_Q);
    const ac_mistake *m = head->m;
    const int64_t d = m->seen.c.d;
    x->s = outer(x, x->q, head->k, d);
    for (int64_t at = 0; m->product && at < x->rows * x->cols; at++)
        x->s[at] = m->product(m, x->q + at / x->cols * d, head->k + at % x->cols * d);
    m->scene->bench->work -= m->product ? 32.0 * (double)(x->rows * x->cols * d) : 0;
    x->drops = ac_doubles(x->rows * MAX(x->cols, 1));
    if (backward) {
        x->dout = load_queries(x, AC_DO);
        x->slopes = ac_doubles(x->rows * MAX(x->cols, 1));
    }
    for (int64_t r = 0, at = 0; r < x->rows; r++, at += x->cols)
        ac_head_logits(head, &x->queries[r], x->s + at, x->drops + at,
                       backward ? x->slopes + at : NULL);
}

/* A key that is masked adds nothing, whatever its rows hold. */
static void hide_unknown(double *x, ac_range rows, int64_t width, bool *unknown) {
    for (int64_t j = rows.begin; j < rows.end; j++) {
        const double sum = cblas_dasum(width, x + j * width, 1);
        unknown[j] |= isnan(sum);
        if (isnan(sum))
            memset(x + j * width, 0, (size_t)width * sizeof *x);
    }
}

/* Returns which keys have a NaN in V or, for the backward pass, in K; or NULL if none can. */
static bool *unknown_keys(ac_head *head, bool backward) {
    const ac_mistake *m = head->m;
    const int64_t length = ac_case_keys(&m->scene->view, head->b),
                  count = ac_range_size(head->keys);
    const bool misread = m->misread & (AC_SET(AC_K) | AC_SET(AC_V));
    const ac_range rows = {misread ? 0 : MAX(length - head->keys.begin, 0), count};
    if (rows.begin >= rows.end)
        return NULL;
    bool *unknown = g_new0(bool, (size_t)count);
    hide_unknown(head->v, rows, m->seen.c.dv, unknown);
    if (backward)
        hide_unknown(head->k, rows, m->seen.c.d, unknown);
    return unknown;
}

AC_VECTORISED void ac_mistake_softmax(ac_softmax *row) {
    const double top = row->top == -INFINITY ? 0 : row->top, *logits = row->logits;
    double total = 0, *weights = row->weights;
#pragma omp simd reduction(+ : total)
    for (int64_t j = 0; j < row->count; j++) {
        const double x = logits[j] - top, weight = ac_exp_floored(x);
        total += weights[j] = x > -700 ? weight : x < 0 ? 0 : x;
    }
    total += exp(row->sink - top);
    for (int64_t j = 0; j < row->count; j++)
        weights[j] *= total == 0 ? 0 : 1 / total;
    row->lse = top + log(total);
}

static double sink_of(const ac_mistake *m, const ac_query *q) {
    return ac_head_read(m, AC_SINK, (ac_shape){{q->b, q->h, q->i}}, -INFINITY);
}

static ac_softmax softmax_of(const block *x, int64_t r, double *weights) {
    ac_softmax row = {&x->queries[r], x->cols, x->s + r * x->cols,
                      sink_of(x->head->m, &x->queries[r]), .weights = weights};
    row.top = row.sink;
    for (int64_t j = 0; j < x->cols; j++)
        row.top = row.logits[j] > row.top ? row.logits[j] : row.top;
    return row;
}

static void forward_block(const block *x, const bool *unknown, ac_values *out) {
    const ac_mistake *m = x->head->m;
    const int64_t dv = m->seen.c.dv, cols = x->cols;
    g_autofree double *weights = ac_doubles(x->rows * MAX(cols, 1));
    double *o = out->at[AC_O] + x->queries->row * dv;
    for (int64_t r = 0; r < x->rows; r++) {
        ac_softmax row = softmax_of(x, r, weights + r * cols);
        if (m->softmax && row.top > -INFINITY)
            m->softmax(m, &row);
        else
            ac_mistake_softmax(&row);
        out->at[AC_LSE][x->queries[r].row] = row.lse;
        for (int64_t j = 0; j < cols; j++)
            row.weights[j] *=
                unknown && unknown[j] && row.weights[j] ? NAN : x->drops[r * cols + j];
        memset(o + r * dv, 0, (size_t)dv * sizeof *o);
        if (m->accumulate && row.top > -INFINITY)
            m->accumulate(m, &row, x->head->v, o + r * dv);
    }
    if (cols && !m->accumulate && x->rows == 1)
        cblas_dgemv(CblasRowMajor, CblasTrans, cols, dv, 1, x->head->v, dv, weights, 1, 0, o, 1);
    else if (cols && !m->accumulate)
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, x->rows, dv, cols, 1, weights, cols,
                    x->head->v, dv, 0, o, dv);
}

ac_saved ac_mistake_saved(const ac_mistake *m, int64_t row) {
    const ac_scene *scene = m->scene;
    const ac_shape at = ac_shape_index(ac_scene_shape(scene, AC_LSE), (size_t)row);
    const ac_shape token = {{at.n[0], at.n[1], scene->queries[at.n[2]]}};
    const int64_t dv = scene->view.dv;
    g_autofree double *dout = ac_doubles(dv);
    if (m->right_delta)
        ac_inputs_load(&scene->inputs, AC_DO,
                       (at.n[0] * scene->view.hq + at.n[1]) * scene->inputs.c.sq + token.n[2], 1,
                       dout);
    else
        ac_head_load(m, AC_DO, token, dout);
    return (ac_saved){scene->truth.value[AC_LSE][row],
                      cblas_ddot(dv, dout, 1, scene->truth.value[AC_O] + row * dv, 1) -
                          ac_head_read(m, AC_DLSE, token, 0)};
}

static void add_to_bias(const block *x, const ac_query *q, ac_tensor_id tensor, int64_t j,
                        double term, ac_values *out) {
    const ac_shape shape = ac_scene_shape(x->head->m->scene, tensor);
    if (j < x->head->m->seen.c.skv)
        out->at[tensor][ac_shape_broadcast_row(shape, q->b, q->h, q->i) + (shape.n[3] > 1) * j] +=
            term;
}

static ac_saved recomputed(const block *x, int64_t r, const double *dp) {
    const ac_query *q = &x->queries[r];
    g_autofree double *weights = ac_doubles(x->cols + 1);
    ac_softmax row = softmax_of(x, r, weights);
    ac_mistake_softmax(&row);
    ac_saved saved = {row.lse,
                      -ac_head_read(x->head->m, AC_DLSE, (ac_shape){{q->b, q->h, q->i}}, 0)};
    for (int64_t n = 0, at = r * x->cols; n < x->cols; n++, at++)
        saved.delta += weights[n] ? weights[n] * x->drops[at] * dp[at] : 0;
    return saved;
}

/* Turns row r of x->s into P after dropout, and that of dP into the gradient of the scores. */
static void differentiate(const block *x, int64_t r, const bool *unknown, double *dp,
                          ac_values *out) {
    const ac_mistake *m = x->head->m;
    const ac_query *q = &x->queries[r];
    ac_saved saved = m->recomputes ? recomputed(x, r, dp) : ac_mistake_saved(m, q->row);
    const bool empty = saved.lse == -INFINITY;
    if (m->saved)
        m->saved(m, q, &saved);
    m->scene->bench->work -= ROW_WORK;
    const double share = m->share ? m->share(m, q) : 1;
    if (out->at[AC_DSINK] && !empty)
        out->at[AC_DSINK][q->h] -= share * exp(sink_of(m, q) - saved.lse) * saved.delta;
    for (int64_t n = 0, at = r * x->cols; n < x->cols; n++, at++) {
        double p = x->s[at] == -INFINITY ? 0 : empty ? NAN : exp(x->s[at] - saved.lse);
        p = p && unknown && unknown[n] ? NAN : p;
        const double ds = !p            ? 0
                          : m->gradient ? m->gradient(m, p, dp[at], x->drops[at], saved.delta)
                                        : p * (dp[at] * x->drops[at] - saved.delta);
        x->s[at] = p * x->drops[at];
        dp[at] = ds * x->slopes[at];
        if (out->at[AC_DBIAS])
            add_to_bias(x, q, AC_DBIAS, x->head->keys.begin + n, share * ds, out);
        if (out->at[AC_DPREBIAS])
            add_to_bias(x, q, AC_DPREBIAS, x->head->keys.begin + n,
                        share * dp[at] * m->seen.c.scale, out);
        if (m->convert) {
            x->s[at] = m->convert(m, x->s[at]);
            dp[at] = m->convert(m, dp[at]);
        }
    }
}

static void finish_tile(const ac_mistake *m, ac_tensor_id tensor, double *sums, int64_t count) {
    for (int64_t n = 0; m->partial && n < count; n++)
        sums[n] = m->partial(m, tensor, sums[n]);
}

static void add_to_keys(const block *x, ac_tensor_id tensor, const double *weights,
                        ac_values *out) {
    const ac_head *head = x->head;
    const ac_case *c = &head->m->seen.c;
    const int64_t width = tensor == AC_DK ? c->d : c->dv;
    const int64_t count = ac_range_size(ac_range_overlap(head->keys, (ac_range){0, c->skv}));
    if (!out->at[tensor] || !count)
        return;
    double *sums =
        out->at[tensor] + ((head->b * c->hkv + head->kv_head) * c->skv + head->keys.begin) * width;
    cblas_dgemm(CblasRowMajor, CblasTrans, CblasNoTrans, count, width, x->rows,
                tensor == AC_DK ? c->scale : 1, weights, x->cols, tensor == AC_DK ? x->q : x->dout,
                width, 1, sums, width);
    finish_tile(head->m, tensor, sums, count * width);
}

static void backward_block(const block *x, const bool *unknown, ac_values *out) {
    const ac_mistake *m = x->head->m;
    const int64_t d = m->seen.c.d, step = m->partial ? m->tile : x->cols;
    g_autofree double *ds = outer(x, x->dout, x->head->v, m->seen.c.dv);
    for (int64_t r = 0; r < x->rows; r++)
        differentiate(x, r, unknown, ds, out);
    for (int64_t j = 0; out->at[AC_DQ] && j < x->cols; j += step) {
        double *dq = out->at[AC_DQ] + x->queries->row * d;
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, x->rows, d, MIN(step, x->cols - j),
                    m->seen.c.scale, ds + j, x->cols, x->head->k + j * d, d, 1, dq, d);
        finish_tile(m, AC_DQ, dq, x->rows * d);
    }
    for (int64_t r = 0; m->share && r < x->rows; r++) {
        cblas_dscal(x->cols, m->share(m, &x->queries[r]), ds + r * x->cols, 1);
        cblas_dscal(x->cols, m->share(m, &x->queries[r]), x->s + r * x->cols, 1);
    }
    add_to_keys(x, AC_DK, ds, out);
    add_to_keys(x, AC_DV, x->s, out);
}

static void run_head(const ac_mistake *m, ac_pass pass, int64_t number, ac_range tokens,
                     ac_range keys, ac_values *out) {
    openblas_set_num_threads(1);
    g_auto(ac_head) head;
    ac_head_init(&head, m, number, keys);
    g_autofree bool *unknown = unknown_keys(&head, pass == AC_BACKWARD);
    const int64_t end = MIN(tokens.end, ac_case_queries(&m->scene->view, head.b));
    /* A tile of queries, for sums that are rounded after each; or else enough to pay for a block.
     */
    const int64_t size = m->partial ? m->tile : ac_range_size(head.keys) > 16 ? BLOCK_QUERIES : 512;
    for (int64_t first = tokens.begin; first < end; first += size) {
        g_auto(block) x;
        block_init(&x, &head, (ac_range){first, MIN(first + size, end)}, pass == AC_BACKWARD);
        (pass == AC_FORWARD ? forward_block : backward_block)(&x, unknown, out);
    }
}

void ac_mistake_rows(const ac_mistake *m, ac_tensor_id tensor, ac_range rows, ac_values *values) {
    const ac_case *c = &m->scene->view;
    const ac_shape shape = ac_scene_shape(m->scene, tensor);
    const int64_t number = rows.begin / shape.n[2], first = number * shape.n[2];
    const ac_range tokens = {rows.begin - first, rows.end - first};
    if (ac_tensor_pass(tensor) == AC_FORWARD) {
        run_head(m, AC_FORWARD, number, tokens, AC_ALL_KEYS, values);
        return;
    }
    ac_values only = {0};
    only.at[tensor] = values->at[tensor];
    memset(only.at[tensor] + rows.begin * shape.n[3], 0,
           (size_t)(ac_range_size(rows) * shape.n[3]) * sizeof(double));
    if (tensor == AC_DQ)
        run_head(m, AC_BACKWARD, number, tokens, AC_ALL_KEYS, &only);
    for (int64_t h = 0; tensor != AC_DQ && h < c->hq; h++)
        if ((m->kv_head ? m->kv_head(m, h) : h / (c->hq / c->hkv)) == number % c->hkv)
            run_head(m, AC_BACKWARD, number / c->hkv * c->hq + h, (ac_range){0, c->sq},
                     m->recomputes ? AC_ALL_KEYS : tokens, &only);
}

void ac_mistake_pass(const ac_mistake *m, ac_pass pass, ac_values *values) {
    const ac_case *c = &m->scene->view;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (values->at[tensor])
            memset(values->at[tensor], 0, ac_tensor_elements(c, tensor) * sizeof(double));
    for (int64_t number = 0; number < c->b * c->hq; number++)
        run_head(m, pass, number, (ac_range){0, c->sq}, AC_ALL_KEYS, values);
}

void ac_mistake_terms(const ac_mistake *m, ac_tensor_id tensor, int64_t row, double *weights,
                      double *vectors, double *rest) {
    const ac_case *c = &m->scene->view;
    g_auto(ac_head) head;
    ac_head_init(&head, m, row / c->sq, AC_ALL_KEYS);
    g_auto(block) x;
    block_init(&x, &head, (ac_range){row % c->sq, row % c->sq + 1}, tensor == AC_DQ);
    if (tensor == AC_DQ) {
        g_autofree double *ds = outer(&x, x.dout, head.v, c->dv);
        differentiate(&x, 0, NULL, ds, &(ac_values){0});
        for (int64_t j = 0; j < x.cols; j++)
            weights[j] = ds[j] * c->scale;
        memcpy(vectors, head.k, (size_t)(x.cols * c->d) * sizeof *vectors);
        return;
    }
    ac_softmax all = softmax_of(&x, 0, weights);
    ac_mistake_softmax(&all);
    *rest = exp(all.sink - all.lse);
    for (int64_t n = 0; n < x.cols * c->dv; n++)
        vectors[n] = head.v[n] * x.drops[n / c->dv];
}
