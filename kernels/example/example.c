/* Attention as a plain loop: a plugin to copy. Put your own kernel in forward() and backward().
 *
 *     cc -O2 -shared -fPIC -I "$(attncheck --include-dir)" example.c -o mine.so -lm
 *     attncheck run --kernel ./mine.so --suite smoke
 */
#include <attncheck/kernel.h>

/* Query i of head h in batch entry b, and the KV head that it reads. */
typedef struct {
    int64_t b, h, i, kv;
} row;

static int keeps(const ac_problem *p, int64_t i, int64_t j) {
    const int64_t ahead = j - (i + p->diagonal);
    return (!p->causal || ahead <= 0) && (p->window_left < 0 || -ahead <= p->window_left) &&
           (p->window_right < 0 || ahead <= p->window_right);
}

/* Row i of a per-query tensor times row j of a per-key one. */
static float dot(const ac_tensor *x, const ac_tensor *y, row r, int64_t j) {
    float sum = 0;
    for (int64_t e = 0; e < x->shape[3]; e++)
        sum += ac_load(x, r.b, r.h, r.i, e) * ac_load(y, r.b, r.kv, j, e);
    return sum;
}

static void add_row(float *sum, float weight, const ac_tensor *x, int64_t b, int64_t h, int64_t s) {
    for (int64_t e = 0; e < x->shape[3]; e++)
        sum[e] += weight * ac_load(x, b, h, s, e);
}

static void store_row(const ac_tensor *x, int64_t b, int64_t h, int64_t s, const float *sum,
                      float factor) {
    for (int64_t e = 0; e < x->shape[3]; e++)
        ac_store(x, b, h, s, e, sum[e] * factor);
}

static void forward_row(const ac_problem *p, row r) {
    float *score = (float *)p->workspace, *o = score + p->skv, top = -INFINITY, total = 0;
    for (int64_t j = 0; j < p->skv; j++) {
        score[j] = keeps(p, r.i, j) ? (float)p->scale * dot(p->q, p->k, r, j) : -INFINITY;
        top = fmaxf(top, score[j]);
    }
    memset(o, 0, (size_t)p->dv * sizeof *o);
    for (int64_t j = 0; j < p->skv; j++) {
        if (score[j] == -INFINITY)
            continue;
        const float weight = expf(score[j] - top);
        total += weight;
        add_row(o, weight, p->v, r.b, r.kv, j);
    }
    store_row(p->o, r.b, r.h, r.i, o, total > 0 ? 1 / total : 0);
    ac_store(p->lse, r.b, r.h, r.i, 0, top + logf(total));
}

static const char *forward(void *state, const ac_problem *p) {
    (void)state;
    for (int64_t b = 0; b < p->b; b++)
        for (int64_t h = 0; h < p->hq; h++)
            for (int64_t i = 0; i < p->sq; i++)
                forward_row(p, (row){b, h, i, h / (p->hq / p->hkv)});
    return NULL;
}

static void backward_row(const ac_problem *p, row r, float *dq, float *dk, float *dv) {
    const float scale = (float)p->scale, lse = ac_load(p->lse, r.b, r.h, r.i, 0);
    const float delta = dot(p->dout, p->o, (row){r.b, r.h, r.i, r.h}, r.i);
    memset(dq, 0, (size_t)p->d * sizeof *dq);
    for (int64_t j = 0; j < p->skv; j++) {
        if (!keeps(p, r.i, j))
            continue;
        const float weight = expf(scale * dot(p->q, p->k, r, j) - lse);
        const float ds = weight * (dot(p->dout, p->v, r, j) - delta);
        add_row(dq, ds, p->k, r.b, r.kv, j);
        add_row(dk + j * p->d, ds, p->q, r.b, r.h, r.i);
        add_row(dv + j * p->dv, weight, p->dout, r.b, r.h, r.i);
    }
    store_row(p->dq, r.b, r.h, r.i, dq, scale);
}

static const char *backward(void *state, const ac_problem *p) {
    (void)state;
    const int64_t group = p->hq / p->hkv;
    float *dq = (float *)p->workspace, *dk = dq + p->d, *dv = dk + p->skv * p->d;
    for (int64_t b = 0; b < p->b; b++) {
        for (int64_t kv = 0; kv < p->hkv; kv++) {
            memset(dk, 0, (size_t)(p->skv * (p->d + p->dv)) * sizeof *dk);
            for (int64_t h = kv * group; h < (kv + 1) * group; h++)
                for (int64_t i = 0; i < p->sq; i++)
                    backward_row(p, (row){b, h, i, kv}, dq, dk, dv);
            for (int64_t j = 0; j < p->skv; j++) {
                store_row(p->dk, b, kv, j, dk + j * p->d, (float)p->scale);
                store_row(p->dvalue, b, kv, j, dv + j * p->dv, 1);
            }
        }
    }
    return NULL;
}

/* To decline a problem, return the reason, as in: if (p->d > 256) return "d is over 256"; */
static const char *query(void *state, const ac_problem *p, ac_plan *plan) {
    (void)state;
    plan->workspace_bytes = (size_t)((p->skv + 1) * (p->d + p->dv)) * sizeof(float);
    /* This loop rounds only its outputs. A kernel that rounds P to 16 bits is AC_CLASS_FLASH. */
    plan->forward_class = plan->backward_class = AC_CLASS_EXACT;
    return NULL;
}

const ac_kernel *attncheck_kernel(void) {
    static const ac_kernel kernel = {
        .size = sizeof kernel,
        .name = "example",
        .version = "1",
        .device = "CPU",
        .features = AC_FEATURE_CAUSAL | AC_FEATURE_WINDOW | AC_FEATURE_DIAGONAL | AC_FEATURE_GQA |
                    AC_FEATURE_DV | AC_FEATURE_STRIDES | AC_FEATURE_SUPPLIED,
        .deterministic = 1,
        .lse_base = AC_LSE_NATURAL,
        .empty_lse = -INFINITY,
        .query = query,
        .forward = forward,
        .backward = backward,
    };
    return &kernel;
}
