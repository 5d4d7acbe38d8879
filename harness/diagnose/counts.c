/* Puts into words which keys a kernel drops, lets in, or counts more than once. */
#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/table.h"

enum { MOST_TIMES = 8 };

/* How many times the kernel counts each key for each query. */
typedef struct {
    const ac_scene *scene;
    const uint8_t *times, *states;
    const float *ratios;
} counts;

typedef enum { RIGHT, DROPPED, LEAKED, REPEATED, FATES } fate;

static fate fate_of(const counts *x, int64_t at) {
    const bool kept = x->states[at] == AC_KEY_KEPT;
    return x->times[at] == kept ? RIGHT : !x->times[at] ? DROPPED : kept ? REPEATED : LEAKED;
}

/* What the entries that are wrong have in common. */
typedef struct {
    int64_t entries[FATES], of_state[AC_KEY_ABSENT + 1];
    int64_t rows, example;
    ac_range queries, keys, offsets; /* an offset is from the diagonal */
    int64_t tile;                    /* they fill whole tiles of this many keys */
    bool kept_after, kept_before;    /* some row keeps a key after one that it drops, or before */
    bool has_edge, on_own_rank;
} survey;

static void widen(ac_range *range, int64_t x, bool first) {
    *range =
        first ? (ac_range){x, x + 1} : (ac_range){MIN(range->begin, x), MAX(range->end, x + 1)};
}

static int64_t rank_of(const ac_case *c, ac_tensor_id tensor, int64_t b, int64_t token) {
    const ac_shape shape = ac_tensor_shape(c, tensor);
    return ac_mesh_owner(c, tensor, (size_t)(ac_shape_broadcast_row(shape, b, 0, token)),
                         &(ac_shape){{0}});
}

static void survey_row(const counts *x, int64_t row, survey *all) {
    const ac_case *c = &x->scene->inputs.c;
    const int64_t b = row / x->scene->view.sq / c->hq,
                  i = x->scene->queries[row % x->scene->view.sq];
    const int64_t position = i + ac_case_diagonal(c, b);
    const bool ringed = c->ring > 1 && !c->kv;
    int64_t last[] = {-1, -1, -1, -1, -1}; /* by state */
    bool any = false;
    for (int64_t j = 0, at = row * c->skv; j < c->skv; j++, at++) {
        const fate own = fate_of(x, at);
        if (isnan(x->ratios[at]))
            continue;
        /* An edge of the right mask is no edge of the mistake's. */
        const int64_t before = last[x->states[at]];
        last[x->states[at]] = j;
        const bool edge = before >= 0 && own != fate_of(x, at - j + before);
        all->kept_after |= edge && x->states[at] == AC_KEY_KEPT && !own;
        all->kept_before |= edge && own == DROPPED;
        all->has_edge |= edge && before == j - 1;
        while (edge && j / all->tile == before / all->tile)
            all->tile /= 2;
        if (!own)
            continue;
        const bool first = !all->rows && !any;
        widen(&all->queries, i, first);
        widen(&all->keys, j, first);
        widen(&all->offsets, j - position, first);
        all->entries[own]++;
        all->of_state[x->states[at]]++;
        all->on_own_rank =
            all->on_own_rank || !ringed ||
            rank_of(c, AC_O, b, i) / c->ulysses == rank_of(c, AC_K, b, j) / c->ulysses;
        any = true;
    }
    all->example = any && (!all->rows || row == x->scene->worst[AC_O]) ? row : all->example;
    all->rows += any;
}

/* Such as "keys 3, 8 to 15 and 40 others". */
static void append_keys(GString *text, const counts *x, int64_t row, fate wanted) {
    const int64_t keys = x->scene->view.skv;
    int64_t runs = 0, others = 0, count = 0;
    g_autoptr(GString) list = g_string_new(NULL);
    for (int64_t j = 0, end = 0; j < keys; j = MAX(end, j + 1)) {
        for (end = j; end < keys && fate_of(x, row * keys + end) == wanted;)
            end++;
        count += end - j;
        if (end > j && runs++ >= 3)
            others += end - j;
        else if (end > j)
            g_string_append_printf(list, end - j > 1 ? "%s%" PRId64 " to %" PRId64 : "%s%" PRId64,
                                   runs > 1 ? ", " : "", j, end - 1);
    }
    static const char *const verbs[] = {
        [DROPPED] = "loses", [LEAKED] = "also sees", [REPEATED] = "counts again"};
    if (count)
        g_string_append_printf(text, "%s %s %s %s", strstr(text->str, "key") ? ", and" : "",
                               verbs[wanted], count > 1 ? "keys" : "key", list->str);
    if (others)
        g_string_append_printf(text, " and %" PRId64 " more", others);
}

static const char *hiding_mask(const ac_case *c) {
    const int kinds = !!c->mask + !!c->biasfill + !!c->segments + (c->topk || c->blocks) + c->tree;
    return kinds != 1    ? "a mask hides"
           : c->segments ? "are in another segment"
           : c->tree     ? "are not a draft token's ancestors"
           : c->mask     ? "the boolean mask hides"
           : c->biasfill ? "a bias of -inf hides"
                         : "are not in a query's list";
}

