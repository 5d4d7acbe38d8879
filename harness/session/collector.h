/* The listener's side of a run. It applies known failures, a baseline or a profile to each record
 * that the judge sends, shows it, and at the end writes the reports and decides the exit status. */
#pragma once

#include "harness/session/reporter.h"
#include "reports/results.h"

typedef struct {
    ac_reporter *reporter;
    json_t *run;     /* this run's record */
    json_t *earlier; /* that of the run which it resumes, with its cases; or NULL */
    ac_results results;
    ac_step step; /* the case that is being judged */
    ac_exit trouble;
    json_t *errors;  /* the messages of that trouble */
    json_t *repeats; /* by reason, how many cases failed a claim after the one that was shown */
} ac_collector;

/* Before the command splits: takes over the run's record, and reads what is to be resumed. Clear
 * the collector whether or not this succeeds. */
bool ac_collector_open(ac_collector *c, ac_reporter *reporter, json_t *run, GError **error);
void ac_collector_clear(ac_collector *c);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_collector, ac_collector_clear)

/* Hears the judge out, writes the reports, appends their summary and returns the exit status. An
 * error means that the command was refused. */
ac_exit ac_collector_run(ac_collector *c, GString *summary, GError **error);
