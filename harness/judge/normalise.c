#include "harness/judge/normalise.h"

#include "cases/rows.h"
#include "reference/exact/scores.h"

static void translate_lse(const ac_inputs *inputs, ac_lse_style style, float *lse) {
    const ac_case *c = &inputs->c;
    g_autofree int64_t *sampled = c->rows ? ac_rows_of(c) : NULL;
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++) {
        const bool marked = lse[row] == style.empty;
        if (lse[row] == -INFINITY || (!marked && !style.base2))
            continue;
        if (sampled && !ac_rows_hold(sampled, c->rows, row % c->sq))
            lse[row] *= marked ? 1 : (float)M_LN2;
        else if (!c->sinks && !ac_scores_row_keeps_any(inputs, row))
            lse[row] = marked ? -INFINITY : lse[row];
        else if (style.base2)
            lse[row] = (float)(lse[row] * M_LN2);
    }
}

void ac_normalise_outputs(const ac_inputs *inputs, ac_lse_style style, ac_tensors *outputs) {
    const ac_case *c = &inputs->c;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (outputs->at[tensor])
            ac_tensor_fill_padding(c, tensor, outputs->at[tensor],
                                   tensor == AC_LSE ? -INFINITY : 0);
    if (outputs->at[AC_LSE])
        translate_lse(inputs, style, outputs->at[AC_LSE]);
    float *keep = outputs->at[AC_KEEP];
    for (size_t at = 0, count = keep ? ac_tensor_elements(c, AC_KEEP) : 0; at < count; at++)
        keep[at] = keep[at] == 1;
}
