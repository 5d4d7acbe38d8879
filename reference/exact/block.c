#include "reference/exact/block.h"

enum { BLOCK_ENTRIES = 1 << 22, FEWEST_QUERIES = 16, MOST_QUERIES = 128 };

static int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static int64_t most_keys(const ac_case *c) {
    const bool narrow =
        c->window.left >= 0 && !c->spans && (c->causal || c->window.right != AC_UNBOUNDED);
    return narrow ? MIN(c->skv, c->window.left + MAX(c->window.right, 0) + 1) : c->skv;
}

int64_t ac_block_queries(const ac_case *c) {
    /* A sample has too few queries to keep the cores busy with large blocks. */
    const int64_t entries = c->rows ? BLOCK_ENTRIES / 4 : BLOCK_ENTRIES;
    /* Thin products are slow, but at a million keys each query takes 25 MB. */
    const int64_t fewest = CLAMP(2 * (int64_t)BLOCK_ENTRIES / most_keys(c), 4, FEWEST_QUERIES);
    return CLAMP(entries / most_keys(c) / 16 * 16, fewest, MOST_QUERIES);
}

double ac_block_bytes(const ac_case *c) {
    const int64_t rows = MIN(ac_block_queries(c), c->sq);
    /* Sampled rows are far apart, so each may bring tiles of its own. */
    const int64_t keys = MIN(c->skv, (c->rows ? rows : 1) * (most_keys(c) + AC_TILE_COLS));
    const int arrays = 4 + 2 * (c->softcap || c->bias || c->prebias || c->alibi) + 2 * !!c->dropout;
    return (double)(rows * keys) * arrays * sizeof(double);
}

void ac_block_init(ac_block *block, const ac_inputs *inputs, ac_side side, int64_t head,
                   ac_range tokens, int checkpoints) {
    const ac_case *c = &inputs->c;
    const ac_tokens own = side == AC_PER_QUERY ? AC_QUERY_TOKENS : AC_KEY_TOKENS;
    *block = (ac_block){side,
                        head,
                        tokens,
                        .first = head * (side == AC_PER_QUERY ? c->sq : c->skv) + tokens.begin,
                        .count = ac_range_size(tokens),
                        .checkpoints = checkpoints};
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        if (ac_tensor_tokens(tensor) != own || !ac_tensor_present(c, tensor))
            continue;
        const size_t count = (size_t)ac_block_elements(block, c, tensor);
        if (checkpoints)
            ac_sum_init(&block->out[tensor], count);
        else
            block->out[tensor].total = ac_zeros(count);
    }
    if (side == AC_PER_QUERY || !checkpoints)
        return;
    block->queries_of = g_new(ac_range, (size_t)block->count);
    for (int64_t j = tokens.begin; j < tokens.end; j++)
        block->queries_of[j - tokens.begin] =
            ac_queries_of(inputs, head / c->hkv, (ac_range){j, j + 1});
}

void ac_block_drop_tiles(ac_block *queries) {
    AC_FOR_TENSORS (tensor, AC_OPERANDS)
        g_clear_pointer(&queries->in[tensor], g_free);
    while (queries->tile_count)
        ac_tile_clear(&queries->tiles[--queries->tile_count]);
    g_clear_pointer(&queries->tiles, g_free);
}

void ac_block_clear(ac_block *block) {
    ac_block_drop_tiles(block);
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS)
        ac_sum_clear(&block->out[tensor]);
    g_free(block->queries_of);
}

ac_tile ac_tile_at(const ac_case *c, int64_t head, ac_range queries, ac_range keys) {
    return (ac_tile){.b = head / c->hq,
                     .h = head % c->hq,
                     .i = queries.begin,
                     .j = keys.begin,
                     .rows = ac_range_size(queries),
                     .cols = ac_range_size(keys),
                     .query = head * c->sq + queries.begin,
                     .key = head / (c->hq / c->hkv) * c->skv + keys.begin};
}

void ac_block_lay_tiles(ac_block *queries, const ac_inputs *inputs) {
    const int64_t b = queries->head / inputs->c.hq;
    const ac_range keys = ac_keys_of(inputs, b, queries->tokens);
    int64_t longest = 0;
    for (int64_t i = queries->tokens.begin; i < queries->tokens.end; i++)
        longest = MAX(longest, ac_range_size(ac_keys_of(inputs, b, (ac_range){i, i + 1})));
    const int64_t stride =
        ceil_div(MIN(ac_range_size(keys), longest + queries->count), MAX(queries->checkpoints, 1));
    queries->tiles = g_new(ac_tile, (size_t)ceil_div(ac_range_size(keys), AC_TILE_COLS));
    for (int64_t j = keys.begin; j < keys.end; j += AC_TILE_COLS) {
        const ac_range some = {j, MIN(j + AC_TILE_COLS, keys.end)};
        if (!ac_range_size(ac_range_overlap(ac_queries_of(inputs, b, some), queries->tokens)))
            continue;
        ac_tile *t = &queries->tiles[queries->tile_count++];
        *t = ac_tile_at(&inputs->c, queries->head, queries->tokens, some);
        t->done = j - keys.begin;
        t->stride = stride;
    }
    if (queries->tile_count)
        queries->tiles[queries->tile_count - 1].last = true;
}

static void lay_runs(const ac_block *keys, const ac_inputs *inputs, ac_tile *t) {
    for (int64_t j = t->j / AC_KEY_BLOCK * AC_KEY_BLOCK; j < t->j + t->cols; j += AC_KEY_BLOCK) {
        const ac_range queries =
            ac_queries_of(inputs, t->b, (ac_range){j, MIN(j + AC_KEY_BLOCK, keys->tokens.end)});
        const ac_range cols = {MAX(j - t->j, 0), MIN(j + AC_KEY_BLOCK - t->j, t->cols)};
        ac_key_run *last = t->run_count ? &t->runs[t->run_count - 1] : NULL;
        /* One wide product is faster than two narrow ones. */
        if (last && last->queries.begin == queries.begin && last->queries.end == queries.end)
            last->cols.end = cols.end;
        else
            t->runs[t->run_count++] =
                (ac_key_run){cols, queries, ceil_div(ac_range_size(queries), keys->checkpoints)};
    }
}

void ac_block_admit(const ac_block *keys, const ac_inputs *inputs, ac_tile *t) {
    t->place = t->j - keys->tokens.begin;
    if (!keys->checkpoints)
        return;
    lay_runs(keys, inputs, t);
    for (int64_t x = 0; x < t->cols; x++) {
        const int64_t end = keys->queries_of[t->place + x].end;
        if (end > t->i && end <= t->i + t->rows)
            t->closing = (ac_range){t->closing.end ? t->closing.begin : x, x + 1};
    }
}
