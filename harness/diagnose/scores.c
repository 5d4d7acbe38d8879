/* Mistakes between the product of Q and K and the logit: the scale, the softcap, biases and ALiBi.
 */
#include "harness/diagnose/catalogue.h"

static void try_scale(ac_search *s, double scale, const char *cause) {
    const double right = s->scene->view.scale;
    ac_mistake m = ac_mistake_none(s->scene);
    m.seen.c.scale = scale;
    const bool is_default = scale == 1 / sqrt((double)s->scene->view.d);
    if (!(fabs(scale - right) <= 1e-6 * fabs(right)) && !(is_default && s->accounts->len))
        ac_search_try(s, &m, g_strdup(cause),
                      AC_SAY("it uses a scale of %.6g, and not %.6g", scale, right));
}

static void try_scales(ac_search *s) {
    const ac_case *c = &s->scene->view;
    const double scale = c->scale, d = (double)c->d;
    try_scale(s, 1 / sqrt(d), "the given scale is ignored, and 1 / sqrt(d) is used");
    try_scale(s, 1, "the scores are not scaled");
    try_scale(s, scale * scale, "the scale is applied twice");
    try_scale(s, scale / sqrt(d), "1 / sqrt(d) is applied as well as the given scale");
    try_scale(s, 1 / scale, "the scores are divided by the scale");
    try_scale(s, fabs(scale), "a negative scale loses its sign");
    try_scale(s, sqrt(fabs(scale)), "only the square root of the scale is applied");
    try_scale(s, 1 / d, "the scale is 1 / d");
    try_scale(s, 1 / sqrt((double)c->dv), "the scale is 1 / sqrt(dv), from V's head size");
    try_scale(s, 1 / sqrt(d * (double)c->hq),
              "the scale comes from the size of all heads together");
    for (int64_t tile = 8; tile < 2 * c->d; tile *= 2)
        try_scale(s, 1 / sqrt((double)ac_round_up(c->d, tile)),
                  "the scale comes from a padded head size");
    try_scale(s, scale * M_LN2, "the scores go to exp2 without a factor of log2(e)");
    try_scale(s, scale * M_LOG2E, "the scores are multiplied by log2(e) once too often");
    for (ac_dtype dtype = AC_FP16; dtype <= AC_BF16; dtype++) {
        const struct {
            double scale;
            const char *what;
        } table[] = {{ac_dtype_round(dtype, scale), "the scale"},
                     {scale * ac_dtype_round(dtype, M_LOG2E) / M_LOG2E, "log2(e)"},
                     {ac_dtype_round(dtype, scale * M_LOG2E) / M_LOG2E,
                      "the product of the scale and log2(e)"},
                     {ac_dtype_round(dtype, scale) * ac_dtype_round(dtype, M_LOG2E) / M_LOG2E,
                      "each of the scale and log2(e)"}};
        g_autofree char *cut = AC_SAY("the scale is truncated to %s", ac_dtype_name(dtype));
        if (ac_format_truncate(ac_dtype_format(dtype), scale) != table[0].scale)
            try_scale(s, ac_format_truncate(ac_dtype_format(dtype), scale), cut);
        for (size_t n = 0; n < G_N_ELEMENTS(table) - (table[0].scale == scale); n++) {
            g_autofree char *cause =
                AC_SAY("%s is rounded to %s", table[n].what, ac_dtype_name(dtype));
            try_scale(s, table[n].scale, cause);
        }
    }
}

/* The term that m->variant names is multiplied by m->factor. An infinite bias stays so. */
static double weigh_term(const ac_mistake *m, const ac_entry *e) {
    ac_entry own = *e;
    double *term = m->variant == AC_BIAS      ? &own.bias
                   : m->variant == AC_PREBIAS ? &own.prebias
                                              : &own.alibi;
    *term = !m->factor ? 0 : isinf(*term) ? *term : *term * m->factor;
    return e->kept ? ac_mistake_open_logit(m, &own) : -INFINITY;
}

static const char *term_noun(const ac_search *s, ac_tensor_id tensor) {
    return tensor == AC_SLOPES ? "ALiBi" : ac_tensor_noun(&s->scene->view, tensor);
}

static void try_factors(ac_search *s, ac_tensor_id tensor) {
    const double scale = s->scene->view.scale;
    const struct {
        double factor;
        const char *fate;
    } table[] = {
        {0, "is ignored"},
        {tensor == AC_PREBIAS ? NAN : scale,
         "is added before the scale, and so is scaled with the scores"},
        {1 / scale, tensor == AC_PREBIAS ? "is added after the scale" : "is divided by the scale"},
        {M_LN2, "goes to exp2 without a factor of log2(e)"},
        {M_LOG2E, "is multiplied by log2(e) once too often"},
        {-1, "has the wrong sign"},
        {2, "is added twice"},
        {tensor == AC_PREBIAS ? NAN : scale * M_LOG2E, "is multiplied by the scale and by log2(e)"},
    };
    ac_mistake m = ac_mistake_none(s->scene);
    m.logit = weigh_term;
    m.variant = (int)tensor;
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        m.factor = table[n].factor;
        if (isfinite(m.factor) && m.factor != 1)
            ac_search_try(s, &m, AC_SAY("%s %s", term_noun(s, tensor), table[n].fate), NULL);
    }
}

