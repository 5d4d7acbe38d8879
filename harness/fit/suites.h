/* The suites that are fitted to what a kernel takes: auto, auto-full and auto-few. */
#pragma once

#include "cases/suite.h"
#include "harness/fit/domain.h"

/* NULL-terminated. */
extern const char *const ac_fitted_suite_names[];

/* A new array of ac_suite_entry, for one of those names; or NULL, if it would have no case. */
GArray *ac_fitted_suite(ac_domain *domain, const char *name, GError **error);

/* Case number `index` of a series of random ones. Returns false if that draw has none. */
bool ac_fitted_draw(ac_domain *domain, uint32_t seed, int64_t index, ac_case *c);
