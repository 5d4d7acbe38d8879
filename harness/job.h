/* A case as a kernel is shown it: the problem of kernel.h, and how each tensor lies in memory. */
#pragma once

#include "cases/inputs.h"
#include "harness/wire.h"

typedef struct {
    ac_wire_job wire;
    ac_slot slots[AC_WIRE_TENSORS]; /* of each of the wire's tensors */
} ac_job;

void ac_job_init(ac_job *job, const ac_inputs *inputs, const ac_wire_hello *kernel);

/* The elements of tensor `index` as they travel, in a new array; and the way back. */
void *ac_job_pack(const ac_job *job, int index, const ac_inputs *inputs);
float *ac_job_unpack(const ac_job *job, int index, const void *elements);

/* The names of a set of features. The caller frees the list. */
GStrv ac_feature_names(uint64_t features);
