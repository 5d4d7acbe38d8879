/* Losses of precision: a quantity that is rounded, truncated or summed in too few bits. */
#include "harness/diagnose/catalogue.h"

/* A sum that is rounded at each step soon differs from the model's in its last bits. */
#define SLACK 0.25
#define SLACK_OF_SUMS 0.6

enum { NEAREST, TRUNCATED, FLUSHED, MODES };

static const char *const verbs[] = {"rounded to", "truncated, and not rounded, to",
                                    "flushed to zero below the normal range of"};

/* AC_FP32 stands for tf32, which has fp16's digits and fp32's range. */
static const char *format_name(const ac_mistake *m) {
    return m->dtype == AC_FP32 ? "tf32" : ac_dtype_name(m->dtype);
}

static double narrow(const ac_mistake *m, double x) {
    ac_format format = *ac_dtype_format(m->dtype);
    format.fraction_bits = MIN(format.fraction_bits, 10);
    if (m->amount == FLUSHED && fabs(x) < ac_dtype_min_normal(m->dtype))
        return 0;
    if (!isfinite(x))
        return x;
    return m->amount == TRUNCATED ? ac_format_truncate(&format, x) : ac_format_saturate(&format, x);
}

/* Tries the mistake with each format up to `last`, and each of the first `modes` ways to round. */
static void for_each_format(ac_search *s, ac_mistake m, ac_dtype last, int modes,
                            const char *what) {
    for (m.dtype = AC_FP32; m.dtype <= last; m.dtype++)
        for (m.amount = 0; m.amount < modes; m.amount++)
            if ((m.dtype != AC_FP32 || s->scene->view.dtype == AC_FP32) &&
                (m.dtype != AC_FP16 || m.amount != TRUNCATED || s->scene->view.dtype != AC_FP32) &&
                (m.amount != FLUSHED || m.dtype == AC_FP16 || m.dtype == AC_E4M3))
                ac_search_try(s, &m, AC_SAY("%s %s %s", what, verbs[m.amount], format_name(&m)),
                              NULL);
}

static void narrow_row(const ac_mistake *m, ac_tensor_id tensor, ac_shape at G_GNUC_UNUSED,
                       double *row) {
    for (int64_t e = 0, width = ac_tensor_shape(&m->seen.c, tensor).n[3]; e < width; e++)
        row[e] = narrow(m, row[e] * m->factor) / m->factor;
}

static void try_operands(ac_search *s) {
    const ac_case *c = &s->scene->view;
    const ac_tensor_set q = AC_SET(AC_Q), k = AC_SET(AC_K), v = AC_SET(AC_V);
    const struct {
        ac_tensor_set tensors;
        double factor;
        const char *what;
    } table[] = {
        {q | k | v | AC_SET(AC_DO), 1, "the operands are"},
        {q | k, 1, "Q and K are"},
        {k | v, 1, "K and V are"},
        {v, 1, "V is"},
        {q, 1, "Q is"},
        {k, 1, "K is"},
        {q, c->scale, "Q is multiplied by the scale and then"},
        {q, c->scale * M_LOG2E, "Q is multiplied by the scale and log2(e), and then"},
        {k, c->scale, "K is multiplied by the scale and then"},
        {k, c->scale * M_LOG2E, "K is multiplied by the scale and log2(e), and then"},
    };
    ac_mistake m = ac_mistake_none(s->scene);
    m.alter = narrow_row;
    m.slack = SLACK;
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        m.misread = table[n].tensors;
        m.factor = table[n].factor;
        if (m.factor)
            for_each_format(s, m, m.factor == 1 ? AC_E4M3 : AC_BF16,
                            m.factor == 1 ? FLUSHED : TRUNCATED, table[n].what);
    }
}

enum { PRODUCT, SCORE, LOGIT, BOTH, IN_BASE_2, BIAS, ALIBI, STAGES };

static double narrow_logit(const ac_mistake *m, const ac_entry *e) {
    if (!e->kept)
        return -INFINITY;
    const double scale = m->seen.c.scale;
    ac_entry own = *e;
    if (m->variant == PRODUCT || m->variant == BOTH)
        own.product = narrow(m, own.product);
    if (m->variant == SCORE || m->variant == BOTH)
        own.product = narrow(m, own.product * scale) / scale;
    own.bias = m->variant == BIAS ? narrow(m, own.bias) : own.bias;
    own.alibi = m->variant == ALIBI ? narrow(m, own.alibi) : own.alibi;
    const double logit = ac_mistake_open_logit(m, &own);
    return m->variant == LOGIT       ? narrow(m, logit)
           : m->variant == IN_BASE_2 ? narrow(m, logit * M_LOG2E) * M_LN2
                                     : logit;
}

