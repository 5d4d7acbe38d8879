/* What a list of case records comes to. */
#pragma once

#include "reports/record.h"

/* A new object: the counts, and tallies of skips, declarations and what was not judged. */
json_t *ac_summary_of(const json_t *records);

size_t ac_summary_count(const json_t *summary, const char *status);

/* What the run is called, which says if it was emulated. The caller frees it. */
char *ac_summary_title(const json_t *results);

/* Its lines, the last of which is `N passed, N failed, N skipped`. */
void ac_summary_describe(const json_t *results, GString *text);
