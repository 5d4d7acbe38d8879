#include "reference/budget/emulation.h"

/* As the kernel does it, in fp32: that decides the ties. */
AC_VECTORISED static void round_scaled(const ac_emulation *emulation, const double *factors,
                                       double *x, int64_t count) {
    const ac_format format = *ac_dtype_format(emulation->precision->compute);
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

static void alter(const ac_f64 *f, ac_tensor_id tensor, double *x, int64_t count) {
    const ac_emulation *emulation = (const ac_emulation *)f;
    const double *factors = tensor == AC_Q ? emulation->q_factors : emulation->k_factors;
    if ((tensor == AC_Q || tensor == AC_K) && *factors)
        round_scaled(emulation, factors, x, count);
    for (int64_t at = 0; emulation->habit && at < count; at++)
        x[at] = emulation->truncates ? ac_from_bits(ac_to_bits((float)x[at]) & 0xFFFFE000U)
                                     : ac_matmul_round(&emulation->precision->matmul, x[at]);
}

/* A scale that is a power of two changes nothing, unless it makes a subnormal. */
static bool changes(const ac_emulation *emulation, ac_tensor_id tensor) {
    const ac_inputs *inputs = emulation->f.inputs;
    const ac_shape shape = ac_tensor_shape(&inputs->c, tensor);
    const int64_t width = shape.n[3];
    g_autofree double *x = ac_doubles(2 * width);
    for (int64_t row = 0; row < ac_shape_rows(shape); row++) {
        ac_inputs_load(inputs, tensor, row, 1, x);
        memcpy(x + width, x, (size_t)width * sizeof *x);
        alter(&emulation->f, tensor, x, width);
        for (int64_t e = 0; e < width; e++)
            if (x[e] != x[width + e])
                return true;
    }
    return false;
}

static void add_emulation(ac_emulations *emulations, ac_emulation how) {
    const ac_f64 *f = emulations->m->f;
    const ac_f64 settings = how.f;
    how.f.inputs = f->inputs;
    how.precision = &emulations->m->precision;
    if (!how.habit && !settings.round_scores && !changes(&how, AC_Q) && !changes(&how, AC_K))
        return;
    ac_f64_init(&how.f, f->inputs);
    how.f.checkpoints = 1;
    how.f.alter = alter;
    how.f.round_scores = settings.round_scores;
    how.f.given = settings.given;
    g_assert(emulations->count < AC_MOST_EMULATIONS);
    emulations->own[emulations->count++] = how;
}

void ac_emulations_init(ac_emulations *emulations, const ac_model *m, const ac_accuracy *accuracy) {
    *emulations = (ac_emulations){.m = m, .accuracy = *accuracy};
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
    _Static_assert(G_N_ELEMENTS(recipes) == AC_EMULATION_RECIPES, "each recipe needs room");
    const ac_format *eager = ac_dtype_format(m->precision.compute);
    for (size_t n = 0; n < G_N_ELEMENTS(recipes); n++) {
        const ac_class level = recipes[n].level;
        const bool forward = accuracy->level[AC_FORWARD] >= level && !recipes[n].backward_only;
        const bool backward = m->c->grad && (forward || accuracy->level[AC_BACKWARD] >= level);
        if (forward || backward)
            add_emulation(
                emulations,
                (ac_emulation){.f = {.round_scores = level == AC_CLASS_EAGER ? eager : NULL,
                                     .given = recipes[n].backward_only ? m->f->softmax : NULL},
                               .q_factors = {recipes[n].q[0], recipes[n].q[1]},
                               .k_factors = {recipes[n].k},
                               .counts = {forward, backward}});
    }
    if (m->precision.matmul.narrowed || m->precision.matmul.flush_below)
        add_emulation(emulations, (ac_emulation){.habit = true, .counts = {true, true}});
    if (m->precision.matmul.may_truncate)
        add_emulation(emulations,
                      (ac_emulation){.habit = true, .truncates = true, .counts = {true, true}});
}

void ac_emulations_clear(ac_emulations *emulations) {
    for (int n = 0; n < emulations->count; n++)
        ac_f64_clear(&emulations->own[n].f);
}

void ac_emulation_errors_clear(ac_emulation_errors *errors) {
    for (int n = 0; n < errors->count; n++)
        g_free(errors->of[n]);
    g_free(errors->worst);
}

void ac_emulation_block_init(ac_emulation_block *eb, const ac_emulations *emulations,
                             const ac_block *block) {
    *eb = (ac_emulation_block){.emulations = emulations, .block = block};
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        const size_t count = (size_t)ac_block_elements(block, emulations->m->c, tensor);
        if (!block->out[tensor].total)
            continue;
        eb->errors[tensor].worst = ac_zeros(count);
        if (tensor == AC_O)
            ac_sum_init(&eb->shared_pass[tensor][0], count);
        for (int n = tensor == AC_O; n < 2; n++)
            eb->shared_pass[tensor][n].total = ac_zeros(count);
    }
}

