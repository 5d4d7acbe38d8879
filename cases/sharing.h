/* Inputs that are the same memory: a V that is a part of K, and a prefix that sequences share. */
#pragma once

#include "cases/tensors.h"

/* The tensor whose rows begin with this one's: under vfromk, K's for V's, and likewise for their
 * scales. Otherwise it is the tensor itself. */
ac_tensor_id ac_sharing_tensor(const ac_case *c, ac_tensor_id tensor);

/* The row, counted through the whole tensor, whose values this one has: one of the first sequence
 * if it is in the prefix, or scales a head that has one. Otherwise it is the row itself. */
int64_t ac_sharing_row(const ac_case *c, ac_tensor_id tensor, int64_t row);

/* Refuses inputs that differ where the case says that they are the same. */
bool ac_sharing_check(const ac_case *c, const ac_tensors *inputs, GError **error);
