/* What a kernel's own description shows that it lacks for its claims, before any case has run. */
#pragma once

#include "harness/session/session.h"

/* Gives a notice for each lack, and marks the cases that it fails as foretold. */
void ac_lacks_foretell(ac_session *s, const GArray *cases);
