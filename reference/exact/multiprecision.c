#include "reference/exact/multiprecision.h"

#include "base/parallel.h"

#include <mpfr.h>

#define PRECISION 128
#define RN MPFR_RNDN
#define NUMBER(name) MPFR_DECL_INIT(name, PRECISION)

typedef struct {
    const ac_case *c;
    const ac_tensors *tensors;
    const ac_inputs *inputs;
    /* For finite differences: this input element is moved by `nudge`. */
    const float *nudged;
    double nudge;
} problem;

/* One query, and where the softmax leaves it. */
typedef struct {
    const problem *problem;
    int64_t b, h, i;
    int64_t position, keys; /* p, and the length of its sequence's keys */
    bool padding;
    const float *q;
    int64_t kv_head;
    const float *k, *v; /* of that head */
    double q_descale, k_descale, v_descale, o_descale;
    mpfr_ptr p, p_sink, o, lse;
    bool *kept; /* for each key */
} query;

/* The gradients that many queries add to; each may be NULL. */
typedef struct {
    mpfr_ptr dk, dv; /* of one KV head */
    mpfr_ptr dbias, dprebias, dsink;
} totals;

/* NULL for a count of 0. */
static mpfr_ptr zeros(int64_t count) {
    mpfr_ptr x = g_new(__mpfr_struct, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        mpfr_init2(x + i, PRECISION);
        mpfr_set_zero(x + i, 1);
    }
    return x;
}

/* Frees the numbers, after rounding them into `out` if there is one. */
static void release(mpfr_ptr x, int64_t count, double *out) {
    for (int64_t i = 0; i < count; i++) {
        if (out)
            out[i] = mpfr_get_d(x + i, RN);
        mpfr_clear(x + i);
    }
    g_free(x);
}

static void load(const problem *pr, mpfr_ptr x, const float *element) {
    mpfr_set_flt(x, *element, RN);
    if (pr->nudge && element == pr->nudged)
        mpfr_add_d(x, x, pr->nudge, RN);
}

/* sum += factor * element */
static void add_product(const problem *pr, mpfr_ptr sum, mpfr_srcptr factor, const float *element) {
    NUMBER(x);
    load(pr, x, element);
    mpfr_mul(x, factor, x, RN);
    mpfr_add(sum, sum, x, RN);
}

static void dot(const problem *pr, mpfr_ptr sum, const float *a, const float *b, int64_t count) {
    NUMBER(x);
    mpfr_set_zero(sum, 1);
    for (int64_t e = 0; e < count; e++) {
        if (pr->nudge) {
            load(pr, x, a + e);
            add_product(pr, sum, x, b + e);
        } else {
            /* A double holds the product of two floats exactly, which halves the time. */
            mpfr_set_d(x, (double)a[e] * b[e], RN);
            mpfr_add(sum, sum, x, RN);
        }
    }
}

/* The position of [b, h, s, e] in a tensor whose axes of size 1 stand for every index. */
static int64_t broadcast(const ac_case *c, ac_tensor_id tensor, int64_t b, int64_t h, int64_t s,
                         int64_t e) {
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const int64_t index[] = {b, h, s, e};
    int64_t at = 0;
    for (int axis = 0; axis < 4; axis++)
        at = at * shape.n[axis] + (shape.n[axis] == 1 ? 0 : index[axis]);
    return at;
}

static const float *address(const problem *pr, ac_tensor_id tensor, int64_t b, int64_t h, int64_t s,
                            int64_t e) {
    return pr->tensors->at[tensor] + broadcast(pr->c, tensor, b, h, s, e);
}

/* Entry j of this query's row, in a tensor that has one or broadcasts to it. */
static const float *entry(const query *y, ac_tensor_id tensor, int64_t j) {
    return address(y->problem, tensor, y->b, y->h, y->i, j);
}

/* An entry of a scale or a zero point, which the problem may lack. */
static double optional(const problem *pr, ac_tensor_id tensor, int64_t b, int64_t h, int64_t s,
                       int64_t e, double otherwise) {
    return pr->tensors->at[tensor] ? *address(pr, tensor, b, h, s, e) : otherwise;
}

