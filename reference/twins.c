#include "reference/twins.h"

#define LOG2E 1.4426950408889634

static const ac_case *case_of(const ac_twins *twins) {
    return &twins->f->inputs->c;
}

static const ac_format *format_of(const ac_twins *twins) {
    return ac_dtype_format((ac_dtype)case_of(twins)->dtype);
}

void ac_twins_init(ac_twins *twins, const ac_f64 *f, const ac_accuracy *accuracy) {
    *twins = (ac_twins){
        .f = f, .accuracy = *accuracy, .operands = ac_accuracy_operands(accuracy, &f->inputs->c)};
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++) {
        if (!ac_slot_present(case_of(twins), slot))
            continue;
        const size_t count = ac_slot_count(case_of(twins), slot);
        twins->worst[slot] = g_new0(double, count);
        if (slot == AC_O || slot == AC_DV)
            twins->stored[slot] = g_ptr_array_new_with_free_func(g_free);
        for (int n = 0; slot <= AC_DV && n < 2; n++)
            ac_sum_init(&twins->riding[slot][n], count);
    }
}

void ac_twins_clear(ac_twins *twins) {
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++) {
        for (int n = 0; n < 2; n++)
            ac_sum_clear(&twins->riding[slot][n]);
        g_free(twins->worst[slot]);
        g_clear_pointer(&twins->stored[slot], g_ptr_array_unref);
    }
}

/* The error of rounding x after multiplying it by `factor`, in x's own units. */
static void rounding_errors(const ac_operands *operands, const double *x, int64_t count,
                            double factor, double *errors) {
    const double inverse = factor ? 1 / factor : 0;
    for (int64_t at = 0; at < count; at++)
        errors[at] = (ac_operands_round(operands, x[at] * factor) - x[at] * factor) * inverse;
}

static void drop_errors(const ac_tile *t, double *errors) {
    for (size_t at = 0; t->drop && at < ac_tile_size(t); at++)
        errors[at] *= t->drop[at];
}

static void ride_forward(ac_twins *twins, const ac_tile *t, double *errors) {
    const ac_f64 *f = twins->f;
    const bool fp8 = ac_dtype_is_fp8((ac_dtype)case_of(twins)->dtype);
    for (int second = 0; second < 2; second++) {
        const bool normalised = second && !fp8;
        for (int64_t r = 0; r < t->rows; r++) {
            double *row = errors + r * t->cols;
            const double factor =
                twins->operands.p_scale * (1 + second) * f->softmax[t->query + r].total;
            rounding_errors(&twins->operands, (normalised ? t->pd : t->p) + r * t->cols, t->cols,
                            normalised ? 1 : factor, row);
            for (int64_t x = 0; !second && x < t->cols; x++)
                twins->riding[AC_LSE][0].total[t->query + r] += row[x];
        }
        if (!normalised)
            drop_errors(t, errors);
        ac_tile_accumulate(t, AC_PER_QUERY, 1, errors, f->in[AC_V], case_of(twins)->dv,
                           &twins->riding[AC_O][second]);
    }
}

static void ride_backward(ac_twins *twins, const ac_tile *t, ac_side side, double *errors) {
    const ac_case *c = case_of(twins);
    const int64_t size = t->rows * t->cols;
    const ac_slot output = side == AC_PER_QUERY ? AC_DQ : AC_DK;
    for (int scaled = 0; scaled < 2; scaled++) {
        rounding_errors(&twins->operands, t->dr, size, scaled ? c->scale : 1, errors);
        ac_tile_apply(t, side, c->scale, errors, twins->f->in[output == AC_DQ ? AC_K : AC_Q], c->d,
                      twins->riding[output][scaled].total);
    }
    for (int dropped = 0; side == AC_PER_KEY && dropped <= (t->drop != NULL); dropped++) {
        rounding_errors(&twins->operands, dropped ? t->pd : t->p, size, 1, errors);
        if (!dropped)
            drop_errors(t, errors);
        ac_tile_apply(t, side, 1, errors, twins->f->in[AC_DO], c->dv,
                      twins->riding[AC_DV][dropped].total);
    }
}

