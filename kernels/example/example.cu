/* Attention in fp32 with a thread for each query: a CUDA plugin to copy.
 *
 *     nvcc -O2 -std=c++17 -shared -Xcompiler -fPIC -I "$(attncheck --include-dir)" \
 *         example.cu -o mine.so
 *     attncheck run --kernel ./mine.so --suite smoke
 */
#include <attncheck/device.h>

/* The problem and its ac_tensors are in host memory, so they are passed by value. */
struct arguments {
    const float *q, *k, *v;
    float *o;
    int64_t queries, sq, skv, d;
    float scale;
    bool causal;
};

__global__ void attend(arguments a) {
    const int64_t row = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= a.queries)
        return;
    const int64_t i = row % a.sq, first_key = row / a.sq * a.skv;
    float *o = a.o + row * a.d, top = -INFINITY, total = 0;
    for (int64_t j = 0; j < a.skv && !(a.causal && j > i); j++) {
        const float *k = a.k + (first_key + j) * a.d, *v = a.v + (first_key + j) * a.d;
        float score = 0;
        for (int64_t e = 0; e < a.d; e++)
            score += a.q[row * a.d + e] * k[e];
        score *= a.scale;
        const float new_top = fmaxf(top, score), rescale = expf(top - new_top);
        const float weight = expf(score - new_top);
        for (int64_t e = 0; e < a.d; e++)
            o[e] = (j ? o[e] * rescale : 0) + weight * v[e];
        total = total * rescale + weight;
        top = new_top;
    }
    for (int64_t e = 0; e < a.d; e++)
        o[e] /= total;
}

static const char *forward(void *, const ac_problem *p) {
    const arguments a = {(float *)p->q->data,
                         (float *)p->k->data,
                         (float *)p->v->data,
                         (float *)p->o->data,
                         p->b * p->hq * p->sq,
                         p->sq,
                         p->skv,
                         p->d,
                         (float)p->scale,
                         p->causal != 0};
    ac_device_launch(attend, (unsigned)(a.queries + 63) / 64, 64, 0, a);
    return nullptr;
}

static const char *query(void *, const ac_problem *p, ac_plan *) {
    return p->q->dtype == AC_FP32 ? nullptr : "only fp32";
}

const ac_kernel *attncheck_kernel(void) {
    static ac_kernel table;
    table.size = sizeof table;
    table.name = "example";
    table.features = AC_FEATURE_CAUSAL;
    table.configure = ac_device_configure;
    table.open = ac_device_open;
    table.query = query;
    table.forward = forward;
    return &table;
}
