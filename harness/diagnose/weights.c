#include "harness/diagnose/weights.h"

#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/table.h"

enum { FEWEST_IN_A_BLOCK = 8, FEWEST_IN_A_COLUMN = 4 };

/* Whether each row has a few runs of keys, within each of which the ratio is constant. Adds to the
 * count of rows in which a run starts at each key. */
static bool find_runs(const ac_table *t, int64_t *starts) {
    int64_t known = 0, runs = 0, rows = 0, lone = 0, dropped = 0;
    for (int64_t row = 0; row < t->rows; row++) {
        double last = NAN;
        bool broke = false;
        int64_t own = 0, seen = 0;
        for (int64_t j = 0, at = row * t->keys; j < t->keys; j++, at++) {
            const double ratio = t->ratios[at];
            if (t->states[at] != AC_KEY_KEPT && ac_table_is_wrong(t, at))
                return false;
            dropped += ratio == 0 && t->states[at] == AC_KEY_KEPT;
            if (!ac_table_is_clear(t, at))
                continue;
            const bool breaks = fabs(ratio / last - 1) > t->tolerance;
            starts[j] += breaks;
            lone += breaks && (broke || seen == 1);
            broke = breaks;
            own += breaks;
            seen++;
            last = ratio;
        }
        lone += broke;
        runs += own;
        known += own ? seen : 0;
        rows += own > 0;
    }
    /* Neither a run of one key nor a dropped key shows that the weights in a block are right. */
    return runs && 4 * lone < runs && 10 * dropped < known &&
           known >= FEWEST_IN_A_BLOCK * (runs + rows);
}

static bool try_blocks(const ac_table *t) {
    g_autofree int64_t *starts = g_new0(int64_t, (size_t)t->keys);
    if (!find_runs(t, starts))
        return false;
    int64_t most = 0, shown = 0;
    for (int64_t j = 0; j < t->keys; j++)
        most = MAX(most, starts[j]);
    GString *detail = g_string_new("blocks start at keys 0");
    for (int64_t j = 0; j < t->keys && shown <= 4; j++)
        if (3 * starts[j] > most)
            g_string_append_printf(detail, shown++ < 4 ? ", %" PRId64 : " and others", j);
    return ac_table_try(
        t, 0.05,
        AC_SAY("blocks of keys are combined with the wrong weights, though the weights within each "
               "are right: the rescaling, or the merge of partial results, is wrong"),
        g_string_free(detail, FALSE));
}

/* Whether the wrong weights are those of a minority of the keys that some query sees. */
static bool try_some_keys(const ac_table *t) {
    int64_t first = t->keys, last = -1, wrong = 0, known = 0;
    for (int64_t j = 0; j < t->keys; j++) {
        bool any = false, seen = false;
        for (int64_t at = j; at < t->rows * t->keys; at += t->keys) {
            any |= ac_table_is_wrong(t, at);
            seen |= t->states[at] == AC_KEY_KEPT && !isnan(t->ratios[at]);
        }
        first = any ? MIN(first, j) : first;
        last = any ? j : last;
        wrong += any;
        known += seen || any;
    }
    return wrong && 2 * wrong < known &&
           ac_table_try(t, 0.05, AC_SAY("some keys get the wrong weights, and most are right"),
                        wrong == 1 ? AC_SAY("that is only so of key %" PRId64, first)
                                   : AC_SAY("there are %" PRId64 " of them, from key %" PRId64
                                            " to key %" PRId64,
                                            wrong, first, last));
}

/* Whether P is right, but has been through another dropout mask. */
static bool try_dropout(const ac_table *t) {
    const ac_inputs *inputs = &t->s->scene->inputs;
    if (!inputs->c.dropout)
        return false;
    g_autofree float *keep = ac_inputs_copy(inputs, AC_KEEP);
    int64_t dropped = 0, revived = 0;
    for (int64_t at = 0; at < t->rows * t->keys; at++) {
        if (t->states[at] != AC_KEY_KEPT || (keep[at] && isnan(t->ratios[at])) ||
            isnan(t->weights[at]) || !ac_scene_judges(t->s->scene, AC_O, at / t->keys) ||
            keep[at] == (t->weights[at] != 0))
            continue;
        *(keep[at] ? &dropped : &revived) += 1;
        keep[at] = !keep[at];
    }
    ac_mistake m = ac_mistake_none(t->s->scene);
    m.seen.tensors.at[AC_KEEP] = keep;
    return revived &&
           ac_search_try(
               t->s, &m,
               AC_SAY(t->s->pass == AC_FORWARD
                          ? "another dropout mask is applied than the one that is given or returned"
                          : "the dropout mask is not the one that the forward pass used"),
               AC_SAY("it keeps %" PRId64 " weights that should be dropped, and drops %" PRId64
                      " that should be kept",
                      revived, dropped));
}

/* Whether, for the queries of one KV head, the weights of key j are those that `other` earns. */
static bool has_weights_of(const ac_table *t, ac_range rows, int64_t j, int64_t other) {
    int64_t matches = 0;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const int64_t at = row * t->keys + j, from = row * t->keys + other;
        const double earned = t->expected[from];
        if (!ac_table_is_clear(t, at) || t->states[from] != AC_KEY_KEPT || earned < t->floor)
            continue;
        if (!ac_table_is_near(t, t->weights[at] / earned, 1))
            return false;
        matches += ac_table_is_wrong(t, at);
    }
    return matches >= FEWEST_IN_A_COLUMN;
}

