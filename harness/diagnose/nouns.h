/* Sets of tensors, and what a diagnosis calls them. */
#pragma once

#include "cases/tensors.h"

/* A set of tensors has a bit for each id. */
typedef uint64_t ac_tensor_set;
#define AC_SET(tensor) (UINT64_C(1) << (tensor))

/* A tensor's name in a sentence, such as "dQ" or "the bias". */
const char *ac_tensor_noun(const ac_case *c, ac_tensor_id tensor);

/* Names them, as in "dK and dV", in a new string. */
char *ac_tensor_nouns(const ac_case *c, ac_tensor_set tensors);

#define AC_FOR_SET(tensor, set)              \
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) \
        if ((set)&AC_SET(tensor))
