/* The model's set-up, and the parts that both passes use. */
#include "reference/model.h"

static double relative_variance(ac_dtype dtype) {
    return ac_square(ac_dtype_unit(dtype)) / 3;
}

/* Of a subnormal, which is rounded or flushed. */
static double underflow_variance(const ac_model *m, ac_dtype dtype) {
    if (dtype == AC_FP16 && m->operands.flush_below)
        return ac_square(m->operands.flush_below) / 3;
    return ac_square(2 * ac_dtype_unit(dtype) * ac_dtype_min_normal(dtype)) / 12;
}

static ac_rounding rounding_of(const ac_model *m, const ac_accuracy *accuracy, ac_pass pass) {
    const ac_dtype dtype = (ac_dtype)m->c->dtype;
    const ac_class level = accuracy->level[pass];
    /* A backward pass may reuse the forward's scores. */
    const ac_class scores = MAX(level, accuracy->level[AC_FORWARD]);
    const double r = relative_variance(dtype);
    const double narrow = m->operands.narrowed ? 2 * ac_square(m->operands.unit) / 3 : 0;
    /* No kernel holds partial sums in fp8. */
    const ac_dtype held = ac_dtype_is_fp8(dtype) ? AC_BF16 : dtype;
    return (ac_rounding){
        .rp = (level >= AC_CLASS_FLASH ? r : 0) + narrow,
        .tp = level >= AC_CLASS_FLASH
                  ? underflow_variance(m, dtype) / ac_square(m->operands.p_scale)
                  : 0,
        .prescale = scores >= AC_CLASS_PRESCALED ? 2 * r : 0,
        .eager = scores >= AC_CLASS_EAGER ? r : 0,
        .narrow = narrow,
        .partials = accuracy->partials[pass],
        .held = relative_variance(held),
    };
}

static void init_store(ac_model *m, ac_slot slot) {
    const ac_dtype dtype = ac_slot_dtype(m->c, slot);
    /* A sum may be stored before it is scaled, or before dropout's factor. */
    const double scaled = (slot == AC_DQ || slot == AC_DK ? MAX(1, ac_square(m->c->scale)) : 1) /
                          ac_square(1 - m->c->dropout);
    const double partials = m->c->dtype == AC_FP16 ? m->rounding[ac_slot_pass(slot)].partials : 0;
    m->store[slot].r = relative_variance(dtype);
    m->store[slot].t = AC_T32 + scaled * (underflow_variance(m, dtype) +
                                          partials * underflow_variance(m, AC_FP16));
}

static void find_repeated_do(ac_model *m, int64_t first, int64_t count) {
    const size_t bytes = (size_t)m->c->dv * sizeof(double);
    g_autoptr(GHashTable) seen =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    for (int64_t row = first; row < first + count; row++) {
        GBytes *key = g_bytes_new_static(m->f->in[AC_DO] + row * m->c->dv, bytes);
        ac_model_query *earlier = g_hash_table_lookup(seen, key);
        if (earlier)
            earlier->repeats_do = m->queries[row].repeats_do = true;
        g_hash_table_insert(seen, key, &m->queries[row]);
    }
}

static void init_backward(ac_model *m) {
    const ac_case *c = m->c;
    const int64_t heads = c->b * c->hkv, queries = c->hq / c->hkv * c->sq;
    m->mean_do = g_new0(double, (size_t)(heads * c->dv));
    for (int64_t row = 0; row < heads * queries; row++)
        for (int64_t e = 0; e < c->dv; e++)
            m->mean_do[row / queries * c->dv + e] +=
                m->f->in[AC_DO][row * c->dv + e] / (double)queries;
    for (int64_t head = 0; head < heads; head++)
        find_repeated_do(m, head * queries, queries);
    m->seen = g_new0(double, (size_t)(heads * c->skv));
    m->seen_alike = g_new0(double, (size_t)(heads * c->skv));
    for (ac_slot slot = AC_DK; slot < AC_SLOT_COUNT; slot++) {
        if (slot == AC_DV || !ac_slot_present(c, slot))
            continue;
        m->shift[slot] = g_new0(double, ac_slot_count(c, slot));
        m->drift[slot] = g_new0(double, ac_slot_count(c, slot));
        if ((slot == AC_DBIAS || slot == AC_DPREBIAS) && m->rounding[AC_BACKWARD].partials &&
            ac_slot_count(c, slot) < ac_slot_count(c, AC_LSE) * (size_t)c->skv)
            m->parts[slot] = g_new0(double, ac_slot_count(c, slot));
    }
    ac_alike_find(&m->same_ds[AC_PER_QUERY], m->f, AC_PER_QUERY, true, m->operands.unit);
    ac_alike_find(&m->same_ds[AC_PER_KEY], m->f, AC_PER_KEY, true, m->operands.unit);
}

