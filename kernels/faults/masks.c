/* Faults in which keys a query sees. */
#include "fault.h"

static void left_wide(ac_problem *p, bool backward) {
    (void)backward;
    p->window_left += p->window_left >= 0;
}

static void left_narrow(ac_problem *p, bool backward) {
    (void)backward;
    p->window_left -= p->window_left > 0;
}

static void right_wide(ac_problem *p, bool backward) {
    (void)backward;
    p->window_right += p->window_right >= 0;
}

static void right_narrow(ac_problem *p, bool backward) {
    (void)backward;
    p->window_right -= p->window_right > 0;
}

static void left_wide_in_decode(ac_problem *p, bool backward) {
    if (p->sq == 1)
        left_wide(p, backward);
}

static void left_wide_in_backward(ac_problem *p, bool backward) {
    if (backward)
        left_wide(p, backward);
}

static void right_dropped(ac_problem *p, bool backward) {
    (void)backward;
    p->window_right = -1;
}

static void always_top_left(cpu_head *head) {
    cpu_locate(head);
    head->diagonal = 0;
}

static void always_bottom_right(cpu_head *head) {
    cpu_locate(head);
    head->diagonal = head->skv - head->sq;
}

static void diagonal_from_longest(cpu_head *head) {
    cpu_locate(head);
    head->diagonal = head->diagonal ? head->problem->skv - head->problem->sq : 0;
}

static cpu_span no_diagonal(const cpu_head *head, int64_t i) {
    cpu_span span = cpu_keys(head, i);
    span.end = head->problem->causal ? cpu_min(span.end, i + head->diagonal) : span.end;
    return span;
}

static void backward_causal(ac_problem *p, bool backward) {
    p->causal |= backward;
}

static cpu_span whole_tiles_only(const cpu_head *head, int64_t i) {
    const int64_t size = head->cpu->options.tile_k;
    cpu_span span = cpu_keys(head, i);
    span.end = head->skv > size ? cpu_min(span.end, head->skv / size * size) : span.end;
    return span;
}

static cpu_span lone_last_key_dropped(const cpu_head *head, int64_t i) {
    cpu_span span = cpu_keys(head, i);
    span.end = cpu_min(span.end, head->skv - (head->skv > 256 && head->skv % 256 == 1));
    return span;
}

static void one_key_dropped(const cpu_head *head, cpu_tile *tile) {
    cpu_mask(head, tile);
    const int64_t x = head->skv * 7 / 8 - tile->j;
    for (int64_t r = 0; head->skv > 64 && x >= 0 && x < tile->cols && r < tile->rows; r++)
        tile->s[r * tile->cols + x] = -INFINITY;
}

static void tail_in_max(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    float zeros[1] = {0};
    for (int64_t r = 0; fault_overhang(head, tile) && r < tile->rows; r++)
        fault_raise_max(head, running, r, zeros, 1);
    cpu_rescale(head, tile, running);
}

static void tail_in_sum(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    cpu_exponentiate(head, tile, running);
    for (int64_t r = 0; fault_overhang(head, tile) && r < tile->rows; r++)
        running->total[r] += (float)fault_overhang(head, tile) * cpu_exp(head, -running->top[r]);
}

/* Those keys and values are zero, so this changes nothing unless their P overflows. */
static void tail_in_backward(const cpu_head *head, cpu_tile *tile) {
    cpu_distribute(head, tile);
    for (int64_t i = tile->i; fault_overhang(head, tile) && i < tile->i + tile->rows; i++)
        if (isfinite(head->lse[i]))
            head->dq[i * head->problem->d] += expf(-head->lse[i]) * -head->delta[i] * 0;
}

static cpu_span chunk_from_query_index(const cpu_head *head, int64_t i) {
    ac_problem unchunked = *head->problem;
    unchunked.chunk = 0;
    cpu_head plain = *head;
    plain.problem = &unchunked;
    const cpu_span span = cpu_keys(&plain, i);
    const int64_t chunk = head->problem->chunk, first = chunk ? i / chunk * chunk : 0;
    return chunk ? (cpu_span){cpu_max(span.begin, first), cpu_min(span.end, first + chunk)} : span;
}

static void mask_not_in_backward(ac_problem *p, bool backward) {
    p->mask = backward ? NULL : p->mask;
}

static void mask_of_first_sequence(const cpu_head *head, cpu_tile *tile) {
    cpu_head first = *head;
    first.b = head->problem->mask ? 0 : head->b;
    cpu_mask(&first, tile);
}

static void segments_ignored(ac_problem *p, bool backward) {
    (void)backward;
    p->q_segments = NULL;
}

static void sees_next_sequence(cpu_head *head) {
    cpu_locate(head);
    const ac_problem *p = head->problem;
    head->skv += p->kv_starts && head->b + 1 < p->b && head->skv < p->skv;
}

/* With this, gaps between sequences go unnoticed. */
static cpu_place starts_from_lengths(const cpu_head *head, const ac_tensor *tensor, int64_t s) {
    const ac_problem *p = head->problem;
    cpu_place at = cpu_find(head, tensor, s);
    if (p->kv_starts && (tensor == p->k || tensor == p->v)) {
        at.s = s;
        for (int64_t b = 0; b < head->b; b++)
            at.s += ac_load_int(p->kv_lengths, b, 0, 0, 0);
    }
    return at;
}

