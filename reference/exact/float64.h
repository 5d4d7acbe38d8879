/* The fast reference: attention in float64 on OpenBLAS, a block at a time.
 *
 * A block of a few queries, against all of their keys, gives their O, LSE and dQ. Once all of those
 * are done, a block of a few keys gives their dK and dV. Blocks are independent, so the bits do not
 * depend on the number of threads; the exception is the gradient of a broadcast bias. Beside its
 * inputs, only a block and a few figures for each query are in memory. */
#pragma once

#include "reference/exact/scores.h"

enum { AC_KEY_BLOCK = 128 };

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
    int checkpoints;             /* how often, at least, a running sum is looked at */

    /* For an emulation: changes the inputs as they are read; rounds scores and dP to a format; and
     * gives the backward pass other forward results than its own. */
    void (*alter)(const struct ac_f64 *f, ac_tensor_id tensor, double *x, int64_t count);
    const ac_format *round_scores;
    const ac_softmax_row *given;
} ac_f64;

void ac_f64_init(ac_f64 *f, const ac_inputs *inputs);
/* After the last block of queries. */
void ac_f64_finish(ac_f64 *f);
void ac_f64_clear(ac_f64 *f);

/* Some tokens of one head, and their rows of each output on that side. */
typedef struct {
    ac_side side;
    int64_t head; /* counted through the batch: b * hq + h, or b * hkv + KV head */
    ac_range tokens;
    int64_t first, count; /* the same, as rows of the whole of Q or K */
    ac_sum out[AC_TENSOR_COUNT];
    double *in[AC_TENSOR_COUNT]; /* its own tokens' inputs */
    ac_tile *tiles;              /* of a block of queries, between its passes */
    int64_t tile_count;
} ac_block;

/* How many queries a block should have, and at most how many bytes it then takes for its tiles. */
int64_t ac_block_queries(const ac_case *c);
double ac_block_bytes(const ac_case *c);

void ac_block_init(ac_block *block, const ac_f64 *f, ac_side side, int64_t head, ac_range tokens);
void ac_block_clear(ac_block *block);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_block, ac_block_clear)

/* How many elements of an output the block has. */
static inline int64_t ac_block_elements(const ac_block *block, const ac_case *c,
                                        ac_tensor_id tensor) {
    return block->count * ac_tensor_shape(c, tensor).n[3];
}

/* For a block of queries: makes O, LSE and the tiles, as far as dP. */
void ac_f64_forward(const ac_f64 *f, ac_block *block);

/* Makes the block's gradients, and shows each finished tile to `visit`, if there is one. */
typedef void ac_tile_visitor(void *context, ac_tile *t);
void ac_f64_backward(const ac_f64 *f, ac_block *block, ac_tile_visitor *visit, void *context);
