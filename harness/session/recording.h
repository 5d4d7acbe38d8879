/* Turns runs, kernels and verdicts into the records that reports are made from. */
#pragma once

#include "golden/capture.h"
#include "harness/exec/runner.h"
#include "reports/record.h"

/* `kernel` may be NULL. */
json_t *ac_recording_run(const char *title, const char *command, json_t *kernel);

json_t *ac_recording_kernel(const ac_runner *runner, const char *spec);

/* `execution` is NULL for outputs that came from a file. */
json_t *ac_recording_case(const ac_inputs *inputs, const ac_verdict *verdict,
                          const ac_execution *execution);

/* Says which file the case came from, and where that is among a model's calls. */
void ac_recording_add_file(json_t *record, const char *path, const ac_capture *capture);

/* Judges a capture as it declares itself, with no cache, and so normalises its outputs. Returns its
 * record, or NULL. */
json_t *ac_recording_judge(ac_capture *capture, GError **error);
