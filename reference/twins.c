#include "reference/twins.h"

/* As the kernel does it, in fp32: that decides the ties. */
AC_VECTORISED static void round_scaled(const ac_twin *twin, const double *factors, double *x,
                                       int64_t count) {
    const ac_format format = *ac_dtype_format((ac_dtype)twin->f.inputs->c.dtype);
    double product = 1;
    for (int n = 0; n < 2 && factors[n]; n++) {
        const float factor = (float)factors[n];
        for (int64_t at = 0; at < count; at++)
            x[at] = ac_format_quantise(&format, (float)(x[at] * factor));
        product *= factors[n];
    }
    for (int64_t at = 0; at < count; at++)
        x[at] /= product;
}

static void alter(const ac_f64 *f, ac_slot slot, double *x, int64_t count) {
    const ac_twin *twin = (const ac_twin *)f;
    if (slot <= AC_K && *twin->factors[slot])
        round_scaled(twin, twin->factors[slot], x, count);
    for (int64_t at = 0; twin->habit && at < count; at++)
        x[at] = twin->cut ? ac_from_bits(ac_to_bits((float)x[at]) & 0xFFFFE000U)
                          : ac_operands_round(twin->operands, x[at]);
}

/* A scale that is a power of two changes nothing, unless it makes a subnormal. */
static bool changes(const ac_twin *twin, ac_slot slot) {
    const ac_inputs *inputs = twin->f.inputs;
    const ac_shape shape = ac_slot_shape(&inputs->c, slot);
    const int64_t width = shape.n[3];
    g_autofree double *x = ac_doubles(2 * width);
    for (int64_t row = 0; row < ac_shape_rows(shape); row++) {
        const double descale = ac_inputs_row_descale(inputs, slot, row);
        for (int64_t e = 0; e < width; e++)
            x[e] = x[width + e] = inputs->tensors.at[slot][row * width + e] * descale;
        alter(&twin->f, slot, x, width);
        for (int64_t e = 0; e < width; e++)
            if (x[e] != x[width + e])
                return true;
    }
    return false;
}

static void add_twin(ac_twins *twins, ac_twin how) {
    const ac_f64 *f = twins->m->f;
    const ac_f64 settings = how.f;
    how.f.inputs = f->inputs;
    how.operands = &twins->m->operands;
    if (!how.habit && !settings.round_scores && !changes(&how, AC_Q) && !changes(&how, AC_K))
        return;
    ac_f64_init(&how.f, f->inputs);
    how.f.looks = 1;
    how.f.alter = alter;
    how.f.round_scores = settings.round_scores;
    how.f.given = settings.given;
    twins->own[twins->count++] = how;
}

void ac_twins_init(ac_twins *twins, const ac_model *m, const ac_accuracy *accuracy) {
    *twins = (ac_twins){.m = m, .accuracy = *accuracy};
    const double scale = m->c->scale, root = sqrt(fabs(scale));
    const struct {
        double q[2], k;
        ac_class level;
        bool backward_only;
    } recipes[] = {
        {.level = AC_CLASS_PRESCALED, .q = {scale}},
        {.level = AC_CLASS_PRESCALED, .q = {scale * M_LOG2E}},
        {.level = AC_CLASS_PRESCALED, .q = {scale, M_LOG2E}},
        {.level = AC_CLASS_PRESCALED, .k = scale},
        {.level = AC_CLASS_PRESCALED, .k = scale * M_LOG2E},
        {.level = AC_CLASS_PRESCALED, .k = scale * M_LOG2E, .backward_only = true},
        {.level = AC_CLASS_PRESCALED, .q = {root}, .k = root},
        {.level = AC_CLASS_PRESCALED, .q = {M_LOG2E}, .k = scale},
        {.level = AC_CLASS_EAGER},
    };
    for (size_t n = 0; n < G_N_ELEMENTS(recipes); n++) {
        const ac_class level = recipes[n].level;
        const bool forward = accuracy->level[AC_FORWARD] >= level && !recipes[n].backward_only;
        const bool backward = m->c->grad && (forward || accuracy->level[AC_BACKWARD] >= level);
        if (forward || backward)
            add_twin(twins,
                     (ac_twin){.f = {.round_scores = level == AC_CLASS_EAGER,
                                     .given = recipes[n].backward_only ? m->f->softmax : NULL},
                               .factors = {{recipes[n].q[0], recipes[n].q[1]}, {recipes[n].k}},
                               .counts = {forward, backward}});
    }
    if (m->operands.narrowed || m->operands.flush_below)
        add_twin(twins, (ac_twin){.habit = true, .counts = {true, true}});
    if (m->operands.may_cut)
        add_twin(twins, (ac_twin){.habit = true, .cut = true, .counts = {true, true}});
}

void ac_twins_clear(ac_twins *twins) {
    for (int n = 0; n < twins->count; n++)
        ac_f64_clear(&twins->own[n].f);
}

void ac_twin_errors_clear(ac_twin_errors *errors) {
    for (int n = 0; n < errors->count; n++)
        g_free(errors->of[n]);
    g_free(errors->worst);
}

