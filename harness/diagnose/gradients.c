/* Mistakes that only a backward pass can make: in LSE, delta, the softcap's slope and the sums. */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/head.h"

enum {
    LSE_TIMES,
    DELTA_TIMES,
    DLSE_TIMES,
    LSE_WITHOUT_SINK,
    LSE_ROUNDED,
    DELTA_ROUNDED,
    PRODUCTS_ROUNDED,
    DELTA_OF_PART
};

static double delta_from_products(const ac_mistake *m, const ac_query *q) {
    const int64_t dv = m->seen.c.dv;
    const double *o = m->scene->truth.value[AC_O] + q->row * dv;
    const float *own = m->scene->got.at[AC_O];
    g_autofree double *dout = ac_doubles(dv);
    ac_head_load(m, AC_DO, (ac_shape){{q->b, q->h, q->i}}, dout);
    double sum = 0;
    for (int64_t e = 0; e < (m->variant == DELTA_OF_PART ? m->amount : dv); e++) {
        const double product = dout[e] * (own ? own[q->row * dv + e] : o[e]);
        sum += m->variant == PRODUCTS_ROUNDED ? ac_dtype_round(m->dtype, product) : product;
    }
    return sum;
}

static void wrong_saved(const ac_mistake *m, const ac_query *q, ac_saved *saved) {
    const ac_shape at = {{q->b, q->h, q->i}};
    const double dlse = ac_head_read(m, AC_DLSE, at, 0);
    if (m->variant == LSE_TIMES)
        saved->lse *= m->factor;
    else if (m->variant == DELTA_TIMES)
        saved->delta = (saved->delta + dlse) * m->factor - dlse;
    else if (m->variant == DLSE_TIMES)
        saved->delta += dlse * (1 - m->factor);
    else if (m->variant == LSE_WITHOUT_SINK)
        saved->lse += log1p(-exp(ac_head_read(m, AC_SINK, at, 0) - saved->lse));
    else if (m->variant == LSE_ROUNDED)
        saved->lse = ac_dtype_round(m->dtype, saved->lse);
    else if (m->variant == DELTA_OF_PART)
        saved->delta = delta_from_products(m, q) - dlse;
    else
        saved->delta = ac_dtype_round(m->dtype, delta_from_products(m, q) - dlse);
}

static void try_saved(ac_search *s) {
    const ac_case *c = &s->scene->view;
    const struct {
        int variant;
        bool applies;
        double factor;
        const char *cause;
    } table[] = {
        {LSE_TIMES, true, M_LOG2E, "an LSE in base 2 is taken for one in base e"},
        {LSE_TIMES, true, M_LN2, "an LSE in base e is taken for one in base 2"},
        {LSE_TIMES, true, 0, "LSE is read as 0"},
        {LSE_WITHOUT_SINK, c->sinks, 1, "P is computed from an LSE that lacks the sink"},
        {DELTA_TIMES, true, 0, "delta, the sum of dO times O, is left out of dS"},
        {DELTA_TIMES, true, -1, "delta, the sum of dO times O, has the wrong sign"},
        {DELTA_TIMES, true, c->scale, "delta, the sum of dO times O, is multiplied by the scale"},
        {DELTA_TIMES, c->dropout, 1 - c->dropout, "delta lacks dropout's factor of 1 / (1 - rate)"},
        {DELTA_TIMES, c->dropout, 1 / (1 - c->dropout),
         "delta has dropout's factor of 1 / (1 - rate) twice"},
        {DLSE_TIMES, c->dlse, 0, "dLSE is ignored"},
        {DLSE_TIMES, c->dlse, -1, "dLSE has the wrong sign"},
        {DLSE_TIMES, c->dlse, M_LOG2E, "dLSE is multiplied by log2(e), as if LSE were in base 2"},
        {DLSE_TIMES, c->dlse, M_LN2, "dLSE is multiplied by ln 2"},
    };
    ac_mistake m = ac_mistake_none(s->scene);
    m.saved = wrong_saved;
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        m.variant = table[n].variant;
        m.factor = table[n].factor;
        if (table[n].applies)
            ac_search_try(s, &m, g_strdup(table[n].cause), NULL);
    }
    m.variant = DELTA_OF_PART;
    m.amount = c->dv;
    m.slack = 0.25;
    ac_search_try(
        s, &m,
        AC_SAY("delta inherits an error from the kernel's own O, though that is within O's budget"),
        NULL);
    m.slack = 0;
    for (int64_t tile = 8; tile <= c->dv; tile *= 2) {
        m.amount = tile < c->dv ? (c->dv % tile ? ac_round_down(c->dv, tile) : tile) : 0;
        m.amount = m.amount ? m.amount : MIN(c->d, c->dv);
        ac_search_try(s, &m, AC_SAY("delta, the sum of dO times O, leaves out some channels"),
                      AC_SAY("it has only the first %" PRId64, m.amount));
    }
    static const char *const rounded[] = {
        [LSE_ROUNDED] = "LSE is rounded to",
        [DELTA_ROUNDED] = "delta, the sum of dO times O, is rounded to",
        [PRODUCTS_ROUNDED] = "the products of dO and O that make delta are rounded to"};
    m.slack = 0.25;
    for (m.variant = LSE_ROUNDED; m.variant <= PRODUCTS_ROUNDED; m.variant++)
        for (m.dtype = AC_FP16; m.dtype <= AC_BF16; m.dtype++)
            ac_search_try(s, &m, AC_SAY("%s %s", rounded[m.variant], ac_dtype_name(m.dtype)), NULL);
}

