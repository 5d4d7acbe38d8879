#include "harness/exec/launcher.h"

#include "harness/exec/bundle.h"

#include <stdlib.h>

static char *program_in(const char *folder, const char *name) {
    g_autofree char *path = folder ? g_build_filename(folder, name, NULL) : NULL;
    return path ? g_find_program_in_path(path) : NULL;
}

/* PREFIX/bin, for a file anywhere under PREFIX/lib or PREFIX/lib64; or NULL. */
static char *bin_beside(const char *file) {
    g_auto(GStrv) parts = g_regex_split_simple("^(.*)/lib(?:64)?/", file, G_REGEX_RAW, 0);
    return g_strv_length(parts) > 1 ? g_strconcat(parts[1], "/bin", NULL) : NULL;
}

/* Asks the dynamic loader, since the judge loads no plugin. */
static char *mpi_library_of(const char *plugin) {
    g_autofree char *listing = NULL;
    if (!g_spawn_sync(NULL, (char *[]){"ldd", (char *)plugin, NULL}, NULL,
                      G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &listing, NULL,
                      NULL, NULL))
        return NULL;
    g_auto(GStrv) parts = g_regex_split_simple("\\slibmpi(?:ch|_abi)?\\.so\\S* => (.+) \\(0x",
                                               listing, G_REGEX_RAW, 0);
    return g_strv_length(parts) > 1 ? realpath(parts[1], NULL) : NULL;
}

char *ac_launcher_of_plugin(const char *plugin) {
    g_autofree char *library = mpi_library_of(plugin);
    if (!library)
        return NULL;
    /* Debian keeps both MPIs under one prefix, where plain mpirun can be either one's. */
    g_autofree char *folder = bin_beside(library);
    const bool mpich = g_str_has_prefix(strrchr(library, '/'), "/libmpich.");
    char *own = program_in(folder, mpich ? "mpirun.mpich" : "mpirun.openmpi");
    return own ? own : program_in(folder, "mpirun");
}

static bool is_on_path(const char *folder) {
    g_auto(GStrv) folders = g_strsplit(g_getenv("PATH") ? g_getenv("PATH") : "", ":", -1);
    return g_strv_contains((const char *const *)folders, folder);
}

char *ac_launcher_in_environment(const char *name, const char *interpreter) {
    g_autofree char *home = ac_bundle_path("", "attncheck", "");
    g_autofree char *chosen = interpreter ? g_path_get_dirname(interpreter) : NULL;
    g_autofree char *own = bin_beside(home);
    /* An interpreter's environment that has been activated comes first too, by way of the PATH. */
    g_autofree char *found = program_in(chosen, name);
    if (found)
        return is_on_path(chosen) ? NULL : g_steal_pointer(&found);
    return own && !is_on_path(own) ? program_in(own, name) : NULL;
}
