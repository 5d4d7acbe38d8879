#include "harness/explain/reduce.h"

#include "cases/simplify.h"

/* Above this many scores, it pays to cut the queries before anything else is tried. */
#define COSTLY 0x1p19

static void drop_backward(ac_neighbours *n) {
    ac_case c = n->at.c;
    c.grad = c.dlse = 0;
    if (ac_fails_forward(n->original))
        ac_neighbours_move(n, c);
}

/* Keeps 1, 2, 4 or more sequences, among which is `*worst`. */
static void cut_sequences(ac_neighbours *n, int64_t *worst) {
    const ac_case c = n->at.c;
    for (int64_t count = 1; count < c.b; count *= 2) {
        const int64_t first = MAX(*worst + 1 - count, 0);
        if (ac_neighbours_move(n, ac_case_sequences(&c, first, count))) {
            *worst -= first;
            return;
        }
    }
    /* Where there is no error to point to a sequence, any one of them may be the cause. */
    for (int64_t first = 0; ac_has_lengths(&c) && first < MIN(c.b, 8); first++) {
        if (ac_neighbours_move(n, ac_case_sequences(&c, first, 1))) {
            *worst = 0;
            return;
        }
    }
}

static bool move_to_heads(ac_neighbours *n, int64_t hkv, int64_t group) {
    ac_case c = n->at.c;
    c.hkv = hkv;
    c.hq = hkv * group;
    return ac_neighbours_move(n, c);
}

static void cut_heads(ac_neighbours *n) {
    const ac_case *c = &n->at.c;
    if (move_to_heads(n, 1, 1))
        return;
    /* With as many query heads and no groups, so that one is not taken for the other. */
    move_to_heads(n, c->hq, 1);
    for (int64_t hkv = 1; hkv < c->hkv; hkv *= 2)
        move_to_heads(n, hkv, c->hq / c->hkv);
    for (int64_t group = 2; group < c->hq / c->hkv; group *= 2)
        move_to_heads(n, c->hkv, group);
}

/* With few queries and many keys, the time goes with the size of K and V. */
static void cut_head_size(ac_neighbours *n) {
    ac_case c = n->at.c;
    if (c.d != c.dv || c.d <= 32 || (double)(c.b * c.hq * c.d) * (double)c.skv <= 8 * COSTLY)
        return;
    c.d = c.dv = 32;
    ac_neighbours_move(n, c);
}

/* Keeps the remainder that tiles leave. */
static void cut_queries(ac_neighbours *n) {
    const ac_case whole = n->at.c;
    ac_case c = whole;
    for (int64_t tile = 64; tile <= 256 && ac_scores_of(&n->at.c) > COSTLY; tile *= 4) {
        c.sq = tile + whole.sq % tile;
        if (2 * c.sq < whole.sq && ac_neighbours_move(n, c))
            return;
    }
    if (whole.sq != whole.skv || ac_scores_of(&whole) <= COSTLY || whole.sq < 1024)
        return;
    c.sq = c.skv = 256 + whole.sq % 256;
    ac_neighbours_move(n, c);
}

/* A ragged batch may be needed only for the lengths of one of its sequences. */
static void make_even(ac_neighbours *n, int64_t worst) {
    ac_case c = n->at.c;
    if (!c.qlens.count && !c.kvlens.count)
        return;
    c.sq = ac_case_queries(&n->at.c, worst);
    c.skv = ac_case_keys(&n->at.c, worst);
    c.qlens = c.kvlens = (ac_lengths){0};
    if (!c.page && !c.batching)
        c.pad = AC_PAD_NAN;
    ac_neighbours_move(n, c);
}

static bool drop_feature(ac_neighbours *n, GHashTable *needed) {
    g_auto(GStrv) features = ac_case_features(&n->at.c, false);
    for (char **feature = features; *feature; feature++) {
        ac_case c;
        if (g_hash_table_contains(needed, *feature) || !ac_case_without(&n->at.c, *feature, &c))
            continue;
        if (ac_neighbours_move(n, c))
            return true;
        g_hash_table_add(needed, g_strdup(*feature));
    }
    return false;
}

static void drop_features(ac_neighbours *n) {
    g_autoptr(GHashTable) needed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    while (drop_feature(n, needed))
        continue;
}

/* What was found on smaller sizes, with those of `whole` again; or `whole`, if that does not fail.
 */
static ac_case lengthen(ac_neighbours *n, const ac_case *whole, int64_t worst) {
    ac_case c = n->at.c;
    if (c.sq == whole->sq && c.skv == whole->skv && c.d == whole->d)
        return c;
    c.sq = whole->sq;
    c.skv = whole->skv;
    c.rows = whole->rows;
    c.d = whole->d;
    c.dv = whole->dv;
    const ac_neighbour same = ac_neighbours_try(n, c);
    if (same.outcome == AC_NEIGHBOUR_FAILS)
        return same.c;
    const ac_case kept = ac_case_sequences(whole, MAX(worst + 1 - c.b, 0), c.b);
    c.qlens = kept.qlens;
    c.kvlens = kept.kvlens;
    c.pad = kept.pad;
    const ac_neighbour ragged = ac_neighbours_try(n, c);
    return ragged.outcome == AC_NEIGHBOUR_FAILS ? ragged.c : *whole;
}

ac_case ac_reduce(ac_neighbours *n) {
    int64_t worst = ac_worst_sequence(n->original, &n->at.c);
    drop_backward(n);
    const bool costly = ac_scores_of(&n->at.c) > 8 * COSTLY;
    ac_case whole = n->at.c;
    int64_t worst_of_whole = worst;
    cut_head_size(n);
    if (costly)
        cut_queries(n);
    cut_sequences(n, &worst);
    cut_heads(n);
    if (n->at.c.sq == whole.sq && n->at.c.d == whole.d) {
        whole = n->at.c;
        worst_of_whole = worst;
    }
    if (!costly)
        cut_queries(n);
    make_even(n, worst);
    const ac_case before = n->at.c;
    drop_features(n);
    /* A mesh, a prefix or a layout may have held them. */
    if (before.b > 1 || before.hq > 1) {
        cut_sequences(n, &worst);
        cut_heads(n);
    }
    return lengthen(n, &whole, worst_of_whole);
}
