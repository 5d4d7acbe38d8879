#include "cpu.h"

void cpu_delta(const cpu_head *head) {
    const int64_t dv = head->problem->dv;
    for (int64_t i = 0; i < head->sq; i++) {
        head->delta[i] = 0;
        for (int64_t n = i * dv; n < (i + 1) * dv; n++)
            head->delta[i] += head->dout[n] * head->o[n];
    }
}

void cpu_differentiate(const cpu_head *head, cpu_tile *tile) {
    const int64_t dv = head->problem->dv;
    cpu_multiply(head, CPU_TRANSPOSE_B, tile->rows, tile->cols, dv, head->dout + tile->i * dv,
                 head->v + tile->j * dv, 0, tile->ds);
    for (int64_t r = 0; r < tile->rows; r++) {
        const float lse = head->lse[tile->i + r] * head->base, delta = head->delta[tile->i + r];
        for (int64_t n = r * tile->cols; n < (r + 1) * tile->cols; n++) {
            tile->s[n] = tile->s[n] == -INFINITY ? 0 : cpu_exp(head, tile->s[n] - lse);
            tile->ds[n] = tile->s[n] * (tile->ds[n] - delta);
        }
    }
}

void cpu_distribute(const cpu_head *head, cpu_tile *tile) {
    const int64_t d = head->problem->d, dv = head->problem->dv, rows = tile->rows,
                  cols = tile->cols;
    head->cpu->stages.round(head, tile->s, rows * cols);
    head->cpu->stages.round(head, tile->ds, rows * cols);
    cpu_multiply(head, CPU_TRANSPOSE_A, cols, dv, rows, tile->s, head->dout + tile->i * dv, 1,
                 head->dv + tile->j * dv);
    cpu_multiply(head, CPU_TRANSPOSE_A, cols, d, rows, tile->ds, head->q + tile->i * d, 1,
                 head->dk + tile->j * d);
    cpu_multiply(head, CPU_PLAIN, rows, d, cols, tile->ds, head->k + tile->j * d, 1,
                 head->dq + tile->i * d);
}

static void scale_all(float *x, int64_t count, float factor) {
    for (int64_t n = 0; n < count; n++)
        x[n] *= factor;
}

static void differentiate_head(const cpu_head *head, cpu_tile *tile) {
    const ac_problem *p = head->problem;
    const cpu_options *options = &head->cpu->options;
    const cpu_stages *stages = &head->cpu->stages;
    stages->load(head, p->o, head->h, head->sq, head->o);
    stages->load(head, p->dout, head->h, head->sq, head->dout);
    stages->load(head, p->lse, head->h, head->sq, head->lse);
    stages->delta(head);
    memset(head->dq, 0, (size_t)(head->sq * p->d) * sizeof(float));
    for (tile->i = 0; tile->i < head->sq; tile->i += options->tile_q) {
        tile->rows = cpu_min(options->tile_q, head->sq - tile->i);
        const cpu_span keys = cpu_tile_keys(head, tile);
        for (tile->j = keys.begin; tile->j < keys.end; tile->j += options->tile_k) {
            tile->cols = cpu_min(options->tile_k, keys.end - tile->j);
            stages->score(head, tile);
            stages->mask(head, tile);
            stages->differentiate(head, tile);
            stages->distribute(head, tile);
        }
    }
    scale_all(head->dq, head->sq * p->d, head->scale);
    stages->store(head, head->dq, head->h, head->sq, p->dq);
}

/* dK and dV are summed in fp32 over the query heads that share a KV head. */
static void differentiate_group(cpu_head *head, cpu_tile *tile, int64_t b, int64_t kv_head) {
    const ac_problem *p = head->problem;
    const int64_t group = p->hq / p->hkv;
    memset(head->dk, 0, (size_t)(p->skv * p->d) * sizeof(float));
    memset(head->dv, 0, (size_t)(p->skv * p->dv) * sizeof(float));
    for (int64_t h = kv_head * group; h < (kv_head + 1) * group; h++) {
        cpu_begin_head(head, b, h);
        differentiate_head(head, tile);
        if (head->cpu->options.round_partials) {
            cpu_round(head, head->dk, head->skv * p->d);
            cpu_round(head, head->dv, head->skv * p->dv);
        }
    }
    scale_all(head->dk, head->skv * p->d, head->scale);
    head->cpu->stages.store(head, head->dk, kv_head, head->skv, p->dk);
    head->cpu->stages.store(head, head->dv, kv_head, head->skv, p->dvalue);
}

const char *cpu_backward(void *state, const ac_problem *problem) {
    cpu_head head = {.cpu = state, .problem = problem, .backward = true};
    cpu_tile tile = {0};
    cpu_running unused;
    cpu_lay_out(&head, &tile, &unused);
    for (int64_t b = 0; b < problem->b; b++)
        for (int64_t kv_head = 0; kv_head < problem->hkv; kv_head++)
            differentiate_group(&head, &tile, b, kv_head);
    return NULL;
}
