/* Errors are GErrors whose code is the exit status that they lead to. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    AC_EXIT_PASSED = 0,
    AC_EXIT_FAILED = 1,   /* the kernel failed, crashed or hung */
    AC_EXIT_USAGE = 2,    /* bad usage or a bad input file */
    AC_EXIT_UNTESTED = 3, /* nothing could be tested */
    AC_EXIT_INTERNAL = 4, /* attncheck's own fault */
    AC_EXIT_INTERRUPTED = 130,
} ac_exit;

/* Sets the error and returns false, for `return ac_fail(...)`. */
bool ac_fail(GError **error, ac_exit code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Puts the place where an error arose in front of its message, and returns false. */
bool ac_fail_in(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The status for any GError. Those of GLib itself come from the user's files and options. */
ac_exit ac_error_status(const GError *error);
