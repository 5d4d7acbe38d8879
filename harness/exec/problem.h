/* A case as a kernel is shown it: the problem of kernel.h, and how each tensor lies in memory. */
#pragma once

#include "harness/exec/shard.h"
#include "harness/worker/wire.h"
#include "reference/budget/accuracy.h"

typedef struct {
    ac_shard shard;
    ac_wire_problem wire;
    ac_tensor_id ids[AC_WIRE_TENSORS]; /* of each of the wire's tensors */
    ac_lse_style lse;                  /* the kernel's */
} ac_problem_spec;

/* For one rank's shard of the case, or for AC_WHOLE. */
void ac_problem_spec_init(ac_problem_spec *spec, const ac_case *whole, int rank,
                          const ac_wire_hello *kernel);

/* The elements of tensor `index` as they travel, in a new array, from the whole case's inputs;
 * and the way back, to the shard's part of an output. */
void *ac_problem_spec_pack(const ac_problem_spec *spec, int index, const ac_inputs *inputs);
float *ac_problem_spec_unpack(const ac_problem_spec *spec, int index, const void *elements);

/* The names of a set of features. The caller frees the list. */
GStrv ac_feature_names(uint64_t features);
