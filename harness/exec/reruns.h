/* Runs a case again: to hold a kernel to its claims of determinism and batch invariance, and to
 * time it. */
#pragma once

#include "harness/exec/runner.h"

/* As ac_runner_execute, after which each claim is tested `reruns` times. */
bool ac_reruns_execute(ac_runner *runner, const ac_inputs *inputs, int reruns,
                       ac_execution *execution, ac_verdict *verdict, GError **error);

/* Runs the case `count` more times for its median times. If any run fails, there are none. */
bool ac_reruns_time(ac_runner *runner, const ac_inputs *inputs, int count, ac_execution *execution,
                    GError **error);
