#include "cpu.h"

void cpu_delta(const cpu_head *head) {
    const int64_t dv = head->problem->dv;
    for (int64_t i = 0; i < head->sq; i++) {
        head->delta[i] = 0;
        for (int64_t n = i * dv; n < (i + 1) * dv; n++)
            head->delta[i] += head->dout[n] * head->o[n];
    }
}

void cpu_dlse(const cpu_head *head) {
    const ac_tensor *dlse = head->problem->dlse;
    for (int64_t i = 0; dlse && i < head->sq; i++) {
        const cpu_place at = head->cpu->stages.place(head, dlse, i);
        head->delta[i] -= ac_load(dlse, at.b, head->h, at.s, 0);
    }
}

void cpu_differentiate(const cpu_head *head, cpu_tile *tile) {
    const int64_t dv = head->problem->dv;
    cpu_multiply(head, CPU_TRANSPOSE_B, tile->rows, tile->cols, dv, head->dout + tile->i * dv,
                 head->v + tile->j * dv, 0, tile->ds);
    if (cpu_is_eager(head))
        cpu_round_to_input(head, tile->ds, tile->rows * tile->cols);
    head->cpu->stages.drop(head, tile, tile->ds);
    for (int64_t r = 0; r < tile->rows; r++) {
        const float lse = head->lse[tile->i + r] * head->base, delta = head->delta[tile->i + r];
        for (int64_t n = r * tile->cols; n < (r + 1) * tile->cols; n++) {
            tile->s[n] = tile->s[n] == -INFINITY ? 0 : cpu_exp(head, tile->s[n] - lse);
            tile->ds[n] = tile->s[n] * (tile->ds[n] * head->keep_scale - delta);
        }
    }
}

/* `sums` is laid out as the gradient is, whose broadcast axes have stride 0. */
static void add_to_bias(const cpu_head *head, const cpu_tile *tile, const ac_tensor *gradient,
                        float factor, float *sums) {
    for (int64_t r = 0; gradient && r < tile->rows; r++)
        for (int64_t x = 0; x < tile->cols; x++)
            sums[ac_offset(gradient, head->b, head->h, tile->i + r, tile->j + x)] +=
                factor * tile->ds[r * tile->cols + x];
}

void cpu_unwind(const cpu_head *head, cpu_tile *tile) {
    const ac_problem *p = head->problem;
    add_to_bias(head, tile, p->dbias, 1, head->dbias);
    for (int64_t n = 0; p->softcap > 0 && n < tile->rows * tile->cols; n++)
        tile->ds[n] *= tile->slope[n];
    add_to_bias(head, tile, p->dprebias, head->scale, head->dprebias);
}

void cpu_distribute(const cpu_head *head, cpu_tile *tile) {
    const int64_t d = head->problem->d, dv = head->problem->dv, rows = tile->rows,
                  cols = tile->cols;
    head->cpu->stages.drop(head, tile, tile->s);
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
    stages->dlse(head);
    cpu_narrow(head, head->dout, head->sq * p->dv);
    for (int64_t i = 0; p->sink && i < head->sq; i++)
        head->dsink[head->h] -= expf(cpu_sink_logit(head) - head->lse[i]) * head->delta[i];
    memset(head->dq, 0, (size_t)(head->sq * p->d) * sizeof(float));
    for (tile->i = 0; tile->i < head->sq; tile->i += options->tile_q) {
        tile->rows = cpu_min(options->tile_q, head->sq - tile->i);
        const cpu_span keys = cpu_tile_keys(head, tile);
        for (tile->j = keys.begin; tile->j < keys.end; tile->j += options->tile_k) {
            tile->cols = cpu_min(options->tile_k, keys.end - tile->j);
            cpu_logits(head, tile);
            stages->differentiate(head, tile);
            stages->unwind(head, tile);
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
            cpu_round_to_input(head, head->dk, head->skv * p->d);
            cpu_round_to_input(head, head->dv, head->skv * p->dv);
        }
    }
    scale_all(head->dk, head->skv * p->d, head->scale);
    scale_all(head->dv, head->skv * p->dv, head->keep_scale);
    head->cpu->stages.store(head, head->dk, kv_head, head->skv, p->dk);
    head->cpu->stages.store(head, head->dv, kv_head, head->skv, p->dvalue);
}

void cpu_store_whole(const float *sums, const ac_tensor *to) {
    if (!to)
        return;
    const ac_tensor flat = {.data = to->data, .dtype = to->dtype, .strides = {0, 0, 0, 1}};
    for (int64_t n = 0; n < cpu_count(to); n++)
        ac_store(&flat, 0, 0, 0, n, sums[n]);
}

const char *cpu_backward(void *state, const ac_problem *problem) {
    cpu_view view;
    cpu_head head = {.cpu = state, .problem = cpu_view_of(&view, problem), .backward = true};
    cpu_tile tile = {0};
    cpu_running unused;
    cpu_lay_out(&head, &tile, &unused);
    memset(head.dbias, 0, (size_t)cpu_count(problem->dbias) * sizeof(float));
    memset(head.dprebias, 0, (size_t)cpu_count(problem->dprebias) * sizeof(float));
    memset(head.dsink, 0, (size_t)problem->hq * sizeof(float));
    for (int64_t b = 0; b < problem->b; b++)
        for (int64_t kv_head = 0; kv_head < problem->hkv; kv_head++)
            differentiate_group(&head, &tile, b, kv_head);
    cpu_store_whole(head.dbias, problem->dbias);
    cpu_store_whole(head.dprebias, problem->dprebias);
    cpu_store_whole(head.dsink, problem->dsink);
    return NULL;
}
