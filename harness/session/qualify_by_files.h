/* Qualifies a device that attncheck cannot run on: inputs go out as files, which come back with
 * outputs. `cases` is an array of ac_suite_entry. */
#pragma once

#include "harness/session/reporter.h"

/* Writes the claimed cases and, for a profile with choices, a file that says what is claimed. */
bool ac_by_files_export(const ac_qualification *q, const char *folder, GError **error);

/* For a profile with choices, claims what the folder was exported for: all of it if the user named
 * nothing, and otherwise the part that was named. */
bool ac_by_files_claim(ac_qualification *q, const char *folder, bool any_named, GError **error);

/* In place of a kernel's record: what the folder's device.txt says. NULL if it says nothing. */
json_t *ac_by_files_device(const char *folder, GError **error);

/* For the run's record, the identity of the files. It is NULL if the folder has the file of no
 * case, and so is probably the wrong one. */
json_t *ac_by_files_selection(const char *folder, const GArray *cases, GError **error);

/* Reports each case from its file. */
void ac_by_files_judge(ac_reporter *reporter, const GArray *cases, const char *folder,
                       GError **error);
