/* Reads a kernel's own P against the right one. */
#pragma once

#include "harness/diagnose/search.h"

/* `weights` is P after dropout, in the search's pass, with a row of skv for each row of the scene's
 * O. Adds the accounts that hold on the scene's own inputs. If none does, it may return a new
 * sentence on what the weights do show. */
char *ac_read_weights(ac_search *s, const float *weights);

/* How many times a kernel counts each key for each query, where the right number is 0 or 1. */
typedef struct {
    const ac_scene *scene;
    const uint8_t *times;
    const uint8_t *states; /* of ac_key_state */
} ac_counts;

typedef enum {
    AC_KEY_KEPT,
    AC_KEY_BEFORE,
    AC_KEY_AFTER,
    AC_KEY_HIDDEN,
    AC_KEY_ABSENT
} ac_key_state;

/* Says how those differ from the right numbers, in texts for ac_search_try. Returns false if they
 * do not. */
bool ac_counts_describe(const ac_counts *counts, char **cause, char **detail);
