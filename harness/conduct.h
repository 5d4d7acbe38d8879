/* Holds a kernel to what it claims of its own bits: determinism, and batch invariance. */
#pragma once

#include "harness/runner.h"

/* As ac_runner_execute, after which each claim is tested `reruns` times. */
bool ac_conduct_execute(ac_runner *runner, const ac_inputs *inputs, int reruns,
                        ac_execution *execution, ac_verdict *verdict, GError **error);
