/* Puts into words the largest relative error that a pass would not have shown. */
#pragma once

#include "reports/record.h"

/* A sentence for a case that passed, or "". The caller frees it. */
char *ac_blind_spot_of_case(const json_t *record);

/* A line for all of a run's passes, if it has any. */
void ac_blind_spots_describe(const json_t *records, GString *text);
