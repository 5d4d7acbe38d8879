#include "reference/multiprecision.h"

#include "base/parallel.h"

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
    int64_t i;
    const float *q, *dout;
    const float *k, *v; /* of its KV head */
    mpfr_ptr p, o, lse;
} query;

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
    if (element == pr->nudged)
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

static query query_at(const problem *pr, int64_t row) {
    const ac_case *c = pr->c;
    const int64_t i = row % c->sq, h = row / c->sq % c->hq, b = row / c->sq / c->hq;
    const int64_t kv_head = b * c->hkv + h / (c->hq / c->hkv);
    return (query){
        .problem = pr,
        .i = i,
        .q = pr->tensors->at[AC_Q] + row * c->d,
        .dout = c->grad ? pr->tensors->at[AC_DO] + row * c->dv : NULL,
        .k = pr->tensors->at[AC_K] + kv_head * c->skv * c->d,
        .v = pr->tensors->at[AC_V] + kv_head * c->skv * c->dv,
    };
}

static bool keeps(const query *y, int64_t j) {
    const ac_case *c = y->problem->c;
    const int64_t p = y->i + (c->align == AC_ALIGN_BR ? c->skv - c->sq : 0);
    if (c->causal && j > p)
        return false;
    if (c->window.left != -1 && j < p - c->window.left)
        return false;
    return c->window.right == -1 || j <= p + c->window.right;
}

static void score(const query *y, int64_t j, mpfr_ptr s) {
    const ac_case *c = y->problem->c;
    dot(y->problem, s, y->q, y->k + j * c->d, c->d);
    mpfr_mul_d(s, s, c->scale, RN);
}

/* P = exp(s - top) / total. Taking out the top score only keeps exp within MPFR's range. */
static void softmax(query *y) {
    const int64_t skv = y->problem->c->skv;
    NUMBER(top);
    NUMBER(total);
    mpfr_set_inf(top, -1);
    mpfr_set_zero(total, 1);
    for (int64_t j = 0; j < skv; j++) {
        if (keeps(y, j)) {
            score(y, j, y->p + j);
            mpfr_max(top, top, y->p + j, RN);
        }
    }
    for (int64_t j = 0; j < skv; j++) {
        if (keeps(y, j)) {
            mpfr_sub(y->p + j, y->p + j, top, RN);
            mpfr_exp(y->p + j, y->p + j, RN);
            mpfr_add(total, total, y->p + j, RN);
        }
    }
    for (int64_t j = 0; j < skv; j++)
        if (keeps(y, j))
            mpfr_div(y->p + j, y->p + j, total, RN);
    mpfr_log(y->lse, total, RN);
    mpfr_add(y->lse, y->lse, top, RN);
}

/* O = sum over kept j of P_j V_j */
static void forward(query *y) {
    const ac_case *c = y->problem->c;
    y->p = zeros(c->skv);
    y->o = zeros(c->dv);
    y->lse = zeros(1);
    softmax(y);
    for (int64_t j = 0; j < c->skv; j++)
        if (keeps(y, j))
            for (int64_t e = 0; e < c->dv; e++)
                add_product(y->problem, y->o + e, y->p + j, y->v + j * c->dv + e);
}

/* delta = dO . O */
static void add_delta(const query *y, mpfr_ptr delta) {
    for (int64_t e = 0; e < y->problem->c->dv; e++)
        add_product(y->problem, delta, y->o + e, y->dout + e);
}

/* With dS_j = scale P_j (dO . V_j - delta): dQ = sum of dS_j K_j, dK_j += dS_j Q, dV_j += P_j dO.
 */
static void backward(const query *y, double *dq_out, mpfr_ptr dk, mpfr_ptr dv) {
    const problem *pr = y->problem;
    const ac_case *c = pr->c;
    mpfr_ptr dq = zeros(c->d);
    NUMBER(delta);
    NUMBER(ds);
    mpfr_set_zero(delta, 1);
    add_delta(y, delta);
    for (int64_t j = 0; j < c->skv; j++) {
        if (!keeps(y, j))
            continue;
        dot(pr, ds, y->dout, y->v + j * c->dv, c->dv);
        mpfr_sub(ds, ds, delta, RN);
        mpfr_mul(ds, ds, y->p + j, RN);
        mpfr_mul_d(ds, ds, c->scale, RN);
        for (int64_t e = 0; e < c->d; e++)
            add_product(pr, dq + e, ds, y->k + j * c->d + e);
        for (int64_t e = 0; dk && e < c->d; e++)
            add_product(pr, dk + j * c->d + e, ds, y->q + e);
        for (int64_t e = 0; dv && e < c->dv; e++)
            add_product(pr, dv + j * c->dv + e, y->p + j, y->dout + e);
    }
    release(dq, c->d, dq_out);
}

static void finish(query *y, double *o, double *lse) {
    release(y->p, y->problem->c->skv, NULL);
    release(y->o, y->problem->c->dv, o);
    release(y->lse, 1, lse);
}

typedef struct {
    problem problem;
    double *const *values;
} whole_job;

static void attend_kv_head(void *context, int64_t kv_head) {
    const whole_job *job = context;
    const ac_case *c = job->problem.c;
    double *const *out = job->values;
    const int64_t rows = c->hq / c->hkv * c->sq, k_size = c->skv * c->d, v_size = c->skv * c->dv;
    mpfr_ptr dk = c->grad ? zeros(k_size) : NULL, dv = c->grad ? zeros(v_size) : NULL;
    for (int64_t row = kv_head * rows; row < (kv_head + 1) * rows; row++) {
        query y = query_at(&job->problem, row);
        forward(&y);
        if (c->grad)
            backward(&y, out[AC_DQ] + row * c->d, dk, dv);
        finish(&y, out[AC_O] + row * c->dv, out[AC_LSE] + row);
    }
    if (c->grad) {
        release(dk, k_size, out[AC_DK] + kv_head * k_size);
        release(dv, v_size, out[AC_DV] + kv_head * v_size);
    }
    mpfr_free_cache2(MPFR_FREE_LOCAL_CACHE);
}

void ac_mpfr_attend(const ac_inputs *inputs, double *const *values) {
    whole_job job = {{.c = &inputs->c, .tensors = &inputs->tensors}, values};
    ac_parallel_for(inputs->c.b * inputs->c.hkv, attend_kv_head, &job);
}

void ac_mpfr_attend_row(const ac_inputs *inputs, int64_t row, double *o, double *lse, double *dq) {
    const problem pr = {.c = &inputs->c, .tensors = &inputs->tensors};
    query y = query_at(&pr, row);
    forward(&y);
    if (pr.c->grad)
        backward(&y, dq, NULL, NULL);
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