void ac_twins_block_init(ac_twins_block *tb, const ac_twins *twins, const ac_block *block) {
    *tb = (ac_twins_block){.twins = twins, .block = block};
    for (ac_slot slot = AC_O; slot <= AC_DV; slot++) {
        const size_t count = (size_t)ac_block_elements(block, twins->m->c, slot);
        if (!block->out[slot].total)
            continue;
        tb->errors[slot].worst = ac_zeros(count);
        if (slot == AC_O)
            ac_sum_init(&tb->riding[slot][0], count);
        for (int n = slot == AC_O; n < 2; n++)
            tb->riding[slot][n].total = ac_zeros(count);
    }
}

void ac_twins_block_clear(ac_twins_block *tb) {
    for (ac_slot slot = AC_O; slot <= AC_DV; slot++) {
        for (int n = 0; n < 2; n++)
            ac_sum_clear(&tb->riding[slot][n]);
        ac_twin_errors_clear(&tb->errors[slot]);
    }
}

/* The error of rounding x after multiplying it by `factor`, in x's own units. Returns their sum. */
AC_VECTORISED static double rounding_errors(const ac_twins *twins, const double *x, int64_t count,
                                            double factor, double *errors) {
    const ac_operands operands = twins->m->operands;
    const double inverse = factor ? 1 / factor : 0;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t at = 0; at < count; at++) {
        const double scaled = x[at] * factor;
        errors[at] = (ac_operands_round(&operands, scaled) - scaled) * inverse;
        sum += errors[at];
    }
    return sum;
}

static void drop_errors(const ac_tile *t, double *errors) {
    for (size_t at = 0; t->drop && at < ac_tile_size(t); at++)
        errors[at] *= t->drop[at];
}

static bool rounds_operands(const ac_twins *twins, ac_pass pass) {
    return twins->accuracy.level[pass] >= AC_CLASS_FLASH || twins->m->operands.narrowed;
}

static void ride_forward(const ac_twins_block *tb, const ac_tile *t) {
    const ac_model *m = tb->twins->m;
    g_autofree double *errors = ac_doubles(ac_tile_size(t));
    for (int second = 0; second < 2; second++) {
        const bool normalised = second && !ac_dtype_is_fp8((ac_dtype)m->c->dtype);
        for (int64_t r = 0, at = 0; r < t->rows; r++, at += t->cols) {
            const double factor =
                m->operands.p_scale * (1 + second) * m->f->softmax[t->query + r].total;
            const double sum = rounding_errors(tb->twins, (normalised ? t->pd : t->p) + at, t->cols,
                                               normalised ? 1 : factor, errors + at);
            tb->riding[AC_LSE][0].total[r] += second ? 0 : sum;
        }
        if (!normalised)
            drop_errors(t, errors);
        ac_tile_accumulate(t, AC_PER_QUERY, 1, errors, ac_model_operand(m, t, AC_V, false),
                           &tb->riding[AC_O][second]);
    }
}

void ac_twins_forward(const ac_twins_block *tb) {
    for (int64_t n = 0; rounds_operands(tb->twins, AC_FORWARD) && n < tb->block->tile_count; n++)
        ride_forward(tb, &tb->block->tiles[n]);
}

/* Errors in dS line up only if it underflows, is narrowed, or has equal terms. Otherwise a twin's
 * are one more draw of what the model has already counted. */
static bool ds_errors_line_up(const ac_model *m, const ac_tile *t, ac_side side) {
    return m->c->dtype != AC_BF16 || !m->bounded_scores ||
           (side == AC_PER_QUERY
                ? ac_model_any_alike(&m->same_ds[AC_PER_KEY], t->key, t->cols)
                : ac_model_any_alike(&m->same_ds[AC_PER_QUERY], t->query, t->rows));
}

void ac_twins_backward(const ac_twins_block *tb, const ac_tile *t) {
    if (!rounds_operands(tb->twins, AC_BACKWARD))
        return;
    const ac_model *m = tb->twins->m;
    const ac_side side = tb->block->side;
    const int64_t size = t->rows * t->cols;
    const ac_slot output = side == AC_PER_QUERY ? AC_DQ : AC_DK;
    g_autofree double *errors = ac_doubles(size);
    for (int scaled = 0; scaled < 2 && ds_errors_line_up(m, t, side); scaled++) {
        rounding_errors(tb->twins, t->dr, size, scaled ? m->c->scale : 1, errors);
        ac_tile_apply(t, side, m->c->scale, errors,
                      ac_model_operand(m, t, output == AC_DQ ? AC_K : AC_Q, false),
                      tb->riding[output][scaled].total);
    }
    for (int dropped = 0; side == AC_PER_KEY && dropped <= (t->drop != NULL); dropped++) {
        rounding_errors(tb->twins, dropped ? t->pd : t->p, size, 1, errors);
        if (!dropped)
            drop_errors(t, errors);
        ac_tile_apply(t, side, 1, errors, ac_model_operand(m, t, AC_DO, false),
                      tb->riding[AC_DV][dropped].total);
    }
}

