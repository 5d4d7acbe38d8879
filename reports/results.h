/* Gathers a run's records. Each goes to results.jsonl as it comes, so that a run that is killed
 * loses nothing, and the reports are made from them at the end. */
#pragma once

#include "base/error.h"
#include "reports/record.h"

#include <stdio.h>

typedef struct {
    json_t *all;        /* what results.json holds */
    const char *folder; /* NULL writes no files */
    FILE *log;          /* locked, so that two runs cannot share a folder */
    long kept;          /* how many bytes of an earlier run's log this one carries on from */
} ac_results;

/* Locks the folder if it has results already, and changes nothing. Clear the results whether or not
 * this succeeds. */
bool ac_results_open(ac_results *results, const char *folder, GError **error);

/* Reads those results, so as to carry on from them. `*earlier` becomes their run's record with its
 * `cases`, or stays NULL if they have no case. */
bool ac_results_resume(ac_results *results, json_t **earlier, GError **error);

/* Whether the folder has the reports of a run, and not only its log. */
bool ac_results_are_reported(const ac_results *results);

/* Replaces the folder's results. `run` is the first record, or what ac_results_resume gave. */
bool ac_results_begin(ac_results *results, json_t *run, GError **error);
bool ac_results_add(ac_results *results, json_t *record, GError **error);
bool ac_results_finish(ac_results *results, bool complete, GError **error);
void ac_results_clear(ac_results *results);

/* Whether results, given as ac_results_load takes them, lie in the folder, which may be NULL. */
bool ac_results_are_in(const char *results, const char *folder);

/* What a folder's results.json holds, as a new object; or NULL. Of a run that was killed, it is
 * made from results.jsonl, and is not complete. */
json_t *ac_results_load(const char *folder, GError **error);
