/* Twins: plain attention in float64 with only the roundings that a class allows.
 *
 * A statistical model cannot foresee every way in which errors line up. A twin simply commits them,
 * and an element's sigma is never less than any twin's error there. */
#pragma once

#include "reference/model.h"

enum { AC_MOST_TWINS = 11, AC_MOST_TWIN_ERRORS = 17 };

/* One that rounds its inputs or scores, and so is a run of the reference by itself. */
typedef struct {
    ac_f64 f; /* first, so that `alter` can find the rest */
    const ac_operands *operands;
    double factors[AC_K + 1][2]; /* Q and K are rounded after each that is not 0 */
    bool habit, cut;             /* or all inputs are narrowed, as the hardware would */
    bool counts[AC_PASS_COUNT];
} ac_twin;

typedef struct {
    const ac_model *m;
    ac_accuracy accuracy;
    ac_twin own[AC_MOST_TWINS];
    int count;
} ac_twins;

void ac_twins_init(ac_twins *twins, const ac_model *m, const ac_accuracy *accuracy);
void ac_twins_clear(ac_twins *twins);

/* Each twin's errors in some elements of an output, and the largest of them. */
typedef struct {
    double *of[AC_MOST_TWIN_ERRORS];
    int count;
    double *worst;
} ac_twin_errors;

void ac_twin_errors_clear(ac_twin_errors *errors);

/* The twins' side of one block of the reference. */
typedef struct {
    const ac_twins *twins;
    const ac_block *block;
    /* The twins that round P and dS ride along with the reference. Two for each output: P before
     * and after it is normalised or dropped (for fp8, at two scales); dS before and after it is
     * scaled. */
    ac_sum riding[AC_DV + 1][2];
    ac_twin_errors errors[AC_DV + 1];
} ac_twins_block;

void ac_twins_block_init(ac_twins_block *tb, const ac_twins *twins, const ac_block *block);
/* These follow the reference's passes. The last runs the other twins, and sets `errors`. */
void ac_twins_forward(const ac_twins_block *tb);
void ac_twins_backward(const ac_twins_block *tb, const ac_tile *t);
void ac_twins_block_finish(ac_twins_block *tb);
void ac_twins_block_clear(ac_twins_block *tb);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_twins_block, ac_twins_block_clear)

/* After the last block: the errors, by slot, in the gradients of biases and sinks. */
void ac_twins_finish(ac_twins *twins, ac_twin_errors *errors);

/* The gain of twin n in O or dV, once stored, is zx[n] / xx. */
typedef struct {
    double zx[AC_MOST_TWIN_ERRORS], xx;
} ac_gain_sums;

void ac_twins_add_gains(const ac_twins_block *tb, ac_slot slot, const float *sigma,
                        ac_gain_sums *sums);
double ac_twins_largest_gain(const ac_gain_sums *sums);
