/* For `explain`: runs each planted fault on a failure's inputs, and finds those that err as it
 * does. */
#pragma once

#include "base/progress.h"
#include "harness/explain/evidence.h"

/* Adds a finding for each fault that reproduces the outputs, the nearest first; and to `similar`,
 * one for each loss of precision that only resembles them. None is run if the case is too large. */
bool ac_explain_by_faults(const ac_evidence *e, GPtrArray *similar, ac_progress *progress,
                          GError **error);
