/* How a long task says where it is, since only the commands print. */
#pragma once

#include <glib.h>
#include <stdatomic.h>
#include <stdint.h>

/* `current` names the step after the `done` that are finished. It is NULL when the task ends. */
typedef void ac_progress(size_t done, size_t total, const char *current);

/* Is told, from time to time, what share of one step is done. `tell` may be NULL. */
typedef struct {
    void (*tell)(void *context, double share);
    void *context;
} ac_watcher;

/* Counts the parts of a step as parallel tasks finish them. The watcher is told only on the thread
 * that made the meter. */
typedef struct {
    ac_watcher watcher;
    GThread *thread;
    int64_t parts;
    atomic_int_fast64_t done;
} ac_meter;

static inline void ac_meter_init(ac_meter *meter, ac_watcher watcher, int64_t parts) {
    *meter = (ac_meter){.watcher = watcher, .thread = g_thread_self(), .parts = parts};
}

static inline void ac_meter_step(ac_meter *meter) {
    const int64_t done = ++meter->done;
    if (meter->watcher.tell && meter->thread == g_thread_self())
        meter->watcher.tell(meter->watcher.context, (double)done / (double)meter->parts);
}
