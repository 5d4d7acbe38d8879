/* Mistakes in masks that come in a compact form. */
#include "fault.h"

/* Selects as the kernel would, if the problem were this one. */
static void select_as(const cpu_head *head, cpu_tile *tile, const ac_problem *problem) {
    cpu_head other = *head;
    other.problem = problem;
    cpu_select(&other, tile);
}

/* How many entries of query i's list come before its first -1. */
static int64_t entries_before_hole(const cpu_head *head, int64_t i) {
    const ac_tensor *lists = head->problem->indices;
    int64_t n = 0;
    while (n < lists->shape[3] && ac_load_int(lists, head->b, 0, i, n) >= 0)
        n++;
    return n;
}

static void stops_at_hole(const cpu_head *head, cpu_tile *tile) {
    ac_problem p = *head->problem;
    ac_tensor lists = p.indices ? *p.indices : (ac_tensor){0};
    p.indices = p.indices ? &lists : NULL;
    for (int64_t r = 0; r < tile->rows; r++) {
        lists.shape[3] = p.indices ? entries_before_hole(head, tile->i + r) : 0;
        select_as(head,
                  &(cpu_tile){tile->i + r, tile->j, 1, tile->cols, .s = tile->s + r * tile->cols},
                  &p);
    }
}

static void hole_is_first_key(const cpu_head *head, cpu_tile *tile) {
    const ac_tensor *lists = head->problem->indices;
    for (int64_t r = 0; r < tile->rows; r++) {
        cpu_tile row = {tile->i + r, tile->j, 1, tile->cols, .s = tile->s + r * tile->cols};
        const float first = *row.s;
        cpu_select(head, &row);
        if (lists && !tile->j && entries_before_hole(head, row.i) < lists->shape[3])
            *row.s = first;
    }
}

static void list_of_first_query(const cpu_head *head, cpu_tile *tile) {
    ac_problem p = *head->problem;
    ac_tensor lists = p.indices ? *p.indices : (ac_tensor){0};
    lists.strides[2] = 0;
    p.indices = p.indices ? &lists : NULL;
    select_as(head, tile, &p);
}

static void blocks_of_first_head(const cpu_head *head, cpu_tile *tile) {
    cpu_head first = *head;
    first.kv_head = 0;
    cpu_select(&first, tile);
}

static void last_block_dropped(const cpu_head *head, cpu_tile *tile) {
    cpu_select(head, tile);
    const int64_t size = head->problem->block_keys;
    for (int64_t n = 0; size && head->skv > size && n < fault_entries(tile); n++)
        if (tile->j + n % tile->cols >= head->skv / size * size)
            tile->s[n] = -INFINITY;
}

static void listed_block_is_full(ac_problem *p, bool backward) {
    (void)backward;
    p->causal &= !p->block_indices;
}

static void tree_is_chain(ac_problem *p, bool backward) {
    (void)backward;
    p->parents = NULL;
}

static void ancestors_in_32_bits(const cpu_head *head, cpu_tile *tile) {
    cpu_select(head, tile);
    for (int64_t n = 0; head->problem->parents && n < fault_entries(tile); n++) {
        const int64_t draft = tile->j + n % tile->cols - head->diagonal;
        tile->s[n] = draft >= 32 && draft < tile->i + n / tile->cols ? -INFINITY : tile->s[n];
    }
}

static cpu_span without_spans(const cpu_head *head, int64_t i) {
    ac_problem p = *head->problem;
    cpu_head plain = *head;
    p.spans = NULL;
    plain.problem = &p;
    return cpu_keys(&plain, i);
}

static cpu_span span_end_excluded(const cpu_head *head, int64_t i) {
    const cpu_span keys = cpu_keys(head, i);
    return (cpu_span){keys.begin, cpu_max(keys.end - 1, without_spans(head, i).end)};
}

static cpu_span span_within_tile(const cpu_head *head, int64_t i) {
    const cpu_span keys = cpu_keys(head, i);
    const int64_t size = head->cpu->options.tile_k;
    return (cpu_span){keys.begin,
                      cpu_min(keys.end, (without_spans(head, i).end + size - 1) / size * size)};
}

const fault list_faults[] = {
    {"topk-stops-at-hole", "lists", "a list ends at its first -1",
     "topk=", .stages.select = stops_at_hole},
    {"topk-hole-is-key", "lists", "an entry of -1 is clamped to key 0",
     "topk=", .stages.select = hole_is_first_key},
    {"topk-first-query", "lists", "every query gets the first one's list",
     "topk=", .stages.select = list_of_first_query},
    {"blocks-first-head", "lists", "every head gets the first one's lists of blocks",
     "blocks=", .stages.select = blocks_of_first_head},
    {"blocks-tail-dropped", "lists", "a last block that is not whole is dropped",
     "blocks=", .stages.select = last_block_dropped},
    {"blocks-not-causal", "lists", "a listed block is taken to be full, even on the diagonal",
     "causal=1 blocks=", .distort = listed_block_is_full},
    {"tree-as-chain", "lists", "a draft token sees every earlier one", "tree=1",
     .distort = tree_is_chain},
    {"tree-32-bits", "lists", "a token's ancestors are held in 32 bits", "tree=1",
     .stages.select = ancestors_in_32_bits},
    {"spans-end-excluded", "lists", "a span leaves out its last key",
     "spans=", .stages.keys = span_end_excluded},
    {"spans-tiles-skipped", "lists", "tiles above the diagonal are skipped, even within a span",
     "spans=", .stages.keys = span_within_tile},
    {0},
};
