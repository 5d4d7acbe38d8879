/* The gates that one output tensor must pass. Each is a unitless figure built on
 * z = (got - expected) / sigma. docs/budget.md explains them. */
#pragma once

#include "cases/mesh.h"
#include "cases/sample.h"
#include "harness/judge/heat_map.h"
#include "reference/truth.h"

#define AC_MAX_Z 8.0
#define AC_GAIN_LIMIT 0.25 /* in units of roundoff */
#define AC_GAIN_T 6.0
/* A pass of O, or of a head of a gradient, says too little if this relative error would pass too.
 */
#define AC_GROSS_ERROR 0.25

/* In the order in which they are tested. */
typedef enum { AC_GATE_NONE, AC_GATE_NONFINITE, AC_GATE_MAX, AC_GATE_RMS, AC_GATE_GAIN } ac_gate;

const char *ac_gate_name(ac_gate gate);

/* The figures that rest on many elements. */
typedef struct {
    double rms, rms_limit;
    double gain, gain_limit; /* in units of roundoff; the limit includes what rounding explains */
    double gain_t;
} ac_spread;

bool ac_spread_fails_gain(const ac_spread *s);

typedef struct {
    ac_gate failed;
    bool conclusive;   /* all zeros would fail */
    bool inconclusive; /* they would pass, though the truth is not zero */
    /* Of O: a loss of AC_GROSS_ERROR would fail; and it would pass, though the truth is not zero.
     */
    bool resolved, blurred;
    /* Of dQ, dK and dV: the heads that are not all zeros, and those of them in which the rms gate
     * allows AC_GROSS_ERROR. */
    int64_t heads, waived_heads;
    bool has_gain;
    bool bounded;           /* sigma was a lower bound, so max_z and the rms are upper bounds */
    size_t nonfinite, over; /* how many elements fail the first gate, and the second */
    double max_z;
    /* Of the elements that rounding reaches: how many, and the sums of their squared errors and
     * truths, and the largest sum of squared errors that could pass. These decide nothing. */
    double live, errors, truths, unseen;
    ac_spread spread;
    ac_heat_map heat_map;
    uint8_t bad_ranks[AC_MAX_RANKS / 8]; /* a bit for each that owns an element which fails */
} ac_measure;

void ac_gates_measure(ac_measure *m, const ac_case *c, const ac_truth *truth, ac_tensor_id tensor,
                      const float *got);

/* A sampled case's measure starts at zero, and takes the worst that each KV head shows. `got` is
 * the sample's part of the output. */
void ac_gates_add_sample(ac_measure *m, const ac_sample *sample, const ac_truth *truth,
                         ac_tensor_id tensor, const float *got);

/* Then, each element outside the sample that is not finite, or is not the zero that it must be. */
void ac_gates_add_stray(ac_measure *m, const ac_case *c, ac_tensor_id tensor, size_t at, float got,
                        bool must_be_zero);

/* Whether the element would fail the max gate, or be wrongly not finite, if its sigma were this. */
bool ac_gates_reject(const ac_element *element, double sigma, ac_dtype stored);

/* Whether any output of the pass fails. The measures are by tensor id. */
bool ac_measures_fail(const ac_measure *measures, ac_pass pass);
