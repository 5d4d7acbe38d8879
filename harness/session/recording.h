/* Turns runs, kernels and verdicts into the records that reports are made from. */
#pragma once

#include "golden/capture.h"
#include "harness/exec/runner.h"
#include "reports/record.h"

/* The run's record, with no kernel yet; and the time, as records give it. */
json_t *ac_recording_run(const char *title, const char *command);
json_t *ac_recording_time(void);

json_t *ac_recording_kernel(const ac_runner *runner, const char *spec);

/* `execution` is NULL for outputs that came from a file. */
json_t *ac_recording_case(const ac_inputs *inputs, const ac_verdict *verdict,
                          const ac_execution *execution);

/* Says which features the kernel was shown, and which corners the case is in. */
void ac_recording_add_needs(json_t *record, uint64_t features, uint32_t corners);

/* Says which file the case came from, where that is among a model's calls, and what in it was not
 * read. */
void ac_recording_add_file(json_t *record, const char *path, const ac_capture *capture);

/* Of a failure on the user's own tensors: warns if its case suggests that they had other axes. */
void ac_recording_note_axes(json_t *record, const ac_inputs *inputs);

/* Judges a capture as it declares itself, with no cache, and so normalises its outputs. Returns its
 * record, or NULL. */
json_t *ac_recording_judge(ac_capture *capture, ac_watcher watcher, GError **error);