void ac_emulation_block_clear(ac_emulation_block *eb) {
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        for (int n = 0; n < 2; n++)
            ac_sum_clear(&eb->shared_pass[tensor][n]);
        ac_emulation_errors_clear(&eb->errors[tensor]);
    }
}

/* The error of rounding x after multiplying it by `factor`, in x's own units. Returns their sum. */
AC_VECTORISED static double rounding_errors(const ac_emulations *emulations, const double *x,
                                            int64_t count, double factor, double *errors) {
    const ac_matmul_format matmul = emulations->m->precision.matmul;
    const double inverse = factor ? 1 / factor : 0;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t at = 0; at < count; at++) {
        const double scaled = x[at] * factor;
        errors[at] = (ac_matmul_round(&matmul, scaled) - scaled) * inverse;
        sum += errors[at];
    }
    return sum;
}

static void drop_errors(const ac_tile *t, double *errors) {
    for (size_t at = 0; t->drop && at < ac_tile_size(t); at++)
        errors[at] *= t->drop[at];
}

static bool rounds_operands(const ac_emulations *emulations, ac_pass pass) {
    return emulations->accuracy.level[pass] >= AC_CLASS_FLASH ||
           emulations->m->precision.matmul.narrowed;
}

static void emulate_p_rounding(const ac_emulation_block *eb, const ac_tile *t) {
    const ac_model *m = eb->emulations->m;
    g_autofree double *errors = ac_doubles(ac_tile_size(t));
    for (int second = 0; second < 2; second++) {
        const bool normalised = second && !m->precision.p_unnormalised;
        for (int64_t r = 0, at = 0; r < t->rows; r++, at += t->cols) {
            const double factor =
                m->precision.matmul.p_scale * (1 + second) * m->f->softmax[t->query + r].total;
            const double sum = rounding_errors(eb->emulations, (normalised ? t->pd : t->p) + at,
                                               t->cols, normalised ? 1 : factor, errors + at);
            eb->shared_pass[AC_LSE][0].total[r] += second ? 0 : sum;
        }
        if (!normalised)
            drop_errors(t, errors);
        ac_tile_accumulate(t, AC_PER_QUERY, 1, errors, ac_model_operand(m, t, AC_V, false),
                           &eb->shared_pass[AC_O][second]);
    }
}

void ac_emulations_forward(const ac_emulation_block *eb) {
    for (int64_t n = 0; rounds_operands(eb->emulations, AC_FORWARD) && n < eb->block->tile_count;
         n++)
        emulate_p_rounding(eb, &eb->block->tiles[n]);
}

/* Errors in dS line up only if it underflows, is narrowed, or has equal terms. Otherwise an
 * emulation's are one more draw of what the model has already counted. */
static bool ds_errors_line_up(const ac_model *m, const ac_tile *t, ac_side side) {
    return m->precision.compute != AC_BF16 || !m->bounded_scores ||
           (side == AC_PER_QUERY
                ? ac_model_any_clustered(&m->same_ds[AC_PER_KEY], t->key, t->cols)
                : ac_model_any_clustered(&m->same_ds[AC_PER_QUERY], t->query, t->rows));
}

void ac_emulations_backward(const ac_emulation_block *eb, const ac_tile *t) {
    if (!rounds_operands(eb->emulations, AC_BACKWARD))
        return;
    const ac_model *m = eb->emulations->m;
    const ac_side side = eb->block->side;
    const int64_t size = t->rows * t->cols;
    const ac_tensor_id output = side == AC_PER_QUERY ? AC_DQ : AC_DK;
    g_autofree double *errors = ac_doubles(size);
    for (int scaled = 0; scaled < 2 && ds_errors_line_up(m, t, side); scaled++) {
        rounding_errors(eb->emulations, t->dr, size, scaled ? m->c->scale : 1, errors);
        ac_tile_apply(t, side, m->c->scale, errors,
                      ac_model_operand(m, t, output == AC_DQ ? AC_K : AC_Q, false),
                      eb->shared_pass[output][scaled].total);
    }
    for (int dropped = 0; side == AC_PER_KEY && dropped <= (t->drop != NULL); dropped++) {
        rounding_errors(eb->emulations, dropped ? t->pd : t->p, size, 1, errors);
        if (!dropped)
            drop_errors(t, errors);
        ac_tile_apply(t, side, 1, errors, ac_model_operand(m, t, AC_DO, false),
                      eb->shared_pass[AC_DV][dropped].total);
    }
}