static char *cause_of(const ac_case *c, const survey *all) {
    const int64_t *entries = all->entries, *states = all->of_state;
    const char *where = all->on_own_rank ? "" : " from other ranks";
    if (entries[DROPPED] && entries[LEAKED])
        return AC_SAY("keys%s are masked wrongly: some that should be kept are dropped, and some "
                      "that should be hidden are seen",
                      where);
    if (entries[REPEATED] && entries[DROPPED] && c->page)
        return AC_SAY("the wrong keys are read, some twice and some never, as when a page or a "
                      "slot in it is looked up wrongly");
    if (entries[REPEATED])
        return AC_SAY("some keys%s are counted more than once%s", where,
                      entries[DROPPED]  ? ", and others are dropped"
                      : entries[LEAKED] ? ", and hidden ones are seen"
                                        : "");
    if (entries[DROPPED] && all->kept_before != all->kept_after && all->on_own_rank)
        return AC_SAY(all->kept_before ? "the last keys that a query should see are dropped, as "
                                         "when the loop over keys, or its splits, end too soon"
                                       : "the first keys that a query should see are dropped, as "
                                         "when the loop over keys starts too late");
    if (entries[DROPPED])
        return all->tile >= 16 ? AC_SAY("whole tiles of keys%s are skipped, though they have keys "
                                        "that should be kept",
                                        where)
                               : AC_SAY("keys%s that should be kept are dropped", where);
    return AC_SAY("keys%s that %s are seen", where,
                  states[AC_KEY_HIDDEN] == entries[LEAKED] ? hiding_mask(c)
                  : states[AC_KEY_AFTER] == entries[LEAKED]
                      ? (c->causal ? "the causal mask hides" : "lie past the mask's right edge")
                  : states[AC_KEY_BEFORE] == entries[LEAKED] ? "lie before the mask's left edge"
                                                             : "should be masked");
}

static void append_range(GString *text, const char *noun, ac_range range) {
    g_string_append_printf(
        text, ac_range_size(range) > 1 ? "%s from %" PRId64 " to %" PRId64 : "%s %" PRId64, noun,
        range.begin, range.end - 1);
}

static bool describe(const counts *x, char **cause, char **detail) {
    const ac_case *c = &x->scene->view;
    survey all = {.tile = 512};
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++)
        survey_row(x, row, &all);
    if (!all.rows)
        return false;
    all.tile = all.has_edge ? all.tile : 1;
    *cause = cause_of(c, &all);
    GString *text = g_string_new(NULL);
    g_string_printf(text, "query %" PRId64 " of head %" PRId64,
                    x->scene->queries[all.example % c->sq], all.example / c->sq % c->hq);
    if (c->b > 1)
        g_string_append_printf(text, " of sequence %" PRId64, all.example / c->sq / c->hq);
    for (fate wanted = DROPPED; wanted < FATES; wanted++)
        append_keys(text, x, all.example, wanted);
    g_string_append_printf(text, ". In all it touches %" PRId64 " of %" PRId64 " rows, with ",
                           all.rows, c->b * c->hq * c->sq);
    append_range(text, ac_range_size(all.queries) > 1 ? "queries" : "query", all.queries);
    append_range(text, ac_range_size(all.keys) > 1 ? " and keys" : " and key", all.keys);
    if (2 * ac_range_size(all.offsets) < ac_range_size(all.keys))
        append_range(text, ", and the key's offset from the diagonal is", all.offsets);
    if (all.tile >= 16)
        g_string_append_printf(text, ". Its edges are at multiples of %" PRId64 " keys", all.tile);
    *detail = g_string_free(text, FALSE);
    return true;
}

static double counted(const ac_mistake *m, const ac_entry *e) {
    const uint8_t *times = m->data;
    return ac_table_unmasked_logit(m, e) + log(times[e->query->row * m->seen.c.skv + e->j]);
}

bool ac_table_read_counts(const ac_table *t) {
    g_autofree uint8_t *times = g_malloc((size_t)(t->rows * t->keys));
    for (int64_t at = 0; at < t->rows * t->keys; at++) {
        const double ratio = t->ratios[at];
        const bool unknown = isnan(ratio) || (isinf(ratio) && !t->expected[at]);
        if (!unknown && !(ratio < MOST_TIMES && ac_table_is_near(t, ratio, rint(ratio))))
            return false;
        /* A weight that is too small to tell goes as the one before it does. */
        const bool follows = at % t->keys && t->states[at] == t->states[at - 1];
        times[at] = !unknown  ? (uint8_t)rint(ratio)
                    : follows ? times[at - 1]
                              : t->states[at] == AC_KEY_KEPT;
    }
    char *cause = NULL, *detail = NULL;
    ac_mistake m = ac_mistake_none(t->s->scene);
    m.logit = counted;
    m.data = times;
    m.recomputes = t->normalised && t->s->pass == AC_BACKWARD;
    return describe(&(counts){t->s->scene, times, t->states, t->ratios}, &cause, &detail) &&
           ac_search_try(t->s, &m, cause, detail);
}
