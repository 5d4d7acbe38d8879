#include "harness/explain/variants.h"

#include "cases/simplify.h"
#include "harness/judge/corners.h"

/* The same values in a case that stores them otherwise. */
static bool restore(const ac_inputs *inputs, ac_case c, ac_inputs *made) {
    g_autofree char *id = ac_case_id(&c), *own = ac_case_id(&inputs->c);
    if (!strcmp(id, own) || !ac_case_parse(&made->c, id, NULL))
        return false;
    made->generated = inputs->generated;
    AC_FOR_TENSORS (tensor, AC_INPUTS)
        if (ac_tensor_present(&c, tensor))
            made->tensors.at[tensor] = ac_inputs_copy(inputs, tensor);
    return true;
}

static bool as_first_call(const ac_variant *v G_GNUC_UNUSED, const ac_inputs *inputs,
                          const ac_verdict *verdict G_GNUC_UNUSED, ac_inputs *made) {
    ac_case c = inputs->c;
    c.changed = AC_CHANGED_NONE;
    return restore(inputs, c, made);
}

static bool with_padding(const ac_variant *v, const ac_inputs *inputs,
                         const ac_verdict *verdict G_GNUC_UNUSED, ac_inputs *made) {
    ac_case c = inputs->c;
    c.pad = v->value;
    return inputs->c.pad < AC_PAD_ZERO && restore(inputs, c, made);
}

static bool with_layout(const ac_variant *v, const ac_inputs *inputs,
                        const ac_verdict *verdict G_GNUC_UNUSED, ac_inputs *made) {
    ac_case c = inputs->c;
    c.layout = v->value;
    return restore(inputs, c, made);
}

static bool without_far_offsets(const ac_variant *v, const ac_inputs *inputs,
                                const ac_verdict *verdict, ac_inputs *made) {
    return inputs->c.layout == AC_LAYOUT_FAR && with_layout(v, inputs, verdict, made);
}

/* Where every row fails, nothing sets the failing rows apart. So rows of Q, or heads of V, are made
 * smaller by different powers of two. */
static bool with_graded_sizes(const ac_variant *v, const ac_inputs *inputs,
                              const ac_verdict *verdict G_GNUC_UNUSED, ac_inputs *made) {
    static const int exponents[] = {0, -6, -1, -12, -2, -3};
    const ac_tensor_id graded = (ac_tensor_id)v->value;
    const ac_shape shape = ac_tensor_shape(&inputs->c, graded);
    const size_t each = (size_t)(shape.n[3] * (graded == AC_Q ? 1 : shape.n[2]));
    if (ac_shape_count(shape) == each ||
        (graded == AC_V && (inputs->c.dtype != AC_FP16 || inputs->c.prefix || inputs->c.vfromk ||
                            ac_case_has_kv_dtype(&inputs->c))))
        return false;
    made->c = inputs->c;
    AC_FOR_TENSORS (tensor, AC_INPUTS)
        if (ac_tensor_present(&made->c, tensor))
            made->tensors.at[tensor] = ac_inputs_copy(inputs, tensor);
    float *x = made->tensors.at[graded];
    for (size_t at = 0; at < ac_shape_count(shape); at++)
        x[at] = (float)ac_dtype_round(ac_tensor_dtype(&made->c, graded),
                                      ldexp(x[at], exponents[at / each % G_N_ELEMENTS(exponents)]));
    return true;
}

static bool generate(const ac_inputs *inputs, ac_case c, ac_inputs *made) {
    g_autofree char *id = ac_case_id(&c), *own = ac_case_id(&inputs->c);
    if ((inputs->generated && !strcmp(id, own)) || !ac_case_parse(&c, id, NULL))
        return false;
    ac_inputs_generate(made, &c);
    return true;
}

static bool with_normal_values(const ac_variant *v G_GNUC_UNUSED, const ac_inputs *inputs,
                               const ac_verdict *verdict G_GNUC_UNUSED, ac_inputs *made) {
    ac_case c = inputs->c;
    c.fill = 0;
    c.qexp = c.kexp = c.vexp = c.doexp = 0;
    return generate(inputs, c, made);
}

