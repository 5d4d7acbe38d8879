/* Whether a piece of work would fit in memory, asked before any of it is allocated. */
#pragma once

#include "base/error.h"

/* Fails, with both amounts, if `bytes` is over this process's share: the machine's memory or its
 * container's limit, divided among `sharers`. */
bool ac_memory_fits(double bytes, int sharers, GError **error);