/* x = (element - zero point) * scale, for channel e of key j in K or V. */
static void decode(const query *y, ac_tensor_id tensor, int64_t j, int64_t e, mpfr_ptr x) {
    const problem *pr = y->problem;
    const bool k = tensor == AC_K;
    const int64_t b = y->b, h = y->kv_head, block = pr->c->kvblock ? e / pr->c->kvblock : 0;
    load(pr, x, address(pr, tensor, b, h, j, e));
    mpfr_sub_d(x, x, optional(pr, k ? AC_K_HEAD_ZERO : AC_V_HEAD_ZERO, b, h, 0, 0, 0), RN);
    mpfr_sub_d(x, x, optional(pr, k ? AC_K_ZERO : AC_V_ZERO, b, h, j, block, 0), RN);
    mpfr_mul_d(x, x, optional(pr, k ? AC_K_SCALE : AC_V_SCALE, b, h, j, block, 1), RN);
}

static bool is_coded(const query *y) {
    return y->problem->c->kvscale || y->problem->c->kvzero;
}

static query query_at(const problem *pr, int64_t row) {
    const ac_case *c = pr->c;
    const int64_t i = row % c->sq, h = row / c->sq % c->hq, b = row / c->sq / c->hq;
    const int64_t kv_head = h / (c->hq / c->hkv);
    const int64_t queries = c->qlens.count ? c->qlens.of[b] : c->sq;
    const int64_t keys = c->kvlens.count ? c->kvlens.of[b] : c->skv;
    /* A sample has some of the rows of a larger case. */
    const ac_case *whole = pr->inputs->whole ? pr->inputs->whole : c;
    const int64_t token = pr->inputs->rows ? pr->inputs->rows[i] : i;
    const int64_t tokens = whole->qlens.count ? whole->qlens.of[b] : whole->sq;
    return (query){
        .problem = pr,
        .b = b,
        .h = h,
        .i = i,
        .position = token + (c->align == AC_ALIGN_BR ? keys - tokens : 0),
        .keys = keys,
        .padding = i >= queries,
        .q = address(pr, AC_Q, b, h, i, 0),
        .kv_head = kv_head,
        .k = address(pr, AC_K, b, kv_head, 0, 0),
        .v = address(pr, AC_V, b, kv_head, 0, 0),
        .q_descale = optional(pr, AC_Q_DESCALE, b, kv_head, 0, 0, 1),
        .k_descale = optional(pr, AC_K_DESCALE, b, kv_head, 0, 0, 1),
        .v_descale = optional(pr, AC_V_DESCALE, b, kv_head, 0, 0, 1),
        .o_descale = optional(pr, AC_O_DESCALE, 0, 0, 0, 0, 1),
    };
}

static bool share_a_span(const query *y, int64_t j) {
    for (int64_t n = 0; n < y->problem->c->spans; n++) {
        const float *ends = address(y->problem, AC_SPANS, y->b, 0, n, 0);
        if ((int64_t)ends[0] <= MIN(y->position, j) && MAX(y->position, j) <= (int64_t)ends[1])
            return true;
    }
    return false;
}

static bool has(const float *list, int64_t count, int64_t wanted) {
    for (int64_t n = 0; n < count; n++)
        if ((int64_t)list[n] == wanted)
            return true;
    return false;
}

/* By the lists and the tree, which a sample has only in its whole case. */
static bool is_listed(const query *y, int64_t j) {
    const ac_inputs *own = y->problem->inputs, *all = own->source ? own->source : own;
    const problem whole = {&all->c, &all->tensors, all, NULL, 0};
    const int64_t token = own->rows ? own->rows[y->i] : y->i,
                  head = own->source ? own->kv_head : y->kv_head;
    if (all->c.topk && !has(address(&whole, AC_INDICES, y->b, 0, token, 0), all->c.topk, j))
        return false;
    if (all->c.blocks &&
        !has(address(&whole, AC_BLOCK_INDICES, y->b, head, token / all->c.blockq, 0), all->c.blocks,
             j / all->c.blockk))
        return false;
    const int64_t draft = j - (y->position - token);
    int64_t node = token;
    while (all->c.tree && draft >= 0 && node > draft)
        node = (int64_t)*address(&whole, AC_PARENTS, y->b, 0, node, 0);
    return !all->c.tree || draft < 0 || node == draft;
}