enum { FIRST_HEAD, FIRST_OF_GROUP, KV_HEAD, FIRST_SEQUENCE, TRANSPOSED, IN_TILE };

/* m->amount has a bit for each of LSE and delta, if it is taken from another row. */
static void saved_from_elsewhere(const ac_mistake *m, const ac_query *q, ac_saved *saved) {
    const ac_case *c = &m->scene->view;
    const int64_t token = q->row % c->sq, group = c->hq / c->hkv, sequence = q->b * c->hq * c->sq;
    const int64_t rows[] = {
        [FIRST_HEAD] = sequence + token,
        [FIRST_OF_GROUP] = sequence + q->h / group * group * c->sq + token,
        [KV_HEAD] = sequence + q->h / group * c->sq + token,
        [FIRST_SEQUENCE] = q->row - sequence,
        [TRANSPOSED] = sequence + (m->factor > 0 ? token * c->hq + q->h
                                                 : (q->row - sequence) % c->hq * c->sq +
                                                       (q->row - sequence) / c->hq),
        [IN_TILE] = q->row - ac_round_down(token, m->tile),
    };
    const ac_saved other = ac_mistake_saved(m, rows[m->variant]);
    saved->lse = m->amount & 1 ? other.lse : saved->lse;
    saved->delta = m->amount & 2 ? other.delta : saved->delta;
}

static void try_rows(ac_search *s) {
    static const char *const whats[] = {NULL, "LSE is", "delta is", "LSE and delta are"};
    static const char *const sources[] = {
        [FIRST_HEAD] = "from the first head",
        [FIRST_OF_GROUP] = "from the first head of the group",
        [KV_HEAD] = "with the index of the KV head",
        [FIRST_SEQUENCE] = "from the first sequence",
        [TRANSPOSED] = "with the axes of heads and queries swapped",
        [IN_TILE] = "from the first tile of queries",
    };
    ac_mistake m = ac_mistake_none(s->scene);
    m.saved = saved_from_elsewhere;
    for (m.variant = 0; m.variant <= IN_TILE; m.variant++)
        for (m.amount = 1; m.amount <= 3; m.amount++)
            for (m.tile = 16; m.tile <= (m.variant == IN_TILE      ? 256
                                         : m.variant == TRANSPOSED ? 32
                                                                   : 16);
                 m.tile *= 2) {
                m.factor = m.tile == 16 ? 1 : -1;
                ac_search_try(s, &m, AC_SAY("%s read %s", whats[m.amount], sources[m.variant]),
                              NULL);
            }
}

enum { NO_SLOPE, OF_CAPPED, OF_LOGIT, NOT_DIVIDED, NOT_SQUARED, OF_UNSCALED };

