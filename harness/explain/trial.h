/* Further calls of a kernel, which `explain` makes within a limit on its own time. */
#pragma once

#include "base/progress.h"
#include "harness/exec/runner.h"

typedef struct {
    ac_runner *runner;
    int reruns; /* of a failure that is not one of numerics, and may take a rerun to show */
    /* By g_get_monotonic_time. It moves on by the time that the kernel takes. */
    gint64 deadline;
    ac_progress *progress;
} ac_trials;

static inline bool ac_trials_have_time(const ac_trials *t) {
    return g_get_monotonic_time() < t->deadline;
}

/* Runs the kernel, and sets what ac_runner_execute sets. Clear both results in any event. */
bool ac_trials_run(ac_trials *t, const ac_inputs *inputs, ac_tensors *outputs, ac_verdict *verdict,
                   GError **error);

/* The same, and judges the outputs. Inputs in a corner that the kernel leaves undefined are
 * skipped. */
bool ac_trials_judge(ac_trials *t, const ac_inputs *inputs, ac_tensors *outputs,
                     ac_verdict *verdict, GError **error);