static bool rounds_operands(const ac_twins *twins, ac_pass pass) {
    return twins->accuracy.level[pass] >= AC_CLASS_FLASH || twins->operands.narrowed;
}

void ac_twins_visit(ac_twins *twins, const ac_tile *t, ac_side side) {
    g_autofree double *errors = g_new0(double, ac_tile_size(t));
    if (side == AC_PER_QUERY && rounds_operands(twins, AC_FORWARD))
        ride_forward(twins, t, errors);
    if (t->ds && rounds_operands(twins, AC_BACKWARD))
        ride_backward(twins, t, side, errors);
}

static void record(ac_twins *twins, ac_slot slot, const double *errors) {
    const size_t count = ac_slot_count(case_of(twins), slot);
    for (size_t at = 0; at < count; at++)
        if (fabs(errors[at]) > twins->worst[slot][at]) /* an empty row's LSE gives NaN */
            twins->worst[slot][at] = fabs(errors[at]);
    if (!twins->stored[slot])
        return;
    const double *truth = twins->f->out[slot].total;
    const ac_format *format = ac_dtype_format(ac_slot_dtype(case_of(twins), slot));
    /* Each partial sum is flushed by itself, so a larger total can be lost too. */
    const double flush_below =
        ac_slot_dtype(case_of(twins), slot) == AC_FP16
            ? twins->operands.flush_below * (1 + twins->accuracy.partials[ac_slot_pass(slot)])
            : 0;
    float *stored = g_new(float, count);
    for (size_t at = 0; at < count; at++) {
        const double x = truth[at] + errors[at];
        stored[at] =
            (float)((fabs(x) < flush_below ? 0 : ac_format_quantise(format, x)) - truth[at]);
    }
    g_ptr_array_add(twins->stored[slot], stored);
}

/* A kernel that rounds its scores, or what goes into them. */
typedef struct {
    double q[2], k; /* Q and K are rounded after each factor that is not 0 */
    ac_class level;
    bool backward_only;
} recipe;

static bool round_scaled(const ac_twins *twins, ac_f64 *twin, ac_slot slot, const double *factors,
                         int count) {
    bool changed = false;
    for (size_t at = 0, size = ac_slot_count(case_of(twins), slot); at < size; at++) {
        double x = twin->in[slot][at], product = 1;
        for (int n = 0; n < count && factors[n]; n++) {
            /* As the kernel does it, in fp32: that decides the ties. */
            x = ac_format_quantise(format_of(twins), (float)(x * (float)factors[n]));
            product *= factors[n];
        }
        changed |= x / product != twin->in[slot][at];
        twin->in[slot][at] = x / product;
    }
    return changed;
}

/* Runs a twin, and turns its outputs into its errors. */
static void run_for_errors(const ac_twins *twins, ac_f64 *twin) {
    twin->looks = 1;
    ac_f64_run(twin);
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        for (size_t at = 0, count = twins->worst[slot] ? ac_slot_count(case_of(twins), slot) : 0;
             at < count; at++)
            twin->out[slot].total[at] -= twins->f->out[slot].total[at];
}

/* Hardware that narrows or flushes the inputs themselves, on top of rounding P and dS. */
static void run_habit_twin(ac_twins *twins, bool cut) {
    const ac_case *c = case_of(twins);
    g_auto(ac_f64) twin;
    ac_f64_init(&twin, twins->f->inputs);
    for (ac_slot slot = AC_Q; slot <= AC_DO; slot++) {
        for (size_t at = 0, count = twin.in[slot] ? ac_slot_count(c, slot) : 0; at < count; at++) {
            double *x = &twin.in[slot][at];
            *x = cut ? ac_from_bits(ac_to_bits((float)*x) & 0xFFFFE000U)
                     : ac_operands_round(&twins->operands, *x);
        }
    }
    run_for_errors(twins, &twin);
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++) {
        if (!twins->worst[slot])
            continue;
        record(twins, slot, twin.out[slot].total);
        for (int n = 0; slot <= AC_DV && n < 2; n++) {
            const size_t count = ac_slot_count(c, slot);
            g_autofree double *both = g_new(double, count);
            for (size_t at = 0; at < count; at++)
                both[at] = twin.out[slot].total[at] + twins->riding[slot][n].total[at];
            record(twins, slot, both);
        }
    }
}

