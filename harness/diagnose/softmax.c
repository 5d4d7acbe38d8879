/* Mistakes in the forward pass's softmax: its rescaling, its sum, sinks, splits and LSE. */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"

#include <cblas.h>

static double largest(const double *x, int64_t count) {
    double top = -INFINITY;
    for (int64_t j = 0; j < count; j++)
        top = x[j] > top ? x[j] : top;
    return top;
}

enum { ACCUMULATOR = 1, SUM = 2, FROM_THE_END = 4 };

/* When the running max rises, what is named is multiplied by exp(factor * (old max - new max)). */
static void wrong_rescale(const ac_mistake *m, ac_softmax *row) {
    double top = -INFINITY, total = 0;
    for (int64_t n = 0, tiles = (row->count + m->tile - 1) / m->tile; n < tiles; n++) {
        const int64_t first = (m->variant & FROM_THE_END ? tiles - 1 - n : n) * m->tile;
        const int64_t end = MIN(first + m->tile, row->count);
        top = fmax(top, largest(row->logits + first, end - first));
        const double right = exp(top - row->top), wrong = exp(m->factor * (top - row->top));
        for (int64_t j = first; j < end; j++) {
            const double weight = top == -INFINITY ? 0 : exp(row->logits[j] - top);
            row->weights[j] = weight ? weight * (m->variant & ACCUMULATOR ? wrong : right) : 0;
            total += weight ? weight * (m->variant & SUM ? wrong : right) : 0;
        }
    }
    total += exp(row->sink - row->top);
    for (int64_t j = 0; j < row->count; j++)
        row->weights[j] /= total;
    row->lse = row->top + log(total);
}

static void try_rescales(ac_search *s) {
    static const char *const whats[] = {[ACCUMULATOR] = "the accumulator of O is",
                                        [SUM] = "the running sum is",
                                        [ACCUMULATOR | SUM] =
                                            "the accumulator of O and the running sum are"};
    static const struct {
        double factor;
        const char *how;
    } table[] = {{0, "not rescaled when the running max rises"},
                 {M_LN2, "rescaled by exp2 of a difference of maxima that lacks log2(e)"},
                 {M_LOG2E, "rescaled by a difference of maxima that has log2(e) once too often"},
                 {2, "rescaled twice when the running max rises"}};
    ac_mistake m = ac_mistake_none(s->scene);
    m.softmax = wrong_rescale;
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        m.factor = table[n].factor;
        for (m.variant = 1; m.variant < 2 * FROM_THE_END; m.variant++)
            for (m.tile = 512; m.variant != FROM_THE_END && m.tile >= 16; m.tile /= 2)
                if (m.tile < s->scene->view.skv)
                    ac_search_try(s, &m,
                                  AC_SAY("%s %s", whats[m.variant & ~FROM_THE_END], table[n].how),
                                  AC_SAY("that fits tiles of %" PRId64 " keys", m.tile));
    }
}

/* Splits are merged with weights of exp(factor * LSE). With `variant`, these are not normalised. */
static void wrong_merge(const ac_mistake *m, ac_softmax *row) {
    const int64_t size =
        m->amount ? ac_round_up((row->count + m->amount - 1) / m->amount, m->tile) : m->tile;
    ac_mistake_softmax(row);
    double total = 0;
    for (int64_t first = 0; first < row->count; first += size) {
        const int64_t end = MIN(first + size, row->count);
        double share = 0;
        for (int64_t j = first; j < end; j++)
            share += row->weights[j];
        total += share ? pow(share, m->factor) : 0;
        for (int64_t j = first; share && j < end; j++)
            row->weights[j] *= pow(share, m->factor - 1);
    }
    for (int64_t j = 0; !m->variant && j < row->count; j++)
        row->weights[j] /= total;
    row->lse += m->factor ? log(total) / m->factor : 0;
}

