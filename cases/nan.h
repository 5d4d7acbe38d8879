/* The one NaN that the key `nan` puts in a live input. Inputs in memory hold a zero in its place,
 * so that the references need know nothing of it. It is put in as they go to a kernel or a file.
 * Like a fill's bits, its place never changes once released. */
#pragma once

#include "cases/tensors.h"

typedef struct {
    ac_tensor_id tensor; /* AC_NO_TENSOR if the case has no NaN */
    int64_t b, h, s, e;  /* b is -1 if no sequence has both a query and a key */
} ac_nan_place;

ac_nan_place ac_nan_place_of(const ac_case *c);

/* Its index in this tensor, counted densely; or -1. */
int64_t ac_nan_element(const ac_case *c, ac_tensor_id tensor);

/* A copy of the tensor with the NaN in it; or NULL if the NaN is not in this tensor. */
float *ac_nan_insert(const ac_case *c, ac_tensor_id tensor, const float *x);

/* Whether a row of an output is of the NaN's own head, where it may spread. */
bool ac_nan_may_reach(const ac_case *c, ac_tensor_id output, int64_t row);
