/* The memory behind one tensor, or several that are fused: their elements, with poison in every
 * byte around and between them, and no access beyond that. Only the neighbourhood of each row is
 * mapped, so strides can be far larger than memory. */
#pragma once

#include "base/shape.h"
#include "harness/worker/wire.h"

#include <stdbool.h>

/* This much at each end of a mapping cannot be touched, but for its guard of poison. */
enum { AC_BUFFER_FENCE = 1 << 24 };

typedef struct {
    size_t begin, end;
} ac_extent;

typedef struct {
    const ac_wire_tensor *specs; /* all of the problem's; its own are those with this owner */
    int spec_count, owner;
    char *live; /* a mapping of `size` bytes */
    size_t size;
    ac_extent *extents; /* the parts that can be touched, in order */
    size_t extent_count;
} ac_buffer;

/* Starts as all poison. Returns false if there is no memory; clear it either way. If `earlier` is
 * of the same size, the buffer takes over its address. */
bool ac_buffer_init(ac_buffer *buffer, const ac_wire_tensor *specs, int spec_count, int owner,
                    ac_buffer *earlier);
void ac_buffer_clear(ac_buffer *buffer);

void *ac_buffer_data(const ac_buffer *buffer, const ac_wire_tensor *spec);

void ac_buffer_poison(const ac_buffer *buffer);

/* Where an element is in the mapping. Elements are counted densely, in logical order. */
size_t ac_buffer_position(const ac_wire_tensor *spec, size_t element);

/* Copy `count` rows of a tensor, from row `first` on, out of a dense array and into one. */
void ac_buffer_write(const ac_buffer *buffer, const ac_wire_tensor *spec, size_t first,
                     size_t count, const char *dense);
void ac_buffer_read(const ac_buffer *buffer, const ac_wire_tensor *spec, size_t first, size_t count,
                    char *dense);

static inline ac_shape ac_buffer_shape(const ac_wire_tensor *spec) {
    const int64_t *n = spec->tensor.shape;
    return (ac_shape){{n[0], n[1], n[2], n[3]}};
}

static inline size_t ac_buffer_row_bytes(const ac_wire_tensor *spec) {
    return (size_t)(spec->tensor.shape[3] * spec->element_bytes);
}

/* The poison that fills it, as it lies in each four bytes. */
uint32_t ac_buffer_poison_word(const ac_buffer *buffer);
