#include "harness/diagnose/table.h"

#include "base/vector.h"

double ac_table_unmasked_logit(const ac_mistake *m, const ac_entry *e) {
    ac_entry own = *e;
    own.bias = own.bias == -INFINITY ? 0 : own.bias;
    return ac_mistake_open_logit(m, &own);
}

static double note_entry(const ac_mistake *m, const ac_entry *e) {
    const ac_table *t = m->data;
    const int64_t at = e->query->row * t->keys + e->j;
    const double lse = m->scene->truth.value[AC_LSE][e->query->row];
    const bool kept = e->kept && e->bias > -INFINITY;
    const double weight = exp(ac_table_unmasked_logit(m, e) - (lse == -INFINITY ? 0 : lse));
    t->scores[at] = (float)(ac_mistake_score(m, e));
    t->biases[at] = (float)e->bias;
    t->positions[e->query->row] = e->query->position;
    t->states[at] = kept                        ? AC_KEY_KEPT
                    : e->near                   ? AC_KEY_HIDDEN
                    : e->j < e->query->position ? AC_KEY_BEFORE
                                                : AC_KEY_AFTER;
    t->expected[at] = e->dropped_out ? 0 : (float)fmin(weight / (1 - m->seen.c.dropout), FLT_MAX);
    return -INFINITY;
}

/* The median of the ratios of the keys that have any weight; or of those below it, if many are a
 * whole multiple of those.  */
static double usual_ratio(const ac_table *t, int64_t row, double *scratch) {
    int64_t count = 0;
    for (int64_t at = row * t->keys; at < (row + 1) * t->keys; at++)
        if (t->weights[at] > t->floor && t->expected[at] > 0)
            scratch[count++] = t->weights[at] / t->expected[at];
    if (!count || !t->normalised)
        return 1;
    qsort(scratch, (size_t)count, sizeof *scratch, ac_compare_doubles);
    const double median = scratch[count / 2];
    return fabs(median / scratch[0] / 2 - 1) < t->tolerance ? median / 2 : median;
}

void ac_table_init(ac_table *t, ac_search *s, const float *weights, bool normalised) {
    const ac_case *c = &s->scene->view;
    const size_t rows = (size_t)(c->b * c->hq * c->sq), size = rows * (size_t)c->skv;
    const bool fp8 = ac_dtype_is_fp8(s->scene->truth.precision.weights);
    *t = (ac_table){s,
                    (int64_t)rows,
                    c->skv,
                    .floor = fp8                                            ? 0x1p-7
                             : s->scene->truth.precision.weights == AC_FP16 ? 0x1p-14
                                                                            : 0x1p-30,
                    .tolerance = fp8 ? 0.2 : 0.06,
                    .weights = weights,
                    .expected = g_new0(float, size),
                    .scores = g_new0(float, size),
                    .biases = g_new0(float, size),
                    .positions = g_new0(int64_t, rows),
                    .states = memset(g_malloc(size), AC_KEY_ABSENT, size),
                    .ratios = ac_floats(size),
                    .usual = ac_doubles(rows),
                    .normalised = normalised};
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

void ac_table_clear(ac_table *t) {
    g_free(t->expected);
    g_free(t->scores);
    g_free(t->biases);
    g_free(t->positions);
    g_free(t->states);
    g_free(t->ratios);
    g_free(t->usual);
}

/* The kernel's own weight, wherever that differs from the right one. */
static double measured(const ac_mistake *m, const ac_entry *e) {
    const ac_table *t = m->data;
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

bool ac_table_try(const ac_table *t, double slack, char *cause, char *detail) {
    ac_mistake m = ac_mistake_none(t->s->scene);
    m.logit = measured;
    m.softmax = as_measured;
    m.data = t;
    m.slack = slack;
    m.recomputes = t->normalised && t->s->pass == AC_BACKWARD;
    const ac_tensor_set all = t->s->wanted;
    t->s->wanted &= ~AC_SET(AC_LSE);
    const bool holds = ac_search_try(t->s, &m, cause, detail);
    t->s->wanted = all;
    return holds;
}

double ac_table_noise(const ac_table *t) {
    const ac_precision *p = &t->s->scene->truth.precision;
    const double unit = MAX(MAX(ac_dtype_unit(p->weights), p->matmul.unit), 0x1p-19);
    return 0.43 * hypot(unit, ac_dtype_unit(p->stored[t->s->pass == AC_FORWARD ? AC_O : AC_DV]));
}
