/* The model's set-up, and the parts that both passes use. */
#include "reference/budget/model.h"

#include "base/parallel.h"
#include "reference/budget/operands.h"

#include <stdatomic.h>
#include <xxhash.h>

typedef struct {
    ac_model *m;
    ac_tensor_id tensors[AC_TENSOR_COUNT];
    atomic_bool outside_fp32;
} survey;

/* Sets the squared norms of some rows, and says whether all of their elements fit fp32. */
AC_VECTORISED static bool measure_rows(const ac_model *m, ac_tensor_id tensor, int64_t first,
                                       int64_t rows) {
    const int64_t width = ac_tensor_shape(m->c, tensor).n[3];
    const ac_scaled_rows view = ac_inputs_view(&m->seen.inputs, tensor, first);
    double outside_fp32 = 0;
    for (int64_t row = first; row < first + rows; row++) {
        const float *x = view.x + (row - first) * width;
        double sum = 0;
#pragma omp simd reduction(+ : sum, outside_fp32)
        for (int64_t e = 0; e < width; e++) {
            const double size = fabs((double)x[e]), nonzero = size > 0 ? size : 1;
            sum += ac_square(size * size);
            outside_fp32 +=
                (nonzero < AC_FITS_FP32_LOW ? 1.0 : 0.0) + (size > AC_FITS_FP32_HIGH ? 1.0 : 0.0);
        }
        m->squared_norm[tensor][row] = ac_square(view.scale) * sqrt(sum);
    }
    return !outside_fp32;
}

static void survey_do(const ac_model *m, int64_t head, int64_t queries) {
    const int64_t dv = m->c->dv;
    const ac_scaled_rows view = ac_inputs_view(&m->seen.inputs, AC_DO, head * queries);
    g_autoptr(GHashTable) seen = g_hash_table_new(g_int64_hash, g_int64_equal);
    g_autofree uint64_t *hashes = g_new(uint64_t, (size_t)queries);
    for (int64_t n = 0, row = head * queries; n < queries; n++, row++) {
        const float *dout = view.x + n * dv;
        for (int64_t e = 0; e < dv; e++)
            m->mean_do[head * dv + e] += dout[e] * (view.scale / (double)queries);
        hashes[n] = XXH3_64bits(dout, (size_t)dv * sizeof *dout);
        ac_model_query *earlier = g_hash_table_lookup(seen, &hashes[n]);
        if (earlier)
            earlier->repeats_do = m->queries[row].repeats_do = true;
        g_hash_table_insert(seen, &hashes[n], &m->queries[row]);
    }
}

static double median_step(const ac_model *m, int64_t head) {
    const int64_t dv = m->c->dv, count = ac_case_keys(m->c, head / m->c->hkv) - 1;
    if (count < 1)
        return 0;
    const ac_scaled_rows v = ac_inputs_view(&m->seen.inputs, AC_V, head * m->c->skv);
    g_autofree double *steps = ac_zeros((size_t)count);
    for (int64_t at = 0; at < count * dv; at++)
        steps[at / dv] += ac_square(v.scale * ((double)v.x[at + dv] - v.x[at])) / 2;
    qsort(steps, (size_t)count, sizeof *steps, ac_compare_doubles);
    return steps[count / 2];
}

/* One input of one KV head. */
static void survey_input(void *context, int64_t task) {
    survey *s = context;
    const ac_case *c = s->m->c;
    const ac_tensor_id tensor = s->tensors[task / (c->b * c->hkv)];
    const int64_t head = task % (c->b * c->hkv);
    const int64_t rows = ac_shape_rows(ac_tensor_shape(c, tensor)) / (c->b * c->hkv);
    if (!measure_rows(s->m, tensor, head * rows, rows))
        s->outside_fp32 = true;
    if (tensor == AC_V &&
        (s->m->rounding[AC_FORWARD].partials || s->m->rounding[AC_BACKWARD].partials))
        s->m->v_steps[head] = median_step(s->m, head);
    if (tensor == AC_DO)
        survey_do(s->m, head, rows);
}

static double largest_norm(const ac_model *m, ac_tensor_id tensor) {
    double largest = 0;
    for (int64_t row = 0, rows = ac_shape_rows(ac_tensor_shape(m->c, tensor)); row < rows; row++)
        largest = MAX(largest, m->squared_norm[tensor][row]);
    return largest;
}

