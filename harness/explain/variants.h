/* Changes to a failing case that may show its cause: because the kernel then passes, or because it
 * fails in a way that is easier to read. */
#pragma once

#include "harness/diagnose/diagnosis.h"

typedef struct {
    ac_inputs inputs;
    char *change; /* a phrase that follows "with" */
    /* What it shows if the kernel passes, as a sentence; or NULL. */
    char *cause;
    ac_depth depth;
    /* If it has a `d`: inputs that differ from the variant only a little, and must still fail. */
    ac_inputs control;
    bool is_last_resort; /* it is not to be added to an account of a mechanism */
    bool readable;       /* if the kernel fails, that is worth diagnosing */
} ac_variant;

void ac_variant_clear(ac_variant *v);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_variant, ac_variant_clear)

/* Variants count from 0. Each function returns false past its last, and leaves `change` NULL for
 * one that does not apply to the failure. The variant starts as zeros. */
typedef bool ac_variant_maker(ac_variant *v, int number, const ac_inputs *inputs,
                              const ac_verdict *verdict);

/* Other storage; the same problem, stated otherwise; an input that is the same all along one axis;
 * an input that has no effect; and other values or sizes. */
ac_variant_maker ac_variant_of_storage, ac_variant_of_statement, ac_variant_of_index,
    ac_variant_of_neutral, ac_variant_of_values;

/* The same inputs, with zeros for V or for dO, and in the padding. Returns false if that cannot be.
 */
bool ac_variant_of_zeros(ac_inputs *zeros, const ac_inputs *inputs, ac_tensor_id tensor);

/* Other sizes, at which causes that agree on the case may differ. The first changes the most.
 * Returns false if that is no case. */
enum { AC_OTHER_SHAPES = 4 };
bool ac_variant_shape(const ac_case *c, int number, ac_case *other);

/* For the makers. The last says whether `c` is a case, and not the one that failed; and sets it as
 * its id has it. */
void ac_variant_copy(ac_inputs *copy, const ac_inputs *inputs);
void ac_variant_describe(ac_variant *v, const char *change, const char *cause, ac_depth depth);
bool ac_variant_is_another(const ac_case *failing, ac_case *c);
