#include "harness/diagnose/weights.h"

#include "base/vector.h"
#include "harness/diagnose/catalogue.h"

/* Smaller weights may have underflowed, and say nothing. */
#define FLOOR 0x1p-17
#define FLOOR_OF_FP8 0x1p-7
enum { MOST_TIMES = 8, FEWEST_IN_A_BLOCK = 8 };

/* The arrays have a row of `keys` for each row of O. */
typedef struct {
    ac_search *s;
    int64_t rows, keys;
    double floor, tolerance;
    const float *weights;
    float *expected; /* the right weight; or for a masked key, what it would have beside those */
    uint8_t *states, *times;
    /* The kernel's weight over that, and over the row's usual such ratio; NaN where it is unknown.
     */
    float *ratios;
    double *usual;
} table;

static void table_clear(table *t) {
    g_free(t->expected);
    g_free(t->states);
    g_free(t->times);
    g_free(t->ratios);
    g_free(t->usual);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(table, table_clear)

static double unmasked_logit(const ac_mistake *m, const ac_entry *e) {
    ac_entry own = *e;
    own.bias = own.bias == -INFINITY ? 0 : own.bias;
    return ac_mistake_open_logit(m, &own);
}

static double note_entry(const ac_mistake *m, const ac_entry *e) {
    const table *t = m->data;
    const int64_t at = e->query->row * t->keys + e->j;
    const double lse = m->scene->truth.value[AC_LSE][e->query->row];
    const bool kept = e->kept && e->bias > -INFINITY;
    const double weight = exp(unmasked_logit(m, e) - (lse == -INFINITY ? 0 : lse));
    t->states[at] = kept                        ? AC_KEY_KEPT
                    : e->near                   ? AC_KEY_HIDDEN
                    : e->j < e->query->position ? AC_KEY_BEFORE
                                                : AC_KEY_AFTER;
    t->expected[at] = e->dropped_out ? 0 : (float)fmin(weight / (1 - m->seen.c.dropout), FLT_MAX);
    return -INFINITY;
}

/* The median of the ratios of the keys that have any weight; or of those below it, if many are a
 * whole multiple of those. The backward pass does not normalise, so there it is 1. */
static double usual_ratio(const table *t, int64_t row, double *scratch) {
    int64_t count = 0;
    for (int64_t at = row * t->keys; at < (row + 1) * t->keys; at++)
        if (t->weights[at] > t->floor && t->expected[at] > 0)
            scratch[count++] = t->weights[at] / t->expected[at];
    if (!count || t->s->pass == AC_BACKWARD)
        return 1;
    qsort(scratch, (size_t)count, sizeof *scratch, ac_compare_doubles);
    const double median = scratch[count / 2];
    return fabs(median / scratch[0] / 2 - 1) < t->tolerance ? median / 2 : median;
}

static void table_init(table *t, ac_search *s, const float *weights) {
    const ac_case *c = &s->scene->view;
    const ac_precision *precision = &s->scene->truth.precision;
    const size_t size = (size_t)(c->b * c->hq * c->sq * c->skv);
    const bool fp8 = ac_dtype_is_fp8(precision->weights);
    *t = (table){s,
                 c->b * c->hq * c->sq,
                 c->skv,
                 fp8 ? FLOOR_OF_FP8 : FLOOR,
                 fp8 ? 0.2 : 0.06,
                 weights,
                 g_new0(float, size),
                 memset(g_malloc(size), AC_KEY_ABSENT, size),
                 g_malloc0(size),
                 ac_floats(size),
                 ac_doubles(size / (size_t)c->skv)};
    ac_mistake m = ac_mistake_none(s->scene);
    m.logit = note_entry;
    m.data = t;
    g_auto(ac_values) values;
    ac_values_init(&values, s->scene, AC_SET(AC_O) | AC_SET(AC_LSE));
    ac_mistake_pass(&m, AC_FORWARD, &values);
    g_autofree double *scratch = ac_doubles(t->keys);
    for (int64_t row = 0; row < t->rows; row++) {
        const bool judged = ac_scene_judges(s->scene, AC_O, row);
        t->usual[row] = usual_ratio(t, row, scratch);
        for (int64_t at = row * t->keys; at < (row + 1) * t->keys; at++) {
            const double expected = t->expected[at] * t->usual[row];
            const bool known =
                judged && t->states[at] != AC_KEY_ABSENT && fmax(expected, weights[at]) > t->floor;
            t->ratios[at] = known ? (float)(weights[at] / expected) : NAN;
        }
    }
}

static bool is_near(const table *t, double ratio, double to) {
    return fabs(ratio - to) <= t->tolerance * fmax(to, 1);
}

static bool is_wrong(const table *t, int64_t at) {
    return !isnan(t->ratios[at]) && !is_near(t, t->ratios[at], t->states[at] == AC_KEY_KEPT);
}

static double counted(const ac_mistake *m, const ac_entry *e) {
    const table *t = m->data;
    return unmasked_logit(m, e) + log(t->times[e->query->row * t->keys + e->j]);
}

/* Whether each weight is a whole number of times the right one. */
static bool try_counts(table *t) {
    for (int64_t at = 0; at < t->rows * t->keys; at++) {
        const double ratio = t->ratios[at];
        if (!isnan(ratio) && !(ratio < MOST_TIMES && is_near(t, ratio, rint(ratio))))
            return false;
        t->times[at] = isnan(ratio) ? t->states[at] == AC_KEY_KEPT : (uint8_t)rint(ratio);
    }
    char *cause = NULL, *detail = NULL;
    ac_mistake m = ac_mistake_none(t->s->scene);
    m.logit = counted;
    m.data = t;
    return ac_counts_describe(&(ac_counts){t->s->scene, t->times, t->states}, &cause, &detail) &&
           ac_search_try(t->s, &m, cause, detail);
}

/* The kernel's own weight, wherever that differs from the right one. */
static double measured(const ac_mistake *m, const ac_entry *e) {
    const table *t = m->data;
    const int64_t at = e->query->row * t->keys + e->j;
    const double right = t->states[at] == AC_KEY_KEPT ? ac_mistake_open_logit(m, e) : -INFINITY;
    const double lse = m->scene->truth.value[AC_LSE][e->query->row];
    return isnan(t->ratios[at]) ? right + log(t->usual[e->query->row])
                                : log(fmax(t->weights[at], 0) * (1 - m->seen.c.dropout)) +
                                      (lse == -INFINITY ? 0 : lse);
}

/* The weights are as they were measured, and are not normalised again. */
static void as_measured(const ac_mistake *m, ac_softmax *row) {
    const double lse = m->scene->truth.value[AC_LSE][row->query->row];
    for (int64_t j = 0; j < row->count; j++)
        row->weights[j] = exp(row->logits[j] - (lse == -INFINITY ? 0 : lse));
    row->lse = NAN;
}

static bool try_measured(table *t, char *cause, char *detail) {
    ac_mistake m = ac_mistake_none(t->s->scene);
    m.logit = measured;
    m.softmax = as_measured;
    m.data = t;
    m.slack = 0.05;
    const ac_tensor_set all = t->s->wanted;
    t->s->wanted &= ~AC_SET(AC_LSE);
    const bool holds = ac_search_try(t->s, &m, cause, detail);
    t->s->wanted = all;
    return holds;
}

/* Whether each row has a few runs of keys, within each of which the ratio is constant. Adds to the
 * count of rows in which a run starts at each key. */
static bool find_runs(const table *t, int64_t *starts) {
    int64_t known = 0, runs = 0, rows = 0;
    for (int64_t row = 0; row < t->rows; row++) {
        double last = NAN;
        int64_t own = 0, seen = 0;
        for (int64_t j = 0, at = row * t->keys; j < t->keys; j++, at++) {
            const double ratio = t->ratios[at];
            if (t->states[at] != AC_KEY_KEPT && is_wrong(t, at))
                return false;
            if (isnan(ratio) || t->states[at] != AC_KEY_KEPT || !(t->weights[at] > t->floor))
                continue;
            const bool breaks = fabs(ratio / last - 1) > t->tolerance;
            starts[j] += breaks;
            own += breaks;
            seen++;
            last = ratio;
        }
        runs += own;
        known += own ? seen : 0;
        rows += own > 0;
    }
    return runs && known >= FEWEST_IN_A_BLOCK * (runs + rows);
}

static bool try_blocks(table *t) {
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
    return try_measured(
        t,
        AC_SAY("blocks of keys are combined with the wrong weights, though the weights within each "
               "are right: the rescaling, or the merge of partial results, is wrong"),
        g_string_free(detail, FALSE));
}

/* Whether the wrong weights are those of a minority of the keys. */
static bool try_some_keys(table *t) {
    int64_t first = t->keys, last = -1, wrong = 0, known = 0;
    for (int64_t j = 0; j < t->keys; j++) {
        bool any = false, seen = false;
        for (int64_t at = j; at < t->rows * t->keys; at += t->keys) {
            any |= is_wrong(t, at);
            seen |= !isnan(t->ratios[at]);
        }
        first = any ? MIN(first, j) : first;
        last = any ? j : last;
        wrong += any;
        known += seen;
    }
    return wrong && 2 * wrong < known &&
           try_measured(t,
                        AC_SAY("a few keys get the wrong weights, as when their K or its scale is "
                               "read from the wrong place, and the others are right"),
                        wrong == 1 ? AC_SAY("that is only so of key %" PRId64, first)
                                   : AC_SAY("there are %" PRId64 " of them, from key %" PRId64
                                            " to key %" PRId64,
                                            wrong, first, last));
}

/* Whether P is right, but has been through another dropout mask. */
static bool try_dropout(table *t) {
    const ac_inputs *inputs = &t->s->scene->inputs;
    if (!inputs->c.dropout)
        return false;
    g_autofree float *keep = ac_inputs_copy(inputs, AC_KEEP);
    int64_t dropped = 0, revived = 0;
    for (int64_t at = 0; at < t->rows * t->keys; at++) {
        if (t->states[at] != AC_KEY_KEPT || isnan(t->ratios[at]) ||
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

char *ac_read_weights(ac_search *s, const float *weights) {
    g_auto(table) t;
    table_init(&t, s, weights);
    bool any = false, all_finite = true;
    for (int64_t at = 0; at < t.rows * t.keys; at++) {
        const bool judged = t.states[at] != AC_KEY_ABSENT;
        any |= is_wrong(&t, at) || (!isnan(t.ratios[at]) && !is_near(&t, t.usual[at / t.keys], 1));
        all_finite &= !judged || isfinite(weights[at]);
    }
    const char *input = s->pass == AC_FORWARD ? "V" : "dO";
    if (!any)
        return all_finite
                   ? AC_SAY("With the identity for %s, the kernel's P is right to within %.0f%%. "
                            "So the error is smaller than that, or depends on what %s holds.",
                            input, 100 * t.tolerance, input)
                   : NULL;
    if (try_dropout(&t) || try_counts(&t) || try_blocks(&t) || try_some_keys(&t) || !all_finite)
        return NULL;
    return AC_SAY("With the identity for %s, the kernel's P is wrong too, and not only in which "
                  "keys it keeps.",
                  input);
}
