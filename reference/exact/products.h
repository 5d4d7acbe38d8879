/* The matrix products that lead into a tile and out of it. The values take them in float64. The
 * budget needs only a few digits, so it takes them in fp32 where the range allows. */
#pragma once

#include "reference/exact/tile.h"

#define AC_FITS_FP32_LOW 0x1p-40
#define AC_FITS_FP32_HIGH 0x1p20

/* The tile's rows of Q, K, V or dO: `exact` ones, or else `x`. */
typedef struct {
    int64_t width;
    const double *exact;
    const float *x;
    double factor; /* of x, before any squaring */
    bool squared;
    /* The product may be in fp32, since each element is 0, or about from AC_FITS_FP32_LOW to
     * AC_FITS_FP32_HIGH in magnitude. */
    bool fits_fp32;
} ac_operand;

/* A new rows x cols matrix: factor * queries @ keys'. */
double *ac_tile_outer(const ac_tile *t, double factor, ac_operand queries, ac_operand keys);

/* A rows x cols matrix that multiplies an operand. It is `wide`, or else `narrow` / `up`. */
typedef struct {
    int64_t rows, cols;
    const double *wide;
    float *narrow;
    double up;
    double *own;
} ac_weights;

/* Borrows the array. With `narrow`, it makes a copy in fp32 if the range allows. */
ac_weights ac_weights_of(const ac_tile *t, const double *w, bool narrow);

/* Weights that are then put a row at a time, in order. With `narrow` they go straight to fp32 while
 * the range allows, and so only a row of them is ever in float64. */
ac_weights ac_weights_new(const ac_tile *t, bool narrow);
void ac_weights_put(ac_weights *w, int64_t r, const double *row);

void ac_weights_clear(ac_weights *w);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_weights, ac_weights_clear)

/* out += factor * w @ x per query, or factor * w' @ x per key. `out` is that of a whole block. The
 * weights may be narrow only if the operand fits fp32. */
void ac_tile_apply(const ac_tile *t, ac_side side, double factor, const ac_weights *w, ac_operand x,
                   double *out);

/* The same, into a sum that may keep its extremes. */
void ac_tile_accumulate(const ac_tile *t, ac_side side, double factor, const ac_weights *w,
                        ac_operand x, const ac_sum *sum);
