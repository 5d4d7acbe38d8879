#include "reference/exact/scores.h"

#define FAR (INT64_C(1) << 40)

static int64_t diagonal(const ac_inputs *inputs, int64_t b) {
    return ac_case_diagonal(inputs->whole ? inputs->whole : &inputs->c, b);
}

static int64_t position_of(const ac_inputs *inputs, int64_t b, int64_t row) {
    return (inputs->rows ? inputs->rows[row] : row) + diagonal(inputs, b);
}

/* The first of the sequence's rows that is at the position or after it. */
static int64_t row_from(const ac_inputs *inputs, int64_t b, int64_t position) {
    int64_t low = 0, high = ac_case_queries(&inputs->c, b);
    if (!inputs->rows)
        return CLAMP(position - diagonal(inputs, b), low, high);
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (position_of(inputs, b, middle) < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The kept entries have j - p in [begin, end). */
static ac_range band(const ac_case *c) {
    const int64_t left = c->window.left == AC_UNBOUNDED ? FAR : c->window.left;
    const int64_t right = c->window.right == AC_UNBOUNDED ? FAR : c->window.right;
    return (ac_range){-left, (c->causal ? MIN(right, 0) : right) + 1};
}

/* The whole chunks that these positions touch. Negative ones are in no key's chunk. */
static ac_range chunks(const ac_case *c, ac_range positions) {
    if (!c->chunk)
        return (ac_range){-FAR, FAR};
    return (ac_range){MAX(positions.begin, 0) / c->chunk * c->chunk,
                      (MAX(positions.end, 0) + c->chunk - 1) / c->chunk * c->chunk};
}

/* Widens `reach` by each span that has one of these positions. */
static ac_range with_spans(const ac_inputs *inputs, int64_t b, ac_range positions, ac_range reach) {
    for (int64_t n = b * inputs->c.spans; n < (b + 1) * inputs->c.spans; n++) {
        const float *ends = inputs->tensors.at[AC_SPANS] + 2 * n;
        const ac_range span = {(int64_t)ends[0], (int64_t)ends[1] + 1};
        if (ac_range_size(ac_range_overlap(span, positions)))
            reach = (ac_range){MIN(reach.begin, span.begin), MAX(reach.end, span.end)};
    }
    return reach;
}

ac_range ac_keys_of(const ac_inputs *inputs, int64_t b, ac_range queries) {
    const ac_case *c = &inputs->c;
    const ac_range rows = ac_range_overlap(queries, (ac_range){0, ac_case_queries(c, b)});
    if (!ac_range_size(rows))
        return (ac_range){0};
    const ac_range p = {position_of(inputs, b, rows.begin),
                        position_of(inputs, b, rows.end - 1) + 1};
    const ac_range near = {p.begin + band(c).begin, p.end - 1 + band(c).end};
    return ac_range_overlap(ac_range_overlap(with_spans(inputs, b, p, near), chunks(c, p)),
                            (ac_range){0, ac_case_keys(c, b)});
}

ac_range ac_queries_of(const ac_inputs *inputs, int64_t b, ac_range keys) {
    const ac_case *c = &inputs->c;
    const ac_range j = ac_range_overlap(keys, (ac_range){0, ac_case_keys(c, b)});
    if (!ac_range_size(j))
        return (ac_range){0};
    const ac_range near = {j.begin - (band(c).end - 1), j.end - band(c).begin};
    const ac_range p = ac_range_overlap(with_spans(inputs, b, j, near), chunks(c, j));
    return (ac_range){row_from(inputs, b, p.begin), row_from(inputs, b, p.end)};
}

/* Part of a row of a score-shaped input: entry x is at[x * step]. `at` is NULL if there is none. */
typedef struct {
    const float *at;
    int64_t step;
} strip;

static strip strip_of(const ac_inputs *inputs, ac_tensor_id tensor, const ac_tile *t, int64_t r) {
    if (!inputs->tensors.at[tensor])
        return (strip){0};
    const ac_shape shape = ac_tensor_shape(&inputs->c, tensor);
    const int64_t step = shape.n[3] > 1, row = ac_shape_broadcast_row(shape, t->b, t->h, t->i + r);
    return (strip){inputs->tensors.at[tensor] + row + t->j * step, step};
}

/* Drops those of row r's keys that are in no entry of a list, where an entry is `size` keys. */
static void keep_listed(ac_tile *t, int64_t r, const float *list, int64_t count, int64_t size) {
    g_autofree bool *listed = g_new0(bool, (size_t)t->cols);
    for (int64_t n = 0; n < count; n++) {
        const int64_t first = (int64_t)list[n] * size - t->j;
        for (int64_t x = MAX(first, 0); x < MIN(first + size, t->cols); x++)
            listed[x] = true;
    }
    for (int64_t x = 0; x < t->cols; x++)
        t->s[r * t->cols + x] = listed[x] ? t->s[r * t->cols + x] : -INFINITY;
}

/* A sample has only some rows of each list, so these come from the whole case. */
static void apply_lists(const ac_inputs *inputs, ac_tile *t, int64_t r) {
    const ac_inputs *whole = inputs->source ? inputs->source : inputs;
    const ac_case *c = &whole->c;
    const int64_t i = inputs->rows ? inputs->rows[t->i + r] : t->i + r;
    const int64_t kv_head = inputs->source ? inputs->kv_head : t->h / (c->hq / c->hkv);
    float *const *tensors = whole->tensors.at;
    if (c->topk)
        keep_listed(t, r, tensors[AC_INDICES] + (t->b * c->sq + i) * c->topk, c->topk, 1);
    if (c->blocks)
        keep_listed(t, r,
                    tensors[AC_BLOCK_INDICES] +
                        ac_shape_broadcast_row(ac_tensor_shape(c, AC_BLOCK_INDICES), t->b, kv_head,
                                               i / c->blockq),
                    c->blocks, c->blockk);
    /* From the query back, each draft token is its next ancestor, or else is dropped. */
    const int64_t first_draft = diagonal(inputs, t->b) - t->j;
    for (int64_t draft = i, ancestor = i; c->tree && draft >= MAX(-first_draft, 0); draft--) {
        if (draft == ancestor)
            ancestor = (int64_t)tensors[AC_PARENTS][t->b * c->sq + draft];
        else if (first_draft + draft < t->cols)
            t->s[r * t->cols + first_draft + draft] = -INFINITY;
    }
}

/* Sets t->s to -inf wherever a mask of any kind drops the key. */
static void apply_masks(const ac_inputs *inputs, ac_tile *t) {
    const ac_case *c = &inputs->c;
    const float *q_ids = inputs->tensors.at[AC_Q_SEGMENTS],
                *kv_ids = inputs->tensors.at[AC_KV_SEGMENTS];
    for (int64_t r = 0; r < t->rows; r++) {
        const int64_t i = t->i + r;
        const ac_range kept = ac_keys_of(inputs, t->b, (ac_range){i, i + 1});
        const strip mask = strip_of(inputs, AC_MASK, t, r), bias = strip_of(inputs, AC_BIAS, t, r);
        if (ac_case_has_lists(c))
            apply_lists(inputs, t, r);
        if (kept.begin <= t->j && kept.end >= t->j + t->cols && !mask.at && !bias.at && !q_ids)
            continue;
        for (int64_t x = 0, j = t->j; x < t->cols; x++, j++)
            if (j < kept.begin || j >= kept.end || (mask.at && !mask.at[x * mask.step]) ||
                (bias.at && bias.at[x * bias.step] == -INFINITY) ||
                (q_ids && q_ids[t->b * c->sq + i] != kv_ids[t->b * c->skv + j]))
                t->s[r * t->cols + x] = -INFINITY;
    }
}

static void mask_part(const ac_inputs *inputs, int64_t row, ac_range keys, double *mask) {
    const ac_case *c = &inputs->c;
    memset(mask, 0, (size_t)ac_range_size(keys) * sizeof *mask);
    apply_masks(inputs, &(ac_tile){.b = row / c->sq / c->hq,
                                   .h = row / c->sq % c->hq,
                                   .i = row % c->sq,
                                   .j = keys.begin,
                                   .rows = 1,
                                   .cols = ac_range_size(keys),
                                   .s = mask});
}

void ac_scores_row_mask(const ac_inputs *inputs, int64_t row, double *mask) {
    mask_part(inputs, row, (ac_range){0, inputs->c.skv}, mask);
}

bool ac_scores_row_keeps_any(const ac_inputs *inputs, int64_t row) {
    const ac_case *c = &inputs->c;
    const ac_range keys =
        ac_keys_of(inputs, row / c->sq / c->hq, (ac_range){row % c->sq, row % c->sq + 1});
    double mask[AC_TILE_COLS];
    for (int64_t j = keys.begin; j < keys.end; j += AC_TILE_COLS) {
        const ac_range some = {j, MIN(j + AC_TILE_COLS, keys.end)};
        mask_part(inputs, row, some, mask);
        for (int64_t x = 0; x < ac_range_size(some); x++)
            if (mask[x] == 0)
                return true;
    }
    return false;
}

static void modify_row(const ac_inputs *inputs, ac_tile *t, int64_t r) {
    const ac_case *c = &inputs->c;
    const strip before = strip_of(inputs, AC_PREBIAS, t, r),
                after = strip_of(inputs, AC_BIAS, t, r);
    const double alibi = c->alibi ? inputs->tensors.at[AC_SLOPES][t->h] : 0;
    const int64_t p = position_of(inputs, t->b, t->i + r);
    for (int64_t x = 0, at = r * t->cols; x < t->cols; x++, at++) {
        const double product = t->s[at];
        double s = product + (before.at ? c->scale * before.at[x * before.step] : 0);
        t->raw2[at] = MAX(product * product, s * s);
        if (t->slope) {
            /* From exp, since 1 - tanh^2 would lose a saturated slope altogether. */
            const double decay = exp(-2 * fabs(s) / c->softcap);
            t->slope[at] = 4 * decay / ((1 + decay) * (1 + decay));
            s = c->softcap * tanh(s / c->softcap);
        }
        t->s[at] =
            s - alibi * (double)llabs(p - t->j - x) + (after.at ? after.at[x * after.step] : 0);
    }
}

void ac_scores_finish(const ac_inputs *inputs, ac_tile *t) {
    const ac_case *c = &inputs->c;
    const size_t size = ac_tile_size(t);
    t->raw2 = c->prebias || c->softcap || c->bias || c->alibi ? ac_doubles(size) : NULL;
    t->slope = c->softcap ? ac_doubles(size) : NULL;
    t->drop = c->dropout ? ac_doubles(size) : NULL;
    for (int64_t r = 0; t->raw2 && r < t->rows; r++)
        modify_row(inputs, t, r);
    for (int64_t r = 0; t->drop && r < t->rows; r++) {
        const strip keep = strip_of(inputs, AC_KEEP, t, r);
        for (int64_t x = 0; keep.at && x < t->cols; x++)
            t->drop[r * t->cols + x] = keep.at[x * keep.step] / (1 - c->dropout);
    }
    apply_masks(inputs, t);
}