static void run_twin(ac_twins *twins, const recipe *how) {
    const ac_class *level = twins->accuracy.level;
    const bool forward = level[AC_FORWARD] >= how->level && !how->backward_only;
    const bool backward = case_of(twins)->grad && (forward || level[AC_BACKWARD] >= how->level);
    if (!forward && !backward)
        return;
    g_auto(ac_f64) twin;
    ac_f64_init(&twin, twins->f->inputs);

    twin.round_scores = how->level == AC_CLASS_EAGER;
    twin.given = how->backward_only ? twins->f->softmax : NULL;
    const bool q_changed = round_scaled(twins, &twin, AC_Q, how->q, 2);
    const bool k_changed = round_scaled(twins, &twin, AC_K, &how->k, 1);
    if (!q_changed && !k_changed && !twin.round_scores)
        return;
    run_for_errors(twins, &twin);
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        if (twins->worst[slot] && (ac_slot_pass(slot) == AC_FORWARD ? forward : backward))
            record(twins, slot, twin.out[slot].total);
}

void ac_twins_finish(ac_twins *twins) {
    const ac_case *c = case_of(twins);
    for (ac_slot slot = AC_FIRST_OUTPUT; slot <= AC_DV; slot++)
        for (int n = 0; twins->worst[slot] && n < 2; n++)
            record(twins, slot, twins->riding[slot][n].total);
    /* Under a running max, one stretch of keys may round this way and the next not at all. */
    for (int64_t at = 0, count = (int64_t)ac_slot_count(c, AC_O); at < count; at++)
        twins->worst[AC_O][at] = MAX(twins->worst[AC_O][at], ac_sum_span(twins->riding[AC_O], at));

    const double scale = c->scale, root = sqrt(fabs(scale));
    const recipe recipes[] = {
        {.level = AC_CLASS_PRESCALED, .q = {scale}},
        {.level = AC_CLASS_PRESCALED, .q = {scale * LOG2E}},
        {.level = AC_CLASS_PRESCALED, .q = {scale, LOG2E}},
        {.level = AC_CLASS_PRESCALED, .k = scale},
        {.level = AC_CLASS_PRESCALED, .k = scale * LOG2E},
        {.level = AC_CLASS_PRESCALED, .k = scale * LOG2E, .backward_only = true},
        {.level = AC_CLASS_PRESCALED, .q = {root}, .k = root},
        {.level = AC_CLASS_PRESCALED, .q = {LOG2E}, .k = scale},
        {.level = AC_CLASS_EAGER},
    };
    for (size_t n = 0; n < G_N_ELEMENTS(recipes); n++)
        run_twin(twins, &recipes[n]);
    if (twins->operands.narrowed || twins->operands.flush_below)
        run_habit_twin(twins, false);
    if (twins->operands.may_cut)
        run_habit_twin(twins, true);
}

double ac_twins_gain(const ac_twins *twins, ac_slot slot, const float *sigma) {
    const size_t count = ac_slot_count(case_of(twins), slot);
    const double *truth = twins->f->out[slot].total;
    double largest = 0;
    for (guint n = 0; n < twins->stored[slot]->len; n++) {
        const float *errors = twins->stored[slot]->pdata[n];
        double zx = 0, xx = 0;
        for (size_t at = 0; at < count; at++) {
            const double x = truth[at] / sigma[at];
            zx += x * errors[at] / sigma[at];
            xx += x * x;
        }
        if (fabs(zx) > largest * xx)
            largest = fabs(zx) / xx;
    }
    return largest;
}
