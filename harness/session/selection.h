/* The cases that a user chooses with --suite, --case, --random, --group, --filter, --exclude and
 * --part. */
#pragma once

#include "harness/fit/suites.h"
#include "reports/record.h"

typedef struct {
    GStrv suites, cases, groups, filters, exclusions;
    char *random, *seed, *part;
    char *soak; /* for how long `run` goes on with random fitted cases */
    /* Results whose cases stand in for a suite, or NULL. They are borrowed. */
    const json_t *earlier;
    ac_domain domain; /* of the kernel, once something has been fitted to it */
    bool fitted;      /* once it is resolved: it has all of auto or auto-full, or a --part */
    /* Once it is resolved with a part: which, of how many, and a digest of all of their ids. */
    int64_t number, parts;
    ac_digest whole;
} ac_selection;

void ac_selection_clear(ac_selection *selection);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_selection, ac_selection_clear)

bool ac_selection_is_empty(const ac_selection *selection);

/* Unless it names a suite, a case or a random series: takes the cases of these results, or if they
 * are NULL, the suite `auto`. */
void ac_selection_default(ac_selection *selection, const json_t *earlier);

/* Whether it can be resolved only with a runner. */
bool ac_selection_needs_kernel(const ac_selection *selection);

/* The kernel's domain, which is learnt the first time; or NULL. */
ac_domain *ac_selection_domain(ac_selection *selection, ac_runner *runner, GError **error);

bool ac_selection_seed(const ac_selection *selection, uint32_t *seed, GError **error);

/* An array of ac_suite_entry with each case once, or NULL. To select nothing is an error, though a
 * part may be empty. With a runner, random cases are drawn from those that its kernel accepts. */
GArray *ac_selection_resolve(ac_selection *selection, ac_runner *runner, GError **error);

/* For the run's record, by which `merge` knows that it has every part; null without --part. */
json_t *ac_selection_part(const ac_selection *selection);