static double wrong_slope(const ac_mistake *m, const ac_entry *e) {
    const double cap = m->seen.c.softcap, score = ac_mistake_score(m, e);
    const double t = tanh(score / cap);
    const double others[] = {[NO_SLOPE] = 0,
                             [OF_CAPPED] = tanh(t),
                             [OF_LOGIT] = t + (e->bias + e->alibi) / cap,
                             [NOT_DIVIDED] = cap * t,
                             [OF_UNSCALED] = tanh(score / m->seen.c.scale / cap)};
    return m->variant == NOT_SQUARED ? 1 - t : 1 - others[m->variant] * others[m->variant];
}

static void try_slopes(ac_search *s) {
    static const char *const causes[] = {
        [NO_SLOPE] = "is left out of dS",
        [OF_CAPPED] = "is computed from scores that are already capped",
        [OF_LOGIT] = "is computed after the bias is added",
        [NOT_DIVIDED] = "is computed from capped scores that are not divided by the cap",
        [NOT_SQUARED] = "lacks its square",
        [OF_UNSCALED] = "is computed from scores that are not scaled",
    };
    ac_mistake m = ac_mistake_none(s->scene);
    m.slope = wrong_slope;
    for (m.variant = 0; m.variant <= OF_UNSCALED; m.variant++)
        ac_search_try(s, &m, AC_SAY("the softcap's derivative, 1 - tanh^2, %s", causes[m.variant]),
                      NULL);
}

enum {
    LAST_OF_GROUP,
    ONE_OF_GROUP,
    LAST_SEQUENCE,
    ONE_SEQUENCE,
    LAST_HEAD,
    ONE_HEAD,
    LAST_OF_ALL,
    LAST_QUERY,
    ONE_QUERY,
    WHOLE_TILES,
    LAST_TILE,
    ONE_TILE,
    AS_MANY_AS_KEYS,
    SHARE_COUNT
};

static double wrong_share(const ac_mistake *m, const ac_query *q) {
    const ac_case *c = &m->seen.c;
    const int64_t group = c->hq / c->hkv, queries = ac_case_queries(c, q->b);
    const bool shares[] = {
        [LAST_OF_GROUP] = q->h % group == group - 1,
        [ONE_OF_GROUP] = q->h % group == 0,
        [LAST_SEQUENCE] = q->b == c->b - 1,
        [ONE_SEQUENCE] = q->b == 0,
        [LAST_HEAD] = q->h == c->hq - 1,
        [ONE_HEAD] = q->h == 0,
        [LAST_OF_ALL] = q->b == c->b - 1 && q->h == c->hq - 1,
        [LAST_QUERY] = q->i == queries - 1,
        [ONE_QUERY] = q->i == 0,
        [WHOLE_TILES] = q->i < ac_round_down(queries, m->tile),
        [LAST_TILE] = q->i >= ac_round_down(queries - 1, m->tile),
        [ONE_TILE] = q->i < m->tile,
        [AS_MANY_AS_KEYS] = q->i < q->keys,
    };
    return shares[m->variant];
}

void ac_try_shares(ac_search *s) {
    static const char *const sources[] = {
        [LAST_OF_GROUP] =
            "not summed over the query heads of a group: only the last head's share is kept",
        [ONE_OF_GROUP] =
            "not summed over the query heads of a group: only the first head's share is kept",
        [LAST_SEQUENCE] = "not summed over the batch: only the last sequence's share is kept",
        [ONE_SEQUENCE] = "not summed over the batch: only the first sequence's share is kept",
        [LAST_HEAD] = "not summed over the heads: only the last head's share is kept",
        [ONE_HEAD] = "not summed over the heads: only the first head's share is kept",
        [LAST_OF_ALL] =
            "not summed over the batch and the heads: only the last one's share is kept",
        [LAST_QUERY] = "not summed over the queries: only the last query's share is kept",
        [ONE_QUERY] = "not summed over the queries: only the first query's share is kept",
        [WHOLE_TILES] = "summed without the last, partial tile of queries",
        [LAST_TILE] = "not summed over the tiles of queries: only the last tile's share is kept",
        [ONE_TILE] = "not summed over the tiles of queries: only the first tile's share is kept",
        [AS_MANY_AS_KEYS] = "summed over only as many queries as there are keys",
    };
    if (s->pass != AC_BACKWARD || s->focus == AC_DQ)
        return;
    const bool of_keys = ac_tensor_tokens(s->focus) == AC_KEY_TOKENS;
    ac_mistake m = ac_mistake_none(s->scene);
    m.share = wrong_share;
    for (m.variant = 0; m.variant < SHARE_COUNT; m.variant++) {
        const bool tiled = m.variant >= WHOLE_TILES && m.variant <= ONE_TILE;
        const bool applies = m.variant >= WHOLE_TILES || of_keys == (m.variant <= ONE_OF_GROUP);
        for (m.tile = tiled ? 256 : 16; applies && m.tile >= 16; m.tile /= 2)
            ac_search_try(s, &m, ac_search_say(s, "%s", sources[m.variant]),
                          tiled ? AC_SAY("that fits tiles of %" PRId64 " queries", m.tile) : NULL);
    }
}

