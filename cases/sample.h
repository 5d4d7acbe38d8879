/* One KV head's share of a sampled case: a small case, with only the chosen rows of its queries.
 * dO is zero on the others, so the sample's dK and dV are those of the whole. */
#pragma once

#include "cases/inputs.h"

typedef struct {
    ac_inputs inputs;
    int64_t kv_head;
    int64_t *rows;
} ac_sample;

/* The shape of any of the case's samples. */
ac_case ac_sample_case(const ac_case *whole);

/* Tensors that `whole` does not hold are generated. It must outlast the sample. */
void ac_sample_init(ac_sample *sample, const ac_inputs *whole, int64_t kv_head);
void ac_sample_clear(ac_sample *sample);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_sample, ac_sample_clear)

/* The row of the whole case's tensor that a row of the sample's is. */
int64_t ac_sample_row(const ac_sample *sample, ac_tensor_id tensor, int64_t row);

/* The sample's part of one of the whole case's tensors, in a new array. */
float *ac_sample_take(const ac_sample *sample, ac_tensor_id tensor, const float *whole);
