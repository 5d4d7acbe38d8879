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

/* "O is" or "dK and dV are", and then the rest, in a new string. */
char *ac_tensors_say(const ac_case *c, ac_tensor_set tensors, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* What each row of an output belongs to. */
static inline const char *ac_token_noun(ac_tensor_id tensor) {
    return ac_tensor_tokens(tensor) == AC_KEY_TOKENS ? "key" : "query";
}

#define AC_FOR_SET(tensor, set)              \
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) \
        if ((set)&AC_SET(tensor))
