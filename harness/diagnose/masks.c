/* Mistakes in what a mask means: its edges, its diagonal, and how it is applied. */
#include "harness/diagnose/catalogue.h"

static ac_range move_edges(const ac_mistake *m, const ac_query *q, ac_range near) {
    const ac_case *c = &m->seen.c;
    const int64_t right = c->window.right == AC_UNBOUNDED ? 0 : c->window.right;
    if (m->variant & 1)
        near.begin = q->position - c->window.left - m->amount;
    if (m->variant & 2)
        near.end = q->position + (c->causal ? MIN(right, 0) : right) + 1 + m->amount;
    if (!(m->variant & 1) && c->window.left == AC_UNBOUNDED && !c->chunk)
        near.begin = 0;
    return near;
}

/* Both of the edges that are asked for must be there. */
static void try_edges(ac_search *s, bool left, bool right, int64_t wider, const char *cause) {
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    ac_window *w = &m.seen.c.window;
    if ((left && w->left == AC_UNBOUNDED) || (right && w->right == AC_UNBOUNDED && !c->causal))
        return;
    const int64_t to_left = w->left + left * wider, to_right = w->right + right * wider;
    m.reach = move_edges;
    m.variant = left + 2 * right;
    m.amount = wider;
    /* Only then can a case say the same. */
    const bool plain = (!left || to_left >= 0) && (!right || (to_right >= 0 && !c->causal));
    ac_search_try(s, &m, g_strdup(cause),
                  plain ? AC_SAY("it is right for window=%" PRId64 ":%" PRId64, to_left, to_right)
                        : NULL);
}

static void try_window(ac_search *s, ac_window window, const char *cause) {
    ac_mistake m = ac_mistake_none(s->scene);
    m.seen.c.window = window;
    if (memcmp(&window, &s->scene->view.window, sizeof window) != 0)
        ac_search_try(s, &m, g_strdup(cause), NULL);
}

static ac_range close_right(const ac_mistake *m G_GNUC_UNUSED, const ac_query *q, ac_range near) {
    return (ac_range){near.begin, MIN(near.end, q->position)};
}

static void try_open_sides(ac_search *s) {
    const ac_case *c = &s->scene->inputs.c;
    for (int n = 0; n < 4; n++) {
        ac_window window = c->window;
        int64_t *side = n % 2 ? &window.right : &window.left;
        g_autofree char *cause =
            AC_SAY("the mask's %s side, which should be open, is bounded by the number of %s",
                   n % 2 ? "right" : "left", n / 2 ? "queries" : "keys");
        if (*side != AC_UNBOUNDED)
            continue;
        *side = n / 2 ? c->sq : c->skv;
        try_window(s, window, cause);
    }
}

static void try_windows(ac_search *s) {
    const ac_case *c = &s->scene->view;
    const int64_t left = c->window.left, right = c->window.right;
    try_edges(s, true, false, 1, "the window reaches one key too far to the left");
    try_edges(s, true, false, -1,
              "the window's left edge is exclusive, so each query loses its oldest key");
    try_edges(s, false, true, 1,
              c->causal ? "the causal mask is off by one, so each query also sees the next key"
                        : "the window reaches one key too far to the right");
    try_edges(s, false, true, -1,
              c->causal ? "the causal mask is off by one, so a query does not see its own position"
                        : "the window's right edge is exclusive, so each query loses its last key");
    if (!ac_case_has_window(c))
        return;
    if (!c->causal) {
        try_edges(s, true, true, -1, "both of the window's edges are exclusive");
        try_edges(s, true, true, 1, "the window reaches one key too far on both sides");
    }
    try_window(s, (ac_window){AC_UNBOUNDED, AC_UNBOUNDED}, "the window is ignored");
    if (right != AC_UNBOUNDED && !c->causal)
        try_window(s, (ac_window){AC_UNBOUNDED, right}, "the window's left bound is ignored");
    if (left != AC_UNBOUNDED)
        try_window(s, (ac_window){left, AC_UNBOUNDED}, "the window's right bound is ignored");
    try_window(s, (ac_window){right, left}, "the window's two sides are swapped");
    try_window(s, (ac_window){left, left}, "the window's left bound is used for both sides");
    try_window(s, (ac_window){right, right}, "the window's right bound is used for both sides");
    try_window(s, (ac_window){left ? left : AC_UNBOUNDED, right ? right : AC_UNBOUNDED},
               "a window bound of 0 is taken to mean no bound");
    try_window(s, (ac_window){MAX(left, AC_UNBOUNDED), MAX(right, AC_UNBOUNDED)},
               "any negative window bound is taken to mean no bound");
    try_window(s, (ac_window){left > 0 ? left / 2 : left, right > 0 ? right / 2 : right},
               "the window is half as wide as it should be");
    ac_mistake m = ac_mistake_none(s->scene);
    m.reach = close_right;
    if (right == AC_UNBOUNDED)
        ac_search_try(
            s, &m,
            AC_SAY("a right bound of -1 is taken as a bound, and not as an open side, so a "
                   "query loses its own key and all later ones"),
            NULL);
}

