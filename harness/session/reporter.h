/* Collects a run's records. It applies known failures, a baseline or a profile to each, shows it,
 * and at the end writes the reports and decides the exit status. */
#pragma once

#include "base/progress.h"
#include "harness/policy/baseline.h"
#include "harness/policy/qualification.h"
#include "harness/session/recording.h"
#include "reports/results.h"

/* Finding the class that a failure meets takes several budgets, too many for a kernel that fails
 * everywhere. The line that reproduces a later failure gives its class. */
enum { AC_CLASSIFIED_FAILURES = 20 };

typedef struct ac_reporter {
    char *out, *known_path;
    gboolean verbose, classify;
    bool streaming; /* only records are shown, with no progress and no summary */
    ac_cache cache;
    json_t *known; /* the failures that `known_path` lists */
    ac_baseline baseline;
    const ac_qualification *qualification; /* if set, `out` becomes a package */

    /* How it reaches the user.  */
    ac_progress *progress;
    void (*notice)(const char *message);
    void (*show)(const struct ac_reporter *r, json_t *record);
    const volatile sig_atomic_t *interrupted;

    /* The reporter's own. */
    ac_results results;
    size_t total;
    int classified_failures;
    ac_exit trouble;
    json_t *errors; /* the messages of that trouble */
} ac_reporter;

void ac_reporter_clear(ac_reporter *r);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_reporter, ac_reporter_clear)

/* Takes over the run's record. */
bool ac_reporter_begin(ac_reporter *r, json_t *run, size_t total, GError **error);

/* Shows what comes next. Fails if the user has interrupted the run. */
bool ac_reporter_next(const ac_reporter *r, const char *name, GError **error);

/* Judges the outputs, and finds the class that they meet if that is wanted. */
bool ac_reporter_judge(ac_reporter *r, ac_verdict *verdict, const ac_inputs *inputs,
                       ac_tensors *outputs, GError **error);

/* A case that met an error may still have a record, or NULL. That error is the one that is kept. */
bool ac_reporter_report(ac_reporter *r, json_t *record, GError **error);

/* Shows and clears an error, whose status becomes the run's. */
void ac_reporter_trouble(ac_reporter *r, GError **error);

/* Writes the reports, appends their summary, and returns the exit status. */
ac_exit ac_reporter_finish(ac_reporter *r, GString *summary);
