/* One kernel on one case, from its inputs to its record. `run`, `shrink` and `qualify` share it. */
#pragma once

#include "cases/suite.h"
#include "harness/cli/judging.h"
#include "harness/cli/launch.h"

typedef struct {
    const ac_cli *cli;
    ac_launch launch;
    char *timeout;
    gint reruns, jobs, timings;
    ac_reporter reporter;

    ac_runner runner;
    json_t *kernel; /* its record, once it has started */
    int described_ranks;
} ac_session;

#define AC_SESSION(command) ((ac_session){.cli = (command), .reruns = 1, .jobs = 1})

/* The options that choose the kernel, and --timeout. */
void ac_session_add_options(ac_session *t, GOptionContext *options);
void ac_session_clear(ac_session *t);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_session, ac_session_clear)

/* Checks those options, and starts the kernel. */
bool ac_session_start(ac_session *t, GError **error);

/* For the run's record: what else decides its verdicts. */
json_t *ac_session_settings(const ac_session *t);

/* Each returns a new record, or NULL. If only keeping the outputs failed, there is both a record
 * and an error. */
json_t *ac_session_case(ac_session *t, const ac_suite_entry *entry, GError **error);
json_t *ac_session_file(ac_session *t, const char *path, GError **error);

/* Runs and reports each ac_suite_entry, `jobs` at a time. */
bool ac_session_all(ac_session *t, const GArray *cases, GError **error);