static bool keeps(const query *y, int64_t j) {
    const ac_case *c = y->problem->c;
    const int64_t p = y->position;
    if (y->padding || j >= y->keys)
        return false;
    const bool outside = (c->causal && j > p) || (c->window.left != -1 && j < p - c->window.left) ||
                         (c->window.right != -1 && j > p + c->window.right);
    if ((outside && !share_a_span(y, j)) || (ac_case_has_lists(c) && !is_listed(y, j)))
        return false;
    if (c->chunk && (p < 0 || j / c->chunk != p / c->chunk))
        return false;
    if (c->segments &&
        *entry(y, AC_Q_SEGMENTS, 0) != *address(y->problem, AC_KV_SEGMENTS, y->b, 0, j, 0))
        return false;
    if (c->mask && !*entry(y, AC_MASK, j))
        return false;
    return !c->bias || *entry(y, AC_BIAS, j) != -INFINITY;
}

/* s = scale * (q . k + prebias) */
static void scaled_score(const query *y, int64_t j, mpfr_ptr s) {
    const ac_case *c = y->problem->c;
    NUMBER(x);
    dot(y->problem, s, y->q, y->k + j * c->d, is_coded(y) ? 0 : c->d);
    for (int64_t e = 0; is_coded(y) && e < c->d; e++) {
        decode(y, AC_K, j, e, x);
        add_product(y->problem, s, x, y->q + e);
    }
    mpfr_mul_d(s, s, y->q_descale, RN);
    mpfr_mul_d(s, s, y->k_descale, RN);
    if (c->prebias) {
        load(y->problem, x, entry(y, AC_PREBIAS, j));
        mpfr_add(s, s, x, RN);
    }
    mpfr_mul_d(s, s, c->scale, RN);
}

/* s = c tanh(s / c) + bias - slope |p - j| */
static void logit(const query *y, int64_t j, mpfr_ptr s) {
    const ac_case *c = y->problem->c;
    NUMBER(x);
    scaled_score(y, j, s);
    if (c->softcap) {
        mpfr_div_d(s, s, c->softcap, RN);
        mpfr_tanh(s, s, RN);
        mpfr_mul_d(s, s, c->softcap, RN);
    }
    if (c->bias) {
        load(y->problem, x, entry(y, AC_BIAS, j));
        mpfr_add(s, s, x, RN);
    }
    if (c->alibi) {
        mpfr_set_si(x, -labs(y->position - j), RN);
        add_product(y->problem, s, x, entry(y, AC_SLOPES, 0));
    }
}

/* A loop over keys or channels, whose steps are independent. */
typedef struct {
    void (*part)(const void *context, int64_t begin, int64_t end);
    const void *context;
    int64_t count, parts;
} loop;

static void run_part(void *context, int64_t index) {
    const loop *l = context;
    l->part(l->context, l->count * index / l->parts, l->count * (index + 1) / l->parts);
    if (l->parts > 1) /* its thread may end here */
        mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE);
}

/* Each number is made by one thread in a fixed order, so the bits are those of a plain loop. */
static void spread(const query *y, void (*part)(const void *, int64_t, int64_t),
                   const void *context, int64_t count) {
    enum { WORTH_A_THREAD = 4096 };
    const int64_t work = y->keys * y->problem->c->d / WORTH_A_THREAD;
    loop l = {part, context, count, work > 1 ? MIN(work, 4 * (int64_t)ac_parallel_threads()) : 1};
    l.parts = MIN(l.parts, count);
    ac_parallel_for(l.parts, run_part, &l);
}

