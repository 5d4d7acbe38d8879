/* Known failures: a file that lists the cases on which a kernel is expected to fail, how, and why.
 * docs/commands.md describes it. */
#pragma once

#include "base/error.h"
#include "reports/record.h"

/* An object with a member for each case and file, or NULL. */
json_t *ac_known_load(const char *path, GError **error);

/* If the record's case is listed, turns the listed failure into a skip, and anything else into a
 * failure. */
void ac_known_apply(const json_t *known, json_t *record);
