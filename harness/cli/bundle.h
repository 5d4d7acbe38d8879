/* What ships with the command: its worker, kernels and suites, found from where it is. */
#pragma once

#include "harness/runner.h"

typedef struct {
    const char *name, *description;
} ac_bundled_kernel;

/* Ends with a NULL name. */
extern const ac_bundled_kernel ac_bundled_kernels[];

/* The planted faults, each as the strings below; or NULL. */
enum { AC_FAULT_NAME, AC_FAULT_KIND, AC_FAULT_DESCRIPTION, AC_FAULT_HINT };
GPtrArray *ac_bundle_faults(GError **error);

/* A bundled name or a path, as a path; or NULL. */
char *ac_bundle_find_suite(const char *spec, GError **error);

/* Starts the runner on a bundled name or a path, with key=value options, which may be NULL. */
bool ac_bundle_start(ac_runner *runner, const char *spec, char **options, GError **error);
