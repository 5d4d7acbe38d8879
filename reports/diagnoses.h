/* A run's failures, grouped by their diagnoses, so that one bug makes one group. */
#pragma once

#include "reports/record.h"

/* Sets the summary's `diagnoses` and `undiagnosed`, which docs/files.md describes. */
void ac_diagnoses_summarise(const json_t *records, json_t *summary);

/* Lines for the largest groups, or none if no failure has a diagnosis. */
void ac_diagnoses_describe(const json_t *summary, GString *text);
