/* Loads a kernel's shared library, and opens it with the user's options. */
#pragma once

#include "harness/wire.h"

/* `options` are key=value, NULL-terminated, and are split in place. `hello` says how it went. */
void ac_plugin_open(ac_kernel *kernel, const char *path, char **options, ac_wire_hello *hello);

/* Copies a kernel's string, which may be NULL, into a message's field. */
void ac_plugin_text(char *field, const char *text);