static void survey_inputs(ac_model *m) {
    const ac_case *c = m->c;
    survey s = {.m = m};
    int inputs = 0;
    AC_FOR_TENSORS (tensor, AC_OPERANDS) {
        if (!ac_tensor_present(c, tensor))
            continue;
        s.tensors[inputs++] = tensor;
        m->squared_norm[tensor] = ac_doubles(ac_shape_rows(ac_tensor_shape(c, tensor)));
    }
    m->mean_do = ac_zeros((size_t)(c->b * c->hkv * c->dv));
    m->v_steps = ac_zeros((size_t)(c->b * c->hkv));
    ac_parallel_for(inputs * c->b * c->hkv, survey_input, &s);
    m->fits_fp32 = !s.outside_fp32;

    const ac_rounding *forward = &m->rounding[AC_FORWARD], *backward = &m->rounding[AC_BACKWARD];
    const bool plain = !backward->prescale && !backward->narrow && !m->precision.matmul.short_step;
    const double terms = ac_square(c->scale) * largest_norm(m, AC_Q) * largest_norm(m, AC_K);
    m->most_fp32 = AC_R32 * (double)c->d * terms;
    m->bounded_scores = plain && m->most_fp32 < 0x1p-10 * MIN(forward->rp, backward->rp);
    m->bounded_dp = m->bounded_scores && AC_R32 * (double)c->dv < 0x1p-16 * backward->rp;
}

static void init_whole(ac_model *m, ac_tensor_id tensor) {
    const size_t count = ac_tensor_elements(m->c, tensor);
    m->variance[tensor] = ac_zeros(count);
    m->shift[tensor] = ac_zeros(count);
    m->shift_sigma[tensor] = ac_zeros(count);
    if (tensor != AC_DSINK && m->rounding[AC_BACKWARD].partials &&
        (double)count < (double)ac_tensor_elements(m->c, AC_LSE) * (double)m->c->skv)
        m->parts[tensor] = ac_zeros(count);
}

void ac_model_init(ac_model *m, const ac_f64 *f, const ac_accuracy *accuracy,
                   const ac_precision *precision) {
    const ac_case *c = &f->inputs->c;
    *m = (ac_model){.f = f, .c = c, .precision = *precision};
    ac_viewable_init(&m->seen, f->inputs);
    AC_FOR_LISTED (operand, AC_Q, AC_K, AC_V)
        if (precision->operands[operand].on)
            m->deviations[operand] = ac_operand_deviations(f->inputs, precision, operand);
    ac_model_init_rounding(m, accuracy);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (f->whole[tensor])
            init_whole(m, tensor);
    m->queries = g_new0(ac_model_query, ac_tensor_elements(c, AC_LSE));
    survey_inputs(m);
    for (ac_side side = AC_PER_QUERY; side <= AC_PER_KEY; side++) {
        ac_clusters_find(&m->same_p[side], &m->seen.inputs, side, false, m->precision.matmul.unit);
        if (c->grad || side == AC_PER_QUERY)
            ac_clusters_find(&m->close[side], &m->seen.inputs, side, false,
                             m->precision.matmul.unit / 4);
        if (c->grad)
            ac_clusters_find(&m->same_ds[side], &m->seen.inputs, side, true,
                             m->precision.matmul.unit);
    }
}

void ac_model_clear(ac_model *m) {
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) {
        g_free(m->squared_norm[tensor]);
        g_free(m->variance[tensor]);
        g_free(m->shift[tensor]);
        g_free(m->shift_sigma[tensor]);
        g_free(m->parts[tensor]);
    }
    for (int side = 0; side < 2; side++) {
        ac_clusters_clear(&m->same_p[side]);
        ac_clusters_clear(&m->same_ds[side]);
        ac_clusters_clear(&m->close[side]);
    }
    AC_FOR_LISTED (operand, AC_Q, AC_K, AC_V)
        g_free(m->deviations[operand]);
    ac_viewable_clear(&m->seen);
    g_free(m->mean_do);
    g_free(m->v_steps);
    g_free(m->queries);
}

