/* Puts together the results of a suite that was run in parts. */
#pragma once

#include "harness/session/reporter.h"

/* A new array of each folder's results, which have `cases` records in all. It is NULL if they did
 * not test the same thing, or if a case is in two of them. */
json_t *ac_parts_load(char **folders, size_t *cases, GError **error);

/* Makes trouble of each part that is missing, or that did not finish. */
void ac_parts_note_gaps(ac_reporter *reporter, const json_t *runs, char **folders);

void ac_parts_report(ac_reporter *reporter, const json_t *runs);
