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
    AC_SLOT_COUNT,
    AC_FIRST_OUTPUT = AC_O,
} ac_slot;

typedef enum { AC_FORWARD, AC_BACKWARD, AC_PASS_COUNT } ac_pass;

const char *ac_slot_name(ac_slot slot);

/* The pass that first reads or writes it. */
ac_pass ac_slot_pass(ac_slot slot);

bool ac_slot_present(const ac_case *c, ac_slot slot);

/* Always [batch, head, sequence, dim], where a score-shaped tensor's dim is the key. */
ac_shape ac_slot_shape(const ac_case *c, ac_slot slot);
size_t ac_slot_count(const ac_case *c, ac_slot slot);

/* The memory that the case's tensors take as floats, from one slot up to another. */
double ac_slots_bytes(const ac_case *c, ac_slot first, ac_slot end);

/* Files and reports leave out the axes that a tensor never has: lse is [b, hq, sq], and sink [hq].
 * These give how many are left, their sizes, and the case key that sets each. */
int ac_slot_rank(ac_slot slot);
ac_shape ac_slot_file_shape(const ac_case *c, ac_slot slot);
const char *ac_slot_axis(ac_slot slot, int axis);

/* Whether it has a row for each query, or for each key, and so has padding past their lengths. */
typedef enum { AC_NO_TOKENS, AC_QUERY_TOKENS, AC_KEY_TOKENS } ac_tokens;
ac_tokens ac_slot_tokens(ac_slot slot);
/* What its rows stand for, be it padded or not, as a mask is not. */
ac_tokens ac_slot_rows(const ac_case *c, ac_slot slot);

/* How many rows of batch entry b are not padding. */
int64_t ac_slot_length(const ac_case *c, ac_slot slot, int64_t b);

ac_dtype ac_slot_dtype(const ac_case *c, ac_slot slot);

/* Dense tensors in logical order, by slot; NULL where there is none. */
typedef struct {
    float *at[AC_SLOT_COUNT];
} ac_tensors;

void ac_tensors_clear(ac_tensors *tensors);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_tensors, ac_tensors_clear)

/* Sets the tensor's padding to the value. */
void ac_slot_fill_padding(const ac_case *c, ac_slot slot, float *x, float value);
