#include "reference/multiprecision.h"

#include <mpfr.h>

#define PRECISION 128
#define RN MPFR_RNDN
#define NUMBER(name) MPFR_DECL_INIT(name, PRECISION)

typedef struct {
    const ac_case *c;
    const ac_tensors *tensors;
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
    const float *k, *v; /* of its KV head */
    double q_descale, k_descale, v_descale;
    mpfr_ptr p, p_sink, o, lse;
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
    mpfr_fma(sum, factor, x, sum, RN);
}

static void dot(const problem *pr, mpfr_ptr sum, const float *a, const float *b, int64_t count) {
    NUMBER(x);
    mpfr_set_zero(sum, 1);
    for (int64_t e = 0; e < count; e++) {
        load(pr, x, a + e);
        add_product(pr, sum, x, b + e);
    }
}

/* The position of [b, h, s, e] in a tensor whose axes of size 1 stand for every index. */
static int64_t broadcast(const ac_case *c, ac_slot slot, int64_t b, int64_t h, int64_t s,
                         int64_t e) {
    const ac_shape shape = ac_slot_shape(c, slot);
    const int64_t index[] = {b, h, s, e};
    int64_t at = 0;
    for (int axis = 0; axis < 4; axis++)
        at = at * shape.n[axis] + (shape.n[axis] == 1 ? 0 : index[axis]);
    return at;
}

static const float *address(const problem *pr, ac_slot slot, int64_t b, int64_t h, int64_t s,
                            int64_t e) {
    return pr->tensors->at[slot] + broadcast(pr->c, slot, b, h, s, e);
}

/* Entry j of this query's row, in a tensor that has one or broadcasts to it. */
static const float *entry(const query *y, ac_slot slot, int64_t j) {
    return address(y->problem, slot, y->b, y->h, y->i, j);
}

static query query_at(const problem *pr, int64_t row) {
    const ac_case *c = pr->c;
    const int64_t i = row % c->sq, h = row / c->sq % c->hq, b = row / c->sq / c->hq;
    const int64_t kv_head = h / (c->hq / c->hkv);
    const int64_t queries = c->qlens.count ? c->qlens.of[b] : c->sq;
    const int64_t keys = c->kvlens.count ? c->kvlens.of[b] : c->skv;
    return (query){
        .problem = pr,
        .b = b,
        .h = h,
        .i = i,
        .position = i + (c->align == AC_ALIGN_BR ? keys - queries : 0),
        .keys = keys,
        .padding = i >= queries,
        .q = address(pr, AC_Q, b, h, i, 0),

        .k = address(pr, AC_K, b, kv_head, 0, 0),
        .v = address(pr, AC_V, b, kv_head, 0, 0),
        .q_descale = c->descale ? *address(pr, AC_Q_DESCALE, b, kv_head, 0, 0) : 1,
        .k_descale = c->descale ? *address(pr, AC_K_DESCALE, b, kv_head, 0, 0) : 1,
        .v_descale = c->descale ? *address(pr, AC_V_DESCALE, b, kv_head, 0, 0) : 1,
    };
}

