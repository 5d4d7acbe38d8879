/* Planted faults of sharding: the bundled strategy with one mistake each. */
#pragma once

#include "sharded.h"

typedef struct {
    const char *name, *description;
    /* Words that the ids of the likeliest cases hold; selftest tries those first. */
    const char *hint;
    /* Each stage that is set replaces the strategy's own. */
    sh_stages stages;
} sharding_fault;

/* Ends with a NULL name. */
extern const sharding_fault sharding_faults[];