enum {
    OTHER_ALIGNMENT,
    PADDED,
    PADDED_KEYS,
    PADDED_QUERIES,
    NEGATED,
    CLAMPED,
    FIRST,
    LAST,
    SHIFTED,
    BY_ROW,
    IN_TILE
};

static int64_t wrong_position(const ac_mistake *m, const ac_query *q) {
    const ac_case *c = &m->seen.c;
    const int64_t queries = ac_case_queries(c, q->b), diagonal = q->position - q->i;
    const int64_t diagonals[] = {
        [OTHER_ALIGNMENT] = ac_realigned_position(c, q) - q->i,
        [PADDED] = c->skv - c->sq,
        [PADDED_KEYS] = c->skv - queries,
        [PADDED_QUERIES] = q->keys - c->sq,
        [NEGATED] = -diagonal,
        [CLAMPED] = MAX(diagonal, 0),
        [FIRST] = ac_case_keys(c, 0) - ac_case_queries(c, 0),
        [LAST] = q->keys - 1 - q->i,
        [IN_TILE] = diagonal - ac_round_down(q->i, MAX(m->tile, 1)),
        [SHIFTED] = diagonal + m->amount,
        [BY_ROW] = diagonal + q->i * (c->hq / c->hkv - 1) + q->h % (c->hq / c->hkv),
    };
    return q->i + diagonals[m->variant];
}

static ac_range one_edge_realigned(const ac_mistake *m, const ac_query *q, ac_range near) {
    const ac_case *c = &m->seen.c;
    ac_query other = *q;
    other.position = ac_realigned_position(c, q);
    const ac_range moved = move_edges(m, &other, near);
    if (m->variant == 2 || c->chunk)
        return moved;
    return (ac_range){moved.begin,
                      move_edges(&(ac_mistake){.seen.c = *c, .variant = 2}, q, near).end};
}

static void try_diagonals(ac_search *s) {
    const ac_case *c = &s->scene->view;
    const char *realigned =
        c->align ? "the diagonal starts at the top left, and does not end at the bottom right"
                 : "the diagonal ends at the bottom right, and does not start at the top left";
    const char *flag = c->align ? "tl" : "br";
    ac_mistake m = ac_mistake_none(s->scene);
    m.seen.c.align = !c->align;
    if (ac_has_band(c))
        ac_search_try(s, &m, g_strdup(realigned), AC_SAY("it is right for align=%s", flag));
    const struct {
        int variant;
        bool applies;
        const char *cause;
    } table[] = {
        {OTHER_ALIGNMENT, c->alibi, realigned},
        {PADDED, c->align,
         "the diagonal comes from the padded lengths, not from each sequence's own"},
        {PADDED_KEYS, c->align, "the diagonal comes from the padded number of keys"},
        {PADDED_QUERIES, c->align, "the diagonal comes from the padded number of queries"},
        {NEGATED, c->align, "the diagonal's offset, skv - sq, has the wrong sign"},
        {CLAMPED, c->align, "a negative offset of the diagonal, skv - sq, is clamped to 0"},
        {FIRST, c->align, "every sequence gets the first one's diagonal"},
        {LAST, c->align, "every query is masked as if it were the last"},
        {BY_ROW, c->hq > c->hkv,
         "a query's position is taken from its row among the packed heads of its group"},
    };
    m = ac_mistake_none(s->scene);
    m.position = wrong_position;
    for (size_t n = 0; ac_has_band(c) && n < G_N_ELEMENTS(table); n++) {
        m.variant = table[n].variant;
        if (table[n].applies)
            ac_search_try(s, &m, g_strdup(table[n].cause), NULL);
    }
}