/* Takes over an array of one twin's errors. */
AC_VECTORISED static void record(ac_twin_errors *errors, double *own, int64_t count) {
    double *worst = errors->worst;
    errors->of[errors->count++] = own;
    /* An empty row's LSE gives NaN, which is passed over. */
#pragma omp simd
    for (int64_t at = 0; at < count; at++)
        worst[at] = fabs(own[at]) > worst[at] ? fabs(own[at]) : worst[at];
}

/* a + sign * b, in a new array. */
static double *combined(const double *a, double sign, const double *b, int64_t count) {
    double *sum = ac_doubles(count);
    for (int64_t at = 0; at < count; at++)
        sum[at] = a[at] + sign * b[at];
    return sum;
}

static void run_twin(ac_twins_block *tb, const ac_twin *twin) {
    const ac_case *c = tb->twins->m->c;
    g_auto(ac_block) own;
    ac_block_init(&own, &twin->f, tb->block->side, tb->block->head, tb->block->tokens);
    if (own.side == AC_PER_QUERY)
        ac_f64_forward(&twin->f, &own);
    if (c->grad)
        ac_f64_backward(&twin->f, &own, NULL, NULL);
    for (ac_slot slot = AC_O; slot <= AC_DV; slot++) {
        if (!own.out[slot].total || !twin->counts[ac_slot_pass(slot)])
            continue;
        const int64_t count = ac_block_elements(&own, c, slot);
        double *errors = combined(own.out[slot].total, -1, tb->block->out[slot].total, count);
        record(&tb->errors[slot], errors, count);
        /* Hardware that narrows or flushes the inputs does so on top of rounding P and dS. */
        for (int n = 0; twin->habit && n < 2; n++)
            record(&tb->errors[slot], combined(errors, 1, tb->riding[slot][n].total, count), count);
    }
}

void ac_twins_block_finish(ac_twins_block *tb) {
    for (int n = 0; n < tb->twins->count; n++)
        run_twin(tb, &tb->twins->own[n]);
    for (ac_slot slot = AC_O; slot <= AC_DV; slot++) {
        const int64_t count = ac_block_elements(tb->block, tb->twins->m->c, slot);
        double *worst = tb->errors[slot].worst;
        /* Under a running max, one stretch of keys may round this way and the next not at all. */
        for (int64_t at = 0; worst && slot == AC_O && at < count; at++)
            worst[at] = MAX(worst[at], ac_sum_span(tb->riding[AC_O], at));
        for (int n = 0; worst && n < 2; n++)
            record(&tb->errors[slot], g_steal_pointer(&tb->riding[slot][n].total), count);
    }
}

void ac_twins_finish(ac_twins *twins, ac_twin_errors *errors) {
    const ac_f64 *f = twins->m->f;
    for (int n = 0; n < twins->count; n++)
        ac_f64_finish(&twins->own[n].f);
    for (ac_slot slot = AC_DBIAS; slot < AC_SLOT_COUNT; slot++) {
        const size_t count = ac_slot_count(twins->m->c, slot);
        errors[slot] = (ac_twin_errors){.worst = f->whole[slot] ? ac_zeros(count) : NULL};
        for (int n = 0; f->whole[slot] && n < twins->count; n++) {
            double *own = g_steal_pointer(&twins->own[n].f.whole[slot]);
            for (size_t at = 0; at < count; at++)
                own[at] -= f->whole[slot][at];
            record(&errors[slot], own, (int64_t)count);
        }
    }
}

AC_VECTORISED void ac_twins_add_gains(const ac_twins_block *tb, ac_slot slot, const float *sigma,
                                      ac_gain_sums *sums) {
    const ac_model *m = tb->twins->m;
    const int64_t count = ac_block_elements(tb->block, m->c, slot);
    const double *truth = tb->block->out[slot].total;
    const ac_dtype dtype = ac_slot_dtype(m->c, slot);
    /* Each partial sum is flushed by itself, so a larger total can be lost too. */
    const int parts = 1 + tb->twins->accuracy.partials[ac_slot_pass(slot)];
    const ac_operands stored = {.format = *ac_dtype_format(dtype),
                                .flush_below =
                                    dtype == AC_FP16 ? m->operands.flush_below * parts : 0};
    g_autofree double *weight = ac_doubles(count);
    double xx = 0;
#pragma omp simd reduction(+ : xx)
    for (int64_t at = 0; at < count; at++) {
        weight[at] = truth[at] / ac_square(sigma[at]);
        xx += weight[at] * truth[at];
    }
    sums->xx += xx;
    for (int n = 0; n < tb->errors[slot].count; n++) {
        const double *errors = tb->errors[slot].of[n];
        double zx = 0;
#pragma omp simd reduction(+ : zx)
        for (int64_t at = 0; at < count; at++)
            zx += weight[at] * (ac_operands_round(&stored, truth[at] + errors[at]) - truth[at]);
        sums->zx[n] += zx;
    }
}

double ac_twins_largest_gain(const ac_gain_sums *sums) {
    double largest = 0;
    for (int n = 0; n < AC_MOST_TWIN_ERRORS; n++)
        if (fabs(sums->zx[n]) > largest * sums->xx)
            largest = fabs(sums->zx[n]) / sums->xx;
    return largest;
}
