/* The verdict on one case: a kernel's outputs against the golden for its declared accuracy. */
#pragma once

#include "golden/cache.h"
#include "harness/judge/cause.h"
#include "harness/judge/gates.h"

typedef struct {
    ac_status status;
    /* Unless it passed: why, and a sentence for the user. */
    ac_cause cause;
    char *reason;
    ac_cause other_failure; /* any cause of failure but `numerics`, which hides it */
    bool in_backward;       /* the forward pass had finished when it misbehaved */

    ac_accuracy accuracy;
    int harness_partials; /* those of the backward pass that are not the kernel's */
    ac_lse_style lse;
    bool sample; /* only some rows are to be judged; see ac_sampling_init */

    int64_t rows; /* how many were, of each head; or 0 for all */
    bool judged[AC_TENSOR_COUNT];
    bool unsampled[AC_TENSOR_COUNT]; /* it was given, but those rows cannot judge it */
    ac_measure measures[AC_TENSOR_COUNT];
    ac_digest digests[AC_TENSOR_COUNT];
    /* The tightest class that each pass met, "none" if it met none, or NULL if that was not tried.
     */
    const char *tightest[AC_PASS_COUNT];
    json_t *diagnosis; /* as a record has it; or NULL */
} ac_verdict;

/* Ends a case without judging it, or before all of it is judged. */
void ac_verdict_set(ac_verdict *verdict, ac_cause cause, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Passes the outputs through ac_normalise_outputs, which changes them, and judges those that are
 * there by verdict->accuracy. If they include `keep`, that is the dropout mask. An error is
 * attncheck's own. */
bool ac_verdict_judge(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                      ac_tensors *outputs, GError **error);

/* Whether some output of the pass fails a gate; and whether any fails for not being finite. */
bool ac_verdict_pass_fails(const ac_verdict *verdict, ac_pass pass);
bool ac_verdict_is_nonfinite(const ac_verdict *verdict);

void ac_verdict_clear(ac_verdict *verdict);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_verdict, ac_verdict_clear)