static void try_shifts(ac_search *s) {
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    m.position = wrong_position;
    m.variant = IN_TILE;
    for (m.tile = 16; ac_has_band(c) && m.tile < s->scene->inputs.c.sq; m.tile *= 2)
        ac_search_try(s, &m,
                      AC_SAY("the mask uses a query's place within its tile for its position"),
                      AC_SAY("that fits tiles of %" PRId64 " queries", m.tile));
    m.variant = SHIFTED;
    for (m.amount = -1; (ac_case_has_window(c) || c->chunk) && m.amount <= 1; m.amount += 2)
        ac_search_try(
            s, &m,
            AC_SAY("the diagonal is one key too far to the %s", m.amount < 0 ? "left" : "right"),
            NULL);
    m = ac_mistake_none(s->scene);
    m.reach = one_edge_realigned;
    const bool both = c->window.left != AC_UNBOUNDED && ac_has_right_edge(c);
    for (m.variant = 1; both && m.variant <= 2; m.variant++)
        ac_search_try(
            s, &m,
            AC_SAY("the mask's %s edge %s the offset of skv - sq, though its other edge is right",
                   m.variant == 1 ? "left" : "right", c->align ? "lacks" : "has"),
            NULL);
}

static ac_range chunk_by_index(const ac_mistake *m, const ac_query *q, ac_range near) {
    const int64_t first = ac_round_down(q->i, m->amount);
    return ac_range_overlap(near, (ac_range){first, first + m->amount});
}

static ac_range chunk_as_window(const ac_mistake *m, const ac_query *q, ac_range near) {
    return ac_range_overlap(near, (ac_range){q->position - m->amount + 1, q->position + m->amount});
}

static void try_chunks(ac_search *s) {
    ac_mistake m = ac_mistake_none(s->scene);
    m.amount = m.seen.c.chunk;
    m.seen.c.chunk = 0;
    ac_search_try(s, &m, AC_SAY("the chunks are ignored"), NULL);
    m.reach = chunk_by_index;
    ac_search_try(s, &m,
                  AC_SAY("a query's chunk comes from its index, without the offset of skv - sq"),
                  NULL);
    m.reach = chunk_as_window;
    ac_search_try(s, &m, AC_SAY("the chunk is applied as a sliding window"), NULL);
}

static void try_leaving_out(ac_search *s) {
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    m.seen.c.causal = !c->causal;
    ac_search_try(s, &m,
                  AC_SAY(c->causal ? "the causal mask is ignored"
                                   : "a causal mask is applied, though none was asked for"),
                  NULL);
    m.seen.c.window = (ac_window){AC_UNBOUNDED, AC_UNBOUNDED};
    if (c->causal && ac_case_has_window(c))
        ac_search_try(s, &m, AC_SAY("the causal mask and the window are both ignored"), NULL);
    m.seen.c.window = c->window;
    m.seen.c.align = !c->align;
    if (!c->causal)
        ac_search_try(s, &m, AC_SAY("a causal mask is applied, though none was asked for"), NULL);
    const struct {
        ac_tensor_id tensor;
        const char *cause;
    } table[] = {
        {AC_MASK, "the boolean mask is ignored"},
        {AC_Q_SEGMENTS, "the segment ids are ignored, so attention leaks across segments"},
        {AC_INDICES, "the lists of keys are ignored"},
        {AC_BLOCK_INDICES, "the lists of blocks are ignored"},
        {AC_PARENTS, "the tree is ignored, so a draft token sees every earlier one"},
        {AC_SPANS, "the bidirectional spans are ignored"},
        {AC_KEEP, "the dropout mask is not applied, though its factor of 1 / (1 - rate) is"},
    };
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        const ac_tensor_id tensor = table[n].tensor;
        m = ac_mistake_none(s->scene);
        m.seen.tensors.at[tensor] = NULL;
        m.seen.c.topk *= tensor != AC_INDICES;
        m.seen.c.blocks *= tensor != AC_BLOCK_INDICES;
        m.seen.c.tree *= tensor != AC_PARENTS;
        m.seen.c.spans *= tensor != AC_SPANS;
        if (s->scene->inputs.tensors.at[tensor])
            ac_search_try(s, &m, g_strdup(table[n].cause), NULL);
    }
}

