/* Searches for a small case that fails as a given one does. */
#pragma once

#include "harness/session/session.h"

/* Runs in a judge. After each step it tells the listener the record of the `smallest` such case,
 * and how many it has `tried`, so that Ctrl-C loses nothing. If the case does not fail, there is
 * only an error. */
void ac_shrink(ac_session *session, const ac_case *c, GError **error);
