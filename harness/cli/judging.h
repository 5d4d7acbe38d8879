/* What `run` and `check` share: judging outputs, and reporting each case and then all of them. */
#pragma once

#include "harness/cli/cli.h"
#include "harness/policy/baseline.h"
#include "harness/policy/qualification.h"
#include "harness/session/recording.h"
#include "reports/results.h"

/* Finding the class that a failure meets takes several budgets, too many for a kernel that fails
 * everywhere. The line that reproduces a later failure gives its class. */
enum { AC_CLASSIFIED_FAILURES = 20 };

typedef struct {
    char *out, *known_path;
    gboolean verbose, classify;
    gboolean stream; /* standard output has each case's record, and nothing else */
    ac_cache_options goldens;
    ac_baseline baseline;
    const ac_qualification *qualification; /* if set, `out` becomes a package */

    const volatile sig_atomic_t *interrupted;
    json_t *known;
    ac_results results;
    size_t total;
    int classified_failures;
    ac_exit trouble;
    json_t *errors; /* the messages of that trouble */
} ac_reporter;

void ac_reporter_add_options(ac_reporter *j, GOptionContext *options);
void ac_reporter_clear(ac_reporter *j);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_reporter, ac_reporter_clear)

/* Checks and applies the options. */
bool ac_reporter_prepare(ac_reporter *j, GError **error);

/* Takes over the run's record. */
bool ac_reporter_begin(ac_reporter *j, json_t *run, size_t total, GError **error);

/* Shows what comes next. Fails if the user has interrupted the run. */
bool ac_reporter_next(const ac_reporter *j, const char *name, GError **error);

bool ac_reporter_judge(ac_reporter *j, ac_verdict *verdict, const ac_inputs *inputs,
                       ac_tensors *outputs, GError **error);

/* A case that met an error may still have a record, or NULL. That error is the one that is kept. */
bool ac_reporter_report(ac_reporter *j, json_t *record, GError **error);

/* Prints and clears an error, whose status becomes the run's. */
void ac_reporter_trouble(ac_reporter *j, GError **error);

/* Writes the reports and the summary, and returns the exit status. */
ac_exit ac_reporter_finish(ac_reporter *j);
