/* Some tokens of one head, with their rows of each output on their side; and which tiles of the
 * score matrix they meet. */
#pragma once

#include "reference/exact/scores.h"

/* The rows of a tile that is made for a block of keys. */
enum { AC_KEY_TILE_ROWS = 256 };

typedef struct {
    ac_side side;
    int64_t head; /* counted through the batch: b * hq + h, or b * hkv + KV head */
    ac_range tokens;
    int64_t first, count; /* the same, as rows of the whole of Q or K */
    int checkpoints;      /* how often, at least, a running sum is looked at; or 0, for never */
    ac_sum out[AC_TENSOR_COUNT];
    ac_range *queries_of; /* each key's queries, in a block of keys */
    /* Of a block of queries: its inputs, once they are loaded, and its tiles between its passes. */
    double *in[AC_TENSOR_COUNT];
    ac_tile *tiles;
    int64_t tile_count;
} ac_block;

/* How many queries a block should have, and at most how many bytes it then takes for its tiles. */
int64_t ac_block_queries(const ac_case *c);
double ac_block_bytes(const ac_case *c);

/* A block of keys must begin at a multiple of AC_KEY_BLOCK. */
void ac_block_init(ac_block *block, const ac_inputs *inputs, ac_side side, int64_t head,
                   ac_range tokens, int checkpoints);
void ac_block_clear(ac_block *block);

/* How many elements of an output the block has. */
static inline int64_t ac_block_elements(const ac_block *block, const ac_case *c,
                                        ac_tensor_id tensor) {
    return block->count * ac_tensor_shape(c, tensor).n[3];
}

/* An empty tile of a query head. */
ac_tile ac_tile_at(const ac_case *c, int64_t head, ac_range queries, ac_range keys);

/* Gives a block of queries the tiles in which any of them keeps a key. */
void ac_block_lay_tiles(ac_block *queries, const ac_inputs *inputs);

/* Frees them and its inputs, and leaves its outputs. */
void ac_block_drop_tiles(ac_block *queries);

/* Readies a tile to add to a block of keys that holds its columns. */
void ac_block_admit(const ac_block *keys, const ac_inputs *inputs, ac_tile *t);
