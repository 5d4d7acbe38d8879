/* Which keys make a problem together. */
#pragma once

#include "cases/case.h"

/* Settles what one key implies for another, then checks the case. `keys` are the ones given. */
bool ac_rules_apply(ac_case *c, const ac_keys *keys, GError **error);
