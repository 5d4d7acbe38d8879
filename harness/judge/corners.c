#include "harness/judge/corners.h"

#include "cases/mesh.h"
#include "reference/exact/scores.h"

static bool has_padding(const ac_case *c) {
    bool short_sequence = false;
    for (int64_t b = 0; b < MAX(c->qlens.count, c->kvlens.count); b++)
        short_sequence |= ac_case_queries(c, b) < c->sq || ac_case_keys(c, b) < c->skv;
    return c->page || c->append || c->merge || c->batching == AC_PACKED_WITH_GAPS ||
           (short_sequence && !c->batching) || (ac_mesh_ranks(c) > 1 && ac_mesh_pads(c));
}

static bool row_is_empty(const ac_inputs *inputs, int64_t b, int64_t h, int64_t i, double *mask) {
    const ac_case *c = &inputs->c;
    const int64_t row = (b * c->hq + h) * c->sq + i;
    if (!c->biasfill)
        return !ac_scores_row_keeps_any(inputs, row);
    const ac_shape shape = ac_tensor_shape(c, AC_BIAS);
    const float *bias = inputs->tensors.at[AC_BIAS] + ac_shape_broadcast_row(shape, b, h, i);
    ac_scores_row_mask(inputs, row, mask);
    for (int64_t j = 0; j < c->skv; j++)
        if (mask[j] == 0 && bias[shape.n[3] > 1 ? j : 0] > AC_HIDING_BIAS)
            return false;
    return true;
}

/* An empty row of left padding counts only where it can spoil the gradients of the keys. */
static bool has_empty_row(const ac_inputs *inputs) {
    const ac_case *c = &inputs->c;
    g_autofree double *mask = g_new(double, (size_t)c->skv);
    const bool alike = !c->mask && !c->bias && !c->segments && !ac_case_has_lists(c) &&
                       !c->qlens.count && !c->kvlens.count;
    for (int64_t b = 0; b < (alike ? 1 : c->b); b++)
        for (int64_t h = 0; h < (c->mask || c->bias || c->blocks ? c->hq : 1); h++)
            for (int64_t i = 0; i < ac_case_queries(c, b); i++)
                if ((c->grad || !ac_case_query_is_unread(c, b, i)) &&
                    row_is_empty(inputs, b, h, i, mask))
                    return true;
    return false;
}

uint32_t ac_corners_of(const ac_inputs *inputs) {
    const ac_case *c = &inputs->c;
    return (c->scale <= 0 && !c->merge ? AC_CORNER_NONPOSITIVE_SCALE : 0) |
           (has_empty_row(inputs) ? AC_CORNER_EMPTY_ROWS : 0) |
           ((c->pad == AC_PAD_NAN || c->pad == AC_PAD_HUGE) && has_padding(c)
                ? AC_CORNER_NAN_PADDING
                : 0);
}

uint32_t ac_corners_of_case(const ac_case *c) {
    g_auto(ac_inputs) inputs = {.c = *c};
    AC_FOR_LISTED (tensor, AC_MASK, AC_Q_SEGMENTS, AC_KV_SEGMENTS, AC_BIAS, AC_INDICES,
                   AC_BLOCK_INDICES, AC_PARENTS, AC_SPANS)
        if (ac_tensor_present(c, tensor) &&
            (tensor != AC_BIAS || c->biasfill || c->leftpad.count || c->merge))
            ac_inputs_generate_tensor(&inputs, tensor);
    return ac_corners_of(&inputs);
}
