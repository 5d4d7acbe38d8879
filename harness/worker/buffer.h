/* The memory behind one tensor: its elements, with poison in every byte around and between them,
 * and no access beyond that. A shadow copy holds what each byte should be. */
#pragma once

#include "harness/wire.h"

#include <stdbool.h>

typedef struct {
    const ac_wire_tensor *spec;
    char *live, *shadow; /* two mappings of `size` bytes, laid out alike */
    size_t size;
    size_t origin;     /* where the first element is */
    size_t begin, end; /* the part that can be touched */
} ac_buffer;

/* Starts as all poison. Returns false if there is no memory; clear it either way. */
bool ac_buffer_init(ac_buffer *buffer, const ac_wire_tensor *spec);
void ac_buffer_clear(ac_buffer *buffer);

void ac_buffer_poison(const ac_buffer *buffer);

/* Sets the elements from a dense array. */
void ac_buffer_write(const ac_buffer *buffer, char *dense);

/* Takes the elements as the kernel left them to be right, and copies them to `dense` if given. */
void ac_buffer_accept(const ac_buffer *buffer, char *dense);

/* Whether any byte differs from the shadow; if so, `message` says where. */
ac_pass_status ac_buffer_verify(const ac_buffer *buffer, char *message);
