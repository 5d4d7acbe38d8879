/* Judging some rows of outputs whose case does not ask for that itself. */
#pragma once

#include "cases/inputs.h"

/* What is judged. The tensors are borrowed. */
typedef struct {
    ac_inputs inputs;
    ac_tensors outputs;
    int64_t *rows;
} ac_sampling;

/* With `sample`, makes the case a sampled one, unless it is one already or is too short; and leaves
 * out the outputs that its rows cannot judge, which are gradients that sum over all of the queries.
 * Clear it whether or not this succeeds. */
bool ac_sampling_init(ac_sampling *s, const ac_inputs *inputs, const ac_tensors *outputs,
                      bool sample, GError **error);
void ac_sampling_clear(ac_sampling *s);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_sampling, ac_sampling_clear)