static double narrow_product(const ac_mistake *m, const double *q, const double *k) {
    const ac_format *format = ac_dtype_format(m->dtype);
    double sum = 0;
    for (int64_t first = 0; first < m->seen.c.d; first += m->tile) {
        for (int64_t e = first; e < MIN(first + m->tile, m->seen.c.d); e++)
            sum += m->variant ? ac_format_quantise(format, q[e] * k[e]) : q[e] * k[e];
        sum = m->variant ? sum : ac_format_quantise(format, sum);
    }
    return sum;
}

static void try_products(ac_search *s) {
    ac_mistake m = ac_mistake_none(s->scene);
    m.product = narrow_product;
    m.slack = SLACK_OF_SUMS;
    m.dtype = s->scene->truth.precision.partial_sums;
    for (m.tile = 64; m.tile && m.dtype != AC_FP32; m.tile /= 2)
        if (m.tile < m.seen.c.d)
            ac_search_try(
                s, &m, AC_SAY("the products of Q and K are summed in %s", ac_dtype_name(m.dtype)),
                AC_SAY("the sum is rounded after every %" PRId64 " of the channels", m.tile));
    m.variant = 1;
    m.tile = m.seen.c.d;
    m.slack = SLACK;
    if (m.dtype != AC_FP32)
        ac_search_try(
            s, &m,
            AC_SAY(
                "each product of an element of Q and one of K is rounded to %s before it is summed",
                ac_dtype_name(m.dtype)),
            NULL);
}

static void try_logits(ac_search *s) {
    const ac_case *c = &s->scene->view;
    g_autofree char *bias = g_strconcat(ac_tensor_noun(&s->scene->view, AC_BIAS), " is", NULL);
    ac_mistake m = ac_mistake_none(s->scene);
    m.logit = narrow_logit;
    m.slack = SLACK;
    for (m.variant = c->scale ? 0 : BIAS; m.variant < STAGES; m.variant++)
        if (m.variant < BIAS || (m.variant == BIAS ? c->bias : c->alibi))
            for_each_format(s, m, AC_BF16, TRUNCATED,
                            m.variant == BIAS    ? bias
                            : m.variant == ALIBI ? "ALiBi's term is"
                                                 : "the scores are");
}

enum { WEIGHTS, NORMALISED, TOTAL };

/* The online softmax. `tile` may be longer than the row, as when the max is found first. */
static void narrow_softmax(const ac_mistake *m, ac_softmax *row) {
    ac_mistake_softmax(row);
    double top = -INFINITY, total = 0;
    for (int64_t first = 0; first < row->count; first += m->tile) {
        const int64_t end = MIN(first + m->tile, row->count);
        const double before = top;
        for (int64_t j = first; j < end; j++)
            top = fmax(top, row->logits[j]);
        if (top == -INFINITY)
            continue;
        const double up = m->variant == NORMALISED ? 1 : exp(fmin(row->lse - top, 700));
        total *= exp(before - top);
        for (int64_t j = first; j < end; j++) {
            const double weight = row->logits[j] == top && up > 1 ? 1 : row->weights[j] * up;
            total += weight;
            row->weights[j] = m->variant == TOTAL ? row->weights[j] : narrow(m, weight) / up;
        }
        total = narrow(m, total);
    }
    if (m->variant != TOTAL)
        return;
    const double lse = row->top + log(total * exp(top - row->top) + exp(row->sink - row->top));
    for (int64_t j = 0; j < row->count; j++)
        row->weights[j] *= exp(row->lse - lse);
    row->lse = lse;
}

