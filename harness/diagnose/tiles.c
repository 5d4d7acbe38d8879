/* Mistakes in the loop over tiles of keys: where it starts and ends, and which tiles it masks. */
#include "harness/diagnose/catalogue.h"

enum { WHOLE_TILES, FULL_TILES, PADDED, MORE, QUERIES, FIRST_SEQUENCE };

static int64_t wrong_end(const ac_mistake *m, int64_t keys) {
    const ac_case *c = &m->seen.c;
    const int64_t tile = MAX(m->tile, 1);
    const int64_t ends[] = {
        [WHOLE_TILES] = ac_round_down(keys, tile),
        [FULL_TILES] = MIN(ac_round_up(keys, tile), m->amount ? m->amount : INT64_MAX),
        [PADDED] = c->skv,
        [MORE] = keys + m->amount,
        [QUERIES] = MIN(keys, c->sq),
        [FIRST_SEQUENCE] = ac_case_keys(c, 0),
    };
    return ends[m->variant];
}

/* Keys past the end are kept, whatever the masks by position say. */
static double tail_unmasked(const ac_mistake *m, const ac_entry *e) {
    return e->j >= e->query->keys ? m->factor : e->kept ? ac_mistake_open_logit(m, e) : -INFINITY;
}

static void try_overrun(ac_search *s, ac_mistake m, const char *cause, const char *detail) {
    static const char *const contents[] = {
        [AC_BEYOND_STORED] = "it is stored",
        [AC_BEYOND_HELD] = "it is stored",
        [AC_BEYOND_ZEROS] = "zeros, which score 0",
        [AC_BEYOND_LAST] = "copies of the last key",
        [AC_BEYOND_FIRST] = "copies of the first keys",
        [AC_BEYOND_STALE] = "what the tile before left in a buffer",
    };
    for (m.beyond = 0; m.beyond < G_N_ELEMENTS(contents); m.beyond++)
        if ((m.beyond != AC_BEYOND_HELD || !s->scene->inputs.generated) &&
            (m.beyond <= AC_BEYOND_ZEROS || m.variant == FULL_TILES))
            ac_search_try(
                s, &m, g_strdup(cause),
                AC_SAY("%sWhat lies past the end is read as %s", detail, contents[m.beyond]));
}

static void try_tail(ac_search *s, int64_t tile) {
    const ac_case *c = &s->scene->view;
    const char *cause =
        "keys past the end of the sequence, in its last tile, are not masked and join the softmax";
    g_autofree char *detail = AC_SAY("that fits tiles of %" PRId64 " keys. ", tile);
    ac_mistake m = ac_mistake_none(s->scene);
    m.end = wrong_end;
    m.tile = tile;
    m.variant = FULL_TILES;
    try_overrun(s, m, cause, detail);
    m.amount = c->skv;
    if (c->kvlens.count)
        try_overrun(s, m, cause, detail);
    m.amount = 0;
    m.beyond = AC_BEYOND_ZEROS;
    m.logit = tail_unmasked;
    m.factor = 0;
    ac_search_try(s, &m, g_strdup(cause), AC_SAY("%sThe keys past the end score 0", detail));
    m.factor = -c->softcap;
    for (m.beyond = 0; c->softcap && m.beyond <= AC_BEYOND_STALE; m.beyond++)
        ac_search_try(s, &m,
                      AC_SAY("the softcap is applied after the mask, and turns -inf into -softcap"),
                      AC_SAY("the keys that fill out the last tile of %" PRId64
                             " join the softmax in that way",
                             tile));
}

