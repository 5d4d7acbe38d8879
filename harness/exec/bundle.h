/* What ships with the command: its workers, kernels and suites, found from where it is. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *name, *description;
    const char *adapter;  /* file.py:name in the Python package; NULL for a plugin */
    const char *needs;    /* to be built, if it may not have been */
    const char *compiler; /* with which a user can build it from an installation's source */
} ac_bundled_kernel;

/* Ends with a NULL name. */
extern const ac_bundled_kernel ac_bundled_kernels[];

/* The path of a bundled file, whose name is the three parts joined. */
char *ac_bundle_path(const char *folder, const char *name, const char *extension);

/* The path of a module of the Python package. */
char *ac_bundle_script(const char *name);

/* How a fault's name begins if it is in the sharded strategy, and not in the cpu kernel. */
#define AC_SHARDING_FAULT "fault:shard-"

/* The planted faults, each as the strings below; or NULL. */
enum { AC_FAULT_NAME, AC_FAULT_KIND, AC_FAULT_DESCRIPTION, AC_FAULT_HINT, AC_FAULT_NEEDS };
GPtrArray *ac_bundle_faults(GError **error);

/* Their names, with a comma and a space between them. */
char *ac_bundle_suites(void);
char *ac_bundle_profiles(void);

/* Each gives a bundled name or a path as a path, or NULL. A Python kernel's ends in :name. */
char *ac_bundle_find_suite(const char *spec, GError **error);
char *ac_bundle_find_kernel(const char *spec, GError **error);

/* Whether it is package.module:name, which ac_bundle_find_kernel leaves for Python to find. */
bool ac_bundle_is_module(const char *spec);

/* Only a bundled one will do. A name with no version means version 1. */
char *ac_bundle_find_profile(const char *name, GError **error);