static bool keeps(const query *y, int64_t j) {
    const ac_case *c = y->problem->c;
    const int64_t p = y->position;
    if (y->padding || j >= y->keys)
        return false;
    if (c->causal && j > p)
        return false;
    if (c->window.left != -1 && j < p - c->window.left)
        return false;
    if (c->window.right != -1 && j > p + c->window.right)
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
    dot(y->problem, s, y->q, y->k + j * c->d, c->d);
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

/* P = exp(s - top) / total, over the kept keys and the sink, which is entry skv. Taking out the top
 * logit only keeps exp within MPFR's range. */
static void softmax(query *y) {
    const ac_case *c = y->problem->c;
    NUMBER(top);
    NUMBER(total);
    mpfr_set_inf(top, -1);
    mpfr_set_zero(total, 1);
    g_autofree bool *counts = g_new(bool, (size_t)c->skv + 1);
    for (int64_t j = 0; j <= c->skv; j++) {
        counts[j] = j < c->skv ? keeps(y, j) : c->sinks && !y->padding;
        if (!counts[j])
            continue;
        if (j < c->skv)
            logit(y, j, y->p + j);
        else
            load(y->problem, y->p_sink, entry(y, AC_SINK, 0));
        mpfr_max(top, top, y->p + j, RN);
    }
    for (int64_t j = 0; j <= c->skv; j++) {
        if (counts[j]) {
            mpfr_sub(y->p + j, y->p + j, top, RN);
            mpfr_exp(y->p + j, y->p + j, RN);
            mpfr_add(total, total, y->p + j, RN);
        }
    }
    for (int64_t j = 0; j <= c->skv; j++)
        if (counts[j])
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

/* O = sum over kept j of drop(P_j) V_j */
static void forward(query *y) {
    const ac_case *c = y->problem->c;
    NUMBER(weight);
    y->p = zeros(c->skv + 1);
    y->p_sink = y->p + c->skv;
    y->o = zeros(c->dv);
    y->lse = zeros(1);
    softmax(y);
    for (int64_t j = 0; j < c->skv; j++) {
        if (!keeps(y, j))
            continue;
        drop(y, j, weight, y->p + j);
        mpfr_mul_d(weight, weight, y->v_descale, RN);
        for (int64_t e = 0; e < c->dv; e++)
            add_product(y->problem, y->o + e, weight, y->v + j * c->dv + e);
    }
}

/* delta = dO . O */
static void add_delta(const query *y, mpfr_ptr delta) {
    for (int64_t e = 0; e < y->problem->c->dv; e++)
        add_product(y->problem, delta, y->o + e, entry(y, AC_DO, e));
}

static void add_entry(const query *y, mpfr_ptr tensor, ac_slot slot, int64_t j, mpfr_srcptr x) {
    if (!tensor)
        return;
    mpfr_ptr sum = tensor + broadcast(y->problem->c, slot, y->b, y->h, y->i, j);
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

/* dS_j = P_j (drop(dO . V_j) - delta) is the gradient of a logit, and so of its bias. With G_j that
 * of q . k: dQ = sum of G_j K_j, dK_j += G_j Q, dV_j += drop(P_j) dO, and dSink -= P_sink delta. */
static void backward(const query *y, double *dq_out, const totals *sums) {
    const problem *pr = y->problem;
    const ac_case *c = pr->c;
    const float *dout = entry(y, AC_DO, 0);
    mpfr_ptr dq = zeros(c->d);
    NUMBER(delta);
    NUMBER(x);
    mpfr_set_zero(delta, 1);
    add_delta(y, delta);
    for (int64_t j = 0; j < c->skv; j++) {
        if (!keeps(y, j))
            continue;
        dot(pr, x, dout, y->v + j * c->dv, c->dv);
        drop(y, j, x, x);
        mpfr_sub(x, x, delta, RN);
        mpfr_mul(x, x, y->p + j, RN);
        add_entry(y, sums->dbias, AC_DBIAS, j, x);
        through_cap_and_scale(y, j, x);
        add_entry(y, sums->dprebias, AC_DPREBIAS, j, x);
        for (int64_t e = 0; e < c->d; e++)
            add_product(pr, dq + e, x, y->k + j * c->d + e);
        for (int64_t e = 0; sums->dk && e < c->d; e++)
            add_product(pr, sums->dk + j * c->d + e, x, y->q + e);
        drop(y, j, x, y->p + j);
        for (int64_t e = 0; sums->dv && e < c->dv; e++)
            add_product(pr, sums->dv + j * c->dv + e, x, dout + e);
    }
    mpfr_mul(x, y->p_sink, delta, RN);
    mpfr_neg(x, x, RN);
    add_entry(y, sums->dsink, AC_DSINK, 0, x);
    release(dq, c->d, dq_out);
}

static void finish(query *y, double *o, double *lse) {
    release(y->p, y->problem->c->skv + 1, NULL);
    release(y->o, y->problem->c->dv, o);
    release(y->lse, 1, lse);
}

static int64_t count_of(const ac_case *c, ac_slot slot) {
    return ac_slot_present(c, slot) ? (int64_t)ac_slot_count(c, slot) : 0;
}

void ac_mpfr_attend(const ac_inputs *inputs, double *const *values) {
    const problem pr = {.c = &inputs->c, .tensors = &inputs->tensors};
    const ac_case *c = pr.c;
    mpfr_ptr all[AC_SLOT_COUNT] = {0};
    for (ac_slot slot = AC_DK; slot < AC_SLOT_COUNT; slot++)
        all[slot] = zeros(count_of(c, slot));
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
    for (ac_slot slot = AC_DK; slot < AC_SLOT_COUNT; slot++)
        release(all[slot], count_of(c, slot), values[slot]);
    mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE);
}

void ac_mpfr_attend_row(const ac_inputs *inputs, int64_t row, double *o, double *lse, double *dq) {
    const problem pr = {.c = &inputs->c, .tensors = &inputs->tensors};
    query y = query_at(&pr, row);
    forward(&y);
    if (pr.c->grad)
        backward(&y, dq, &(totals){0});
    finish(&y, o, lse);
    mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE);
}

int64_t ac_mpfr_row_cost(const ac_inputs *inputs, int64_t row) {
    const problem pr = {.c = &inputs->c, .tensors = &inputs->tensors};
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
        finish(&y, NULL, NULL);
    }
}

double ac_mpfr_finite_difference(const ac_inputs *inputs, ac_slot slot, size_t position) {
    const double step = 0x1p-44;
    problem pr = {&inputs->c, &inputs->tensors, inputs->tensors.at[slot] + position, step};
    NUMBER(above);
    NUMBER(below);
    loss(&pr, above);
    pr.nudge = -step;
    loss(&pr, below);
    mpfr_sub(above, above, below, RN);
    mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE);
    return mpfr_get_d(above, RN) / (2 * step);
}
