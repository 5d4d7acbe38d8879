/* How a sharded case deals its sequences, heads and tokens to ranks. docs/sharding.md has pictures.
 */
#pragma once

#include "cases/tensors.h"

enum { AC_MAX_RANKS = 1024 };

/* Where a rank is in the mesh. `context` is ring index * ulysses + Ulysses index, or else
 * the dcp index. */
typedef struct {
    int64_t data, head, context;
} ac_mesh_place;

static inline int64_t ac_mesh_context(const ac_case *c) {
    return c->ring * c->ulysses * c->dcp;
}

static inline int ac_mesh_ranks(const ac_case *c) {
    return (int)(c->dp * c->tp * ac_mesh_context(c));
}

ac_mesh_place ac_mesh_place_of(const ac_case *c, int rank);

/* How many rows each rank has for `length` tokens, padding included. */
int64_t ac_mesh_rows(const ac_case *c, int64_t length);

/* Whether the ranks need lengths: the case has some, or its tokens do not fill their rows. */
bool ac_mesh_pads(const ac_case *c);

/* The position of a rank's row in sequence b. It may be past the sequence's end: that is padding.
 */
int64_t ac_mesh_position(const ac_case *c, ac_tokens side, int64_t b, int64_t context, int64_t row);

/* Under dcp, which of the ranks that share a query head writes its O and LSE. */
static inline int64_t ac_mesh_writer(const ac_case *c, int64_t h) {
    const int64_t heads = c->hq / c->tp;
    return h % heads / (heads / c->dcp);
}

/* How many KV heads each `tp` shard has. Where there are too few, some are copies. */
int64_t ac_mesh_kv_heads(const ac_case *c);

/* The rank that writes an element of an output, and its index there; or -1 if it is a sum over
 * several ranks. */
int ac_mesh_owner(const ac_case *c, ac_tensor_id tensor, size_t element, ac_shape *local);