static void try_lengths(ac_search *s) {
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    m.end = wrong_end;
    m.variant = PADDED;
    if (c->kvlens.count) {
        const char *cause =
            "the sequences' lengths are ignored, so the keys that pad them join the softmax";
        try_overrun(s, m, cause, "");
        ac_mistake padded = ac_mistake_none(s->scene);
        padded.seen.c.kvlens.count = 0;
        try_overrun(s, padded, cause, "");
        m.variant = FIRST_SEQUENCE;
        try_overrun(s, m, "every sequence is given the first one's number of keys", "");
    }
    ac_mistake shards = ac_mistake_none(s->scene);
    shards.end = wrong_end;
    shards.variant = FULL_TILES;
    shards.tile = c->ring * c->ulysses * (c->order == AC_ORDER_ZIGZAG ? 2 : 1);
    if (shards.tile > 1)
        try_overrun(s, shards,
                    "the keys that pad the sequence to a multiple of the ranks are not masked", "");
    m.variant = WHOLE_TILES;
    for (m.tile = 512; m.tile >= 2; m.tile /= 2)
        ac_search_try(s, &m, AC_SAY("the last, partial tile of keys is dropped"),
                      AC_SAY("that fits tiles of %" PRId64 " keys", m.tile));
    m.variant = MORE;
    m.amount = -1;
    ac_search_try(s, &m, AC_SAY("the last key of each sequence is dropped"), NULL);
    m.amount = 1;
    try_overrun(
        s, m,
        c->batching == AC_PACKED
            ? "each sequence sees one key past its end, which is the first of the next sequence"
            : "each sequence sees one key past its end",
        "");
    m.amount = -s->scene->inputs.c.sq;
    if (m.amount < -1)
        ac_search_try(s, &m, AC_SAY("the newest keys, one for each query, are dropped"), NULL);
    m.variant = QUERIES;
    ac_search_try(
        s, &m,
        AC_SAY("the number of queries is taken for the number of keys, so later keys are dropped"),
        NULL);
    AC_FOR_TILES (tile)
        try_tail(s, tile);
}

enum {
    RIGHT_UNMASKED,
    RIGHT_SKIPPED,
    LEFT_UNMASKED,
    LEFT_SKIPPED,
    /* These depend on the tile of queries too. */
    END_WITHOUT_OFFSET,
    END_WITHOUT_WINDOW,
    END_OF_FIRST_QUERY,
    END_ROUNDED_DOWN,
    START_OF_LAST_QUERY,
    START_ROUNDED_UP,
    START_WITHOUT_OFFSET,
    END_UNMASKED,
    START_UNMASKED,
    BOUND_COUNT
};

ac_range ac_tiles_visited(const ac_mistake *m, const ac_query *q) {
    const ac_case *c = &m->seen.c;
    const int64_t first = ac_round_down(q->i, m->query_tile), diagonal = q->position - q->i;
    const int64_t after = MIN(first + m->query_tile, ac_case_queries(c, q->b));
    const bool closed = ac_has_right_edge(c);
    return (ac_range){
        c->window.left == AC_UNBOUNDED ? 0
                                       : ac_round_down(first + diagonal - c->window.left, m->tile),
        closed ? ac_round_up(after + diagonal + (c->causal ? 0 : c->window.right), m->tile)
               : q->keys};
}

static ac_range wrong_bounds(const ac_mistake *m, const ac_query *q, ac_range near) {
    const ac_case *c = &m->seen.c;
    const int64_t tile = m->tile, diagonal = q->position - q->i, left = c->window.left;
    const int64_t first = ac_round_down(q->i, m->query_tile), after = first + m->query_tile;
    const int64_t right = c->causal ? 0 : c->window.right;
    const int64_t last = MIN(after, ac_case_queries(c, q->b)) - 1;
    const ac_range visited = ac_tiles_visited(m, q);
    const ac_range bounds[] = {
        [RIGHT_UNMASKED] = {near.begin, ac_round_up(near.end, tile)},
        [RIGHT_SKIPPED] = {near.begin,
                           near.end == q->keys ? near.end : ac_round_down(near.end, tile)},
        [LEFT_UNMASKED] = {ac_round_down(near.begin, tile), near.end},
        [LEFT_SKIPPED] = {ac_round_up(near.begin, tile), near.end},
        [END_WITHOUT_OFFSET] = {0, ac_round_up(after + right, tile)},
        [END_WITHOUT_WINDOW] = {0, ac_round_up(after + diagonal, tile)},
        [END_OF_FIRST_QUERY] = {0, ac_round_up(first + 1 + diagonal + right, tile)},
        [END_ROUNDED_DOWN] = {0, ac_round_down(after + diagonal + right, tile)},
        [START_OF_LAST_QUERY] = {ac_round_down(last + diagonal - left, tile), q->keys},
        [START_ROUNDED_UP] = {ac_round_up(first + diagonal - left, tile), q->keys},
        [START_WITHOUT_OFFSET] = {ac_round_down(first - left, tile), q->keys},
        [END_UNMASKED] = {near.begin, visited.end},
        [START_UNMASKED] = {visited.begin, near.end},
    };
    const ac_range own = bounds[m->variant];
    return m->variant > LEFT_SKIPPED && m->variant < END_UNMASKED ? ac_range_overlap(near, own)
                                                                  : own;
}

