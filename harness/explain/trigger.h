/* What it takes to make a kernel fail, found by varying a failing case in one respect at a time. */
#pragma once

#include "harness/explain/trial.h"

typedef struct {
    char *sentence; /* one or more; NULL if no other case showed anything */
    /* Lines: the case that was varied, a case that passes for each clause of the sentence, and what
     * made no difference. */
    GPtrArray *evidence;
    /* The case without the features, heads and sequences that its failure does not need. It has
     * the same lengths and head sizes, and it was seen to fail. */
    ac_case simplest;
    bool needs_values; /* the inputs are a file's, and generated ones do not fail */
    bool cut_short;    /* by the limit on time or calls, so there may be more conditions */
} ac_trigger;

/* The verdict is a failure on those inputs. A hang is not searched. Clear the trigger in any event.
 */
bool ac_trigger_find(ac_trials *trials, const ac_inputs *inputs, const ac_verdict *verdict,
                     ac_trigger *trigger, GError **error);

void ac_trigger_clear(ac_trigger *trigger);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_trigger, ac_trigger_clear)
