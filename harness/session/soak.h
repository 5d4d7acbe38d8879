/* Runs random cases that are fitted to the kernel, one after another, for a given time. */
#pragma once

#include "harness/session/selection.h"
#include "harness/session/session.h"

/* From a number of seconds, which may end in s, or one that ends in m or h. */
bool ac_soak_parse(const char *text, double *seconds, GError **error);

/* By the selection's `soak` and `seed`. */
bool ac_soak(ac_session *s, ac_selection *selection, GError **error);