static void try_bounds(ac_search *s) {
    static const struct {
        bool of_left;
        const char *cause;
    } table[BOUND_COUNT] = {
        [RIGHT_UNMASKED] =
            {false,
             "the tile of keys in which a query's mask ends is not masked, so later keys leak in"},
        [RIGHT_SKIPPED] = {false, "the tile of keys in which a query's mask ends is skipped"},
        [LEFT_UNMASKED] = {true, "the tile of keys in which a query's window starts is not masked, "
                                 "so older keys leak in"},
        [LEFT_SKIPPED] = {true, "the tile of keys in which a query's window starts is skipped"},
        [END_WITHOUT_OFFSET] = {false, "the loop over keys ends too soon, since its bound lacks "
                                       "the diagonal's offset of skv - sq"},
        [END_WITHOUT_WINDOW] = {false, "the loop over keys ends at the diagonal, and skips the "
                                       "tiles that the window's right side reaches"},
        [END_OF_FIRST_QUERY] = {false, "the loop over keys ends too soon, since its bound is that "
                                       "of the first query of the tile"},
        [END_ROUNDED_DOWN] =
            {false,
             "the loop over keys ends too soon, since its bound is rounded down to a whole tile"},
        [START_OF_LAST_QUERY] = {true, "the loop over keys starts too late, since its bound is "
                                       "that of the last query of the tile"},
        [START_ROUNDED_UP] =
            {true,
             "the loop over keys starts too late, since its bound is rounded up to a whole tile"},
        [START_WITHOUT_OFFSET] = {true, "the loop over keys starts too late, since its bound lacks "
                                        "the diagonal's offset of skv - sq"},
        [END_UNMASKED] = {false, "tiles past the mask's right edge are skipped, but the keys of "
                                 "those on the edge are not masked"},
        [START_UNMASKED] = {true, "tiles before the window are skipped, but the keys of those on "
                                  "its left edge are not masked"},
    };
    const ac_case *c = &s->scene->view;
    const bool has[] = {ac_has_right_edge(c), c->window.left != AC_UNBOUNDED};
    ac_mistake m = ac_mistake_none(s->scene);
    m.reach = wrong_bounds;
    for (m.variant = 0; m.variant < BOUND_COUNT; m.variant++) {
        const bool of_queries = m.variant > LEFT_SKIPPED;
        /* Spans reach past the bounds that these would have in any event. */
        if (c->spans && of_queries && m.variant != END_WITHOUT_WINDOW)
            continue;
        const char *cause = c->spans && of_queries ? "tiles above the diagonal are skipped, even "
                                                     "where a bidirectional span reaches them"
                                                   : table[m.variant].cause;
        for (m.tile = 256; has[table[m.variant].of_left] && m.tile >= 16; m.tile /= 2)
            for (m.query_tile = of_queries ? 256 : 16; m.query_tile >= 16; m.query_tile /= 2)
                ac_search_try(s, &m, g_strdup(cause),
                              of_queries ? AC_SAY("that fits tiles of %" PRId64
                                                  " queries and %" PRId64 " keys",
                                                  m.query_tile, m.tile)
                                         : AC_SAY("that fits tiles of %" PRId64 " keys", m.tile));
    }
}

static double prefix_twice(const ac_mistake *m, const ac_entry *e) {
    return e->kept ? ac_mistake_open_logit(m, e) + (e->j < m->amount) * M_LN2 : -INFINITY;
}

static double prefix_unmasked(const ac_mistake *m, const ac_entry *e) {
    const bool before = !e->near && e->j < e->query->position;
    return e->kept || (e->j < m->amount && (before || m->variant)) ? ac_mistake_open_logit(m, e)
                                                                   : -INFINITY;
}

void ac_try_tiles(ac_search *s) {
    try_lengths(s);
    try_bounds(s);
}

void ac_try_prefix(ac_search *s) {
    const ac_case *c = &s->scene->view;
    if (!c->prefix)
        return;
    ac_mistake m = ac_mistake_none(s->scene);
    m.amount = ac_round_down(c->prefix, c->page);
    m.logit = prefix_twice;
    ac_search_try(s, &m, AC_SAY("the keys of the shared prefix are counted twice"), NULL);
    m.logit = prefix_unmasked;
    for (m.variant = 0; m.variant < 2; m.variant++)
        ac_search_try(s, &m, AC_SAY("the keys of the shared prefix are not masked"), NULL);
}
