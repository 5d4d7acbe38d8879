/* The fast reference: attention in float64 on OpenBLAS.
 *
 * It makes two sweeps. The first takes a few queries at a time against all of their keys, and gives
 * O, LSE and dQ. The second takes a few keys at a time, and gives dK and dV. Memory is linear in
 * length. Each task owns what it writes, so the bits do not depend on the number of threads; the
 * exception is the gradient of a broadcast bias. */
#pragma once

#include "reference/scores.h"

/* The softmax of one query is exp(s - top) / total; delta is dO . O; p_sink is the weight of its
 * sink. */
typedef struct {
    double top, total, delta, p_sink;
} ac_softmax_row;

typedef struct {
    const ac_inputs *inputs;
    double *in[AC_DO + 1];     /* real values, widened, which may be altered before the run */
    ac_sum out[AC_SLOT_COUNT]; /* only O, dQ, dK and dV keep their extremes */
    ac_softmax_row *softmax;
    GMutex *reducing; /* for ac_tile_reduce */

    int looks;         /* how often, at least, a running sum is looked at */
    bool round_scores; /* for a twin: round scores and dP to the dtype */
    /* For a twin: the backward pass takes these in place of its own forward results. */
    const ac_softmax_row *given;

    /* Called from several threads with each finished tile of the first and the second sweep. */
    void (*visit)(void *visitor, const ac_tile *t, ac_side side);
    void *visitor;
} ac_f64;

void ac_f64_init(ac_f64 *f, const ac_inputs *inputs);
void ac_f64_run(ac_f64 *f);
void ac_f64_clear(ac_f64 *f);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_f64, ac_f64_clear)
