/* Searches for a small case that fails as a given one does. */
#pragma once

#include "harness/session/session.h"

/* Returns the record of the smallest such case, and sets how many were run. An error that ends the
 * search early, such as Ctrl-C, comes with the smallest so far. If the case does not fail, there is
 * only an error. */
json_t *ac_shrink(ac_session *session, const ac_case *c, unsigned *runs, GError **error);
