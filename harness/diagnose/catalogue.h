/* The accounts that are tried, by family. Each function adds those that hold to the search. A new
 * one goes in its family's file, after any that is likelier to be true when both hold. */
#pragma once

#include "harness/diagnose/search.h"

#include <inttypes.h>

/* The sizes that tiles usually have, the largest first: it says the most. */
#define AC_FOR_TILES(tile) for (int64_t tile = 512; (tile) >= 8; (tile) /= 2)

/* What the outputs show by themselves: in outputs.c, factors.c, places.c and patterns.c. */
void ac_read_contents(ac_search *s);
void ac_read_factors(ac_search *s);
void ac_read_fitted_factor(ac_search *s);
void ac_read_own_factors(ac_search *s);
void ac_read_places(ac_search *s);
void ac_read_sums(ac_search *s);
void ac_read_runs(ac_search *s);
void ac_read_patterns(ac_search *s);
void ac_read_zeros(ac_search *s);

/* Mistakes, each in the file of its name. Those that fit a number come only if none else holds. */
void ac_try_stale(ac_search *s);
void ac_try_prefix(ac_search *s); /* in tiles.c */
void ac_try_shares(ac_search *s); /* in gradients.c */
void ac_try_masks(ac_search *s);
void ac_try_tiles(ac_search *s);
void ac_fit_edges(ac_search *s);
void ac_try_scores(ac_search *s);
void ac_fit_scores(ac_search *s);
void ac_try_indices(ac_search *s);
void ac_try_storage(ac_search *s);
void ac_fit_indices(ac_search *s);
void ac_fit_offsets(ac_search *s);
void ac_try_formats(ac_search *s);
void ac_try_softmax(ac_search *s);
void ac_fit_softmax(ac_search *s);
void ac_try_gradients(ac_search *s);
void ac_fit_gradients(ac_search *s);
void ac_try_rounding(ac_search *s);

static inline int64_t ac_round_down(int64_t x, int64_t tile) {
    return MAX(x, 0) / tile * tile;
}

static inline int64_t ac_round_up(int64_t x, int64_t tile) {
    return ac_round_down(x + tile - 1, tile);
}

/* The keys in the tiles that a kernel visits for a query's tile, by m->tile and m->query_tile. */
ac_range ac_tiles_visited(const ac_mistake *m, const ac_query *q);

static inline const char *ac_dtype_name(ac_dtype dtype) {
    return ac_dtype_format(dtype)->name;
}

/* Whether a mask depends on where the diagonal is. */
static inline bool ac_has_band(const ac_case *c) {
    return c->causal || ac_case_has_window(c) || c->chunk;
}

/* Whether the causal mask or the window hides keys to the right of the diagonal. */
static inline bool ac_has_right_edge(const ac_case *c) {
    return c->causal || c->window.right != AC_UNBOUNDED;
}

/* Where a query's diagonal would lie under the other alignment. */
static inline int64_t ac_realigned_position(const ac_case *c, const ac_query *q) {
    return c->align ? q->i : q->i + q->keys - ac_case_queries(c, q->b);
}
