#include "base/parallel.h"

#include <glib.h>
#include <sched.h>
#include <stdatomic.h>

typedef struct {
    void (*task)(void *, int64_t);
    void *context;
    int64_t count;
    atomic_int_fast64_t next;
} queue;

static gpointer drain(gpointer data) {
    queue *q = data;
    for (int64_t i = q->next++; i < q->count; i = q->next++)
        q->task(q->context, i);
    return NULL;
}

enum { MAX_THREADS = 64 };

int ac_parallel_threads(void) {
    /* Unlike the machine's core count, the affinity mask respects a batch scheduler's share. */
    cpu_set_t allowed;
    const int cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    return MIN(cores, MAX_THREADS);
}

void ac_parallel_for(int64_t count, void (*task)(void *, int64_t), void *context) {
    GThread *helpers[MAX_THREADS];
    const int64_t helper_count = count > 1 ? MIN(count, ac_parallel_threads()) - 1 : 0;
    queue q = {.task = task, .context = context, .count = count};
    for (int64_t i = 0; i < helper_count; i++)
        helpers[i] = g_thread_new("attncheck", drain, &q);
    drain(&q);
    for (int64_t i = 0; i < helper_count; i++)
        g_thread_join(helpers[i]);
}
