/* A group of workers as the judge sees it: a byte stream to each, and a deadline. It is one process
 * that the judge started, or the ranks that a launcher started for it. */
#pragma once

#include "base/error.h"

/* How an exchange ended. After any but the first, the group is gone, with all that it started. */
typedef enum { AC_IO_OK, AC_IO_DIED, AC_IO_TIMED_OUT } ac_io;

typedef struct {
    GPid pid;  /* of the worker or the launcher; 0 if there is none */
    int count; /* of workers */
    /* A stream for each worker. Under a launcher, each also has a line to its supervisor, which
     * says how the worker ended, and kills it when the judge hangs up. */
    int *streams, *supervisors;
    /* Without a launcher, the reaper kills the worker's group once the lifeline closes. */
    GPid reaper;
    int lifeline;
    gint64 deadline;
    /* Workers that are busy, as a compiler is, get up to `patience` seconds past each deadline.
     * `overtime` is how much of that they have had, and `used` their processor time when last seen.
     */
    double patience, overtime, used;
    /* After AC_IO_DIED: which worker, and how. */
    int culprit;
    char ending[96];
} ac_process;

/* Starts one worker. */
bool ac_process_start(ac_process *p, char **argv, GError **error);

/* Starts a launcher, whose ranks are not yet connected. `environment` may be NULL. */
bool ac_process_launch(ac_process *p, char **argv, char **environment, int count, GError **error);

/* Sets the deadline for the exchanges that follow. */
void ac_process_allow(ac_process *p, double seconds);

ac_io ac_process_send(ac_process *p, int worker, const void *data, size_t bytes);
ac_io ac_process_receive(ac_process *p, int worker, void *data, size_t bytes);

/* Waits until one of these descriptors can be read, and gives its index. Negative ones are left
 * out. */
ac_io ac_process_wait(ac_process *p, const int *descriptors, int count, int *ready);

/* Whether some rank dies within a moment. One that does makes the others fail in their turn. */
bool ac_process_lost_rank(ac_process *p);

/* Lets it finish for up to `seconds`, then kills it and all that it started. */
void ac_process_stop(ac_process *p, double seconds);
