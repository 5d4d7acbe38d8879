#include "reference/budget/emulation.h"

void ac_emulation_errors_clear(ac_emulation_errors *errors) {
    for (int n = 0; n < errors->count; n++)
        g_free(errors->of[n]);
    g_free(errors->worst);
    g_free(errors->added);
}

void ac_emulation_block_init(ac_emulation_block *eb, const ac_emulations *emulations,
                             const ac_block *block) {
    *eb =
        (ac_emulation_block){emulations, block, .own = g_new(ac_block, (size_t)emulations->count)};
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        const size_t count = (size_t)ac_block_elements(block, emulations->m->c, tensor);
        if (!block->out[tensor].total)
            continue;
        if (tensor == AC_O)
            ac_sum_init(&eb->shared_pass[tensor][0], count);
        for (int n = tensor == AC_O; n < 2; n++)
            eb->shared_pass[tensor][n].total = ac_zeros(count);
    }
    for (int n = 0; n < emulations->count; n++)
        ac_block_init(&eb->own[n], &emulations->own[n].inputs, block->side, block->head,
                      block->tokens, 0);
}

void ac_emulation_block_clear(ac_emulation_block *eb) {
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS)
        for (int n = 0; n < 2; n++)
            ac_sum_clear(&eb->shared_pass[tensor][n]);
    for (int n = 0; n < eb->emulations->count; n++)
        ac_block_clear(&eb->own[n]);
    g_free(eb->own);
}

void ac_emulations_run(const ac_emulation_block *queries, const ac_emulation_block *keys,
                       ac_turn *turn, bool gradients) {
    const ac_emulations *emulations = (queries ? queries : keys)->emulations;
    for (int n = 0; n < emulations->count; n++) {
        const ac_f64 *f = &emulations->own[n].f;
        ac_block *own = queries ? &queries->own[n] : NULL;
        if (own)
            ac_f64_forward(f, own, false);
        if (gradients)
            ac_f64_backward(f, own, keys ? &keys->own[n] : NULL, turn, NULL, NULL);
        if (own)
            ac_block_drop_tiles(own);
    }
}

/* Takes over an array of one emulation's errors. */
AC_VECTORISED static void record(ac_emulation_errors *errors, ac_emulation_kind kind, double *own) {
    const int64_t count = errors->elements;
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
AC_VECTORISED static double *combined(const double *a, double sign, const double *b,
                                      int64_t count) {
    double *sum = ac_doubles(count);
    for (int64_t at = 0; at < count; at++)
        sum[at] = a[at] + sign * b[at];
    return sum;
}

void ac_emulation_errors_init(ac_emulation_errors *errors, const ac_emulation_block *eb,
                              ac_tensor_id tensor, ac_range rows) {
    const int64_t width = ac_tensor_shape(eb->emulations->m->c, tensor).n[3];
    const int64_t first = rows.begin * width, count = ac_range_size(rows) * width;
    const ac_sum *shared = eb->shared_pass[tensor];
    *errors = (ac_emulation_errors){.elements = count, .worst = ac_zeros((size_t)count)};
    for (int n = 0; n < eb->emulations->count; n++) {
        const ac_emulation *emulation = &eb->emulations->own[n];
        if (!emulation->counts[ac_tensor_pass(tensor)])
            continue;
        double *own = combined(eb->own[n].out[tensor].total + first, -1,
                               eb->block->out[tensor].total + first, count);
        record(errors, emulation->kind, own);
        /* A kernel that narrows or flushes the inputs does so on top of rounding P and dS. */
        for (int way = 0; (emulation->habit || emulation->quantizes) && way < 2; way++)
            record(errors, AC_ROUNDINGS, combined(own, 1, shared[way].total + first, count));
    }
    /* Under a running max, one stretch of keys may round this way and the next not at all. */
    for (int64_t at = 0; tensor == AC_O && at < count; at++)
        errors->worst[at] = MAX(errors->worst[at], ac_sum_span(shared, first + at));
    for (int way = 0; way < 2; way++)
        record(errors, AC_ROUNDINGS,
               g_memdup2(shared[way].total + first, (size_t)count * sizeof(double)));
}

void ac_emulations_finish(ac_emulations *emulations, ac_emulation_errors *errors) {
    const ac_f64 *f = emulations->m->f;
    for (int n = 0; n < emulations->count; n++)
        ac_f64_finish(&emulations->own[n].f);
    AC_FOR_TENSORS (tensor, AC_SUMMED_OUTPUTS) {
        const size_t count = ac_tensor_elements(emulations->m->c, tensor);
        errors[tensor] = (ac_emulation_errors){.elements = (int64_t)count,
                                               .worst = f->whole[tensor] ? ac_zeros(count) : NULL};
        for (int n = 0; f->whole[tensor] && n < emulations->count; n++) {
            double *own = g_steal_pointer(&emulations->own[n].f.whole[tensor]);
            for (size_t at = 0; at < count; at++)
                own[at] -= f->whole[tensor][at];
            record(&errors[tensor], emulations->own[n].kind, own);
        }
    }
}

AC_VECTORISED void ac_emulations_add_gains(const ac_emulations *emulations, ac_tensor_id tensor,
                                           const ac_emulation_errors *all, const double *truth,
                                           const float *sigma, ac_gain_sums *sums) {
    const ac_model *m = emulations->m;
    const int64_t count = all->elements;
    const ac_dtype dtype = m->precision.stored[tensor];
    /* Each partial sum is flushed by itself, so a larger total can be lost too. */
    const int parts = 1 + emulations->accuracy.partials[ac_tensor_pass(tensor)];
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
    for (int n = 0; n < all->count; n++) {
        const double *errors = all->of[n];
        const ac_emulation_kind kind = all->kind[n];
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
