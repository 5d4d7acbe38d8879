/* One kernel, taken through cases from their inputs to their records. For each case, exec/ runs it
 * and its reruns, judge/ gives the verdict, and the reporter takes the record. */
#pragma once

#include "cases/suite.h"
#include "harness/exec/launch.h"
#include "harness/session/reporter.h"

typedef struct {
    const char *program; /* as the user typed it, for the line that reproduces a case */
    ac_launch launch;
    char *timeout, *keys;
    gint reruns, jobs, timings;
    gboolean keeps_passes;
    ac_reporter reporter;

    ac_runner runner;
    json_t *kernel; /* its record, once it has started */
    int described_ranks;
} ac_session;

void ac_session_clear(ac_session *s);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_session, ac_session_clear)

/* Checks the settings, and starts the kernel. */
bool ac_session_start(ac_session *s, GError **error);

/* A new object of fields for the run's record: what else decides its verdicts. */
json_t *ac_session_conditions(const ac_session *s);

/* Each returns a new record, or NULL. */
json_t *ac_session_case(ac_session *s, const ac_suite_entry *entry, GError **error);
json_t *ac_session_file(ac_session *s, const char *path, GError **error);

/* As ac_session_case, and fills in a verdict that starts as zeros. */
json_t *ac_session_verdict(ac_session *s, const ac_suite_entry *entry, ac_verdict *verdict,
                           GError **error);

/* Runs and reports each ac_suite_entry that has no record yet, `jobs` at a time. */
bool ac_session_all(ac_session *s, const GArray *cases, GError **error);
