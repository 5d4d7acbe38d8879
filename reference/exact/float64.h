/* The fast reference: attention in float64 on OpenBLAS, a block at a time.
 *
 * A block of a few queries, against all of their keys, gives their O, LSE and dQ. Its tiles also
 * add to dK and dV, if a block with all of the head's keys is at hand. Otherwise blocks of a few
 * keys make their tiles again, once all of the queries are done. Each sum is taken in a fixed
 * order, so the bits do not depend on the number of threads; the exception is the gradient of a
 * broadcast bias. */
#pragma once

#include "base/relay.h"
#include "reference/exact/block.h"
#include "reference/exact/products.h"

/* The softmax of one query is exp(s - top) / total over `kept` keys; delta is dO . O; p_sink is the
 * weight of its sink. */
typedef struct {
    double top, total, lse, kept, delta, p_sink;
} ac_softmax_row;

typedef struct ac_f64 {
    const ac_inputs *inputs;
    ac_softmax_row *softmax;
    double
        *whole[AC_TENSOR_COUNT]; /* the gradients of biases and sinks, which many blocks add to */
    GMutex *reducing;            /* guards those */

    /* For an emulation: changes the inputs as they are read; rounds scores and dP to a format;
     * gives the backward pass other forward results than its own; and takes products in fp32. */
    void (*alter)(const struct ac_f64 *f, ac_tensor_id tensor, double *x, int64_t count);
    const ac_format *round_scores;
    const ac_softmax_row *given;
    bool narrow;
} ac_f64;

static inline double ac_f64_dlse(const ac_f64 *f, int64_t query) {
    const float *dlse = f->inputs->tensors.at[AC_DLSE];
    return dlse ? dlse[query] : 0;
}

void ac_f64_init(ac_f64 *f, const ac_inputs *inputs);
/* After the last block of queries. */
void ac_f64_finish(ac_f64 *f);
void ac_f64_clear(ac_f64 *f);

/* For a block of queries: makes O, LSE and the tiles, with dP if `and_dp` and the case has dO. */
void ac_f64_forward(const ac_f64 *f, ac_block *queries, bool and_dp);

/* Makes the gradients of a block of queries, or of keys, or adds a block of queries to both. The
 * turn is then that of the queries at those keys. Each finished tile is shown to `visit`, if there
 * is one. */
typedef void ac_tile_visitor(void *context, ac_tile *t);
void ac_f64_backward(const ac_f64 *f, ac_block *queries, const ac_block *keys, ac_turn *turn,
                     ac_tile_visitor *visit, void *context);
