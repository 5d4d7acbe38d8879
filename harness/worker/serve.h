/* A worker's whole life. attncheck-worker calls it for a plugin, and Python for a function. */
#pragma once

#include "harness/worker/plugin.h"

/* Takes over standard input and output, loads and opens the kernel, and runs problems until the
 * judge hangs up. Returns the exit status. Once the kernel is open, `modules` has a line for each
 * file of interpreted code that it has loaded. */
__attribute__((visibility("default"))) int ac_worker_serve(ac_loader *load, const char *source,
                                                           char **options, const char *modules);
