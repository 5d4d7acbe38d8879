#include "cases/rows.h"

#include "cases/random.h"

typedef struct {
    int64_t *rows, count, wanted, length;
    GHashTable *taken;
} choice;

static void take(choice *c, int64_t row) {
    if (c->count == c->wanted || row < 0 || row >= c->length ||
        g_hash_table_contains(c->taken, &row))
        return;
    c->rows[c->count] = row;
    g_hash_table_add(c->taken, &c->rows[c->count++]);
}

/* The last row before an edge, and the first after it. */
static void take_edge(choice *c, int64_t edge) {
    take(c, edge - 1);
    take(c, edge);
}

static void take_shard_edges(choice *c, int64_t shards) {
    for (int64_t n = 1; n < shards; n++)
        take_edge(c, n * ((c->length + shards - 1) / shards));
}

static int by_value(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

int64_t *ac_rows_choose(int64_t length, int64_t count, const ac_lengths *ends, uint32_t seed) {
    g_autoptr(GHashTable) taken = g_hash_table_new(g_int64_hash, g_int64_equal);
    /* A quarter are left to chance. The edges come in the order of their use. */
    choice c = {g_new(int64_t, (size_t)count), 0, count - count / 4, length, taken};
    take(&c, length - 1);
    take(&c, 0);
    for (int n = 0; ends && n < ends->count; n++)
        take(&c, ends->of[n] - 1);
    take_shard_edges(&c, 2);
    for (int64_t tile = 128; tile >= 64; tile /= 2) {
        take_edge(&c, (length - 1) / tile * tile);
        take_edge(&c, tile);
    }
    take_shard_edges(&c, 4);
    /* Where an index of 16 bits wraps. */
    take_edge(&c, 1 << 15);
    take_edge(&c, 1 << 16);
    take_shard_edges(&c, 8);
    take_shard_edges(&c, 3);
    take_shard_edges(&c, 16);
    c.wanted = count;
    for (int64_t n = 0; c.count < count; n++)
        take(&c, (int64_t)(ac_random_uniform((ac_random){seed, UINT32_MAX - 1}, 0, 0, n, 0) *
                           (double)length));
    qsort(c.rows, (size_t)count, sizeof *c.rows, by_value);
    return c.rows;
}

int64_t *ac_rows_of(const ac_case *c) {
    return ac_rows_choose(c->sq, c->rows, &c->qlens, (uint32_t)c->seed);
}

bool ac_rows_hold(const int64_t *rows, int64_t count, int64_t position) {
    return bsearch(&position, rows, (size_t)count, sizeof *rows, by_value);
}
