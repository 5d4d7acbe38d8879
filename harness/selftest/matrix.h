/* Runs every candidate on every case, and scores our pass rule beside the others. */
#pragma once

#include "harness/selftest/candidate.h"

/* Appends the scores to `report`, and writes matrix.csv in the folder `out` unless that is NULL. */
ac_exit ac_selftest_matrix(GPtrArray *faulty, GPtrArray *correct, const GArray *cases,
                           ac_cache *cache, const char *out, ac_progress *progress, GString *report,
                           GError **error);
