/* Fills: the ways of making Q, K, V and dO. Each is built to expose some kind of bug.
 * A released fill never changes its bits, nor its place in the list, which keys the generator. */
#pragma once

#include "base/shape.h"

/* NULL past the last fill. */
const char *ac_fill_name(int fill);

/* One element of a tensor, and all that a fill may know of the case. */
typedef struct {
    int fill;
    uint32_t seed;
    int tensor;
    int64_t b, h, s, e;
    int64_t width, length; /* of this tensor's last two axes */
} ac_fill_point;

/* The whole row that the point is in, before rounding to the dtype. `x` has room for two. */
void ac_fill_row(const ac_fill_point *at, double *x);
