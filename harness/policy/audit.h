/* Holds the results of a finished qualification to the published profile that they name. */
#pragma once

#include "base/error.h"
#include "reports/record.h"

/* Adds a sentence to `problems` for each way in which they fall short. Fails if they are not the
 * results of a qualification, or if this release lacks their profile. */
bool ac_audit_results(const json_t *results, GPtrArray *problems, GError **error);
