/* Runs random cases that are fitted to the kernel, one after another, for a given time. */
#pragma once

#include "harness/session/selection.h"
#include "harness/session/session.h"

typedef struct {
    double seconds;
    uint32_t seed;
} ac_soak;

/* From the selection's `seed` and `soak`. The time is a number of seconds, which may end in s, or
 * one that ends in m or h. */
bool ac_soak_parse(ac_soak *soak, const ac_selection *selection, GError **error);

bool ac_soak_run(ac_soak soak, ac_session *s, ac_selection *selection, GError **error);
