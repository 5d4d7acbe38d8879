/* A rectangle of one head's score matrix, and the matrix products that lead into it and out of it.
 *
 * Tensors are dense float64 matrices with one row for each query (b, h, i) or key (b, kv head, j).
 * The functions here take whole tensors, and pick out the tile's rows themselves. */
#pragma once

#include "base/shape.h"

typedef struct {
    int64_t b, h, i, j; /* where it starts */
    int64_t rows, cols;
    int64_t query, key; /* the tensor rows of i and j */
    int64_t stride;     /* how many terms a running sum adds between looks at it */
    /* rows x cols each. */
    double *s;       /* logits; -inf where masked */
    double *p, *pd;  /* P, and P after dropout: the same array if there is none */
    double *dp, *ds; /* the gradients of P and of the logits; NULL in a forward-only case */
    double *dr;      /* the gradient of the scaled products: ds, unless there is a softcap */
    /* Each is NULL unless the case needs it. */
    double *raw2;  /* the square of a score before it is capped and biased */
    double *slope; /* of the softcap */
    double *drop;  /* 0, or 1 / (1 - rate) */
} ac_tile;

/* Which side of the tile a product's result belongs to. The other side is summed over. */
typedef enum { AC_PER_QUERY, AC_PER_KEY } ac_side;

/* A sum, with the lowest and highest values that it took on its way from zero. */
typedef struct {
    double *total, *low, *high;
} ac_sum;

void ac_sum_init(ac_sum *sum, size_t count);
void ac_sum_clear(ac_sum *sum);

/* The largest magnitude of the sum of any stretch of consecutive terms. */
static inline double ac_sum_span(const ac_sum *sum, int64_t at) {
    return sum->high[at] - sum->low[at];
}

static inline size_t ac_tile_size(const ac_tile *t) {
    return (size_t)(t->rows * t->cols);
}

/* A new rows x cols matrix: factor * queries @ keys'. */
double *ac_tile_outer(const ac_tile *t, double factor, const double *queries, const double *keys,
                      int64_t width);

/* out += factor * w @ x per query, or factor * w' @ x per key. w is rows x cols. */
void ac_tile_apply(const ac_tile *t, ac_side side, double factor, const double *w, const double *x,
                   int64_t width, double *out);

/* The same, into a sum whose extremes it keeps. */
void ac_tile_accumulate(const ac_tile *t, ac_side side, double factor, const double *w,
                        const double *x, int64_t width, const ac_sum *sum);

/* out += factor * w, where `out` is score-shaped and sums over its axes of size 1. Tiles of one
 * sweep can meet there, so the caller holds a lock. */
void ac_tile_reduce(const ac_tile *t, ac_shape shape, double factor, const double *w, double *out);

/* One entry of an array that may be missing, and is then all ones. */
static inline double ac_tile_factor(const double *array, int64_t at) {
    return array ? array[at] : 1;
}
