#include "base/cgroup.h"

#include <glib.h>
#include <math.h>

/* One of the numbers on a file's line. What stands for no limit, "max" or -1, gives NaN, as does
 * a file that is not there. */
static double number(const char *folder, const char *name, guint place) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *text = NULL;
    g_auto(GStrv) words =
        g_strsplit(g_file_get_contents(path, &text, NULL, NULL) ? text : "", " ", -1);
    return place < g_strv_length(words) && g_ascii_isdigit(*words[place])
               ? g_ascii_strtod(words[place], NULL)
               : NAN;
}

static double cores_in(const char *folder, gboolean v2) {
    return v2 ? number(folder, "cpu.max", 0) / number(folder, "cpu.max", 1)
              : number(folder, "cpu.cfs_quota_us", 0) / number(folder, "cpu.cfs_period_us", 0);
}

static double bytes_in(const char *folder, gboolean v2) {
    return number(folder, v2 ? "memory.max" : "memory.limit_in_bytes", 0);
}

static double least(const char *root, const char *controller,
                    double (*limit_in)(const char *folder, gboolean v2)) {
    g_autofree char *path = g_build_filename(root, "proc/self/cgroup", NULL);
    g_autofree char *text = NULL;
    g_auto(GStrv) lines =
        g_strsplit(g_file_get_contents(path, &text, NULL, NULL) ? text : "", "\n", -1);
    double limit = INFINITY;
    for (char **line = lines; *line; line++) {
        /* number:controllers:group, where v2 names no controllers. */
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        if (g_strv_length(fields) != 3)
            continue;
        g_auto(GStrv) controllers = g_strsplit(fields[1], ",", -1);
        const gboolean v2 = !*controllers;
        if (!v2 && !g_strv_contains((const char *const *)controllers, controller))
            continue;
        char *group = fields[2];
        for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
            *end = '\0';
            g_autofree char *folder =
                g_build_filename(root, "sys/fs/cgroup", v2 ? "" : controller, group, NULL);
            limit = fmin(limit, limit_in(folder, v2));
        }
    }
    return limit;
}

double ac_cgroup_cores(const char *root) {
    return least(root, "cpu", cores_in);
}

double ac_cgroup_bytes(const char *root) {
    return least(root, "memory", bytes_in);
}
