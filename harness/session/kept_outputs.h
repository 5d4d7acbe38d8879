/* The outputs that `run --out` keeps as captures: those of numerical failures in failures/, and
 * with --keep-passes those of passes in passes/. */
#pragma once

#include "harness/judge/verdict.h"
#include "reports/record.h"

/* Gives the record the file's path; or, if the file cannot be written, a note of why. */
void ac_kept_outputs_write(const char *out, const ac_inputs *inputs, const ac_tensors *outputs,
                           const ac_verdict *verdict, json_t *record);

/* Removes what a judge that was killed had half written. `out` may be NULL. */
void ac_kept_outputs_tidy(const char *out);
