/* A rectangle of one head's score matrix, and the running sums that it adds to. */
#pragma once

#include "base/shape.h"
#include "base/vector.h"

#include <glib.h>
#include <stdbool.h>

typedef struct {
    int64_t begin, end;
} ac_range;

static inline int64_t ac_range_size(ac_range a) {
    return a.end - a.begin;
}

static inline ac_range ac_range_overlap(ac_range a, ac_range b) {
    const int64_t begin = MAX(a.begin, b.begin);
    return (ac_range){begin, MAX(MIN(a.end, b.end), begin)};
}

/* The most columns of a tile; and how many keys have their sums looked at together. */
enum { AC_TILE_COLS = 256, AC_KEY_BLOCK = 128 };

/* Some of a tile's columns. Their keys sum over these queries of each head, and the running sums
 * are looked at every `stride` queries. */
typedef struct {
    ac_range cols, queries;
    int64_t stride;
} ac_key_run;

typedef struct {
    int64_t b, h, i, j; /* where it starts */
    int64_t rows, cols;
    int64_t query, key; /* the rows of i and j in the whole of Q and K */
    /* Its queries' running sums have `done` terms so far. They are looked at every `stride` terms,
     * and after the last tile. */
    int64_t done, stride;
    bool last;
    /* If it adds to a block of keys: the row of key j in that block; its columns, in runs; and
     * those of them whose last query in this head it holds. */
    int64_t place;
    ac_key_run runs[AC_TILE_COLS / AC_KEY_BLOCK + 1];
    int run_count;
    ac_range closing;
    /* rows x cols each. */
    double *s;       /* logits; -inf where masked */
    double *p, *pd;  /* P, and P after dropout: the same array if there is none */
    double *dp, *ds; /* the gradients of P and of the logits; NULL in a forward-only case */
    double *dr;      /* the gradient of the scaled products: ds, unless there is a softcap */
    /* Each is NULL unless the case needs it. */
    double *raw2;      /* the square of a score before it is capped and biased */
    double *slope;     /* of the softcap */
    double *drop;      /* 0, or 1 / (1 - rate) */
    double *products;  /* for the model: scale^2 Q^2 @ K^2' */
    double *quantized; /* and the variance that a rounded Q and K give a score */
} ac_tile;

void ac_tile_clear(ac_tile *t);

static inline size_t ac_tile_size(const ac_tile *t) {
    return (size_t)(t->rows * t->cols);
}

/* Row r of an array that may be missing, and is then all ones. */
const double *ac_tile_factors(const ac_tile *t, const double *array, int64_t r);

/* out += factor * w, where `out` is a whole score-shaped tensor, and sums over its axes of size 1.
 * Tiles can meet there, so the caller holds a lock. */
void ac_tile_reduce(const ac_tile *t, ac_shape shape, double factor, const double *w, double *out);

/* Which side of the tile a product's result belongs to. The other side is summed over. */
typedef enum { AC_PER_QUERY, AC_PER_KEY } ac_side;

/* A sum, with the lowest and highest values that it took on its way from zero if those are set. */
typedef struct {
    double *total, *low, *high;
} ac_sum;

void ac_sum_init(ac_sum *sum, size_t count);
void ac_sum_clear(ac_sum *sum);

/* Takes the totals of these elements into their lowest and highest values. */
void ac_sum_checkpoint(const ac_sum *sum, int64_t first, int64_t count);

/* The largest magnitude of the sum of any stretch of consecutive terms. */
static inline double ac_sum_span(const ac_sum *sum, int64_t at) {
    return sum->high[at] - sum->low[at];
}