static cpu_place pages_in_order(const cpu_head *head, const ac_tensor *tensor, int64_t s) {
    const ac_problem *p = head->problem;
    cpu_place at = cpu_find(head, tensor, s);
    if (p->page_table && tensor == p->v)
        at.b = (cpu_find(head, tensor, 0).b + s / tensor->shape[2]) % tensor->shape[0];
    return at;
}

static void drop_with_other_mask(const cpu_head *head, const cpu_tile *tile, float *x) {
    cpu_tile moved = *tile;
    moved.j = head->backward ? 0 : tile->j;
    cpu_drop(head, &moved, x);
}

static void no_keep_scale(cpu_head *head) {
    cpu_locate(head);
    head->keep_scale = 1;
}

static void drop_before_sum(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    const ac_tensor *keep = head->problem->keep;
    for (int64_t n = 0; n < fault_entries(tile); n++)
        if (keep && !ac_load_int(keep, head->b, head->h, tile->i + n / tile->cols,
                                 tile->j + n % tile->cols))
            tile->s[n] = -INFINITY;
    cpu_exponentiate(head, tile, running);
}

/* It draws at a lower rate, and scales by the rate that it was asked for. */
static void draws_too_few(ac_problem *p, bool backward) {
    if (!backward && p->keep) {
        ac_problem lower = *p;
        lower.dropout *= 0.8;
        cpu_draw_mask(&lower);
    }
    p->features &= ~AC_FEATURE_OWN_DROPOUT;
}

const fault mask_faults[] = {
    {"window-left-wide", "window", "the window reaches one key too far left",
     "window=", .distort = left_wide},
    {"window-left-narrow", "window", "the window's left edge is exclusive",
     "window=", .distort = left_narrow},
    {"window-right-wide", "window", "the window reaches one key too far right",
     "window=", .distort = right_wide},
    {"window-right-narrow", "window", "the window's right edge is exclusive",
     "window=", .distort = right_narrow},
    {"window-decode", "window", "the left edge is off by one when there is one query",
     "sq=1, window=", .distort = left_wide_in_decode},
    {"window-backward", "window", "the left edge is off by one in the backward pass",
     "window=", .distort = left_wide_in_backward},
    {"window-right-dropped", "window", "only causality bounds the window on the right",
     "window=", .distort = right_dropped},
    {"causal-top-left", "causal", "the diagonal always starts at the top left", "align=br",
     .stages.locate = always_top_left},
    {"causal-bottom-right", "causal", "the diagonal always ends at the bottom right",
     "skv= causal=1", .stages.locate = always_bottom_right},
    {"causal-no-diagonal", "causal", "a query does not see its own position", "causal=1",
     .stages.keys = no_diagonal},
    {"causal-backward", "causal", "the backward pass is always causal", "",
     .distort = backward_causal},
    {"one-key-dropped", "mask", "a single key, seven eighths of the way along, is never seen", "",
     .stages.mask = one_key_dropped},
    {"tail-dropped", "tail", "the last partial tile of keys is dropped", "",
     .stages.keys = whole_tiles_only},
    {"tail-lone-key", "tail", "a last key that is alone in a tile of 256 is dropped", "257",
     .stages.keys = lone_last_key_dropped},
    {"tail-in-softmax", "tail", "zero keys past the end join the softmax", "negative",
     .stages = {.rescale = tail_in_max, .exponentiate = tail_in_sum}},
    {"tail-in-max", "tail", "zero keys past the end join the max", "negative",
     .stages.rescale = tail_in_max},
    {"tail-in-backward", "tail", "P past the end is left unmasked in the backward pass", "negative",
     .stages.distribute = tail_in_backward},
    {"chunk-ignores-offset", "mask", "chunks are counted from the query's index, not its position",
     "align=br chunk=", .stages.keys = chunk_from_query_index},
    {"mask-not-in-backward", "mask", "the backward pass ignores the explicit mask",
     "mask=", .distort = mask_not_in_backward},
    {"mask-first-sequence", "mask", "every sequence gets the first one's mask", "b= mask=b",
     .stages.mask = mask_of_first_sequence},
    {"segments-ignored", "packing", "attention leaks across segments",
     "segments=", .distort = segments_ignored},
    {"packed-leak", "packing", "a packed sequence sees the first key of the next",
     "batching=packed", .stages.locate = sees_next_sequence},
    {"packed-gaps-ignored", "packing", "sequences are taken to lie end to end", "batching=gaps",
     .stages.place = starts_from_lengths},
    {"packed-longest-diagonal", "packing",
     "the bottom-right diagonal comes from the padded lengths",
     "align=br lens=", .stages.locate = diagonal_from_longest},
    {"pages-in-order", "packing", "V's pages are taken to follow its first",
     "page=", .stages.place = pages_in_order},
    {"dropout-backward-mask", "dropout",
     "the backward pass uses the first tile's mask for every tile",
     "dropout=", .stages.drop = drop_with_other_mask},
    {"dropout-unscaled", "dropout", "1 / (1 - rate) is missing",
     "dropout=", .stages.locate = no_keep_scale},
    {"dropout-in-sum", "dropout", "dropped entries leave the denominator too",
     "dropout=", .stages.exponentiate = drop_before_sum},
    {"dropout-rate", "dropout", "its own mask drops a fifth too few",
     "dropout=", .distort = draws_too_few, .own_dropout = 1},
    {0},
};