static bool without_empty_rows(const ac_variant *v G_GNUC_UNUSED, const ac_inputs *inputs,
                               const ac_verdict *verdict, ac_inputs *made) {
    ac_case c = inputs->c;
    c.maskfill = c.mask || c.biasfill || c.topk || c.blocks || c.merge;
    c.align = c.align && c.sq > c.skv ? AC_ALIGN_TL : c.align;
    for (int b = 0; b < c.kvlens.count; b++)
        c.kvlens.of[b] =
            MAX(c.kvlens.of[b], c.align ? (int32_t)MIN(ac_case_queries(&c, b), c.skv) : 1);
    return ac_verdict_is_nonfinite(verdict) && ac_corners_of(inputs) & AC_CORNER_EMPTY_ROWS &&
           !(ac_corners_of_case(&c) & AC_CORNER_EMPTY_ROWS) && generate(inputs, c, made);
}

const ac_variant ac_variants[] = {
    {with_padding, AC_PAD_FINITE, "finite padding, pad=finite"},
    {without_far_offsets, AC_LAYOUT_SBHD, "the same order of axes at small offsets, layout=sbhd"},
    {with_layout, AC_LAYOUT_BHSD, "contiguous tensors, layout=bhsd"},
    {with_layout, AC_LAYOUT_BSHD, "contiguous tensors, layout=bshd"},
    {as_first_call, 0, "no call before it"},
    {without_empty_rows, 0, "a mask that leaves every query a key"},
    {with_graded_sizes, AC_Q, "some rows of Q made smaller"},
    {with_graded_sizes, AC_V, "some heads of V made smaller"},
    {with_normal_values, 0, "normal random inputs"},
    {0},
};

static const char *cause_of(const ac_variant *v, const ac_case *c, const ac_verdict *verdict) {
    if (v->make == with_padding && c->merge)
        return "An empty state's O is multiplied by its weight of 0, and not skipped, so a NaN in "
               "it comes through.";
    if (v->make == with_padding)
        return c->pad == AC_PAD_NAN
                   ? "What lies past the end of a sequence is read and given a weight of 0, and is "
                     "not skipped, so a NaN there reaches the outputs."
                   : "What lies past the end of a sequence is read, and a large value there "
                     "changes the outputs, as when it joins the max.";
    if (v->make == without_far_offsets)
        return "Offsets overflow 32 bits, so elements that lie far from a tensor's start are not "
               "found.";
    if (v->make == with_layout)
        return "The kernel does not follow the strides of its tensors.";
    if (v->make == as_first_call)
        return "The kernel keeps something from the call before, and uses it when it no longer "
               "holds.";
    if (v->make == without_empty_rows)
        return ac_verdict_pass_fails(verdict, AC_FORWARD)
                   ? "A query with no keys makes the forward pass give NaN."
                   : "A query with no keys makes the backward pass give NaN, as when its LSE of "
                     "-inf is subtracted from a masked score.";
    return NULL;
}

json_t *ac_variant_account(const ac_variant *v, const ac_inputs *inputs,
                           const ac_verdict *verdict) {
    const char *cause = cause_of(v, &inputs->c, verdict);
    return cause ? json_pack("[{ss so}]", "cause", cause, "detail",
                             json_sprintf("The case passes with %s.", v->change))
                 : NULL;
}

static void lengthen(ac_lengths *lengths, int32_t more) {
    for (int b = 0; b < lengths->count; b++)
        lengths->of[b] += more;
}

bool ac_variant_shape(const ac_case *c, int number, ac_case *other) {
    /* Under a tile, and no multiple of any. */
    enum { MORE = 37 };
    ac_case changed = *c;
    changed.fill = number ? changed.fill : 0;
    if (number <= 1) {
        changed.window.left += c->window.left >= 0 ? MORE : 0;
        changed.window.right +=
            c->window.right > 0 || (number && !c->window.right && !c->causal) ? 6 : 0;
        changed.scale = c->scale == ac_default_scale(c->d) ? c->scale : 0.75 * c->scale;
    }
    if (number >= 2) {
        const int32_t more = number == 2 ? MORE : 4 * 256;
        changed.skv += more;
        lengthen(&changed.kvlens, more);
        changed.sq += c->sq == c->skv ? more : 0;
        lengthen(&changed.qlens, c->sq == c->skv ? more : 0);
    }
    return ac_case_resize(&changed, other);
}
