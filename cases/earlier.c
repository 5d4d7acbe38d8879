#include "cases/earlier.h"

#include "cases/sharing.h"

/* Each sequence takes the next one's length, which leaves a packed batch as long as it was. */
static ac_lengths rotated(ac_lengths lengths) {
    ac_lengths turned = lengths;
    for (int n = 0; n < lengths.count; n++)
        turned.of[n] = lengths.of[(n + 1) % lengths.count];
    return turned;
}

/* An engine captures a graph before it has any request, with the shortest sequences that it can. A
 * packed cache must keep its size. */
static void shorten(ac_case *c) {
    if (c->batching && !c->page) {
        c->qlens = rotated(c->qlens);
        c->kvlens = rotated(c->kvlens);
        return;
    }
    for (int b = 0; b < c->kvlens.count; b++)
        c->kvlens.of[b] = (int32_t)MIN(c->kvlens.of[b], MAX(ac_case_queries(c, b), 1) + c->prefix);
}

ac_case ac_earlier_case(const ac_case *c) {
    ac_case earlier = *c;
    earlier.changed = AC_CHANGED_NONE;
    earlier.nan = AC_NAN_NONE;
    if (c->changed == AC_CHANGED_STRIDES)
        earlier.layout = c->layout == AC_LAYOUT_BHSD ? AC_LAYOUT_BSHD : AC_LAYOUT_BHSD;
    if (c->changed == AC_CHANGED_SCALE)
        earlier.scale = c->scale ? c->scale / 2 : 1;
    if (c->changed == AC_CHANGED_LENGTHS) {
        earlier.qlens = rotated(c->qlens);
        earlier.kvlens = rotated(c->kvlens);
    }
    earlier.captured = c->changed == AC_CHANGED_REPLAY;
    if (earlier.captured)
        shorten(&earlier);
    /* The seed shuffles the pages. */
    if (c->changed == AC_CHANGED_PAGES || earlier.captured)
        earlier.seed ^= 1;
    return earlier;
}

const char *ac_earlier_obstacle(const ac_case *c) {
    switch (c->changed) {
    case AC_CHANGED_DO:
        return c->grad ? NULL : "changed=do needs grad=1";
    case AC_CHANGED_EXTRAS:
        return c->mask || c->bias || c->prebias || c->segments > 1 || c->sinks || c->descale ||
                       c->kvscale || ac_case_has_lists(c) || c->dropout
                   ? NULL
                   : "changed=extras needs a mask, lists, a bias, segments, sinks, dropout or "
                     "scales";
    case AC_CHANGED_STRIDES:
        return c->layout == AC_LAYOUT_BHSD || c->layout == AC_LAYOUT_BSHD ||
                       c->layout == AC_LAYOUT_SBHD
                   ? NULL
                   : "changed=strides needs layout=bhsd, bshd or sbhd";
    case AC_CHANGED_LENGTHS: {
        const ac_case earlier = ac_earlier_case(c);
        return memcmp(&earlier.qlens, &c->qlens, sizeof c->qlens) != 0 ||
                       memcmp(&earlier.kvlens, &c->kvlens, sizeof c->kvlens) != 0
                   ? NULL
                   : "changed=lengths needs qlens or kvlens that differ between the sequences";
    }
    case AC_CHANGED_PAGES:
        return c->page ? NULL : "changed=pages needs page";
    case AC_CHANGED_REPLAY:
        return c->dropout ? "changed=replay cannot go with dropout" : NULL;
    default:
        return NULL;
    }
}

static bool operand_changes(const ac_case *c, ac_tensor_id tensor) {
    return (ac_tensor_is(tensor, AC_OPERANDS) && c->changed == AC_CHANGED_REPLAY) ||
           (tensor == AC_Q && c->changed == AC_CHANGED_Q) ||
           (tensor == AC_K && (c->changed == AC_CHANGED_K || c->changed == AC_CHANGED_KV)) ||
           (tensor == AC_V && (c->changed == AC_CHANGED_V || c->changed == AC_CHANGED_KV)) ||
           (tensor == AC_DO && c->changed == AC_CHANGED_DO);
}

void ac_earlier_inputs(ac_inputs *earlier, const ac_inputs *inputs) {
    const ac_case *c = &inputs->c;
    ac_case reseeded = ac_earlier_case(c);
    reseeded.seed = c->seed ^ 1;
    *earlier = (ac_inputs){0};
    if (c->changed == AC_CHANGED_EXTRAS || c->changed == AC_CHANGED_REPLAY)
        ac_inputs_generate_extras(earlier, &reseeded);
    earlier->c = ac_earlier_case(c);
    earlier->generated = false;
    AC_FOR_TENSORS (tensor, AC_INPUTS) {
        if (!ac_tensor_present(c, tensor) || earlier->tensors.at[tensor])
            continue;
        const size_t count = ac_tensor_elements(c, tensor);
        float *x = earlier->tensors.at[tensor] = ac_inputs_copy(inputs, tensor);
        /* Other signs and another size, and still within the dtype's range. */
        const ac_format *format = ac_dtype_format(ac_tensor_dtype(c, tensor));
        const double origin = format->min ? 0 : format->max;
        for (size_t at = 0, end = operand_changes(c, ac_sharing_tensor(c, tensor)) ? count : 0;
             at < end; at++)
            x[at] = (float)ac_format_saturate(format, origin - x[at] / 2.0);
    }
}
