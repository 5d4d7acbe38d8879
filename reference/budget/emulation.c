#include "reference/budget/emulation.h"

void ac_emulation_errors_clear(ac_emulation_errors *errors) {
    for (int n = 0; n < errors->count; n++)
        g_free(errors->of[n]);
    g_free(errors->worst);
    g_free(errors->added);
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
AC_VECTORISED static double rounding_errors(ac_matmul_format matmul, const double *x, int64_t count,
                                            double factor, double *errors) {
    const double inverse = factor ? 1 / factor : 0;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t at = 0; at < count; at++) {
        const double scaled = x[at] * factor;
        errors[at] = (ac_matmul_convert(&matmul, scaled) - scaled) * inverse;
        sum += errors[at];
    }
    return sum;
}

/* With dropout16, adds the error of converting each value again, once dropout's factor is in it. */
static void round_again(const ac_model *m, const double *x, int64_t count, double factor,
                        double *errors) {
    const ac_matmul_format *matmul = &m->precision.matmul;
    if (!(m->precision.habits & AC_HABIT_DROPOUT16) || !factor)
        return;
    factor *= ac_format_quantise(&matmul->format, 1 / (1 - m->c->dropout));
    /* The product is exact in fp32, and is often a tie, so the last bits of a double must go. */
    for (int64_t at = 0; at < count; at++)
        errors[at] =
            ac_matmul_convert(matmul, (float)((x[at] + errors[at]) * factor)) / factor - x[at];
}

static void drop_errors(const ac_tile *t, double *errors) {
    for (size_t at = 0; t->drop && at < ac_tile_size(t); at++)
        errors[at] *= t->drop[at];
}

static bool rounds_operands(const ac_emulations *emulations, ac_pass pass) {
    return emulations->accuracy.level[pass] >= AC_CLASS_FLASH ||
           emulations->m->precision.matmul.narrowed;
}

/* `of_keys` takes each row's P to exp(s - max), where the max leaves out the sink. */
static void emulate_p_rounding(const ac_emulation_block *eb, const ac_tile *t,
                               const double *of_keys) {
    const ac_model *m = eb->emulations->m;
    g_autofree double *errors = ac_doubles(ac_tile_size(t));
    for (int second = 0; second < 2; second++) {
        const bool normalised = second && !m->precision.p_unnormalised;
        ac_matmul_format matmul = m->precision.matmul;
        /* As in ac_model_forward_rounding. */
        if (normalised && !m->rounding[AC_FORWARD].eager)
            matmul.flush_below = 0;
        for (int64_t r = 0, at = 0; r < t->rows; r++, at += t->cols) {
            const double factor =
                matmul.p_scale * (second ? 2 * of_keys[r] : m->f->softmax[t->query + r].total);
            const double sum = rounding_errors(matmul, (normalised ? t->pd : t->p) + at, t->cols,
                                               normalised ? 1 : factor, errors + at);
            round_again(m, t->p + at, t->cols, second ? 0 : factor, errors + at);
            eb->shared_pass[AC_LSE][0].total[r] += second ? 0 : sum;
        }
        if (!normalised)
            drop_errors(t, errors);
        ac_tile_accumulate(t, AC_PER_QUERY, 1, errors, ac_model_operand(m, t, AC_V, false),
                           &eb->shared_pass[AC_O][second]);
    }
}

void ac_emulations_forward(const ac_emulation_block *eb) {
    const ac_model *m = eb->emulations->m;
    const ac_block *block = eb->block;
    if (!rounds_operands(eb->emulations, AC_FORWARD))
        return;
    g_autofree double *of_keys = ac_zeros((size_t)block->count);
    for (int64_t r = 0; m->precision.p_unnormalised && r < block->count; r++)
        of_keys[r] = m->c->sinks ? 1 / MAX(ac_heaviest_key(block, r), AC_T32)
                                 : m->f->softmax[block->first + r].total;
    for (int64_t n = 0; n < block->tile_count; n++)
        emulate_p_rounding(eb, &block->tiles[n], of_keys);
}

/* Errors in dS line up only if it underflows, is narrowed or truncated, or has equal terms.
 * Otherwise an emulation's are one more draw of what the model has already counted. */
static bool ds_errors_line_up(const ac_model *m, const ac_tile *t, ac_side side) {
    return m->precision.compute != AC_BF16 || !m->bounded_scores ||
           m->precision.matmul.toward_zero ||
           (side == AC_PER_QUERY
                ? ac_model_any_clustered(&m->same_ds[AC_PER_KEY], t->key, t->cols)
                : ac_model_any_clustered(&m->same_ds[AC_PER_QUERY], t->query, t->rows));
}

