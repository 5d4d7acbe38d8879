#include "cpu.h"

void cpu_rescale(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    const int64_t dv = head->problem->dv;
    for (int64_t r = 0; r < tile->rows; r++) {
        float top = running->top[r];
        for (int64_t n = r * tile->cols; n < (r + 1) * tile->cols; n++)
            top = tile->s[n] > top ? tile->s[n] : top;
        /* Deferring lets P reach 2^8 before the sums are rescaled. */
        if (top <= running->top[r] + (head->cpu->options.defer ? 8 * (float)M_LN2 * head->base : 0))
            continue;
        const float factor = cpu_exp(head, running->top[r] - top);
        running->top[r] = top;
        running->total[r] *= factor;
        for (int64_t n = r * dv; n < (r + 1) * dv; n++)
            running->sum[n] *= factor;
    }
}

void cpu_exponentiate(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    for (int64_t r = 0; r < tile->rows; r++) {
        float total = 0;
        for (int64_t n = r * tile->cols; n < (r + 1) * tile->cols; n++) {
            tile->s[n] = tile->s[n] == -INFINITY ? 0 : cpu_exp(head, tile->s[n] - running->top[r]);
            total += tile->s[n];
        }
        running->total[r] += total;
    }
}

void cpu_accumulate(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    const int64_t dv = head->problem->dv;
    head->cpu->stages.drop(head, tile, tile->s);
    for (int64_t n = 0; head->p_scale != 1 && n < tile->rows * tile->cols; n++)
        tile->s[n] *= head->p_scale;
    head->cpu->stages.round(head, tile->s, tile->rows * tile->cols);
    cpu_multiply(head, CPU_PLAIN, tile->rows, dv, tile->cols, tile->s, head->v + tile->j * dv, 1,
                 running->sum);
}

static float log_add(float a, float b) {
    return fmaxf(a, b) + log1pf(expf(-fabsf(a - b)));
}

void cpu_merge(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    const int64_t dv = head->problem->dv;
    const ac_dtype held =
        head->cpu->options.round_partials ? cpu_held_dtype(head->problem) : AC_FP32;
    const float factor = head->v_descale * head->keep_scale / head->p_scale;
    for (int64_t r = 0; r < tile->rows; r++) {
        if (running->total[r] == 0)
            continue;
        float *o = head->o + (tile->i + r) * dv, *lse = head->lse + tile->i + r;
        const float part = running->top[r] / head->base + logf(running->total[r]);
        const float merged = log_add(*lse, part);
        const float old_weight = expf(*lse - merged), new_weight = expf(part - merged);
        for (int64_t e = 0; e < dv; e++) {
            const float partial =
                ac_round(held, running->sum[r * dv + e] * factor / running->total[r]);
            o[e] = ac_round(held, o[e] * old_weight + partial * new_weight);
        }
        *lse = merged;
    }
}

void cpu_sink(const cpu_head *head) {
    const ac_problem *p = head->problem;
    for (int64_t i = 0; p->sink && i < head->sq; i++) {
        const float merged = log_add(head->lse[i], cpu_sink_logit(head));
        const float weight = expf(head->lse[i] - merged);
        for (int64_t n = i * p->dv; n < (i + 1) * p->dv; n++)
            head->o[n] *= weight;
        head->lse[i] = merged;
    }
}

static void attend_split(const cpu_head *head, cpu_tile *tile, cpu_running *running,
                         cpu_span keys) {
    const cpu_stages *stages = &head->cpu->stages;
    for (int64_t r = 0; r < tile->rows; r++) {
        running->top[r] = -INFINITY;
        running->total[r] = 0;
    }
    memset(running->sum, 0, (size_t)(tile->rows * head->problem->dv) * sizeof(float));
    for (tile->j = keys.begin; tile->j < keys.end; tile->j += head->cpu->options.tile_k) {
        tile->cols = cpu_min(head->cpu->options.tile_k, keys.end - tile->j);
        cpu_logits(head, tile);
        stages->rescale(head, tile, running);
        stages->exponentiate(head, tile, running);
        stages->accumulate(head, tile, running);
    }
    stages->merge(head, tile, running);
}

static void attend_head(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    const cpu_options *options = &head->cpu->options;
    memset(head->o, 0, (size_t)(head->sq * head->problem->dv) * sizeof(float));
    for (int64_t i = 0; i < head->sq; i++)
        head->lse[i] = -INFINITY;
    for (tile->i = 0; tile->i < head->sq; tile->i += options->tile_q) {
        tile->rows = cpu_min(options->tile_q, head->sq - tile->i);
        const cpu_span keys = cpu_tile_keys(head, tile);
        for (int64_t n = 0; n < options->splits; n++)
            attend_split(head, tile, running,
                         (cpu_span){cpu_max(keys.begin, head->skv * n / options->splits),
                                    cpu_min(keys.end, head->skv * (n + 1) / options->splits)});
    }
}

const char *cpu_forward(void *state, const ac_problem *problem) {
    if (problem->o_a) {
        cpu_merge_states(state, problem);
        return NULL;
    }
    cpu_view view;
    cpu_head head = {.cpu = state, .problem = cpu_view_of(&view, problem)};
    cpu_tile tile = {0};
    cpu_running running;
    cpu_lay_out(&head, &tile, &running);
    cpu_append_all(head);
    if (problem->features & AC_FEATURE_OWN_DROPOUT)
        cpu_draw_mask(problem);
    for (int64_t b = 0; b < problem->b; b++) {
        for (int64_t h = 0; h < problem->hq; h++) {
            cpu_begin_head(&head, b, h);
            attend_head(&head, &tile, &running);
            head.cpu->stages.sink(&head);
            head.cpu->stages.store(&head, head.o, h, head.sq, problem->o);
            head.cpu->stages.store(&head, head.lse, h, head.sq, problem->lse);
        }
    }
    return NULL;
}
