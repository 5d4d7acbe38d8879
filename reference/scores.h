/* The float64 reference's scores and masks. */
#pragma once

#include "cases/inputs.h"
#include "reference/tile.h"

typedef struct {
    int64_t begin, end;
} ac_range;

/* A range that holds every key kept by any of these queries of sequence b, and the converse.
 * An empty one has end == begin. */
ac_range ac_keys_of(const ac_inputs *inputs, int64_t b, ac_range queries);
ac_range ac_queries_of(const ac_inputs *inputs, int64_t b, ac_range keys);

/* Turns t->s from scaled products into the logits of the softmax, and adds raw2, slope and
 * drop if the case needs them. */
void ac_scores_finish(const ac_inputs *inputs, ac_tile *t);

/* Sets t->s to -inf wherever a mask of any kind drops the key. */
void ac_scores_mask(const ac_inputs *inputs, ac_tile *t);
