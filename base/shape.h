/* The shape of a dense tensor in logical order: [batch, head, sequence, dim]. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t n[4];
} ac_shape;

static inline int64_t ac_shape_rows(ac_shape shape) {
    return shape.n[0] * shape.n[1] * shape.n[2];
}

static inline size_t ac_shape_count(ac_shape shape) {
    return (size_t)(ac_shape_rows(shape) * shape.n[3]);
}

/* The four indices of the element at a flat position. */
static inline ac_shape ac_shape_index(ac_shape shape, size_t position) {
    ac_shape index;
    for (int axis = 3; axis >= 0; axis--) {
        index.n[axis] = (int64_t)(position % (size_t)shape.n[axis]);
        position /= (size_t)shape.n[axis];
    }
    return index;
}

/* Where row s of head h of batch entry b starts, in a tensor that broadcasts its axes of size 1. */
static inline int64_t ac_shape_broadcast_row(ac_shape shape, int64_t b, int64_t h, int64_t s) {
    const int64_t *n = shape.n;
    return (((n[0] > 1 ? b : 0) * n[1] + (n[1] > 1 ? h : 0)) * n[2] + (n[2] > 1 ? s : 0)) * n[3];
}
