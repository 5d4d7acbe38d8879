/* The tensors of a case: their names in files and reports, their shapes and their dtypes. */
#pragma once

#include "base/shape.h"
#include "cases/case.h"

/* Inputs, then outputs. The numbers of the inputs key the generator, so they never change. */
typedef enum {
    AC_Q,
    AC_K,
    AC_V,
    AC_DO,
    AC_MASK,
    AC_BIAS,
    AC_PREBIAS,
    AC_SLOPES,
    AC_SINK,
    AC_KEEP,
    AC_Q_SEGMENTS,
    AC_KV_SEGMENTS,
    AC_Q_DESCALE,
    AC_K_DESCALE,
    AC_V_DESCALE,
    AC_O,
    AC_LSE,
    AC_DQ,
    AC_DK,
    AC_DV,
    AC_DBIAS,
    AC_DPREBIAS,
    AC_DSINK,
    AC_TENSOR_COUNT,
    AC_FIRST_OUTPUT = AC_O,
} ac_tensor_id;

typedef enum { AC_FORWARD, AC_BACKWARD, AC_PASS_COUNT } ac_pass;

const char *ac_tensor_name(ac_tensor_id tensor);

/* The pass that first reads or writes it. */
ac_pass ac_tensor_pass(ac_tensor_id tensor);

bool ac_tensor_present(const ac_case *c, ac_tensor_id tensor);

/* Always [batch, head, sequence, dim], where a score-shaped tensor's dim is the key. */
ac_shape ac_tensor_shape(const ac_case *c, ac_tensor_id tensor);
size_t ac_tensor_elements(const ac_case *c, ac_tensor_id tensor);

/* The memory that the case's tensors take as floats, from one tensor up to another. */
double ac_tensors_bytes(const ac_case *c, ac_tensor_id first, ac_tensor_id end);

/* Files and reports leave out the axes that a tensor never has: lse is [b, hq, sq], and sink [hq].
 * These give how many are left, their sizes, and the case key that sets each. */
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