static void narrow_accumulator(const ac_mistake *m, const ac_softmax *row, const double *v,
                               double *o) {
    const int64_t dv = m->seen.c.dv;
    double top = -INFINITY;
    for (int64_t first = 0; first < row->count; first += m->tile) {
        for (int64_t j = first; j < MIN(first + m->tile, row->count); j++) {
            top = fmax(top, row->logits[j]);
            for (int64_t e = 0; row->weights[j] && e < dv; e++)
                o[e] += row->weights[j] * v[j * dv + e];
        }
        const double up = exp(fmin(row->lse - top, 300));
        const ac_format *format = ac_dtype_format(m->dtype);
        for (int64_t e = 0; e < dv; e++)
            o[e] = ac_format_quantise(format, o[e] * up) / up;
    }
}

static void try_forward(ac_search *s) {
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    m.softmax = narrow_softmax;
    m.slack = SLACK_OF_SUMS;
    m.variant = NORMALISED;
    m.tile = c->skv;
    for_each_format(s, m, AC_E5M2, MODES, "P is");
    for (m.tile = 1; m.tile < 2 * c->skv; m.tile = m.tile == 1    ? 16
                                                   : m.tile < 512 ? 2 * m.tile
                                                                  : MAX(c->skv, 2 * m.tile)) {
        m.accumulate = NULL;
        m.softmax = narrow_softmax;
        m.variant = WEIGHTS;
        for_each_format(s, m, AC_E5M2, MODES, "P is");
        m.variant = TOTAL;
        for_each_format(s, m, AC_BF16, TRUNCATED, "the softmax's running sum is");
        m.softmax = NULL;
        m.accumulate = narrow_accumulator;
        for (m.dtype = AC_FP16; m.dtype <= AC_BF16; m.dtype++)
            ac_search_try(
                s, &m, AC_SAY("O is accumulated in %s", format_name(&m)),
                m.tile > 1
                    ? AC_SAY("the sum is rounded after each tile of %" PRId64 " keys", m.tile)
                    : AC_SAY("the sum is rounded after each key"));
    }
}

static double to_input_dtype(const ac_mistake *m, double x) {
    return x ? ac_format_quantise(ac_dtype_format(m->scene->truth.precision.weights), x) : 0;
}

/* With a factor, dQ and dK are scaled only at the end. */
static double narrow_partial(const ac_mistake *m, ac_tensor_id tensor, double sum) {
    const double factor = tensor == AC_DV ? 1 : m->factor;
    return ac_format_quantise(ac_dtype_format(m->dtype), sum / factor) * factor;
}

static double narrow_scaled(const ac_mistake *m, double x) {
    return narrow(m, x * m->factor) / m->factor;
}

static void try_backward(ac_search *s) {
    const ac_case *c = &s->scene->view;
    const bool of_p = s->wanted & AC_SET(AC_DV), of_ds = s->wanted & ~AC_SET(AC_DV);
    ac_mistake m = ac_mistake_none(s->scene);
    m.convert = narrow_scaled;
    m.slack = SLACK_OF_SUMS;
    for_each_format(s, m, AC_E5M2, MODES, !of_ds ? "P is" : of_p ? "P and dS are" : "dS is");
    m.factor = c->scale / (c->softcap ? c->softcap : 1);
    if (!of_p && m.factor)
        for_each_format(s, m, AC_BF16, MODES,
                        c->softcap ? "dS is multiplied by scale / softcap and then"
                                   : "dS is multiplied by the scale and then");
    m.convert = to_input_dtype;
    m.partial = narrow_partial;
    for (m.dtype = AC_FP16; m.dtype <= AC_BF16; m.dtype++) {
        for (m.tile = 16; m.tile <= 512; m.tile *= 2) {
            for (int late = 0; late < (of_ds && c->scale ? 2 : 1); late++) {
                m.factor = late ? c->scale : 1;
                ac_search_try(s, &m, ac_search_say(s, "accumulated in %s", format_name(&m)),
                              AC_SAY("the sum is rounded after each tile of %" PRId64 " %s", m.tile,
                                     s->focus == AC_DQ ? "keys" : "queries"));
            }
        }
    }
}

void ac_try_rounding(ac_search *s) {
    if (!ac_tensor_is(s->focus, AC_TOKEN_OUTPUTS))
        return;
    try_logits(s);
    try_products(s);
    /* Only a large score can lose so much by rounding. */
    if (ac_search_relative_error(s) > 1 && s->focus != AC_DQ && s->focus != AC_DK)
        return;
    try_operands(s);
    if (s->pass == AC_FORWARD)
        try_forward(s);
    else
        try_backward(s);
}
