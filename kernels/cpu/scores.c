/* From Q and K to a tile of masked logits, for both passes. */
#include "cpu.h"

cpu_span cpu_keys(const cpu_head *head, int64_t i) {
    const ac_problem *p = head->problem;
    const int64_t position = i + head->diagonal;
    cpu_span span = {0, head->skv};
    if (p->causal)
        span.end = cpu_min(span.end, position + 1);
    if (p->window_right >= 0)
        span.end = cpu_min(span.end, position + p->window_right + 1);
    if (p->window_left >= 0)
        span.begin = cpu_max(span.begin, position - p->window_left);
    return span;
}

cpu_span cpu_tile_keys(const cpu_head *head, const cpu_tile *tile) {
    cpu_span all = {head->skv, 0};
    for (int64_t r = 0; r < tile->rows; r++) {
        const cpu_span span = head->cpu->stages.keys(head, tile->i + r);
        all = (cpu_span){cpu_min(all.begin, span.begin), cpu_max(all.end, span.end)};
    }
    all.begin -= all.begin % head->cpu->options.tile_k;
    return all;
}

void cpu_score(const cpu_head *head, cpu_tile *tile) {
    const int64_t d = head->problem->d;
    cpu_multiply(head, CPU_TRANSPOSE_B, tile->rows, tile->cols, d, head->scaled_q + tile->i * d,
                 head->k + tile->j * d, 0, tile->s);
    const float factor = head->cpu->options.prescale ? 1 : head->scale * head->base;
    for (int64_t n = 0; n < tile->rows * tile->cols; n++)
        tile->s[n] *= factor;
}

void cpu_mask(const cpu_head *head, cpu_tile *tile) {
    for (int64_t r = 0; r < tile->rows; r++) {
        const cpu_span span = head->cpu->stages.keys(head, tile->i + r);
        for (int64_t x = 0; x < tile->cols; x++)
            if (tile->j + x < span.begin || tile->j + x >= span.end)
                tile->s[r * tile->cols + x] = -INFINITY;
    }
}
