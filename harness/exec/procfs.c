#include "harness/exec/procfs.h"

#include <unistd.h>

double ac_procfs_session_seconds(GPid session) {
    /* The fields of proc_pid_stat(5), counted from the one after the command's name. */
    enum { SESSION = 3, FIRST_TIME = 11, LAST_TIME = 14 };
    double ticks = 0;
    g_autoptr(GDir) all = g_dir_open("/proc", 0, NULL);
    for (const char *name; all && (name = g_dir_read_name(all));) {
        g_autofree char *path = g_strconcat("/proc/", name, "/stat", NULL), *text = NULL;
        if (!g_ascii_isdigit(*name) || !g_file_get_contents(path, &text, NULL, NULL) ||
            !strrchr(text, ')'))
            continue;
        g_auto(GStrv) fields = g_strsplit(strrchr(text, ')') + 2, " ", -1);
        if (g_strv_length(fields) > LAST_TIME &&
            g_ascii_strtoll(fields[SESSION], NULL, 10) == session)
            for (int field = FIRST_TIME; field <= LAST_TIME; field++)
                ticks += g_ascii_strtod(fields[field], NULL);
    }
    return ticks / (double)sysconf(_SC_CLK_TCK);
}

GStrv ac_procfs_children(void) {
    g_autofree char *text = NULL;
    g_file_get_contents("/proc/thread-self/children", &text, NULL, NULL);
    return g_strsplit(text ? g_strstrip(text) : "", " ", -1);
}
