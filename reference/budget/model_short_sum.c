/* What O loses on a matrix unit that keeps 13 bits, as an H100 and an Ada do in fp8.
 *
 * Each product is truncated toward zero, 13 bits below the accumulator. So it loses `short_step` of
 * the running sum on average, with the sign of its V, and the losses add up as far as those signs
 * agree. The accumulator may also be truncated every 16 products. */
#include "reference/budget/model.h"

void ac_model_count_signs(const ac_model *m, const ac_tile *t, const ac_sum *signs) {
    ac_operand v = ac_model_operand(m, t, AC_V, false);
    g_autofree float *sign = ac_floats(t->cols * v.width);
    for (int64_t at = 0; at < t->cols * v.width; at++)
        sign[at] = v.x[at] ? copysignf(1, v.x[at]) : 0;
    g_autofree double *counted = ac_doubles(ac_tile_size(t));
    for (size_t at = 0; at < ac_tile_size(t); at++)
        counted[at] = t->pd[at] > 0;
    v = (ac_operand){.width = v.width, .x = sign, .factor = 1, .fits_fp32 = true};
    g_auto(ac_weights) ones = ac_weights_of(t, counted, true);
    ac_tile_accumulate(t, AC_PER_QUERY, 1, &ones, v, signs);
}

void ac_model_add_short_sum(const ac_model_block *mb, int64_t r, const ac_sum *signs,
                            double mean_score) {
    const ac_model *m = mb->m;
    ac_model_query *query = &m->queries[mb->block->first + r];
    const ac_sum *o = &mb->block->out[AC_O];
    /* A running sum is on average half of its total, unless it starts with most of it. */
    const double heaviest = 1 / MAX(m->f->softmax[mb->block->first + r].total, 1);
    const double step = m->precision.matmul.short_step * (1 + heaviest) / 2;
    double along = 0, squares = 0;
    for (int64_t at = r * m->c->dv; at < (r + 1) * m->c->dv; at++) {
        const double loss = step * (ac_sum_span(signs, at) + query->kept / 16) * ac_sum_span(o, at);
        mb->variance[AC_O][at] += loss * loss;
        along += loss * fabs(o->total[at]);
        squares += ac_square(o->total[at]);
    }
    /* What a score loses has the signs of its products, so it flattens the softmax. */
    const double flattened = ac_dot_truncation(m, (double)m->c->d) * mean_score;
    query->short_loss = squares > 0 ? MIN(along / squares + flattened, 1) : 0;
}
