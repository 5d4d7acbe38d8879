/* What a list of case records comes to. */
#pragma once

#include "reports/record.h"

/* A new object: the counts, and tallies of skips, declarations and what was not judged. */
json_t *ac_summary_of(const json_t *records);

size_t ac_summary_count(const json_t *summary, const char *status);

/* Whether any case passed, or failed as was known. */
bool ac_summary_tested(const json_t *summary);

/* What the run is called, which says if it was emulated. The caller frees it. */
char *ac_summary_title(const json_t *results);

/* One of "passed", "failed", "incomplete" and "nothing tested". */
const char *ac_summary_verdict(const json_t *results);

/* New strings: `N passed, N failed, N skipped`; and a sentence on the classes that the passes met.
 */
char *ac_summary_counts(const json_t *summary);
char *ac_summary_classes(const json_t *results);

/* Lines for the command, the machine and the kernel. */
void ac_summary_describe_origin(const json_t *results, GString *text);

/* Its lines, the last of which is `N passed, N failed, N skipped`. */
void ac_summary_describe(const json_t *results, GString *text);