/* Where a cap is saturated, 1 - tanh^2 is nothing but tanh's error, which may have one sign
 * throughout. The two sums take it with opposite signs, so that one adds to the errors of dS. */
static void emulate_slope(const ac_emulation_block *eb, const ac_tile *t) {
    const ac_model *m = eb->emulations->m;
    const bool of_queries = eb->block->side == AC_PER_QUERY;
    g_autofree double *errors = ac_doubles(ac_tile_size(t));
    for (size_t at = 0; at < ac_tile_size(t); at++)
        errors[at] = 2 * AC_TANH_ERROR * (1 - t->slope[at]) * t->ds[at];
    for (int n = 0; n < 2; n++)
        ac_tile_apply(t, eb->block->side, n ? m->c->scale : -m->c->scale, errors,
                      ac_model_operand(m, t, of_queries ? AC_K : AC_Q, false),
                      eb->shared_pass[of_queries ? AC_DQ : AC_DK][n].total);
}

void ac_emulations_backward(const ac_emulation_block *eb, const ac_tile *t) {
    if (eb->emulations->m->precision.habits & AC_HABIT_APPROX_TANH)
        emulate_slope(eb, t);
    if (!rounds_operands(eb->emulations, AC_BACKWARD))
        return;
    const ac_model *m = eb->emulations->m;
    const ac_side side = eb->block->side;
    const int64_t size = t->rows * t->cols;
    const ac_tensor_id output = side == AC_PER_QUERY ? AC_DQ : AC_DK;
    g_autofree double *errors = ac_doubles(size);
    for (int scaled = 0; scaled < 2 && ds_errors_line_up(m, t, side); scaled++) {
        rounding_errors(m->precision.matmul, t->dr, size, scaled ? m->c->scale : 1, errors);
        ac_tile_apply(t, side, m->c->scale, errors,
                      ac_model_operand(m, t, output == AC_DQ ? AC_K : AC_Q, false),
                      eb->shared_pass[output][scaled].total);
    }
    for (int dropped = 0; side == AC_PER_KEY && dropped <= (t->drop != NULL); dropped++) {
        rounding_errors(m->precision.matmul, dropped ? t->pd : t->p, size, 1, errors);
        round_again(m, t->p, size, dropped ? 0 : 1, errors);
        if (!dropped)
            drop_errors(t, errors);
        ac_tile_apply(t, side, 1, errors, ac_model_operand(m, t, AC_DO, false),
                      eb->shared_pass[AC_DV][dropped].total);
    }
}

/* Takes over an array of one emulation's errors. */
AC_VECTORISED static void record(ac_emulation_errors *errors, ac_emulation_kind kind, double *own,
                                 int64_t count) {
    double *worst = errors->worst;
    g_assert(errors->count < AC_MOST_EMULATION_ERRORS);
    errors->kind[errors->count] = kind;
    errors->of[errors->count++] = own;
    /* An empty row's LSE gives NaN, which is passed over. */
    if (kind == AC_CONSTANTS) {
        errors->added = errors->added ? errors->added : ac_zeros((size_t)count);
        for (int64_t at = 0; at < count; at++)
            errors->added[at] += isnan(own[at]) ? 0 : fabs(own[at]);
        return;
    }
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
        record(&eb->errors[tensor], emulation->kind, errors, count);
        /* Hardware that narrows or flushes the inputs does so on top of rounding P and dS. */
        for (int n = 0; emulation->habit && n < 2; n++)
            record(&eb->errors[tensor], AC_ROUNDINGS,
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
            record(&eb->errors[tensor], AC_ROUNDINGS,
                   g_steal_pointer(&eb->shared_pass[tensor][n].total), count);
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
            record(&errors[tensor], emulations->own[n].kind, own, (int64_t)count);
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
        .toward_zero = ac_precision_truncates(&m->precision, dtype),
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
        const ac_emulation_kind kind = eb->errors[tensor].kind[n];
        double zx = 0;
#pragma omp simd reduction(+ : zx)
        for (int64_t at = 0; at < count; at++) {
            const double once_stored =
                ac_matmul_convert(&stored, truth[at] + errors[at]) - truth[at];
            zx += weight[at] * (kind == AC_CONSTANTS ? errors[at] : once_stored);
        }
        sums->zx[kind][n] += zx;
    }
}

double ac_emulations_largest_gain(const ac_gain_sums *sums) {
    double largest = 0, added = 0;
    for (int n = 0; n < AC_MOST_EMULATION_ERRORS; n++) {
        largest = fmax(largest, fabs(sums->zx[AC_ROUNDINGS][n]));
        added += fmax(0, fabs(sums->zx[AC_CONSTANTS][n]));
    }
    return sums->xx > 0 ? (largest + added) / sums->xx : 0;
}