static void try_merges(ac_search *s) {
    static const struct {
        double factor;
        int variant;
        const char *how;
    } table[] = {{0, 0, "averaged, without the weights that their LSEs give"},
                 {0, 1, "added, without the weights that their LSEs give"},
                 {M_LN2, 0, "merged by exp2 of LSEs that are in base e"},
                 {M_LOG2E, 0, "merged by exp of LSEs that are in base 2"}};
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    m.softmax = wrong_merge;
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        g_autofree char *cause = AC_SAY("partial results over the keys are %s", table[n].how);
        m.factor = table[n].factor;
        m.variant = table[n].variant;
        for (m.amount = 0, m.tile = 16; m.tile < c->skv; m.tile *= 2)
            ac_search_try(s, &m, g_strdup(cause), AC_SAY("each has %" PRId64 " keys", m.tile));
        for (m.amount = 2; m.amount <= MIN(8, c->skv); m.amount += m.amount < 4 ? 1 : 4)
            for (m.tile = 1; m.tile <= MIN(128, c->skv); m.tile *= m.tile > 1 ? 2 : 32)
                ac_search_try(s, &m, g_strdup(cause),
                              AC_SAY("there are %" PRId64 " of them", m.amount));
    }
}

enum { RELATIVE, ABSOLUTE, OF_SINK, UNDIVIDED, SINK_TIMES, SINK_CAPPED, SINK_UNSHIFTED };

static void wrong_sum(const ac_mistake *m, ac_softmax *row) {
    const double sink = row->sink, keys_top = largest(row->logits, row->count);
    if (m->variant >= SINK_TIMES) {
        row->sink = m->variant == SINK_TIMES    ? sink * m->factor
                    : m->variant == SINK_CAPPED ? ac_mistake_cap(m, sink)
                                                : sink + keys_top;
        row->top = fmax(keys_top, row->sink);
    }
    ac_mistake_softmax(row);
    const double tops[] = {[RELATIVE] = row->top, [ABSOLUTE] = 0, [OF_SINK] = sink};
    const double more = m->variant <= OF_SINK ? m->factor * exp(tops[m->variant] - row->lse) : 0;
    const double factor =
        m->variant == UNDIVIDED ? exp(m->factor * (row->lse - row->top)) : 1 / (1 + more);
    for (int64_t j = 0; j < row->count; j++)
        row->weights[j] *= factor;
    row->lse += log1p(more);
}

static void try_sums(ac_search *s) {
    const ac_case *c = &s->scene->view;
    const struct {
        int variant;
        double factor;
        const char *cause;
    } table[] = {
        {OF_SINK, 1, "the sink is counted twice, as it is if each split or rank adds it"},
        {UNDIVIDED, 1, "O is not divided by the softmax's sum"},
        {UNDIVIDED, -1, "O is divided by the softmax's sum twice"},
        {RELATIVE, 1, "the softmax's sum has an extra 1, after the max is subtracted"},
        {ABSOLUTE, 1,
         "a split or a rank that has no keys gives an LSE of 0 and not -inf, which adds 1 to the "
         "softmax's sum"},
        {SINK_TIMES, c->scale, "the sink is multiplied by the scale"},
        {SINK_TIMES, M_LN2, "the sink goes to exp2 without a factor of log2(e)"},
        {SINK_TIMES, M_LOG2E, "the sink is multiplied by log2(e) once too often"},
        {SINK_TIMES, 0, "the sink is taken to be 0"},
        {SINK_CAPPED, 1, "the softcap is applied to the sink"},
        {SINK_UNSHIFTED, 1, "the max is not subtracted from the sink"},
    };
    ac_mistake m = ac_mistake_none(s->scene);
    m.softmax = wrong_sum;
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        m.variant = table[n].variant;
        m.factor = table[n].factor;
        if (c->sinks || m.variant == UNDIVIDED || m.variant < OF_SINK)
            ac_search_try(s, &m, g_strdup(table[n].cause), NULL);
    }
    m = ac_mistake_none(s->scene);
    m.seen.tensors.at[AC_SINK] = NULL;
    if (c->sinks)
        ac_search_try(s, &m, AC_SAY("the sink is ignored"), NULL);
}

/* LSE is a * max + b * log(sum), where the data are a and b. */
static void wrong_lse(const ac_mistake *m, ac_softmax *row) {
    const double *weights = m->data;
    ac_mistake_softmax(row);
    const double log_sum = row->lse - row->top;
    row->lse = weights[0] * row->top + (m->variant ? exp(log_sum) : weights[1] * log_sum);
}

