/* Getting one head into and out of the workspace. */
#include "cpu.h"

#include <cblas.h>

size_t cpu_lay_out(cpu_head *head, cpu_tile *tile, cpu_running *running) {
    const ac_problem *p = head->problem;
    const cpu_options *options = &head->cpu->options;
    const int64_t rows = cpu_min(options->tile_q, p->sq), cols = cpu_min(options->tile_k, p->skv);
    const struct {
        float **array;
        int64_t count;
    } arrays[] = {
        {&head->q, p->sq * p->d},    {&head->scaled_q, p->sq * p->d},
        {&head->k, p->skv * p->d},   {&head->v, p->skv * p->dv},
        {&head->o, p->sq * p->dv},   {&head->dout, p->sq * p->dv},
        {&head->lse, p->sq},         {&head->delta, p->sq},
        {&head->dq, p->sq * p->d},   {&head->dk, p->skv * p->d},
        {&head->dv, p->skv * p->dv}, {&tile->s, rows * cols},
        {&tile->ds, rows * cols},    {&running->top, rows},
        {&running->total, rows},     {&running->sum, rows * p->dv},
    };
    size_t used = 0;
    for (size_t n = 0; n < sizeof arrays / sizeof *arrays; n++) {
        *arrays[n].array = p->workspace ? (float *)p->workspace + used : NULL;
        used += (size_t)(arrays[n].count + 15) / 16 * 16;
    }
    return used * sizeof(float);
}

void cpu_locate(cpu_head *head) {
    const ac_problem *p = head->problem;
    head->kv_head = head->h / (p->hq / p->hkv);
    head->sq = p->sq;
    head->skv = p->skv;
    head->diagonal = p->diagonal;
    head->scale = (float)p->scale;
    head->base = head->cpu->options.exp2 ? (float)M_LOG2E : 1;
}

void cpu_load(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows, float *to) {
    const ac_tensor t = *from;
    for (int64_t s = 0; s < rows; s++)
        for (int64_t e = 0; e < t.shape[3]; e++)
            *to++ = ac_load(&t, head->b, h, s, e);
}

void cpu_store(const cpu_head *head, const float *from, int64_t h, int64_t rows,
               const ac_tensor *to) {
    const ac_tensor t = *to;
    for (int64_t s = 0; s < rows; s++)
        for (int64_t e = 0; e < t.shape[3]; e++)
            ac_store(&t, head->b, h, s, e, *from++);
}

void cpu_round(const cpu_head *head, float *x, int64_t count) {
    const ac_dtype dtype = head->problem->q->dtype;
    for (int64_t n = 0; n < count; n++)
        x[n] = ac_round(dtype, x[n]);
}

void cpu_begin_head(cpu_head *head, int64_t b, int64_t h) {
    const ac_problem *p = head->problem;
    const cpu_stages *stages = &head->cpu->stages;
    head->b = b;
    head->h = h;
    stages->locate(head);
    stages->load(head, p->q, h, head->sq, head->q);
    stages->load(head, p->k, head->kv_head, head->skv, head->k);
    stages->load(head, p->v, head->kv_head, head->skv, head->v);
    const float factor = head->cpu->options.prescale ? head->scale * head->base : 1;
    for (int64_t n = 0; n < head->sq * p->d; n++)
        head->scaled_q[n] = ac_round(p->q->dtype, head->q[n] * factor);
}

void cpu_multiply(const cpu_head *head, cpu_order order, int64_t m, int64_t n, int64_t k,
                  const float *a, const float *b, float beta, float *c) {
    (void)head;
    const bool flip_a = order == CPU_TRANSPOSE_A, flip_b = order == CPU_TRANSPOSE_B;
    cblas_sgemm(CblasRowMajor, flip_a ? CblasTrans : CblasNoTrans,
                flip_b ? CblasTrans : CblasNoTrans, (int)m, (int)n, (int)k, 1, a,
                (int)(flip_a ? m : k), b, (int)(flip_b ? k : n), beta, c, (int)n);
}
