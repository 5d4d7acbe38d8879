/* Gathers a run's records. Each goes to results.jsonl as it comes, so that a run that is killed
 * loses nothing, and the reports are made from them at the end. */
#pragma once

#include "base/error.h"
#include "reports/record.h"

#include <stdio.h>

typedef struct {
    json_t *all;        /* what results.json holds */
    const char *folder; /* NULL writes no files */
    FILE *log;
} ac_results;

/* Takes over `run`, the first record. Clear the results whether or not this succeeds. */
bool ac_results_begin(ac_results *results, json_t *run, const char *folder, GError **error);
bool ac_results_add(ac_results *results, json_t *record, GError **error);
bool ac_results_finish(ac_results *results, bool complete, GError **error);
void ac_results_clear(ac_results *results);

/* What a folder's results.json holds, as a new object; or NULL. Of a run that was killed, it is
 * made from results.jsonl, and is not complete. */
json_t *ac_results_load(const char *folder, GError **error);
