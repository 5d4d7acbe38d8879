/* Takes from a failing case what its failure does not need, in few calls and the costliest first.
 */
#pragma once

#include "harness/explain/neighbours.h"

/* Moves `n->at` to a case that is cheap to vary. Returns the simplest failing case that has the
 * lengths and the head sizes that `n->at` began with. */
ac_case ac_reduce(ac_neighbours *n);
