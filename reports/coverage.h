/* How much a run's passes mean: what its cases covered, what the kernel declares that they never
 * met, and which failures are in corners that many kernels leave undefined. */
#pragma once

#include "reports/record.h"

/* The `coverage` of a run's summary, as a new object. docs/files.md describes it. */
json_t *ac_coverage_of(const json_t *results);

/* Each appends whole lines, if it has anything to say. */
void ac_coverage_describe(const json_t *results, GString *text);
void ac_coverage_describe_corners(const json_t *results, GString *text);