static void logits(const void *context, int64_t begin, int64_t end) {
    const query *y = context;
    for (int64_t j = begin; j < end; j++)
        if ((y->kept[j] = keeps(y, j)))
            logit(y, j, y->p + j);
}

/* P = exp(s - top) / total, over the kept keys and the sink, which is entry skv. Taking out the top
 * logit only keeps exp within MPFR's range. */
static void softmax(query *y) {
    const ac_case *c = y->problem->c;
    NUMBER(top);
    NUMBER(total);
    mpfr_set_inf(top, -1);
    mpfr_set_zero(total, 1);
    spread(y, logits, y, c->skv);
    if ((y->kept[c->skv] = c->sinks && !y->padding))
        load(y->problem, y->p_sink, entry(y, AC_SINK, 0));
    for (int64_t j = 0; j <= c->skv; j++)
        if (y->kept[j])
            mpfr_max(top, top, y->p + j, RN);
    for (int64_t j = 0; j <= c->skv; j++) {
        if (y->kept[j]) {
            mpfr_sub(y->p + j, y->p + j, top, RN);
            mpfr_exp(y->p + j, y->p + j, RN);
            mpfr_add(total, total, y->p + j, RN);
        }
    }
    for (int64_t j = 0; j <= c->skv; j++)
        if (y->kept[j])
            mpfr_div(y->p + j, y->p + j, total, RN);
    mpfr_log(y->lse, total, RN);
    mpfr_add(y->lse, y->lse, top, RN);
}

/* out = x * keep / (1 - rate) */
static void drop(const query *y, int64_t j, mpfr_ptr out, mpfr_srcptr x) {
    const double rate = y->problem->c->dropout;
    NUMBER(share);
    mpfr_set_d(share, -rate, RN);
    mpfr_add_ui(share, share, 1, RN);
    mpfr_mul_d(out, x, rate ? *entry(y, AC_KEEP, j) : 1, RN);
    mpfr_div(out, out, share, RN);
}

/* sum = the sum over kept j of weight_j x_j, where each x_j has `width` channels. */
typedef struct {
    const query *y;
    mpfr_ptr sum, weights;
    const float *x;
    int64_t width;
} weighted_sum;

static void sum_channels(const void *context, int64_t begin, int64_t end) {
    const weighted_sum *w = context;
    /* Neighbouring numbers share cache lines, so each thread sums in its own. */
    mpfr_ptr own = zeros(end - begin);
    for (int64_t j = 0; j < w->y->keys; j++)
        for (int64_t e = begin; w->y->kept[j] && e < end; e++)
            add_product(w->y->problem, own + e - begin, w->weights + j, w->x + j * w->width + e);
    for (int64_t e = begin; e < end; e++)
        mpfr_set(w->sum + e, own + e - begin, RN);
    release(own, end - begin, NULL);
}

/* The same, where x is a V that has scales or zero points. */
static void sum_coded_channels(const void *context, int64_t begin, int64_t end) {
    const weighted_sum *w = context;
    NUMBER(x);
    for (int64_t e = begin; e < end; e++) {
        for (int64_t j = 0; j < w->y->keys; j++) {
            if (!w->y->kept[j])
                continue;
            decode(w->y, AC_V, j, e, x);
            mpfr_fma(w->sum + e, w->weights + j, x, w->sum + e, RN);
        }
    }
}

/* O = sum over kept j of drop(P_j) V_j */
static void forward(query *y) {
    const ac_case *c = y->problem->c;
    y->p = zeros(c->skv + 1);
    y->p_sink = y->p + c->skv;
    y->o = zeros(c->dv);
    y->lse = zeros(1);
    y->kept = g_new(bool, (size_t)c->skv + 1);
    softmax(y);
    mpfr_ptr weights = zeros(c->skv);
    for (int64_t j = 0; j < c->skv; j++) {
        if (!y->kept[j])
            continue;
        drop(y, j, weights + j, y->p + j);
        mpfr_mul_d(weights + j, weights + j, y->v_descale, RN);
        mpfr_div_d(weights + j, weights + j, y->o_descale, RN);
    }
    spread(y, is_coded(y) ? sum_coded_channels : sum_channels,
           &(weighted_sum){y, y->o, weights, y->v, c->dv}, c->dv);
    release(weights, c->skv, NULL);
}

