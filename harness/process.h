/* A worker process as the judge sees it: a byte stream with a deadline. */
#pragma once

#include "base/error.h"

#include <signal.h>

/* How an exchange ended. After any but the first, the process is gone, with all that it started. */
typedef enum { AC_IO_OK, AC_IO_DIED, AC_IO_TIMED_OUT, AC_IO_INTERRUPTED } ac_io;

typedef struct {
    GPid pid; /* 0 if there is none */
    int socket;
    gint64 deadline;
    const volatile sig_atomic_t *interrupted; /* optional */
    char ending[96];                          /* after AC_IO_DIED: how it died */
} ac_process;

bool ac_process_start(ac_process *p, char **argv, GError **error);

/* Sets the deadline for the exchanges that follow. */
void ac_process_allow(ac_process *p, double seconds);

ac_io ac_process_send(ac_process *p, const void *data, size_t bytes);
ac_io ac_process_receive(ac_process *p, void *data, size_t bytes);

/* Lets it finish for up to `seconds`, then kills it and its process group. */
void ac_process_stop(ac_process *p, double seconds);
