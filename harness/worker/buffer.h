/* The memory behind one tensor, or several that are fused: their elements, with poison in every
 * byte around and between them, and no access beyond that. A shadow holds what each byte should be.
 * Only the neighbourhood of each row is mapped, so strides can be far larger than memory. */
#pragma once

#include "harness/worker/wire.h"

#include <stdbool.h>

typedef struct {
    size_t begin, end;
} ac_extent;

typedef struct {
    const ac_wire_tensor *specs; /* all of the problem's; its own are those with this owner */
    int spec_count, owner;
    char *live, *shadow; /* two mappings of `size` bytes, laid out alike */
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

/* Sets a tensor's elements from a dense array. */
void ac_buffer_write(const ac_buffer *buffer, const ac_wire_tensor *spec, char *dense);

/* Takes a tensor's elements as the kernel left them to be right, and copies them to `dense` if
 * that is given. */
void ac_buffer_accept(const ac_buffer *buffer, const ac_wire_tensor *spec, char *dense);

/* Whether any byte differs from the shadow; if so, `message` says where. */
ac_pass_status ac_buffer_verify(const ac_buffer *buffer, char *message);