/* delta = dO . O */
static void add_delta(const query *y, mpfr_ptr delta) {
    for (int64_t e = 0; e < y->problem->c->dv; e++)
        add_product(y->problem, delta, y->o + e, entry(y, AC_DO, e));
}

static void add_entry(const query *y, mpfr_ptr gradient, ac_tensor_id tensor, int64_t j,
                      mpfr_srcptr x) {
    if (!gradient)
        return;
    mpfr_ptr sum = gradient + broadcast(y->problem->c, tensor, y->b, y->h, y->i, j);
    mpfr_add(sum, sum, x, RN);
}

/* From the gradient of a logit to that of q . k: times scale * sech^2(s / c). */
static void through_cap_and_scale(const query *y, int64_t j, mpfr_ptr ds) {
    const ac_case *c = y->problem->c;
    if (c->softcap) {
        NUMBER(x);
        scaled_score(y, j, x);
        mpfr_div_d(x, x, c->softcap, RN);
        mpfr_sech(x, x, RN);
        mpfr_sqr(x, x, RN);
        mpfr_mul(ds, ds, x, RN);
    }
    mpfr_mul_d(ds, ds, c->scale, RN);
}

typedef struct {
    const query *y;
    const totals *sums;
    mpfr_ptr delta, ds, g;
} gradients;

/* dS_j = P_j (drop(dO . V_j) - delta) is the gradient of a logit, and so of its bias. With G_j that
 * of q . k: dK_j += G_j Q, and dV_j += drop(P_j) dO. */
static void key_gradients(const void *context, int64_t begin, int64_t end) {
    const gradients *of = context;
    const query *y = of->y;
    const problem *pr = y->problem;
    const ac_case *c = pr->c;
    const float *dout = entry(y, AC_DO, 0);
    NUMBER(x);
    for (int64_t j = begin; j < end; j++) {
        if (!y->kept[j])
            continue;
        dot(pr, x, dout, y->v + j * c->dv, c->dv);
        drop(y, j, x, x);
        mpfr_sub(x, x, of->delta, RN);
        mpfr_mul(of->ds + j, x, y->p + j, RN);
        mpfr_set(of->g + j, of->ds + j, RN);
        through_cap_and_scale(y, j, of->g + j);
        for (int64_t e = 0; of->sums->dk && e < c->d; e++)
            add_product(pr, of->sums->dk + j * c->d + e, of->g + j, y->q + e);
        drop(y, j, x, y->p + j);
        for (int64_t e = 0; of->sums->dv && e < c->dv; e++)
            add_product(pr, of->sums->dv + j * c->dv + e, x, dout + e);
    }
}

/* dQ = sum of G_j K_j, and dSink -= P_sink delta. The derivative of LSE by a logit is its P, so
 * dLSE is taken out of delta. */
static void backward(const query *y, double *dq_out, const totals *sums) {
    const ac_case *c = y->problem->c;
    NUMBER(delta);
    mpfr_set_zero(delta, 1);
    add_delta(y, delta);
    mpfr_sub_d(delta, delta, optional(y->problem, AC_DLSE, y->b, y->h, y->i, 0, 0), RN);
    const gradients of = {y, sums, delta, zeros(c->skv), zeros(c->skv)};
    spread(y, key_gradients, &of, c->skv);
    for (int64_t j = 0; j < c->skv; j++) {
        add_entry(y, sums->dbias, AC_DBIAS, j, of.ds + j);
        add_entry(y, sums->dprebias, AC_DPREBIAS, j, of.g + j);
    }
    mpfr_ptr dq = zeros(c->d);
    spread(y, sum_channels, &(weighted_sum){y, dq, of.g, y->k, c->d}, c->d);
    mpfr_mul(delta, y->p_sink, delta, RN);
    mpfr_neg(delta, delta, RN);
    add_entry(y, sums->dsink, AC_DSINK, 0, delta);
    release(dq, c->d, dq_out);
    release(of.ds, c->skv, NULL);
    release(of.g, c->skv, NULL);
}

