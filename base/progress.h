/* How a long task says where it is, since only the commands print. */
#pragma once

#include <glib.h>
#include <stdatomic.h>
#include <stdint.h>

/* `current` names the step after the `done` that are finished. It is NULL when the task ends. */
typedef void ac_progress(size_t done, size_t total, const char *current);

/* Such a step, while it is being shown. */
typedef struct {
    size_t done, total;
    char *name;
    int seconds; /* how long it had taken when it was last told of, in seconds */
} ac_step;

/* Is told, at most once in each whole second, how long one step has taken and what share of it is
 * done. `tell` may be NULL. */
typedef struct {
    void (*tell)(void *context, int seconds, double share);
    void *context;
} ac_watcher;

/* Counts the parts of a step as parallel tasks finish them. The watcher is told only on the thread
 * that made the meter. */
typedef struct {
    ac_watcher watcher;
    GThread *thread;
    gint64 begun, told;
    int64_t parts;
    atomic_int_fast64_t done;
} ac_meter;

void ac_meter_init(ac_meter *meter, ac_watcher watcher, int64_t parts);
void ac_meter_step(ac_meter *meter);
