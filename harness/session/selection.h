/* The cases that a user chooses with --suite, --case, --random, --group, --filter, --exclude and
 * --part. */
#pragma once

#include "cases/suite.h"
#include "harness/exec/runner.h"
#include "reports/record.h"

typedef struct {
    GStrv suites, cases, groups, filters, exclusions;
    char *random, *seed, *part;
    /* Once it is resolved with a part: which, of how many, and a digest of all of their ids. */
    int64_t number, parts;
    ac_digest whole;
} ac_selection;

void ac_selection_clear(ac_selection *selection);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_selection, ac_selection_clear)

bool ac_selection_is_empty(const ac_selection *selection);

/* An array of ac_suite_entry with each case once, or NULL. To select nothing is an error, though a
 * part may be empty. With a runner, random cases are drawn from those that its kernel accepts. */
GArray *ac_selection_resolve(ac_selection *selection, ac_runner *runner, GError **error);

/* For the run's record, by which `merge` knows that it has every part; null without --part. */
json_t *ac_selection_part(const ac_selection *selection);
