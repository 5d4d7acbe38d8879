/* The tensors of a case, as tensors.def lists them: their names, shapes and dtypes. */
#pragma once

#include "base/shape.h"
#include "cases/case.h"

typedef enum {
#define TENSOR(id, ...) id,
#include "cases/tensors.def"
    AC_TENSOR_COUNT,
    AC_NO_TENSOR = AC_TENSOR_COUNT
} ac_tensor_id;

/* Each tensor is of one of the first six kinds. */
typedef enum {
    AC_OPERANDS = 1,       /* Q, K, V and dO */
    AC_EXTRAS = 2,         /* the other inputs: masks, biases, scales and the like */
    AC_TOKEN_OUTPUTS = 4,  /* O, LSE, dQ, dK and dV */
    AC_SUMMED_OUTPUTS = 8, /* the gradients of extras, which many queries add to */
    AC_INDEX_TABLES = 16,  /* where each sequence is stored; no part of the case itself */
    AC_DERIVED = 32,       /* parts of the inputs, in the form that a kernel takes them */
    AC_INPUTS = AC_OPERANDS | AC_EXTRAS,
    AC_OUTPUTS = AC_TOKEN_OUTPUTS | AC_SUMMED_OUTPUTS,
    AC_CASE_TENSORS = AC_INPUTS | AC_OUTPUTS
} ac_tensor_kinds;

typedef enum { AC_FORWARD, AC_BACKWARD, AC_PASS_COUNT } ac_pass;

typedef struct {
    const char *name;  /* in files and reports */
    const char *field; /* in ac_problem, at this offset */
    size_t offset;
    ac_tensor_kinds kind;
    ac_pass pass;     /* the first that reads or writes it */
    uint64_t feature; /* without it, a kernel skips the case, or is not asked for this output */
    /* It has padding past each sequence's length, and is packed or paged as Q or K is. */
    bool padded;
    bool dense; /* it is never broadcast, so an axis of size 1 has its usual stride and not 0 */
    uint8_t random_stream;
    bool scaling; /* a scale or a zero point, which gives another tensor its real values */
    /* The key that a capture with this tensor need not state, and its value; without a value, that
     * is the tensor's broadcast shape. */
    const char *implies[2];
    int axes[4], dtype; /* read these through the functions below */
} ac_tensor_info;

const ac_tensor_info *ac_tensor_info_of(ac_tensor_id tensor);

static inline const char *ac_tensor_name(ac_tensor_id tensor) {
    return ac_tensor_info_of(tensor)->name;
}

static inline ac_pass ac_tensor_pass(ac_tensor_id tensor) {
    return ac_tensor_info_of(tensor)->pass;
}

static inline bool ac_tensor_is(ac_tensor_id tensor, ac_tensor_kinds kinds) {
    return ac_tensor_info_of(tensor)->kind & kinds;
}

/* The first tensor of those kinds from this one on, or AC_NO_TENSOR. */
static inline ac_tensor_id ac_tensor_next(ac_tensor_id tensor, ac_tensor_kinds kinds) {
    while (tensor < AC_TENSOR_COUNT && !ac_tensor_is(tensor, kinds))
        tensor++;
    return tensor;
}

/* Loops over the tensors of some kinds, and over those that are named. */
#define AC_FOR_TENSORS(tensor, kinds)                                                \
    for (ac_tensor_id tensor = ac_tensor_next(0, kinds); (tensor) < AC_TENSOR_COUNT; \
         (tensor) = ac_tensor_next((tensor) + 1, kinds))

#define AC_FOR_LISTED(tensor, ...)                                                    \
    for (ac_tensor_id listed[] = {__VA_ARGS__, AC_NO_TENSOR}, *next = listed, tensor; \
         ((tensor) = *next) != AC_NO_TENSOR; next++)

bool ac_tensor_present(const ac_case *c, ac_tensor_id tensor);

/* Always [batch, head, sequence, dim], where a score-shaped tensor's dim is the key. */
ac_shape ac_tensor_shape(const ac_case *c, ac_tensor_id tensor);
size_t ac_tensor_elements(const ac_case *c, ac_tensor_id tensor);

/* The memory that the case's tensors of those kinds take as floats. */
double ac_tensors_bytes(const ac_case *c, ac_tensor_kinds kinds);

/* Files and reports leave out the axes that a tensor never has: lse is [b, hq, sq], and sink [hq].
 * These give which are left, how many, their sizes, and the case key that sets each. */
bool ac_tensor_has_axis(ac_tensor_id tensor, int axis);
int ac_tensor_rank(ac_tensor_id tensor);
ac_shape ac_tensor_file_shape(const ac_case *c, ac_tensor_id tensor);
const char *ac_tensor_axis(ac_tensor_id tensor, int axis);

/* Whether it has a row for each query, or for each key, and so has padding past their lengths. */
typedef enum { AC_NO_TOKENS, AC_QUERY_TOKENS, AC_KEY_TOKENS } ac_tokens;
ac_tokens ac_tensor_tokens(ac_tensor_id tensor);
/* What its rows stand for, be it padded or not, as a mask is not. */
ac_tokens ac_tensor_rows(const ac_case *c, ac_tensor_id tensor);

/* How many rows of batch entry b are not padding. */
int64_t ac_tensor_length(const ac_case *c, ac_tensor_id tensor, int64_t b);

ac_dtype ac_tensor_dtype(const ac_case *c, ac_tensor_id tensor);

/* Dense tensors in logical order, by tensor id; NULL where there is none. */
typedef struct {
    float *at[AC_TENSOR_COUNT];
} ac_tensors;

void ac_tensors_clear(ac_tensors *tensors);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_tensors, ac_tensors_clear)

/* Sets the tensor's padding to the value. */
void ac_tensor_fill_padding(const ac_case *c, ac_tensor_id tensor, float *x, float value);
