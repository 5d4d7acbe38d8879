/* Gets a kernel's table, and opens it with the user's options. */
#pragma once

#include "harness/worker/limits.h"
#include "harness/worker/mirror.h"
#include "harness/worker/wire.h"

/* Fills in a table that is all zero, or says why it cannot. */
typedef const char *ac_loader(ac_kernel *kernel, const char *source);

/* The loader for the path of a shared library. */
ac_loader ac_plugin_load;

/* The state of what the worker puts round a kernel. */
typedef struct {
    ac_mirror mirror;
    ac_limited limited;
} ac_wrappers;

/* `options` are key=value, NULL-terminated, and are split in place. They may go on with `--`, the
 * path of a sharded strategy to wrap the kernel in, and its options. `hello` says how it went. */
void ac_plugin_open(ac_kernel *kernel, ac_wrappers *wrappers, ac_loader *load, const char *source,
                    char **options, ac_wire_hello *hello);

/* Copies a kernel's string, which may be NULL, into a message's field. */
void ac_plugin_text(char *field, const char *text);
