/* Holds a few rows of a float64 result to MPFR, so that a faulty BLAS cannot make a golden. */
#pragma once

#include "reference/truth.h"

enum { AC_SPOT_ROWS = 4 };

/* The two references must agree to within this many sigmas. */
#define AC_SPOT_LIMIT 1e-5

typedef struct {
    int64_t count, rows[AC_SPOT_ROWS]; /* flat rows of Q whose O, LSE and dQ were checked */
    double difference, sigmas;         /* the largest, absolute and in sigmas */
} ac_spot_check;

bool ac_spot_check_run(ac_spot_check *check, const ac_inputs *inputs, const ac_truth *truth,
                       GError **error);
