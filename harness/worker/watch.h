/* Finds what a kernel wrote that it should not have: to its inputs, or outside its tensors. */
#pragma once

#include "harness/worker/buffer.h"

/* What one tensor of a problem should hold. It starts as zeros, which stands for all poison. */
typedef struct {
    bool filled; /* its elements are no longer poison */
    /* If they must stay as they are: a dense copy, or for a large tensor a hash of each row. */
    char *copy;
    uint64_t *hashes;
    char *row; /* room for one */
} ac_watch;

/* Makes room to remember a tensor, or returns false if there is no memory. Clear it either way. */
bool ac_watch_init(ac_watch *watch, const ac_wire_tensor *spec);
void ac_watch_clear(ac_watch *watch);

/* Takes a tensor's elements as they are now to be right; and, if there is room, remembers them. */
void ac_watch_accept(ac_watch *watch, const ac_buffer *buffer, const ac_wire_tensor *spec);

/* Whether any byte of a buffer is other than it should be. If so, `message` says where, and the
 * tensors are spoilt. There is a watch for each of the problem's tensors. */
ac_pass_status ac_watch_verify(const ac_watch *watches, const ac_buffer *buffer, char *message);