static void try_lse(ac_search *s) {
    const double scale = s->scene->view.scale;
    const struct {
        double weights[2];
        const char *cause;
    } table[] = {
        {{1, 0}, "LSE is only the max, without the log of the sum"},
        {{0, 1}, "LSE is only the log of the sum, without the max"},
        {{1 / scale, 1}, "LSE has the max before it is scaled"},
        {{scale, 1}, "LSE has a max that is scaled twice"},
        {{M_LOG2E, 1}, "LSE adds a max in base 2 to a log in base e"},
        {{1, M_LOG2E}, "LSE adds a max in base e to a log in base 2"},
        {{1, M_LN2}, "LSE has a log of the sum that is multiplied by ln 2"},
        {{1, -1}, "LSE subtracts the log of the sum from the max"},
        {{1, NAN}, "LSE adds the sum to the max, and not its log"},
        {{0, NAN}, "LSE is the sum, and not its log"},
    };
    ac_mistake m = ac_mistake_none(s->scene);
    m.softmax = wrong_lse;
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        m.data = table[n].weights;
        m.variant = isnan(table[n].weights[1]);
        ac_search_try(s, &m, g_strdup(table[n].cause), NULL);
    }
}

/* The data are the mean of each KV head's keys. */
static void centre_key(const ac_mistake *m, ac_tensor_id tensor G_GNUC_UNUSED, ac_shape at,
                       double *row) {
    const ac_case *c = &m->seen.c;
    cblas_daxpy(c->d, -1, (const double *)m->data + (at.n[0] * c->hkv + at.n[1]) * c->d, 1, row, 1);
}

/* Kernels that quantize K do this first, since it leaves the softmax as it is. */
static void try_centred_keys(ac_search *s) {
    const ac_case *c = &s->scene->view;
    g_autofree double *means = ac_zeros((size_t)(c->b * c->hkv * c->d)), *key = ac_doubles(c->d);
    for (int64_t head = 0; head < c->b * c->hkv; head++) {
        for (int64_t j = 0, keys = ac_case_keys(c, head / c->hkv); j < keys; j++) {
            ac_inputs_load(&s->scene->inputs, AC_K, head * c->skv + j, 1, key);
            cblas_daxpy(c->d, 1 / (double)keys, key, 1, means + head * c->d, 1);
        }
    }
    ac_mistake m = ac_mistake_none(s->scene);
    m.misread = AC_SET(AC_K);
    m.alter = centre_key;
    m.data = means;
    ac_search_try(
        s, &m, AC_SAY("the mean key is subtracted from K, and its score is not added back to LSE"),
        NULL);
}

void ac_try_softmax(ac_search *s) {
    if (s->pass != AC_FORWARD)
        return;
    try_sums(s);
    if (s->focus == AC_LSE) {
        try_lse(s);
        try_centred_keys(s);
    }
    try_rescales(s);
    try_merges(s);
}

void ac_fit_softmax(ac_search *s) {
    static const struct {
        int variant;
        const char *cause, *detail;
    } table[] = {
        {RELATIVE, "a constant is added to the softmax's sum, after the max is subtracted",
         "it is %.3g"},
        {ABSOLUTE,
         "the softmax's sum has extra terms of exp(0) that have no value, as when zeros past the "
         "end are taken for keys, or a split or rank with no keys has an LSE of 0",
         "they add %.3g to it"},
        {OF_SINK, "the sink is counted more than once, as it is if each split or rank adds it",
         "it is counted %.3g more times"},
    };
    /* Any small error that is of one sign in LSE would fit one of these. */
    const bool telling = s->focus == AC_O || s->scene->failed[AC_LSE] <= AC_GATE_MAX;
    for (size_t n = 0; s->pass == AC_FORWARD && telling && n < G_N_ELEMENTS(table); n++) {
        ac_mistake m = ac_mistake_none(s->scene);
        m.softmax = wrong_sum;
        m.variant = table[n].variant;
        m.factor = 0;
        if ((m.variant != OF_SINK || s->scene->view.sinks) &&
            ac_search_fit(s, &m, &m.factor, 1e-3) && m.factor > 0)
            ac_search_try(s, &m, g_strdup(table[n].cause), AC_SAY(table[n].detail, m.factor));
    }
}
