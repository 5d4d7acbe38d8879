/* The float64 reference's scores and masks. */
#pragma once

#include "cases/inputs.h"
#include "reference/exact/tile.h"

/* A range that holds every key kept by any of these queries of sequence b, and the converse.
 * An empty one has end == begin. Queries are rows of Q, which in a sample are not their positions.
 */
ac_range ac_keys_of(const ac_inputs *inputs, int64_t b, ac_range queries);
ac_range ac_queries_of(const ac_inputs *inputs, int64_t b, ac_range keys);

/* Turns t->s from scaled products into the logits of the softmax, and adds raw2, slope and
 * drop if the case needs them. */
void ac_scores_finish(const ac_inputs *inputs, ac_tile *t);

/* For one row of Q, sets each of skv entries to 0 if it keeps that key, and otherwise to -inf. */
void ac_scores_row_mask(const ac_inputs *inputs, int64_t row, double *mask);
bool ac_scores_row_keeps_any(const ac_inputs *inputs, int64_t row);
