/* Whether two cases fail in the same way, as they would for one bug. */
#pragma once

#include "harness/judge/verdict.h"

/* The first output that fails a gate, or AC_NO_TENSOR. */
ac_tensor_id ac_first_wrong(const ac_verdict *verdict);

/* The same cause, in the same pass. For wrong numbers, the first tensor that failed still does, as
 * much or as little finite as it was. */
bool ac_fails_alike(const ac_verdict *original, const ac_verdict *other);