enum { SIGNED, REVERSED, OTHER_ALIGNMENT, FROM_LAST_KEY, BY_KEY, PADDED, IN_TILE, OFF_BY_ONE };

static double wrong_distance(const ac_mistake *m, const ac_entry *e) {
    const ac_case *c = &m->seen.c;
    const ac_query *q = e->query;
    const int64_t distances[] = {
        [SIGNED] = q->position - e->j,
        [REVERSED] = e->j - q->position,
        [OTHER_ALIGNMENT] = llabs(ac_realigned_position(c, q) - e->j),
        [FROM_LAST_KEY] = q->keys - 1 - e->j,
        [BY_KEY] = -e->j,
        [PADDED] = llabs(q->i + c->skv - c->sq - e->j),
        [IN_TILE] = llabs(q->position - e->j % m->tile),
        [OFF_BY_ONE] = llabs(q->position + m->amount - e->j),
    };
    ac_entry own = *e;
    own.alibi = -m->seen.tensors.at[AC_SLOPES][q->h] * (double)distances[m->variant];
    return e->kept ? ac_mistake_open_logit(m, &own) : -INFINITY;
}

static void try_alibi(ac_search *s) {
    const char *const causes[] = {
        [SIGNED] = "ALiBi uses the signed distance, and so favours keys after the query",
        [REVERSED] = "ALiBi uses the signed distance, with the wrong sign",
        [OTHER_ALIGNMENT] = s->scene->view.align
                                ? "ALiBi's distances lack the diagonal's offset of skv - sq"
                                : "ALiBi's distances have an offset of skv - sq",
        [FROM_LAST_KEY] = "ALiBi's distances are from the last key, and not from the query",
        [BY_KEY] = "ALiBi uses the key's position alone, and not its distance from the query",
        [PADDED] = "ALiBi's distances come from the padded lengths",
        [IN_TILE] = "ALiBi uses a key's place within its tile for its position",
        [OFF_BY_ONE] = "ALiBi's positions are off by one",
    };
    ac_mistake m = ac_mistake_none(s->scene);
    m.logit = wrong_distance;
    for (m.variant = 0; m.variant <= OFF_BY_ONE; m.variant++)
        for (m.tile = 16; m.tile <= (m.variant == IN_TILE ? 512 : 16); m.tile *= 2)
            for (m.amount = m.variant == OFF_BY_ONE ? -1 : 1; m.amount <= 1; m.amount += 2)
                ac_search_try(s, &m, g_strdup(causes[m.variant]), NULL);
}

enum {
    AFTER_BIAS,
    BEFORE_ALIBI,
    BEFORE_PREBIAS,
    CLAMPED,
    NOT_MULTIPLIED,
    NOT_DIVIDED,
    SCALE_OUTSIDE
};

static double wrong_cap(const ac_mistake *m, const ac_entry *e) {
    const double scale = m->seen.c.scale, cap = m->seen.c.softcap;
    const double score = ac_mistake_score(m, e), rest = e->bias + e->alibi;
    if (!e->kept || e->bias == -INFINITY)
        return -INFINITY;
    switch (m->variant) {
    case AFTER_BIAS:
        return ac_mistake_cap(m, score + rest);
    case BEFORE_ALIBI:
        return ac_mistake_cap(m, score + e->bias) + e->alibi;
    case BEFORE_PREBIAS:
        return ac_mistake_cap(m, scale * e->product) + scale * e->prebias + rest;
    case CLAMPED:
        return CLAMP(score, -cap, cap) + rest;
    case NOT_MULTIPLIED:
        return tanh(score / cap) + rest;
    case NOT_DIVIDED:
        return cap * tanh(score) + rest;
    default:
        return m->factor * ac_mistake_cap(m, score) + rest;
    }
}