static bool try_pairing(const ac_table *t) {
    enum { MOST_TRIED = 64, SHOWN = 3 };
    const ac_case *c = &t->s->scene->view;
    const int64_t size = c->hq / c->hkv * c->sq, worst = t->s->scene->worst[AC_O];
    const ac_range rows = {ac_round_down(worst, size), ac_round_down(worst, size) + size};
    g_autoptr(GString) text = g_string_new(NULL);
    int64_t tried = 0, found = 0;
    for (int64_t j = 0; t->s->pass == AC_FORWARD && j < t->keys && tried < MOST_TRIED; j++) {
        if (!ac_table_is_wrong(t, worst * t->keys + j) ||
            !ac_table_is_clear(t, worst * t->keys + j))
            continue;
        int64_t other = 0;
        while (other < t->keys && (other == j || !has_weights_of(t, rows, j, other)))
            other++;
        tried++;
        if (other < t->keys && found++ < SHOWN)
            g_string_append_printf(text,
                                   "%sthe value of key %" PRId64 " gets the weight of key %" PRId64,
                                   found > 1 ? "; " : "", j, other);
    }
    return 2 * found > tried &&
           ac_table_try(
               t, 0.05,
               AC_SAY(
                   "K and V are out of step, so weights are paired with the values of other keys"),
               g_strdup(text->str));
}

/* Of the weights that are too small: how many there are, in how many runs, how many others are
 * wrong, and in how many pairs with a right weight of its row such a one is the larger. */
typedef struct {
    double small, zeros, runs, others, pairs, larger, largest_share;
} by_size;

static void rank_row(const ac_table *t, int64_t first, by_size *all) {
    enum { COMPARED = 64 };
    double top = 0;
    for (int64_t at = first; at < first + t->keys; at++)
        top = t->states[at] == AC_KEY_KEPT ? fmax(top, t->expected[at]) : top;
    for (int64_t at = first; at < first + t->keys; at++) {
        if (!ac_table_is_wrong(t, at))
            continue;
        const bool small =
            t->states[at] == AC_KEY_KEPT && (t->ratios[at] < 1 || t->expected[at] < top / 64);
        all->zeros += !t->weights[at];
        all->others += !small;
        all->small += small;
        all->runs += at == first || (ac_table_is_clear(t, at - 1) && !ac_table_is_wrong(t, at - 1));
        all->largest_share = fmax(all->largest_share, t->expected[at] / top);
        for (int64_t other = first; other < first + t->keys; other += t->keys / COMPARED + 1) {
            const bool counts = ac_table_is_clear(t, other) && !ac_table_is_wrong(t, other);
            all->pairs += counts;
            all->larger += counts && t->expected[at] > t->expected[other];
        }
    }
}

/* Whether it is a weight's size, and not its place, that makes it wrong. */
static bool try_sizes(const ac_table *t) {
    by_size all = {0};
    for (int64_t row = 0; row < t->rows && all.pairs < 0x1p22; row++)
        rank_row(t, row * t->keys, &all);
    /* Zeros that lie together are more likely the work of a mask. */
    if (all.small < 8 || (all.zeros == all.small && (all.runs < 8 || all.runs < all.small / 8)) ||
        all.others > all.small / 10 || all.pairs < 100)
        return false;
    if (all.larger > 0.85 * all.pairs)
        return ac_table_try(t, 0.25,
                            AC_SAY("the largest weights are too small, as when P saturates as it "
                                   "is converted to a narrow format"),
                            NULL);
    return all.larger < 0.1 * all.pairs && all.largest_share < 0.5 &&
           ac_table_try(
               t, 0.25,
               AC_SAY("the smallest weights are lost or have few digits, as when P underflows "
                      "because too large a max is subtracted, or is flushed to zero"),
               AC_SAY("the largest that is wrong is %.2g of its row's largest", all.largest_share));
}

static ac_depth read_table(const ac_table *t, char **remark) {
    bool any = false, leaks = false, all_finite = true;
    for (int64_t at = 0; at < t->rows * t->keys; at++) {
        const bool wrong = ac_table_is_wrong(t, at);
        any |= wrong || (!isnan(t->ratios[at]) && !ac_table_is_near(t, t->usual[at / t->keys], 1));
        leaks |= wrong && (t->states[at] != AC_KEY_KEPT || !t->weights[at]);
        all_finite &= t->states[at] == AC_KEY_ABSENT || isfinite(t->weights[at]);
    }
    if (any && (try_dropout(t) || try_sizes(t) || ac_table_read_counts(t) || try_pairing(t)))
        return AC_MECHANISM;
    if ((!leaks && (ac_table_read_terms(t) || ac_table_read_curves(t))) || (any && try_blocks(t)) ||
        (!leaks && ac_table_read_noise(t)))
        return AC_MECHANISM;
    if (any && try_some_keys(t))
        return AC_PATTERN;
    if (!remark)
        return AC_UNEXPLAINED;
    const char *input = t->s->pass == AC_FORWARD ? "V" : "dO";
    g_free(*remark);
    *remark = !all_finite ? NULL
              : any ? AC_SAY("With the identity for %s, the kernel's P is wrong too, and not only "
                             "in which keys it keeps.",
                             input)
                    : AC_SAY("With the identity for %s, the kernel's P is right to within %.0f%%. "
                             "So the error is smaller than that, or depends on what %s holds.",
                             input, 100 * t->tolerance, input);
    return AC_UNEXPLAINED;
}

/* A backward pass usually takes LSE as it is given, but one may compute the softmax again. */
ac_depth ac_read_weights(ac_search *s, const float *weights, char **remark) {
    ac_depth depth = AC_UNEXPLAINED;
    for (int normalised = s->pass == AC_FORWARD; normalised < 2 && !depth; normalised++) {
        g_auto(ac_table) t;
        ac_table_init(&t, s, weights, normalised);
        depth = read_table(&t, remark);
    }
    return depth;
}
