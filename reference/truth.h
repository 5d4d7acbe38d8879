/* What is right: each output's exact value, and how far rounding alone can move it. */
#pragma once

#include "cases/inputs.h"
#include "reference/accuracy.h"

#include <float.h>

/* The sigma of an element that no arithmetic reaches, such as one of a row with no keys. */
#define AC_SIGMA_EXACT FLT_MIN

/* By slot; NULL where the case has no such output. */
typedef struct {
    double *value[AC_SLOT_COUNT];
    float *sigma[AC_SLOT_COUNT];
    double slack[AC_SLOT_COUNT];     /* the gain that rounding explains, for O and dV */
    double live_rows[AC_SLOT_COUNT]; /* how many independent rows the tensor's rms rests on */
} ac_truth;

void ac_truth_compute(ac_truth *truth, const ac_inputs *inputs, const ac_accuracy *accuracy);
void ac_truth_clear(ac_truth *truth);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_truth, ac_truth_clear)

/* Fails, with the amount, if computing the case's truth would not fit in this machine's memory. */
bool ac_truth_fits(const ac_case *c, GError **error);
