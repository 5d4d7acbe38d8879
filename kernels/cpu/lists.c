/* Masks that come in a compact form. */
#include "cpu.h"

cpu_span cpu_open_spans(const cpu_head *head, int64_t position, cpu_span keys) {
    const ac_tensor *spans = head->problem->spans;
    for (int64_t n = 0; spans && n < spans->shape[2]; n++) {
        const int64_t first = ac_load_int(spans, head->b, 0, n, 0),
                      last = ac_load_int(spans, head->b, 0, n, 1);
        if (first <= position && position <= last)
            keys = (cpu_span){cpu_min(keys.begin, first),
                              cpu_min(cpu_max(keys.end, last + 1), head->skv)};
    }
    return keys;
}

static void mark(const cpu_tile *tile, cpu_span keys, float *seen) {
    for (int64_t j = cpu_max(keys.begin, tile->j); j < cpu_min(keys.end, tile->j + tile->cols); j++)
        seen[j - tile->j] += 1;
}

static void mark_list(const cpu_head *head, const cpu_tile *tile, int64_t i, float *seen) {
    const ac_problem *p = head->problem;
    const ac_tensor *lists = p->indices ? p->indices : p->block_indices;
    const int64_t size = p->indices ? 1 : p->block_keys;
    for (int64_t n = 0; n < lists->shape[3]; n++) {
        const int64_t entry =
            p->indices ? ac_load_int(lists, head->b, 0, i, n)
                       : ac_load_int(lists, head->b, head->kv_head, i / p->block_queries, n);
        mark(tile, (cpu_span){entry * size, (entry + 1) * size}, seen);
    }
}

static void mark_ancestors(const cpu_head *head, const cpu_tile *tile, int64_t i, float *seen) {
    mark(tile, (cpu_span){0, head->diagonal}, seen);
    for (; i >= 0; i = ac_load_int(head->problem->parents, head->b, 0, i, 0))
        mark(tile, (cpu_span){head->diagonal + i, head->diagonal + i + 1}, seen);
}

void cpu_select(const cpu_head *head, cpu_tile *tile) {
    const ac_problem *p = head->problem;
    const bool listed = p->indices || p->block_indices;
    const int masks = listed + (p->parents != NULL);
    for (int64_t r = 0; masks && r < tile->rows; r++) {
        float *seen = memset(head->spare, 0, (size_t)tile->cols * sizeof(float));
        if (listed)
            mark_list(head, tile, tile->i + r, seen);
        if (p->parents)
            mark_ancestors(head, tile, tile->i + r, seen);
        for (int64_t x = 0; x < tile->cols; x++)
            if (seen[x] < (float)masks)
                tile->s[r * tile->cols + x] = -INFINITY;
    }
}