static void try_softcap(ac_search *s) {
    const ac_case *c = &s->scene->view;
    const struct {
        double cap;
        const char *cause;
    } caps[] = {
        {0, "the softcap is ignored"},
        {c->softcap * fabs(c->scale), "the softcap is applied before the scale"},
        {c->softcap * M_LN2,
         "the softcap is applied to scores that are already multiplied by log2(e)"},
        {c->softcap * M_LOG2E, "the softcap is too large by a factor of log2(e)"},
        {1 / c->softcap, "the softcap is inverted: the scores are multiplied by it inside tanh"},
    };
    ac_mistake m = ac_mistake_none(s->scene);
    for (size_t n = 0; n < G_N_ELEMENTS(caps); n++) {
        m.seen.c.softcap = caps[n].cap;
        ac_search_try(s, &m, g_strdup(caps[n].cause), NULL);
    }
    const struct {
        int variant;
        double factor;
        const char *cause;
    } table[] = {
        {AFTER_BIAS, 1,
         c->bias ? "the softcap is applied after the bias is added"
                 : "the softcap is applied after ALiBi is added"},
        {BEFORE_ALIBI, 1, "the softcap is applied after the bias is added"},
        {BEFORE_PREBIAS, 1, "the softcap is applied before the pre-scale bias is added"},
        {CLAMPED, 1, "the softcap clamps the scores, and does not use tanh"},
        {NOT_MULTIPLIED, 1, "the softcap's tanh is not multiplied by the cap"},
        {NOT_DIVIDED, 1, "the scores are not divided by the cap before the softcap's tanh"},
        {SCALE_OUTSIDE, c->scale, "the scale is applied again after the softcap"},
        {SCALE_OUTSIDE, M_LN2, "the capped scores go to exp2 without a factor of log2(e)"},
        {SCALE_OUTSIDE, M_LOG2E, "the capped scores are multiplied by log2(e) once too often"},
    };
    m = ac_mistake_none(s->scene);
    m.logit = wrong_cap;
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        m.variant = table[n].variant;
        m.factor = table[n].factor;
        ac_search_try(s, &m, g_strdup(table[n].cause), NULL);
    }
}

static double without_dropped(const ac_mistake *m, const ac_entry *e) {
    return e->kept && !e->dropped_out ? ac_mistake_open_logit(m, e) : -INFINITY;
}

static void try_dropout(ac_search *s) {
    const double rate = s->scene->view.dropout;
    ac_mistake m = ac_mistake_none(s->scene);
    m.logit = without_dropped;
    ac_search_try(s, &m,
                  AC_SAY("the entries that dropout drops are left out of the softmax's sum too"),
                  NULL);
    m.logit = NULL;
    m.seen.c.dropout = 1 - rate;
    ac_search_try(s, &m, AC_SAY("dropout divides by its rate, and not by 1 - rate"), NULL);
    m.seen.c.dropout = 0;
    ac_search_try(s, &m, AC_SAY("dropout's factor of 1 / (1 - rate) is missing"), NULL);
    m.seen.tensors.at[AC_KEEP] = NULL;
    ac_search_try(s, &m, AC_SAY("dropout is ignored"), NULL);
}

void ac_try_scores(ac_search *s) {
    const ac_case *c = &s->scene->view;
    if (!c->merge)
        try_scales(s);
    AC_FOR_LISTED (tensor, AC_BIAS, AC_PREBIAS, AC_SLOPES)
        if (ac_tensor_present(c, tensor))
            try_factors(s, tensor);
    if (c->alibi)
        try_alibi(s);
    if (c->softcap)
        try_softcap(s);
    if (c->dropout)
        try_dropout(s);
}

static double clamped(const ac_mistake *m, const ac_entry *e) {
    return e->kept && e->bias > -INFINITY
               ? CLAMP(ac_mistake_open_logit(m, e), -m->factor, m->factor)
               : -INFINITY;
}

void ac_fit_scores(ac_search *s) {
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    if (!c->merge && ac_search_fit(s, &m, &m.seen.c.scale, 1e-3))
        ac_search_try(s, &m, AC_SAY("the scores are scaled by the wrong number"),
                      AC_SAY("it uses a scale of %.4g, which is %.4g times the right one",
                             m.seen.c.scale, m.seen.c.scale / c->scale));
    AC_FOR_LISTED (tensor, AC_BIAS, AC_PREBIAS, AC_SLOPES) {
        m = ac_mistake_none(s->scene);
        m.logit = weigh_term;
        m.variant = (int)tensor;
        if (ac_tensor_present(c, tensor) && ac_search_fit(s, &m, &m.factor, 1))
            ac_search_try(s, &m, AC_SAY("%s is multiplied by a constant", term_noun(s, tensor)),
                          AC_SAY("the factor is %.4g", m.factor));
    }
    m = ac_mistake_none(s->scene);
    m.seen.c.softcap = c->softcap ? c->softcap : 20;
    if (ac_search_fit(s, &m, &m.seen.c.softcap, 1))
        ac_search_try(s, &m,
                      AC_SAY(c->softcap ? "the softcap has the wrong value"
                                        : "a softcap is applied, though none was asked for"),
                      AC_SAY("it uses a cap of %.4g", fabs(m.seen.c.softcap)));
    m = ac_mistake_none(s->scene);
    m.logit = clamped;
    m.factor = 10;
    if (ac_search_fit(s, &m, &m.factor, 1))
        ac_search_try(s, &m, AC_SAY("the scores are clamped"),
                      AC_SAY("the limit is %.3g", m.factor));
}
