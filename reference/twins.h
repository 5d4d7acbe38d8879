/* Twins: plain attention in float64 with only the roundings that a class allows.
 *
 * A statistical model cannot foresee every way in which errors line up. A twin simply commits them,
 * and an element's sigma is never less than any twin's error there. */
#pragma once

#include "reference/accuracy.h"
#include "reference/float64.h"

typedef struct {
    const ac_f64 *f;
    ac_accuracy accuracy;
    ac_operands operands;
    /* The twins that round P and dS ride along with the reference. Two for each output: P before
     * and after it is normalised or dropped (for fp8, at two scales); dS before and after it is
     * scaled. */
    ac_sum riding[AC_SLOT_COUNT][2];
    /* The largest error of any twin, at each element. */
    double *worst[AC_SLOT_COUNT];
    /* Each twin's errors in O and dV, once rounded to the dtype: arrays of float. */
    GPtrArray *stored[AC_SLOT_COUNT];
} ac_twins;

void ac_twins_init(ac_twins *twins, const ac_f64 *f, const ac_accuracy *accuracy);
void ac_twins_visit(ac_twins *twins, const ac_tile *t, ac_side side);
/* After the last tile. Runs the twins that need scores of their own. */
void ac_twins_finish(ac_twins *twins);
void ac_twins_clear(ac_twins *twins);

/* The largest gain that any twin shows in O or dV. */
double ac_twins_gain(const ac_twins *twins, ac_slot slot, const float *sigma);