static void finish(query *y, double *o, double *lse) {
    release(y->p, y->problem->c->skv + 1, NULL);
    release(y->o, y->problem->c->dv, o);
    release(y->lse, 1, lse);
    g_free(y->kept);
}

static int64_t count_of(const ac_case *c, ac_tensor_id tensor) {
    return ac_tensor_present(c, tensor) ? (int64_t)ac_tensor_elements(c, tensor) : 0;
}

void ac_mpfr_attend(const ac_inputs *inputs, double *const *values) {
    const problem pr = {&inputs->c, &inputs->tensors, .inputs = inputs};
    const ac_case *c = pr.c;
    mpfr_ptr all[AC_TENSOR_COUNT] = {0};
    AC_FOR_LISTED (tensor, AC_DK, AC_DV, AC_DBIAS, AC_DPREBIAS, AC_DSINK)
        all[tensor] = zeros(count_of(c, tensor));
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++) {
        query y = query_at(&pr, row);
        forward(&y);
        if (c->grad)
            backward(&y, values[AC_DQ] + row * c->d,
                     &(totals){all[AC_DK] + (y.k - pr.tensors->at[AC_K]),
                               all[AC_DV] + (y.v - pr.tensors->at[AC_V]), all[AC_DBIAS],
                               all[AC_DPREBIAS], all[AC_DSINK]});
        finish(&y, values[AC_O] + row * c->dv, values[AC_LSE] + row);
    }
    AC_FOR_LISTED (tensor, AC_DK, AC_DV, AC_DBIAS, AC_DPREBIAS, AC_DSINK)
        release(all[tensor], count_of(c, tensor), values[tensor]);
    mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE);
}

void ac_mpfr_attend_row(const ac_inputs *inputs, int64_t row, double *o, double *lse, double *dq) {
    const problem pr = {&inputs->c, &inputs->tensors, .inputs = inputs};
    query y = query_at(&pr, row);
    forward(&y);
    if (pr.c->grad)
        backward(&y, dq, &(totals){0});
    finish(&y, o, lse);
    mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE);
}

int64_t ac_mpfr_row_cost(const ac_inputs *inputs, int64_t row) {
    const problem pr = {&inputs->c, &inputs->tensors, .inputs = inputs};
    const query y = query_at(&pr, row);
    int64_t kept = 0;
    for (int64_t j = 0; j < pr.c->skv; j++)
        kept += keeps(&y, j);
    return kept * (pr.c->d + pr.c->dv) * (pr.c->grad ? 2 : 1);
}

static void loss(const problem *pr, mpfr_ptr sum) {
    mpfr_set_zero(sum, 1);
    for (int64_t row = 0; row < pr->c->b * pr->c->hq * pr->c->sq; row++) {
        query y = query_at(pr, row);
        forward(&y);
        add_delta(&y, sum);
        if (pr->c->dlse && mpfr_number_p(y.lse))
            add_product(pr, sum, y.lse, entry(&y, AC_DLSE, 0));
        finish(&y, NULL, NULL);
    }
}

double ac_mpfr_finite_difference(const ac_inputs *inputs, ac_tensor_id tensor, size_t position) {
    const double step = 0x1p-44;
    problem pr = {&inputs->c, &inputs->tensors, inputs, inputs->tensors.at[tensor] + position,
                  step};
    NUMBER(above);
    NUMBER(below);
    loss(&pr, above);
    pr.nudge = -step;
    loss(&pr, below);
    mpfr_sub(above, above, below, RN);
    mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE);
    return mpfr_get_d(above, RN) / (2 * step);
}
