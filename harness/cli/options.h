/* The groups of options that several commands take. */
#pragma once

#include "harness/cli/cli.h"
#include "harness/session/declaration.h"
#include "harness/session/selection.h"
#include "harness/session/session.h"

/* The settings are --opt, --undefined, --python and those for ranks. The options add --kernel. */
void ac_launch_add_settings(ac_launch *launch, GOptionContext *options);
void ac_launch_add_options(ac_launch *launch, GOptionContext *options);

/* Those, and --timeout. */
void ac_session_add_options(ac_session *s, GOptionContext *options);

void ac_selection_add_options(ac_selection *s, GOptionContext *options);
void ac_declaration_add_options(ac_declaration *d, GOptionContext *options);

/* --cache, --cache-size and --no-cache. */
typedef struct {
    char *folder, *size;
    gboolean off;
    ac_cache cache;
} ac_cache_options;

void ac_cache_options_add(ac_cache_options *o, GOptionContext *options);
bool ac_cache_options_apply(ac_cache_options *o, GError **error);
void ac_cache_options_clear(ac_cache_options *o);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_cache_options, ac_cache_options_clear)

#define AC_PYTHON_OPTION(python)                  \
    AC_OPTION("python", FILENAME, python, "PATH", \
              "The interpreter for a Python kernel ($ATTNCHECK_PYTHON, or python3)")

/* For `run` and `qualify`. */
#define AC_KEYS_OPTION(keys)                  \
    AC_OPTION("keys", FILENAME, keys, "KEYS", \
              "Case keys that a .safetensors, .npz or .pt file lacks, such as causal=1,axes=bshd")
#define AC_RESUME_OPTION(reporter) \
    AC_OPTION("resume", NONE, &(reporter)->resume, NULL, "Carry on from the results in --out")

/* For `run` and `merge`. */
#define AC_WARNING_OPTION(reporter)                                        \
    AC_OPTION("fail-on-warning", NONE, &(reporter)->fail_on_warning, NULL, \
              "Exit 1 if something that the kernel declares went untested")

/* --out, --known-failures and the like, with the cache's. `goldens` must outlast the reporter's
 * run. */
void ac_reporter_add_options(ac_reporter *r, ac_cache_options *goldens, GOptionContext *options);
bool ac_reporter_apply_options(ac_reporter *r, ac_cache_options *goldens, GError **error);
