#include "reference/nan_reach.h"

#include "cases/nan.h"
#include "reference/exact/scores.h"

static void mark_row(const ac_case *c, double *const *values, ac_tensor_id tensor, int64_t row) {
    const int64_t width = ac_tensor_shape(c, tensor).n[3];
    for (int64_t e = 0; values[tensor] && e < width; e++)
        values[tensor][row * width + e] = NAN;
}

/* A NaN in Q or K spoils the query's P. One in V spoils a channel of its O, and through delta its
 * dS, but leaves P and so LSE and dV alone. */
static void mark_query(const ac_case *c, double *const *values, const ac_nan_place *at, int64_t row,
                       const double *mask) {
    const bool weights = at->tensor != AC_V;
    if (weights) {
        mark_row(c, values, AC_O, row);
        mark_row(c, values, AC_LSE, row);
    } else {
        values[AC_O][row * c->dv + at->e] = NAN;
    }
    mark_row(c, values, AC_DQ, row);
    const int64_t first_key = row / c->sq / (c->hq / c->hkv) * c->skv;
    for (int64_t j = 0; c->grad && j < c->skv; j++) {
        if (mask[j] == 0)
            mark_row(c, values, AC_DK, first_key + j);
        if (mask[j] == 0 && weights)
            mark_row(c, values, AC_DV, first_key + j);
    }
}

void ac_nan_reach_mark(const ac_inputs *inputs, double *const *values) {
    const ac_case *c = &inputs->c;
    const ac_nan_place at = ac_nan_place_of(c);
    g_autofree double *mask = c->nan ? g_new(double, (size_t)c->skv) : NULL;
    for (int64_t row = 0; mask && row < c->b * c->hq * c->sq; row++) {
        if (!ac_nan_may_reach(c, AC_O, row) || (at.tensor == AC_Q && row % c->sq != at.s))
            continue;
        ac_scores_row_mask(inputs, row, mask);
        if (at.tensor == AC_Q ? ac_scores_row_keeps_any(inputs, row) : mask[at.s] == 0)
            mark_query(c, values, &at, row, mask);
    }
}