/* Takes over an array of one emulation's errors. */
AC_VECTORISED static void record(ac_emulation_errors *errors, double *own, int64_t count) {
    double *worst = errors->worst;
    g_assert(errors->count < AC_MOST_EMULATION_ERRORS);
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

static void run_emulation(ac_emulation_block *eb, const ac_emulation *emulation) {
    const ac_case *c = eb->emulations->m->c;
    g_auto(ac_block) own;
    ac_block_init(&own, &emulation->f, eb->block->side, eb->block->head, eb->block->tokens);
    if (own.side == AC_PER_QUERY)
        ac_f64_forward(&emulation->f, &own);
    if (c->grad)
        ac_f64_backward(&emulation->f, &own, NULL, NULL);
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        if (!own.out[tensor].total || !emulation->counts[ac_tensor_pass(tensor)])
            continue;
        const int64_t count = ac_block_elements(&own, c, tensor);
        double *errors = combined(own.out[tensor].total, -1, eb->block->out[tensor].total, count);
        record(&eb->errors[tensor], errors, count);
        /* Hardware that narrows or flushes the inputs does so on top of rounding P and dS. */
        for (int n = 0; emulation->habit && n < 2; n++)
            record(&eb->errors[tensor],
                   combined(errors, 1, eb->shared_pass[tensor][n].total, count), count);
    }
}

void ac_emulation_block_finish(ac_emulation_block *eb) {
    for (int n = 0; n < eb->emulations->count; n++)
        run_emulation(eb, &eb->emulations->own[n]);
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        const int64_t count = ac_block_elements(eb->block, eb->emulations->m->c, tensor);
        double *worst = eb->errors[tensor].worst;
        /* Under a running max, one stretch of keys may round this way and the next not at all. */
        for (int64_t at = 0; worst && tensor == AC_O && at < count; at++)
            worst[at] = MAX(worst[at], ac_sum_span(eb->shared_pass[AC_O], at));
        for (int n = 0; worst && n < 2; n++)
            record(&eb->errors[tensor], g_steal_pointer(&eb->shared_pass[tensor][n].total), count);
    }
}

void ac_emulations_finish(ac_emulations *emulations, ac_emulation_errors *errors) {
    const ac_f64 *f = emulations->m->f;
    for (int n = 0; n < emulations->count; n++)
        ac_f64_finish(&emulations->own[n].f);
    AC_FOR_TENSORS (tensor, AC_SUMMED_OUTPUTS) {
        const size_t count = ac_tensor_elements(emulations->m->c, tensor);
        errors[tensor] = (ac_emulation_errors){.worst = f->whole[tensor] ? ac_zeros(count) : NULL};
        for (int n = 0; f->whole[tensor] && n < emulations->count; n++) {
            double *own = g_steal_pointer(&emulations->own[n].f.whole[tensor]);
            for (size_t at = 0; at < count; at++)
                own[at] -= f->whole[tensor][at];
            record(&errors[tensor], own, (int64_t)count);
        }
    }
}

AC_VECTORISED void ac_emulations_add_gains(const ac_emulation_block *eb, ac_tensor_id tensor,
                                           const float *sigma, ac_gain_sums *sums) {
    const ac_model *m = eb->emulations->m;
    const int64_t count = ac_block_elements(eb->block, m->c, tensor);
    const double *truth = eb->block->out[tensor].total;
    const ac_dtype dtype = m->precision.stored[tensor];
    /* Each partial sum is flushed by itself, so a larger total can be lost too. */
    const int parts = 1 + eb->emulations->accuracy.partials[ac_tensor_pass(tensor)];
    const ac_matmul_format stored = {
        .format = *ac_dtype_format(dtype),
        .flush_below = dtype == AC_FP16 ? m->precision.matmul.flush_below * parts : 0};
    g_autofree double *weight = ac_doubles(count);
    double xx = 0;
#pragma omp simd reduction(+ : xx)
    for (int64_t at = 0; at < count; at++) {
        weight[at] = truth[at] / ac_square(sigma[at]);
        xx += weight[at] * truth[at];
    }
    sums->xx += xx;
    for (int n = 0; n < eb->errors[tensor].count; n++) {
        const double *errors = eb->errors[tensor].of[n];
        double zx = 0;
#pragma omp simd reduction(+ : zx)
        for (int64_t at = 0; at < count; at++)
            zx += weight[at] * (ac_matmul_round(&stored, truth[at] + errors[at]) - truth[at]);
        sums->zx[n] += zx;
    }
}

double ac_emulations_largest_gain(const ac_gain_sums *sums) {
    double largest = 0;
    for (int n = 0; n < AC_MOST_EMULATION_ERRORS; n++)
        if (fabs(sums->zx[n]) > largest * sums->xx)
            largest = fabs(sums->zx[n]) / sums->xx;
    return largest;
}
