#include "base/parallel.h"

#include "base/cgroup.h"

#include <dlfcn.h>
#include <glib.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>

typedef struct {
    void (*task)(void *, int64_t);
    void *context;
    int64_t count;
    atomic_int_fast64_t next;
    /* OpenMP's, if some library has brought it into the process. */
    int (*get_team_size)(void);
    void (*set_team_size)(int);
} queue;

/* An OpenMP build of OpenBLAS takes its count of threads from a setting that each calling thread
 * has to itself, and which openblas_set_num_threads does not reach. */
static gpointer drain(gpointer data) {
    queue *q = data;
    const int team_size = q->get_team_size && q->set_team_size ? q->get_team_size() : 0;
    if (team_size)
        q->set_team_size(1);
    for (int64_t i = q->next++; i < q->count; i = q->next++)
        q->task(q->context, i);
    if (team_size)
        q->set_team_size(team_size);
    return NULL;
}

enum { MAX_THREADS = 64 };

int ac_parallel_threads(void) {
    /* Unlike the machine's core count, the affinity mask respects a batch scheduler's share. */
    cpu_set_t allowed;
    const int cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    const char *count = g_getenv("ATTNCHECK_JOBS");
    const gint64 jobs = count ? g_ascii_strtoll(count, NULL, 10) : 1;
    const double share = fmin(cores, ac_cgroup_cores("/")) / (double)MAX(jobs, 1);
    return (int)CLAMP(ceil(share), 1, MAX_THREADS);
}

void ac_parallel_for(int64_t count, void (*task)(void *, int64_t), void *context) {
    GThread *helpers[MAX_THREADS];
    const int64_t helper_count = count > 1 ? MIN(count, ac_parallel_threads()) - 1 : 0;
    queue q = {.task = task, .context = context, .count = count};
    *(void **)&q.get_team_size = dlsym(RTLD_DEFAULT, "omp_get_max_threads");
    *(void **)&q.set_team_size = dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    for (int64_t i = 0; i < helper_count; i++)
        helpers[i] = g_thread_new("attncheck", drain, &q);
    drain(&q);
    for (int64_t i = 0; i < helper_count; i++)
        g_thread_join(helpers[i]);
}
