/* From Q and K to a tile of masked logits, for both passes. */
#include "cpu.h"

const uint64_t cpu_score_features =
    AC_FEATURE_CAUSAL | AC_FEATURE_WINDOW | AC_FEATURE_DIAGONAL | AC_FEATURE_SEGMENTS |
    AC_FEATURE_CHUNK | AC_FEATURE_MASK | AC_FEATURE_BIAS | AC_FEATURE_PREBIAS | AC_FEATURE_ALIBI |
    AC_FEATURE_SOFTCAP | AC_FEATURE_POSITIONS | AC_FEATURE_NEGATIVE_WINDOW;

static int64_t position_of(const cpu_head *head, const ac_tensor *positions, int64_t row) {
    return positions ? ac_load_int(positions, head->b, 0, row, 0) : row;
}

/* The first key that is at the position or after it. */
static int64_t first_key_from(const cpu_head *head, int64_t position) {
    int64_t low = 0, high = head->skv;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (position_of(head, head->problem->kv_positions, middle) < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

cpu_span cpu_keys(const cpu_head *head, int64_t i) {
    const ac_problem *p = head->problem;
    const int64_t position = position_of(head, p->q_positions, i) + head->diagonal;
    cpu_span span = {0, p->kv_positions ? INT64_MAX : head->skv};
    if (p->causal)
        span.end = cpu_min(span.end, position + 1);
    if (p->window_right != -1)
        span.end = cpu_min(span.end, position + p->window_right + 1);
    if (p->window_left != -1)
        span.begin = cpu_max(span.begin, position - p->window_left);
    if (p->chunk) {
        const int64_t first = position - (position % p->chunk + p->chunk) % p->chunk;
        span = (cpu_span){cpu_max(span.begin, first), cpu_min(span.end, first + p->chunk)};
    }
    if (p->kv_positions)
        span = (cpu_span){first_key_from(head, span.begin), first_key_from(head, span.end)};
    return cpu_open_spans(head, position, span);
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

static float entry(const cpu_head *head, const cpu_tile *tile, const ac_tensor *t, int64_t n) {
    return ac_load(t, head->b, head->h, tile->i + n / tile->cols, tile->j + n % tile->cols);
}

void cpu_score(const cpu_head *head, cpu_tile *tile) {
    const int64_t d = head->problem->d;
    cpu_multiply(head, CPU_TRANSPOSE_B, tile->rows, tile->cols, d, head->scaled_q + tile->i * d,
                 head->k + tile->j * d, 0, tile->s);
    const int64_t size = tile->rows * tile->cols;

    const float scale = head->scale * head->base,
                factor = (cpu_prescales(head) ? 1 : scale) * head->qk_descale;
    for (int64_t n = 0; n < size; n++)
        tile->s[n] *= factor;
    for (int64_t n = 0; head->problem->prebias && n < size; n++)
        tile->s[n] += scale * entry(head, tile, head->problem->prebias, n);
}

void cpu_cap(const cpu_head *head, cpu_tile *tile) {
    const float cap = (float)head->problem->softcap * head->base;
    for (int64_t n = 0; cap > 0 && n < tile->rows * tile->cols; n++) {
        const float t = tanhf(tile->s[n] / cap);
        tile->s[n] = cap * t;
        tile->slope[n] = 1 - t * t;
    }
}

void cpu_bias(const cpu_head *head, cpu_tile *tile) {
    const ac_problem *p = head->problem;
    for (int64_t n = 0; p->bias && n < tile->rows * tile->cols; n++)
        tile->s[n] += entry(head, tile, p->bias, n) * head->base;
    if (!p->slopes)
        return;
    const float slope = ac_load(p->slopes, 0, head->h, 0, 0) * head->base;
    for (int64_t r = 0; r < tile->rows; r++)
        for (int64_t x = 0; x < tile->cols; x++)
            tile->s[r * tile->cols + x] -=
                slope *
                fabsf((float)(position_of(head, p->q_positions, tile->i + r) + head->diagonal -
                              position_of(head, p->kv_positions, tile->j + x)));
}

static bool is_allowed(const cpu_head *head, int64_t i, int64_t j) {
    const ac_problem *p = head->problem;
    return (!p->mask || ac_load_int(p->mask, head->b, head->h, i, j)) &&
           (!p->q_segments || ac_load_int(p->q_segments, head->b, 0, i, 0) ==
                                  ac_load_int(p->kv_segments, head->b, 0, j, 0));
}

void cpu_mask(const cpu_head *head, cpu_tile *tile) {
    for (int64_t r = 0; r < tile->rows; r++) {
        const cpu_span span = head->cpu->stages.keys(head, tile->i + r);
        for (int64_t x = 0, j = tile->j; x < tile->cols; x++, j++)
            if (j < span.begin || j >= span.end || !is_allowed(head, tile->i + r, j))
                tile->s[r * tile->cols + x] = -INFINITY;
    }
}

void cpu_logits(const cpu_head *head, cpu_tile *tile) {
    const cpu_stages *stages = &head->cpu->stages;
    stages->score(head, tile);
    stages->cap(head, tile);
    stages->bias(head, tile);
    /* A finite score stays finite, as an eager kernel that clamps would have it. */
    for (int64_t n = 0; cpu_is_eager(head) && n < tile->rows * tile->cols; n++) {
        const float rounded = ac_round(head->problem->q->dtype, tile->s[n]);
        tile->s[n] = isinf(rounded) ? tile->s[n] : rounded;
    }
    stages->mask(head, tile);
    stages->select(head, tile);
}
