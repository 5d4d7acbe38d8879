#include "base/memory.h"

#include "base/cgroup.h"

#include <math.h>
#include <unistd.h>

bool ac_memory_fits(double bytes, int sharers, GError **error) {
    const double machine = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    const double share = fmin(machine, ac_cgroup_bytes("/")) / sharers;
    return bytes <= share || ac_fail(error, AC_EXIT_UNTESTED,
                                     "it needs about %.3g GB of memory; this machine has %.3g",
                                     bytes / 1e9, share / 1e9);
}
