/* A rectangle of one head's score matrix, and the matrix products that lead into it and out of it.
 */
#pragma once

#include "base/shape.h"
#include "base/vector.h"

#include <stdbool.h>

enum { AC_TILE_COLS = 256 }; /* at most */

typedef struct {
    int64_t b, h, i, j; /* where it starts */
    int64_t rows, cols;
    int64_t query, key; /* the rows of i and j in the whole of Q and K */
    /* The running sums that it adds to have `done` terms so far. They are looked at every `stride`
     * terms, and after the last tile. */
    int64_t done, stride;
    bool last;
    /* rows x cols each. */
    double *s;       /* logits; -inf where masked */
    double *p, *pd;  /* P, and P after dropout: the same array if there is none */
    double *dp, *ds; /* the gradients of P and of the logits; NULL in a forward-only case */
    double *dr;      /* the gradient of the scaled products: ds, unless there is a softcap */
    /* Each is NULL unless the case needs it. */
    double *raw2;     /* the square of a score before it is capped and biased */
    double *slope;    /* of the softcap */
    double *drop;     /* 0, or 1 / (1 - rate) */
    double *products; /* for the model: scale^2 Q^2 @ K^2' */
} ac_tile;

void ac_tile_clear(ac_tile *t);

static inline size_t ac_tile_size(const ac_tile *t) {
    return (size_t)(t->rows * t->cols);
}

/* Row r of an array that may be missing, and is then all ones. */
const double *ac_tile_factors(const ac_tile *t, const double *array, int64_t r);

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

/* The tile's rows of Q, K, V or dO. A product with `exact` ones is taken in float64. The budget
 * needs only a few digits, so it gives `x`, and its products are in fp32 where the range allows. */
typedef struct {
    int64_t width;
    const double *exact;
    const float *x;
    double factor; /* of x, before any squaring */
    bool squared;
    bool fits_fp32; /* each x is 0, or from AC_TAME_LOW to AC_TAME_HIGH in magnitude */
} ac_operand;

#define AC_FITS_FP32_LOW 0x1p-40
#define AC_FITS_FP32_HIGH 0x1p20

/* A new rows x cols matrix: factor * queries @ keys'. */
double *ac_tile_outer(const ac_tile *t, double factor, ac_operand queries, ac_operand keys);

/* out += factor * w @ x per query, or factor * w' @ x per key. w is rows x cols. */
void ac_tile_apply(const ac_tile *t, ac_side side, double factor, const double *w, ac_operand x,
                   double *out);

/* The same, into a sum whose extremes it keeps. */
void ac_tile_accumulate(const ac_tile *t, ac_side side, double factor, const double *w,
                        ac_operand x, const ac_sum *sum);

/* out += factor * w, where `out` is a whole score-shaped tensor, and sums over its axes of size 1.
 * Tiles can meet there, so the caller holds a lock. */
void ac_tile_reduce(const ac_tile *t, ac_shape shape, double factor, const double *w, double *out);