void ac_model_init(ac_model *m, const ac_f64 *f, const ac_accuracy *accuracy) {
    const ac_case *c = &f->inputs->c;
    *m = (ac_model){.f = f, .c = c, .operands = ac_accuracy_operands(accuracy, c)};
    m->bias = m->operands.may_cut ? 2 * m->operands.unit : 0;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
        m->rounding[pass] = rounding_of(m, accuracy, pass);
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++) {
        if (!ac_slot_present(c, slot) || (slot > AC_DO && slot < AC_FIRST_OUTPUT))
            continue;
        const size_t count = ac_slot_count(c, slot);
        if (slot >= AC_FIRST_OUTPUT) {
            m->variance[slot] = g_new0(double, count);
            init_store(m, slot);
            continue;
        }
        m->square[slot] = g_new(double, count);
        for (size_t at = 0; at < count; at++)
            m->square[slot][at] = ac_square(f->in[slot][at]);
    }
    m->queries = g_new0(ac_model_query, ac_slot_count(c, AC_LSE));
    ac_alike_find(&m->same_p[AC_PER_QUERY], f, AC_PER_QUERY, false, m->operands.unit);
    ac_alike_find(&m->same_p[AC_PER_KEY], f, AC_PER_KEY, false, m->operands.unit);
    if (c->grad)
        init_backward(m);
}

void ac_model_clear(ac_model *m) {
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++) {
        g_free(slot <= AC_DO ? m->square[slot] : m->variance[slot]);
        g_free(m->shift[slot]);
        g_free(m->drift[slot]);
        g_free(m->parts[slot]);
    }
    for (int side = 0; side < 2; side++) {
        ac_alike_clear(&m->same_p[side]);
        ac_alike_clear(&m->same_ds[side]);
    }
    g_free(m->mean_do);
    g_free(m->queries);
    g_free(m->seen);
    g_free(m->seen_alike);
}

double ac_model_sum_and_store(const ac_model *m, ac_slot slot, int64_t at, double terms,
                              double bias) {
    const ac_sum *sum = &m->f->out[slot];
    return (ac_sum_variance(m, ac_slot_pass(slot), terms) + bias * bias) *
               ac_square(ac_sum_span(sum, at)) +
           ac_model_store(m, slot, sum->total[at]);
}

void ac_model_visit(ac_model *m, const ac_tile *t, ac_side side) {
    const ac_case *c = m->c;
    g_autofree double *products =
        ac_tile_outer(t, ac_square(c->scale), m->square[AC_Q], m->square[AC_K], c->d);
    const ac_rounding *rounding = m->rounding;
    const bool same_scores = rounding[AC_FORWARD].prescale == rounding[AC_BACKWARD].prescale &&
                             rounding[AC_FORWARD].eager == rounding[AC_BACKWARD].eager;
    ac_score_noise noise = {0};
    if (side == AC_PER_QUERY) {
        ac_score_noise_init(&noise, m, t, side, AC_FORWARD, products);
        ac_model_forward(m, t, &noise);
        if (c->grad)
            ac_model_delta(m, t, &noise);
    }
    if (c->grad) {
        if (side == AC_PER_KEY || !same_scores) {
            ac_score_noise_clear(&noise);
            ac_score_noise_init(&noise, m, t, side, AC_BACKWARD, products);
        }
        ac_model_backward(m, t, side, &noise);
    }
    ac_score_noise_clear(&noise);
}

void ac_model_finish(ac_model *m) {
    for (int64_t key = 0; m->c->grad && key < m->c->b * m->c->hkv * m->c->skv; key++)
        ac_model_finish_key(m, key);
    for (ac_slot slot = AC_DBIAS; slot <= AC_DPREBIAS; slot++)
        if (m->variance[slot])
            ac_model_finish_bias(m, slot);
    if (m->c->sinks)
        ac_model_finish_sinks(m);
}