/* Bits 0 and 1 of m->variant say how P has dropout, and bits 2 and 3 how dP has: not at all, as the
 * mask alone, as the factor alone, or wholly. */
static double wrong_dropout(const ac_mistake *m, double p, double dp, double drop, double delta) {
    const double forms[] = {1, drop != 0, 1 / (1 - m->seen.c.dropout), drop};
    return p * forms[m->variant & 3] * (dp * forms[m->variant >> 2 & 3] - delta);
}

static void try_dropout(ac_search *s) {
    static const char *const of_p[] = {
        "P before dropout", "P with dropout's mask but not its factor",
        "P with dropout's factor but not its mask", "P after dropout"};
    static const char *const of_dp[] = {
        "a dP without dropout", "a dP with dropout's mask but not its factor",
        "a dP with dropout's factor but not its mask", "dP after dropout"};
    ac_mistake m = ac_mistake_none(s->scene);
    m.gradient = wrong_dropout;
    for (m.variant = 0; m.variant < 16; m.variant++)
        ac_search_try(s, &m,
                      AC_SAY("dS is made from %s and %s, where it should be from P before dropout "
                             "and dP after it",
                             of_p[m.variant & 3], of_dp[m.variant >> 2]),
                      NULL);
}

void ac_try_gradients(ac_search *s) {
    if (s->pass != AC_BACKWARD)
        return;
    try_saved(s);
    if (s->scene->view.dropout)
        try_dropout(s);
    if (s->scene->view.softcap)
        try_slopes(s);
    if (ac_tensor_is(s->focus, AC_TOKEN_OUTPUTS))
        try_rows(s);
}

/* The data have a number for each row. It is added to delta; or with `variant`, P is multiplied by
 * 1 + it. dQ is linear in either. */
static void own_saved(const ac_mistake *m, const ac_query *q, ac_saved *saved) {
    const double number = m->data ? ((const double *)m->data)[q->row] : 1;
    if (m->variant)
        saved->lse -= log(fmax(1 + number, DBL_MIN));
    else
        saved->delta += number;
}

/* Fits each row's LSE or delta to its dQ, which leaves the rest of dQ, and all of dK, to check. */
void ac_fit_gradients(ac_search *s) {
    static const char *const causes[] = {
        "delta, the sum of dO times O, is wrong, and the rest of dS is right",
        "P is computed from a wrong LSE, and the rest of dS is right"};
    const ac_scene *scene = s->scene;
    const ac_shape shape = ac_scene_shape(scene, AC_DQ);
    for (int variant = 0;
         s->focus == AC_DQ && ac_search_goes_on(s) && shape.n[3] >= 8 && variant < 2; variant++) {
        g_autofree double *numbers = ac_zeros((size_t)ac_shape_rows(shape));
        ac_mistake m = ac_mistake_none(scene);
        m.saved = own_saved;
        m.variant = variant;
        g_auto(ac_values) moved;
        ac_values_init(&moved, scene, AC_SET(AC_DQ));
        ac_mistake_pass(&m, AC_BACKWARD, &moved);
        for (int64_t row = 0; row < ac_shape_rows(shape); row++)
            numbers[row] = ac_verify_slope(scene, AC_DQ, moved.at[AC_DQ], (ac_range){row, row + 1});
        m.data = numbers;
        ac_search_try(s, &m, g_strdup(causes[variant]), ac_search_where(s));
    }
}
