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
    AC_O,
    AC_LSE,
    AC_DQ,
    AC_DK,
    AC_DV,
    AC_SLOT_COUNT,
    AC_FIRST_OUTPUT = AC_O,
} ac_slot;

typedef enum { AC_FORWARD, AC_BACKWARD, AC_PASS_COUNT } ac_pass;

const char *ac_slot_name(ac_slot slot);

/* The pass that first reads or writes it. */
ac_pass ac_slot_pass(ac_slot slot);

bool ac_slot_present(const ac_case *c, ac_slot slot);

/* Always four axes. Files and reports leave out those past ac_slot_rank, whose size is 1. */
ac_shape ac_slot_shape(const ac_case *c, ac_slot slot);
int ac_slot_rank(ac_slot slot);
size_t ac_slot_count(const ac_case *c, ac_slot slot);

/* The case key that gives the size of an axis. */
const char *ac_slot_axis(ac_slot slot, int axis);

ac_dtype ac_slot_dtype(const ac_case *c, ac_slot slot);

/* Dense tensors in logical order, by slot; NULL where there is none. */
typedef struct {
    float *at[AC_SLOT_COUNT];
} ac_tensors;

void ac_tensors_clear(ac_tensors *tensors);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_tensors, ac_tensors_clear)
