/* Earlier results, which a case fails by falling behind. */
#pragma once

#include "base/error.h"
#include "reports/record.h"

typedef struct {
    char *folder; /* NULL for no baseline */
    gboolean bits;
    json_t *results, *index;
} ac_baseline;

/* `out` is where the new results will go, or NULL. */
bool ac_baseline_load(ac_baseline *b, const char *out, GError **error);
void ac_baseline_clear(ac_baseline *b);

/* Whether the record's case had passed. */
bool ac_baseline_covers(const ac_baseline *b, const json_t *record);

/* Fails the record if it has regressed. */
void ac_baseline_apply(const ac_baseline *b, json_t *record);
