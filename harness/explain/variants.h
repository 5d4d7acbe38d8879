/* Changes to a failing case that may show its cause: because the kernel then passes, or because it
 * fails in a way that is easier to read. */
#pragma once

#include "harness/judge/verdict.h"

/* The same shape, with other values or storage. */
typedef struct ac_variant {
    /* Makes the inputs; or returns false if it does not apply to this failure. */
    bool (*make)(const struct ac_variant *v, const ac_inputs *inputs, const ac_verdict *verdict,
                 ac_inputs *made);
    int value;
    const char *change; /* a phrase that follows "with" */
} ac_variant;

/* It ends with a NULL `make`. */
extern const ac_variant ac_variants[];

/* What it shows that the kernel passes a variant: new accounts, as in diagnosis.h; or NULL. */
json_t *ac_variant_account(const ac_variant *v, const ac_inputs *inputs, const ac_verdict *verdict);

/* Other sizes, at which causes that agree on the case may differ. Returns false if that is no case.
 */
enum { AC_OTHER_SHAPES = 4 };
bool ac_variant_shape(const ac_case *c, int number, ac_case *other);
