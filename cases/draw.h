/* Random cases, which may combine any features. */
#pragma once

#include "cases/case.h"

/* Case number `index` of the series that `seed` names, with lengths up to `longest` and dims up to
 * `widest`. Returns false if that draw is not a valid case. */
bool ac_case_draw(ac_case *c, uint32_t seed, int64_t index, int longest, int widest);
