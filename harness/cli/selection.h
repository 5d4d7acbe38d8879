/* The options that choose cases: --suite, --case, --random, --group, --filter and --exclude. */
#pragma once

#include "cases/suite.h"
#include "harness/runner.h"

typedef struct {
    GStrv suites, cases, groups, filters, exclusions;
    char *random, *seed;
} ac_selection;

void ac_selection_add_options(ac_selection *selection, GOptionContext *options);
void ac_selection_clear(ac_selection *selection);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_selection, ac_selection_clear)

bool ac_selection_is_empty(const ac_selection *selection);

/* An array of ac_suite_entry with each case once, or NULL. To select nothing is an error. With a
 * runner, random cases are drawn from those that its kernel accepts. */
GArray *ac_selection_resolve(const ac_selection *selection, ac_runner *runner, GError **error);
