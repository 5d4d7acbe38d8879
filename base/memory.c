#include "base/memory.h"

#include <unistd.h>

/* A batch scheduler or a container sets its limit on the process's cgroup, or on one above that. */
static double cgroup_limit(double limit) {
    g_autofree char *groups = NULL;
    const char *line = g_file_get_contents("/proc/self/cgroup", &groups, NULL, NULL)
                           ? strstr(groups, "0::/")
                           : NULL;
    g_autofree char *group = line ? g_strndup(line + 3, strcspn(line + 3, "\n")) : NULL;
    for (char *end = group ? strchr(group, '\0') : NULL; end; end = strrchr(group, '/')) {
        *end = '\0';
        g_autofree char *path = g_strconcat("/sys/fs/cgroup", group, "/memory.max", NULL);
        g_autofree char *text = NULL;
        if (g_file_get_contents(path, &text, NULL, NULL) && g_ascii_isdigit(*text))
            limit = MIN(limit, g_ascii_strtod(text, NULL));
    }
    return limit;
}

bool ac_memory_fits(double bytes, int sharers, GError **error) {
    const double machine = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    const double share = cgroup_limit(machine) / sharers;
    return bytes <= share || ac_fail(error, AC_EXIT_UNTESTED,
                                     "it needs about %.3g GB of memory; this machine has %.3g",
                                     bytes / 1e9, share / 1e9);
}
