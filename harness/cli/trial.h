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
    ac_judging judging;

    ac_runner runner;
    json_t *kernel; /* its record, once it has started */
    int described_ranks;
} ac_trial;

#define AC_TRIAL(command) ((ac_trial){.cli = (command), .reruns = 1, .jobs = 1})

/* The options that choose the kernel, and --timeout. */
void ac_trial_add_options(ac_trial *t, GOptionContext *options);
void ac_trial_clear(ac_trial *t);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_trial, ac_trial_clear)

/* Checks those options, and starts the kernel. */
bool ac_trial_start(ac_trial *t, GError **error);

/* For the run's record: what else decides its verdicts. */
json_t *ac_trial_settings(const ac_trial *t);

/* Each returns a new record, or NULL. If only keeping the outputs failed, there is both a record
 * and an error. */
json_t *ac_trial_case(ac_trial *t, const ac_suite_entry *entry, GError **error);
json_t *ac_trial_file(ac_trial *t, const char *path, GError **error);

/* Runs and reports each ac_suite_entry, `jobs` at a time. */
bool ac_trial_all(ac_trial *t, const GArray *cases, GError **error);