void ac_model_block_init(ac_model_block *mb, ac_model *m, const ac_block *block) {
    const ac_case *c = m->c;
    *mb = (ac_model_block){.m = m, .block = block};
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS)
        if (block->out[tensor].total)
            mb->variance[tensor] = ac_zeros((size_t)ac_block_elements(block, c, tensor));
    if (mb->variance[AC_DQ])
        mb->mean_k = ac_zeros((size_t)(block->count * c->d));
    if (block->side == AC_PER_QUERY)
        return;
    if (m->precision.habits & AC_HABIT_GQA16) {
        AC_FOR_LISTED (tensor, AC_DK, AC_DV) {
            mb->before[tensor] = ac_zeros((size_t)ac_block_elements(block, c, tensor));
            mb->of_heads[tensor] = ac_zeros((size_t)ac_block_elements(block, c, tensor));
        }
    }
    mb->shift = ac_zeros((size_t)(block->count * c->d));
    mb->shift_sigma = ac_zeros((size_t)(block->count * c->d));
    mb->terms = ac_zeros(4 * (size_t)block->count);
    mb->summing = mb->terms + block->count;
    mb->seen = mb->summing + block->count;
    mb->seen_clustered = mb->seen + block->count;
    for (int64_t x = 0; x < block->count; x++) {
        const int64_t terms = ac_range_size(block->queries_of[x]) * (c->hq / c->hkv);
        mb->terms[x] = (double)terms;
        mb->summing[x] = ac_sum_variance(m, AC_BACKWARD, mb->terms[x]);
    }
}

void ac_model_block_clear(ac_model_block *mb) {
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        g_free(mb->variance[tensor]);
        g_free(mb->before[tensor]);
        g_free(mb->of_heads[tensor]);
    }
    g_free(mb->mean_k);
    g_free(mb->shift);
    g_free(mb->shift_sigma);
    g_free(mb->terms);
}

ac_operand ac_model_operand(const ac_model *m, const ac_tile *t, ac_tensor_id tensor,
                            bool squared) {
    const int64_t width = ac_tensor_shape(m->c, tensor).n[3];
    const int64_t first = ac_tensor_tokens(tensor) == AC_QUERY_TOKENS ? t->query : t->key;
    const ac_scaled_rows view = ac_inputs_view(&m->seen.inputs, tensor, first);
    return (ac_operand){.width = width,
                        .x = view.x,
                        .factor = view.scale,
                        .squared = squared,
                        .fits_fp32 = m->fits_fp32};
}

bool ac_model_any_clustered(const ac_clusters *clusters, int64_t first, int64_t count) {
    bool any = false;
    for (int64_t n = first; n < first + count; n++)
        any |= clusters->size[n] > 1;
    return any;
}

void ac_model_apply_shared(const ac_model *m, const ac_tile *t, double factor, const ac_weights *w,
                           const ac_clusters *clusters, ac_tensor_id tensor, double *out) {
    const bool of_queries = ac_tensor_tokens(tensor) == AC_QUERY_TOKENS;
    /* What is too small here to fit fp32 is nothing beside the tokens' own squares. */
    ac_operand shared = ac_model_operand(m, t, tensor, true);
    g_autofree float *x = ac_clusters_gather(clusters, tensor, of_queries ? t->query : t->key,
                                             of_queries ? t->rows : t->cols, shared.width);
    shared.x = x;
    if (x)
        ac_tile_apply(t, of_queries ? AC_PER_KEY : AC_PER_QUERY, factor, w, shared, out);
}

AC_VECTORISED void ac_model_sum_and_store(const ac_model_block *mb, ac_tensor_id tensor,
                                          int64_t row, double terms, double bias,
                                          double *variance) {
    const int64_t width = tensor == AC_O || tensor == AC_DV ? mb->m->c->dv : mb->m->c->d;
    const ac_sum sum = mb->block->out[tensor];
    const double summing = ac_sum_variance(mb->m, ac_tensor_pass(tensor), terms) + bias * bias;
#pragma omp simd
    for (int64_t e = 0; e < width; e++)
        variance[e] += summing * ac_square(ac_sum_span(&sum, row * width + e)) +
                       ac_model_store(mb->m, tensor, sum.total[row * width + e]);
}
