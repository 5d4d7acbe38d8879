/* Plants the faults in a kernel that has another kernel's domain and declarations, to show which of
 * them the cases that are fitted to that kernel would catch. */
#pragma once

#include "harness/selftest/candidate.h"

typedef struct {
    ac_runner *model; /* the kernel whose domain it is */
    ac_cache *cache;
    ac_progress *progress;
    /* Both are of ac_suite_entry. The others catch nothing. They are for finding the faults that
     * can act in the domain, but that the cases never give the chance. */
    const GArray *cases, *others;
} ac_likeness;

/* `faults` are candidates that have not started. Appends a line for each that can act, and the
 * totals. */
ac_exit ac_like_examine(const ac_likeness *like, GPtrArray *faults, GString *report,
                        GError **error);
