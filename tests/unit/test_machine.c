/* How much of a machine the reference takes. */
#include "base/cgroup.h"
#include "base/parallel.h"
#include "support.h"

#include <dlfcn.h>
#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>

static int discard(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

/* The limit on a made-up machine. `files` are pairs of a path under /sys/fs/cgroup and its text. */
static double limit_of(double (*ask)(const char *), const char *groups, const char *const *files) {
    g_autofree char *root = g_dir_make_tmp(NULL, NULL);
    g_autofree char *proc = g_build_filename(root, "proc/self", NULL);
    g_autofree char *list = g_build_filename(proc, "cgroup", NULL);
    cr_assert(!g_mkdir_with_parents(proc, 0700) && g_file_set_contents(list, groups, -1, NULL));
    for (; *files; files += 2) {
        g_autofree char *path = g_build_filename(root, "sys/fs/cgroup", files[0], NULL);
        g_autofree char *folder = g_path_get_dirname(path);
        cr_assert(!g_mkdir_with_parents(folder, 0700) &&
                  g_file_set_contents(path, files[1], -1, NULL));
    }
    const double limit = ask(root);
    nftw(root, discard, 16, FTW_DEPTH | FTW_PHYS);
    return limit;
}
#define CORES(groups, ...) limit_of(ac_cgroup_cores, groups, (const char *[]){__VA_ARGS__, NULL})
#define BYTES(groups, ...) limit_of(ac_cgroup_bytes, groups, (const char *[]){__VA_ARGS__, NULL})

Test(machine, the_least_quota_of_a_group_and_those_above_it_holds) {
    cr_expect_eq(CORES("0::/\n", "cpu.max", "150000 100000\n"), 1.5);
    cr_expect_eq(CORES("0::/a/b:c\n", "a/b:c/cpu.max", "max 100000\n", "a/cpu.max", "4000 2000\n",
                       "cpu.max", "800000 100000\n", "other/cpu.max", "1000 100000\n"),
                 2);
    cr_expect_eq(CORES("0::/a\n", "a/cpu.max", "max 100000\n"), INFINITY);
    cr_expect_eq(CORES("", "cpu.max", ""), INFINITY);
    cr_expect_eq(ac_cgroup_cores("/absent"), INFINITY);
}

Test(machine, a_quota_of_cgroup_v1_is_read_from_its_own_controller) {
    const char *groups = "3:cpuset:/other\n2:cpu,cpuacct:/job\n0::/\n";
    cr_expect_eq(CORES(groups, "cpu/job/cpu.cfs_quota_us", "150000\n", "cpu/job/cpu.cfs_period_us",
                       "50000\n", "cpu/other/cpu.cfs_quota_us", "1000\n",
                       "cpu/other/cpu.cfs_period_us", "50000\n"),
                 3);
    /* A container sees its own group at the top, under the name that the host knows it by. */
    cr_expect_eq(CORES(groups, "cpu/cpu.cfs_quota_us", "500\n", "cpu/cpu.cfs_period_us", "1000\n"),
                 0.5);
    cr_expect_eq(CORES(groups, "cpu/cpu.cfs_quota_us", "-1\n", "cpu/cpu.cfs_period_us", "1000\n"),
                 INFINITY);
}

Test(machine, a_memory_limit_is_read_from_either_version) {
    cr_expect_eq(BYTES("0::/a\n", "a/memory.max", "max\n", "memory.max", "4096\n"), 4096);
    cr_expect_eq(BYTES("4:memory:/a\n0::/\n", "memory/a/memory.limit_in_bytes", "8192\n"), 8192);
}

Test(machine, jobs_share_the_cores) {
    g_unsetenv("ATTNCHECK_JOBS");
    const int alone = ac_parallel_threads();
    g_setenv("ATTNCHECK_JOBS", "2", TRUE);
    cr_expect(ac_parallel_threads() == (alone + 1) / 2 || alone == 64);
    g_setenv("ATTNCHECK_JOBS", "100000", TRUE);
    cr_expect_eq(ac_parallel_threads(), 1);
    for (const char **nonsense = (const char *[]){"", "0", "-2", "x", NULL}; *nonsense;
         nonsense++) {
        g_setenv("ATTNCHECK_JOBS", *nonsense, TRUE);
        cr_expect_eq(ac_parallel_threads(), alone);
    }
}

typedef struct {
    int (*team_size)(void);
    atomic_int arrived, limited;
} meeting;

/* Each waits for the others, so that every thread takes one task. */
static void meet(void *context, int64_t index) {
    (void)index;
    meeting *m = context;
    m->limited += m->team_size() == 1;
    for (m->arrived++; m->arrived < ac_parallel_threads();)
        g_usleep(100);
}

Test(machine, every_thread_is_kept_from_starting_an_openmp_team) {
    cr_assert_not_null(dlopen("libgomp.so.1", RTLD_NOW | RTLD_GLOBAL), "%s", dlerror());
    meeting m = {0};
    void (*set_team_size)(int) = NULL;
    *(void **)&m.team_size = dlsym(RTLD_DEFAULT, "omp_get_max_threads");
    *(void **)&set_team_size = dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    set_team_size(3);
    ac_parallel_for(ac_parallel_threads(), meet, &m);
    cr_expect_eq(m.limited, ac_parallel_threads());
    cr_expect_eq(m.team_size(), 3, "the caller's own setting comes back");
}
