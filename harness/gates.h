/* The gates that one output tensor must pass. Each is a unitless figure built on
 * z = (got - expected) / sigma. docs/budget.md explains them. */
#pragma once

#include "cases/mesh.h"
#include "reference/truth.h"

#define AC_MAX_Z 8.0
#define AC_GAIN_LIMIT 0.25 /* in units of roundoff */
#define AC_GAIN_T 6.0

/* In the order in which they are tested. */
typedef enum { AC_GATE_NONE, AC_GATE_NONFINITE, AC_GATE_MAX, AC_GATE_RMS, AC_GATE_GAIN } ac_gate;

const char *ac_gate_name(ac_gate gate);

typedef struct {
    ac_gate failed;
    bool inconclusive; /* all zeros would pass, though the truth is not zero */
    bool has_gain;
    size_t nonfinite, over; /* how many elements fail the first gate, and the second */
    double max_z, rms, rms_limit;
    double relative_error; /* of the whole tensor, in the 2-norm; it decides nothing */

    double gain, gain_limit; /* in units of roundoff; the limit includes what rounding explains */
    double gain_t;
    size_t worst; /* the first non-finite element, or else the one with the largest |z| */
    double got, expected, sigma;
    uint8_t bad_ranks[AC_MAX_RANKS / 8]; /* a bit for each that owns an element which fails */
} ac_measure;

void ac_gates_measure(ac_measure *m, const ac_case *c, const ac_truth *truth, ac_slot slot,
                      const float *got);
