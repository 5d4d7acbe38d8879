/* Goldens made on demand, and kept in a folder of bounded size.
 *
 * An entry's name is a hash of the case, its inputs, the declared accuracy and the source code of
 * the reference and budget, so a stale one is never found. A cache in trouble costs only time. */
#pragma once

#include "golden/golden.h"

typedef struct {
    const char *folder; /* NULL keeps nothing */
    int64_t max_bytes;
    void (*notice)(
        const char *message); /* of a damaged entry, or a folder that cannot be written */
    ac_watcher watcher;       /* of each golden that is being made */

    /* The cache's own; start them at zero. */
    int64_t room; /* bytes that can be added before the folder must be measured again */
    bool unwritable;
} ac_cache;

/* Clear the golden whether or not this succeeds. Users' own inputs are never kept, nor are sampled
 * cases. `without_reruns` is as in ac_truth_request. */
bool ac_cache_get(ac_cache *cache, const ac_inputs *inputs, const ac_accuracy *accuracy,
                  bool without_reruns, ac_golden *golden, GError **error);
