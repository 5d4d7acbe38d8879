#include "harness/explain/trial.h"

#include "harness/exec/reruns.h"
#include "harness/judge/corners.h"

bool ac_trials_run(ac_trials *t, const ac_inputs *inputs, ac_tensors *outputs, ac_verdict *verdict,
                   GError **error) {
    const gint64 start = g_get_monotonic_time();
    ac_execution execution = {0};
    const bool ok = ac_reruns_execute(t->runner, inputs, t->reruns, &execution, verdict, error);
    *outputs = execution.outputs;
    t->deadline += g_get_monotonic_time() - start;
    return ok;
}

bool ac_trials_judge(ac_trials *t, const ac_inputs *inputs, ac_tensors *outputs,
                     ac_verdict *verdict, GError **error) {
    ac_runner_leave_out(t->runner, &inputs->c, ac_corners_of(inputs), verdict);
    return verdict->status || (ac_trials_run(t, inputs, outputs, verdict, error) &&
                               (!outputs->at[AC_O] ||
                                ac_verdict_judge(verdict, &(ac_cache){0}, inputs, outputs, error)));
}
