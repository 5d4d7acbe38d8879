/* One rank's part of a case, which is a smaller case; and the way from the whole to it and back.
 * A kernel that takes whole tensors has one shard, which is the case itself. */
#pragma once

#include "cases/inputs.h"
#include "cases/mesh.h"

typedef struct {
    const ac_case *whole;
    int rank; /* or AC_WHOLE */
    int64_t first_sequence;
    ac_case c;
} ac_shard;

enum { AC_WHOLE = -1 };

void ac_shard_init(ac_shard *shard, const ac_case *whole, int rank);

/* The position of a row of the shard's sequence b, or -1 for padding. */
int64_t ac_shard_position(const ac_shard *shard, ac_tokens side, int64_t b, int64_t row);

/* The shard's part of a tensor, in a new array. */
float *ac_shard_take(const ac_shard *shard, ac_tensor_id tensor, const float *whole);

/* Adds the shard's part of an output to the whole. */
void ac_shard_give(const ac_shard *shard, ac_tensor_id tensor, const float *part, float *whole);

/* Whether several ranks add to an element of some gradient that they have each rounded. */
bool ac_shard_sums_gradients(const ac_case *c);
