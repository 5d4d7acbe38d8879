/* Variants that are the same problem, stored or stated otherwise. */
#include "harness/explain/variants.h"

#include "base/vector.h"

void ac_variant_clear(ac_variant *v) {
    ac_inputs_clear(&v->inputs);
    ac_inputs_clear(&v->control);
    g_free(v->change);
    g_free(v->cause);
}

void ac_variant_copy(ac_inputs *copy, const ac_inputs *inputs) {
    copy->c = inputs->c;
    AC_FOR_TENSORS (tensor, AC_INPUTS)
        if (ac_tensor_present(&inputs->c, tensor))
            copy->tensors.at[tensor] = ac_inputs_copy(inputs, tensor);
}

void ac_variant_describe(ac_variant *v, const char *change, const char *cause, ac_depth depth) {
    v->change = g_strdup(change);
    v->cause = g_strdup(cause);
    v->depth = depth;
    v->readable = true;
}

bool ac_variant_is_another(const ac_case *failing, ac_case *c) {
    g_autofree char *id = ac_case_id(c), *own = ac_case_id(failing);
    return strcmp(id, own) != 0 && ac_case_parse(c, id, NULL);
}

enum { CLEARED, PADDING, FAR, BHSD, BSHD, FIRST_CALL, STORAGES };

bool ac_variant_of_storage(ac_variant *v, int number, const ac_inputs *inputs,
                           const ac_verdict *verdict) {
    ac_case c = inputs->c;
    const char *const strides = "The kernel does not follow the strides of its tensors.";
    const struct {
        bool applies;
        int *key, value;
        const char *change, *cause;
    } table[STORAGES] = {
        [CLEARED] = {ac_verdict_is_nonfinite(verdict), NULL, 0,
                     "outputs that hold zeros before the call",
                     "An output is added to, or is left as it is, without being written first."},
        [PADDING] = {c.pad < AC_PAD_ZERO, &c.pad, AC_PAD_FINITE, "finite padding, pad=finite",
                     c.merge ? "An empty state's O is multiplied by its weight of 0, and not "
                               "skipped, so a NaN in it comes through."
                     : c.pad == AC_PAD_NAN
                         ? "What lies past the end of a sequence is read and given a weight of 0, "
                           "and is not skipped, so a NaN there reaches the outputs."
                         : "What lies past the end of a sequence is read, and a large value there "
                           "changes the outputs, as when it joins the max."},
        [FAR] = {c.layout == AC_LAYOUT_FAR, &c.layout, AC_LAYOUT_SBHD,
                 "the same order of axes at small offsets, layout=sbhd",
                 "Offsets overflow 32 bits, so elements that lie far from a tensor's start are not "
                 "found."},
        [BHSD] = {true, &c.layout, AC_LAYOUT_BHSD, "contiguous tensors, layout=bhsd", strides},
        [BSHD] = {true, &c.layout, AC_LAYOUT_BSHD, "contiguous tensors, layout=bshd", strides},
        [FIRST_CALL] = {true, &c.changed, AC_CHANGED_NONE, "no call before it",
                        "The kernel keeps something from the call before, and uses it when it no "
                        "longer holds."},
    };
    if (number >= STORAGES || !table[number].applies)
        return number < STORAGES;
    if (number != CLEARED)
        *table[number].key = table[number].value;
    if (number != CLEARED && !ac_variant_is_another(&inputs->c, &c))
        return true;
    ac_variant_copy(&v->inputs, inputs);
    v->inputs.c = c;
    v->inputs.c.cleared = number == CLEARED;
    v->inputs.generated = inputs->generated;
    ac_variant_describe(v, table[number].change, table[number].cause, AC_MECHANISM);
    /* A finite error is no easier to read for being stored otherwise. */
    v->readable = number != CLEARED && (ac_verdict_is_nonfinite(verdict) || c.pad != inputs->c.pad);
    return true;
}

static void expand(ac_variant *v, ac_tensor_id tensor, int *key) {
    const ac_shape own = ac_tensor_shape(&v->inputs.c, tensor);
    g_autofree float *x = v->inputs.tensors.at[tensor];
    *key = AC_FULL;
    const ac_shape all = ac_tensor_shape(&v->inputs.c, tensor);
    float *whole = v->inputs.tensors.at[tensor] = ac_floats(ac_shape_count(all));
    for (size_t n = 0; n < ac_shape_count(all); n++) {
        const ac_shape at = ac_shape_index(all, n);
        whole[n] = x[ac_shape_broadcast_row(own, at.n[0], at.n[1], at.n[2]) + at.n[3] % own.n[3]];
    }
}

enum { BOUNDED, UNBOUNDED, FULL_MASK, FULL_BIAS, STATEMENTS };

bool ac_variant_of_statement(ac_variant *v, int number, const ac_inputs *inputs,
                             const ac_verdict *verdict) {
    ac_case c = inputs->c;
    const int64_t far = c.sq + c.skv;
    int64_t *sides[] = {&c.window.left, &c.window.right};
    for (int n = 0; n < 2 && (c.causal || ac_case_has_window(&inputs->c)); n++) {
        if (number == BOUNDED && *sides[n] == AC_UNBOUNDED && !(n && c.causal))
            *sides[n] = far;
        if (number == UNBOUNDED && *sides[n] >= (n || !c.align ? MAX(c.sq, c.skv) : c.skv))
            *sides[n] = AC_UNBOUNDED;
    }
    const int shape = number == FULL_MASK ? c.mask : number == FULL_BIAS ? c.bias : AC_ABSENT;
    const bool expands = shape && shape != AC_FULL && !c.merge &&
                         (double)(c.b * c.hq * c.sq) * (double)c.skv <= 0x1p24;
    if (!expands && !ac_variant_is_another(&inputs->c, &c))
        return number < STATEMENTS;
    ac_variant_copy(&v->inputs, inputs);
    v->inputs.c = c;
    if (expands)
        expand(v, number == FULL_MASK ? AC_MASK : AC_BIAS,
               number == FULL_MASK ? &v->inputs.c.mask : &v->inputs.c.bias);
    const char *const texts[][2] = {
        [BOUNDED] = {"a window bound that is too large to hide any key, in place of -1",
                     "The kernel goes wrong on a mask that has an open side, as when the -1 that "
                     "stands for that is taken for a real bound."},
        [UNBOUNDED] = {"-1 in place of a window bound that hides no key",
                       "A window that is longer than the sequence is mishandled."},
        [FULL_MASK] = {"the same mask, copied out to its full shape",
                       "A mask that is broadcast is read at the wrong place."},
        [FULL_BIAS] = {"the same bias, copied out to its full shape",
                       ac_verdict_pass_fails(verdict, AC_FORWARD) || verdict->measures[AC_DQ].failed
                           ? "A bias that is broadcast is read at the wrong place."
                           : "The gradient of a bias that is broadcast is not summed rightly over "
                             "the axes that it lacks."},
    };
    ac_variant_describe(v, texts[number][0], texts[number][1], AC_PATTERN);
    /* A window may also take the kernel to other code, which merely lacks the bug. */
    v->is_last_resort = !expands;
    v->readable = false;
    return true;
}
