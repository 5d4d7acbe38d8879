/* A mistake that a kernel may have made, and attention in float64 with that mistake in it.
 *
 * A mistake is a change to the inputs that the kernel saw, or a hook that takes the place of one
 * step. With none of either, the model gives the reference's values. */
#pragma once

#include "harness/diagnose/scene.h"
#include "reference/exact/tile.h"

typedef struct ac_mistake ac_mistake;

/* One query. `row` counts through the scene's O, and `position` is where its diagonal lies. */
typedef struct {
    int64_t b, h, i, row, position;
    int64_t keys; /* the length of its sequence */
} ac_query;

/* One score, in its parts. */
typedef struct {
    const ac_query *query;
    int64_t j;
    double product, prebias, bias, alibi; /* product is q . k, and alibi is the term to add */
    bool near;                            /* it is in the causal mask, the window and the chunk */
    bool kept;                            /* and every other mask keeps it too */
    bool dropped_out;
} ac_entry;

/* One row of the softmax. A hook sets `weights` and `lse`. */
typedef struct {
    const ac_query *query;
    int64_t count;
    const double *logits;
    double sink, top; /* -inf if there is no sink; and the largest of it and the logits */
    double *weights, lse;
} ac_softmax;

/* What the forward pass leaves for the backward pass. */
typedef struct {
    double lse, delta;
} ac_saved;

/* What a kernel finds past the end of a sequence's K and V. */
typedef enum {
    AC_BEYOND_STORED, /* padding, or the next sequence of a packed batch */
    AC_BEYOND_HELD,   /* the padding of the user's own tensors */
    AC_BEYOND_ZEROS,
    AC_BEYOND_LAST,
    AC_BEYOND_FIRST,
    AC_BEYOND_STALE, /* what the tile before left in a buffer */
} ac_beyond;

struct ac_mistake {
    const ac_scene *scene;
    ac_inputs seen; /* a shallow copy of the scene's */

    /* For the hooks. */
    double factor;
    int64_t amount, tile, query_tile;
    ac_dtype dtype;
    int variant;
    const void *data;

    /* Reading: `move` changes an index, and `alter` a row of an operand's real values. An index
     * of -1 for the sequence is of padding. Memory outside a tensor reads as NaN. */
    ac_tensor_set misread;
    void (*move)(const ac_mistake *m, ac_tensor_id tensor, ac_shape *at);
    void (*alter)(const ac_mistake *m, ac_tensor_id tensor, ac_shape at, double *row);
    bool unbroadcast; /* an axis of size 1 has the stride that it would have if it were longer */
    int64_t (*kv_head)(const ac_mistake *m, int64_t h);

    /* Masks and scores. */
    int64_t (*end)(const ac_mistake *m, int64_t keys); /* how many keys it takes there to be */
    ac_beyond beyond;
    int64_t (*position)(const ac_mistake *m, const ac_query *q); /* for masks alone */
    ac_range (*reach)(const ac_mistake *m, const ac_query *q, ac_range near);
    double (*product)(const ac_mistake *m, const double *q, const double *k);
    double (*logit)(const ac_mistake *m, const ac_entry *e);

    /* The rest of the forward pass. */
    void (*softmax)(const ac_mistake *m, ac_softmax *row);
    void (*accumulate)(const ac_mistake *m, const ac_softmax *row, const double *v, double *o);

    /* The backward pass, which starts from the true O and LSE. */
    void (*saved)(const ac_mistake *m, const ac_query *q, ac_saved *saved);
    bool recomputes;  /* it starts from an O and an LSE that have the mistake, after all */
    bool right_delta; /* whatever is misread */
    /* dS for a weight, from dP before dropout; `drop` is 0 or 1 / (1 - rate). */
    double (*gradient)(const ac_mistake *m, double p, double dp, double drop, double delta);
    double (*slope)(const ac_mistake *m, const ac_entry *e); /* of the softcap */
    double (*convert)(const ac_mistake *m, double x);        /* P and dS, for their products */
    double (*share)(const ac_mistake *m, const ac_query *q); /* in the sums over queries */
    double (*partial)(const ac_mistake *m, ac_tensor_id tensor, double sum); /* after each tile */

    /* The share of its own effect by which the model may miss. A loss of precision cannot be
     * copied exactly, since it depends on the last bits of what is rounded. */
    double slack;
};

static inline ac_mistake ac_mistake_none(const ac_scene *scene) {
    return (ac_mistake){.scene = scene, .seen = scene->inputs, .factor = 1};
}

/* Parts of the right logit, for hooks: the score; the softcap; and the logit if no mask dropped it.
 */
static inline double ac_mistake_score(const ac_mistake *m, const ac_entry *e) {
    return m->seen.c.scale * (e->product + e->prebias);
}
double ac_mistake_cap(const ac_mistake *m, double score);
double ac_mistake_open_logit(const ac_mistake *m, const ac_entry *e);

/* The right softmax. */
void ac_mistake_softmax(ac_softmax *row);

/* The true O and LSE of a row, with delta = dO . O - dLSE from the inputs that were seen. */
ac_saved ac_mistake_saved(const ac_mistake *m, int64_t row);

/* Outputs with the scene's shapes, by tensor id; NULL where one is not wanted. A NaN is an element
 * that cannot be told, since it comes from memory that is not the tensor's. */
typedef struct {
    double *at[AC_TENSOR_COUNT];
} ac_values;

void ac_values_init(ac_values *values, const ac_scene *scene, ac_tensor_set tensors);
void ac_values_clear(ac_values *values);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_values, ac_values_clear)

/* Sets some rows of one head of an output, which is O, LSE, dQ, dK or dV. Other rows, and other
 * outputs of the pass, may change too. */
void ac_mistake_rows(const ac_mistake *m, ac_tensor_id tensor, ac_range rows, ac_values *values);

/* Sets the whole of each output of the pass. */
void ac_mistake_pass(const ac_mistake *m, ac_pass pass, ac_values *values);

/* For one row of O or dQ, sets what each key would add to it if it were kept: weights[j] times row
 * j of `vectors`. O's weights are yet to be divided by their sum and `*rest`, which is the sink's.
 */
void ac_mistake_terms(const ac_mistake *m, ac_tensor_id tensor, int64_t row, double *weights,
                      double *vectors, double *rest);
