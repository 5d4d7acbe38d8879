/* Suites: YAML files of named groups, each a matrix of keys. docs/cases.md gives the format. */
#pragma once

#include "cases/case.h"

typedef struct {
    ac_case c;
    const char *group; /* interned */
} ac_suite_entry;

/* An array of ac_suite_entry in the file's order, each case once in a group; or NULL.
 * `error` must not be NULL. */
GArray *ac_suite_load(const char *path, GError **error);

/* So that ranks are started once for each count. The sort is stable. */
void ac_suite_sort_by_ranks(GArray *entries);
