/* Turns runs, kernels and verdicts into the records that reports are made from. */
#pragma once

#include "harness/runner.h"
#include "reports/record.h"

/* `kernel` may be NULL. */
json_t *ac_recording_run(const char *title, const char *command, json_t *kernel);

json_t *ac_recording_kernel(const ac_runner *runner, const char *spec);

/* `execution` is NULL for outputs that came from a file. */
json_t *ac_recording_case(const ac_inputs *inputs, const ac_verdict *verdict,
                          const ac_execution *execution);