/* With a tile, those that lie wholly outside the masks of a tile of queries are skipped. */
static double masked_to_number(const ac_mistake *m, const ac_entry *e) {
    if (e->kept && e->bias > -INFINITY)
        return ac_mistake_open_logit(m, e);
    const ac_range visited = m->tile ? ac_tiles_visited(m, e->query) : (ac_range){0, INT64_MAX};
    if ((m->variant && !e->near) || e->j < visited.begin || e->j >= visited.end)
        return -INFINITY;
    return m->factor + (m->amount ? e->bias + e->alibi : 0);
}

static double mask_added(const ac_mistake *m, const ac_entry *e) {
    return e->near ? ac_mistake_open_logit(m, e) + (e->kept ? 1 : 0) : -INFINITY;
}

static double mask_inverted(const ac_mistake *m, const ac_entry *e) {
    return e->near && !e->kept ? ac_mistake_open_logit(m, e) : -INFINITY;
}

static double mask_before_scale(const ac_mistake *m, const ac_entry *e) {
    const bool hidden = m->variant ? e->near && !e->kept : !e->kept;
    return hidden ? 1e30 : e->kept ? ac_mistake_open_logit(m, e) : -INFINITY;
}

static void try_numbers_for_masked(ac_search *s, double number, const char *cause) {
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    m.logit = masked_to_number;
    m.factor = number;
    for (m.amount = 0; m.amount <= (c->bias || c->alibi); m.amount++) {
        m.tile = 0;
        for (m.variant = 1; m.variant >= 0; m.variant--)
            ac_search_try(s, &m, g_strdup(cause), NULL);
        m.variant = 0;
        for (m.tile = 16; ac_has_band(c) && m.tile <= 256; m.tile *= 2)
            for (m.query_tile = 16; m.query_tile <= 256; m.query_tile *= 2)
                ac_search_try(s, &m, g_strdup(cause), NULL);
    }
}

static void try_applications(ac_search *s) {
    const ac_case *c = &s->scene->view;
    try_numbers_for_masked(s, 0, "a masked score is set to 0, and not to -inf");
    if (c->softcap)
        try_numbers_for_masked(
            s, -c->softcap, "the softcap is applied after the mask, and turns -inf into -softcap");
    ac_mistake m = ac_mistake_none(s->scene);
    m.logit = mask_added;
    if (c->mask)
        ac_search_try(s, &m, AC_SAY("the boolean mask is added to the scores as 0 and 1"), NULL);
    m.logit = mask_inverted;
    if (c->mask)
        ac_search_try(s, &m, AC_SAY("the boolean mask is inverted"), NULL);
    m.logit = mask_before_scale;
    for (m.variant = 0; c->scale < 0 && m.variant < 2; m.variant++)
        ac_search_try(s, &m,
                      AC_SAY("the mask is applied before a negative scale, which gives the masked "
                             "keys all of the weight"),
                      NULL);
}

void ac_try_masks(ac_search *s) {
    try_numbers_for_masked(s, -1e30,
                           "masked scores are set to a finite number, so a row with no keys gets "
                           "the mean of V and not zeros");
    try_diagonals(s);
    try_windows(s);
    try_leaving_out(s);
    try_shifts(s);
    try_open_sides(s);
    if (s->scene->view.chunk)
        try_chunks(s);
    try_applications(s);
}
