/* The model's set-up, and the parts that both passes use. */
#include "reference/model.h"

static ac_rounding rounding_of(const ac_model *m, const ac_accuracy *accuracy, ac_pass pass) {
    const ac_class level = accuracy->level[pass];
    /* A backward pass may reuse the forward's scores. */
    const ac_class scores = MAX(level, accuracy->level[AC_FORWARD]);
    return (ac_rounding){
        .rp = level >= AC_CLASS_FLASH ? m->r : 0,
        .tp = level >= AC_CLASS_FLASH ? m->t : 0,
        .prescale = scores >= AC_CLASS_PRESCALED ? 2 * m->r : 0,
        .eager = scores >= AC_CLASS_EAGER ? m->r : 0,
        .partials = accuracy->partials[pass],
    };
}

static void init_backward(ac_model *m) {
    const ac_case *c = m->c;
    const int64_t heads = c->b * c->hkv, queries = c->hq / c->hkv * c->sq;
    m->mean_do = g_new0(double, (size_t)(heads * c->dv));
    for (int64_t row = 0; row < heads * queries; row++)
        for (int64_t e = 0; e < c->dv; e++)
            m->mean_do[row / queries * c->dv + e] +=
                m->f->in[AC_DO][row * c->dv + e] / (double)queries;
    m->seen = g_new0(double, (size_t)(heads * c->skv));
    m->seen_alike = g_new0(double, (size_t)(heads * c->skv));
    m->shift_dk = g_new0(double, ac_slot_count(c, AC_DK));
    m->drift_dk = g_new0(double, ac_slot_count(c, AC_DK));
    ac_alike_find(&m->same_ds[AC_PER_QUERY], m->f, AC_PER_QUERY, true);
    ac_alike_find(&m->same_ds[AC_PER_KEY], m->f, AC_PER_KEY, true);
}

void ac_model_init(ac_model *m, const ac_f64 *f, const ac_accuracy *accuracy) {
    const ac_case *c = &f->inputs->c;
    const double u = ac_dtype_unit((ac_dtype)c->dtype);
    const double tiny = 2 * u * ac_dtype_min_normal((ac_dtype)c->dtype);
    *m = (ac_model){.f = f, .c = c, .r = u * u / 3, .t = tiny * tiny / 12};
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
        m->rounding[pass] = rounding_of(m, accuracy, pass);
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++) {
        if (!ac_slot_present(c, slot))
            continue;
        const size_t count = ac_slot_count(c, slot);
        if (slot >= AC_FIRST_OUTPUT) {
            m->variance[slot] = g_new0(double, count);
            continue;
        }
        m->square[slot] = g_new(double, count);
        for (size_t at = 0; at < count; at++)
            m->square[slot][at] = ac_square(f->in[slot][at]);
    }
    m->queries = g_new0(ac_model_query, ac_slot_count(c, AC_LSE));
    ac_alike_find(&m->same_p[AC_PER_QUERY], f, AC_PER_QUERY, false);
    ac_alike_find(&m->same_p[AC_PER_KEY], f, AC_PER_KEY, false);
    if (c->grad)
        init_backward(m);
}

void ac_model_clear(ac_model *m) {
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++)
        g_free(slot < AC_FIRST_OUTPUT ? m->square[slot] : m->variance[slot]);
    for (int side = 0; side < 2; side++) {
        ac_alike_clear(&m->same_p[side]);
        ac_alike_clear(&m->same_ds[side]);
    }
    g_free(m->mean_do);
    g_free(m->queries);
    g_free(m->seen);
    g_free(m->seen_alike);
    g_free(m->shift_dk);
    g_free(m->drift_dk);
}

double ac_model_sum_and_store(const ac_model *m, ac_slot slot, int64_t at, double terms,
                              double bias) {
    const ac_pass pass = ac_slot_pass(slot);
    const ac_sum *sum = &m->f->out[slot];
    /* dQ and dK may be stored before they are scaled. */
    const double scaled = slot == AC_DQ || slot == AC_DK ? MAX(1, ac_square(m->c->scale)) : 1;
    return (ac_sum_variance(m, pass, terms) + bias * bias) * ac_square(ac_sum_span(sum, at)) +
           m->r * ac_square(sum->total[at]) + m->t * scaled * (1 + m->rounding[pass].partials) +
           AC_T32;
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
}

double ac_model_slack(const ac_model *m, ac_slot slot) {
    const ac_case *c = m->c;
    const int64_t rows = ac_shape_rows(ac_slot_shape(c, AC_Q));
    const double per_head = (double)(rows / (c->b * c->hkv));
    double bias = 0, alike = 0, live = 0;
    for (int64_t row = 0; row < rows; row++) {
        const ac_model_query *query = &m->queries[row];
        if (!query->kept)
            continue;
        live++;
        /* Noise in the scores raises the mean of their exponentials. */
        bias += query->sum_a[ac_slot_pass(slot)] + (slot == AC_O ? query->sum_bias : 0);
        alike += ac_peers(&m->same_p[AC_PER_QUERY], row, per_head) / per_head;
    }
    if (!live)
        return 0;
    const double u = ac_dtype_unit((ac_dtype)c->dtype);
    /* Alike rows round alike, so their errors do not average out over the tensor. */
    const double shared = u * sqrt(alike / live);
    /* A part that is under half a step of the running total is lost, always the same way. */
    const double lost = u * MAX(m->rounding[ac_slot_pass(slot)].partials - 1, 0) / 4;
    return bias / live + (slot == AC_DV ? ac_sum_bias(per_head, per_head * alike / live) : 0) +
           shared + lost;
}
