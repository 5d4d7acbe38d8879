#include "harness/cli/bundle.h"

const ac_bundled_kernel ac_bundled_kernels[] = {
    {"example", "a plain loop, to copy when you write a plugin"},
    {"cpu", "tiled online softmax that rounds as FlashAttention does"},
    {NULL, NULL},
};

static char *bundled(const char *folder, const char *name, const char *extension) {
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *home = g_path_get_dirname(program ? program : ".");
    return g_strconcat(home, "/", folder, name, extension, NULL);
}

GPtrArray *ac_bundle_faults(GError **error) {
    g_autofree char *path = bundled("kernels/", "faults", ".tsv");
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, error))
        return NULL;
    GPtrArray *faults = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line && **line; line++)
        g_ptr_array_add(faults, g_strsplit(*line, "\t", -1));
    return faults;
}

static bool is_path(const char *spec) {
    return strpbrk(spec, "/.");
}

static int by_text(gconstpointer a, gconstpointer b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

char *ac_bundle_find_suite(const char *spec, GError **error) {
    g_autofree char *path =
        is_path(spec) ? g_strdup(spec) : bundled("cases/suites/", spec, ".yaml");
    if (is_path(spec) || g_file_test(path, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&path);
    g_autofree char *folder = bundled("cases/suites", "", "");
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; dir && (name = g_dir_read_name(dir));)
        g_ptr_array_add(names, g_strndup(name, strcspn(name, ".")));
    g_ptr_array_sort(names, by_text);
    g_ptr_array_add(names, NULL);
    g_autofree char *list = g_strjoinv(", ", (char **)names->pdata);
    ac_fail(error, AC_EXIT_USAGE, "no suite is called '%s'; give a YAML file, or one of: %s", spec,
            list);
    return NULL;
}

static char *find_kernel(const char *spec, GError **error) {
    if (is_path(spec))
        return g_canonicalize_filename(spec, NULL);
    for (const ac_bundled_kernel *k = ac_bundled_kernels; k->name; k++)
        if (!strcmp(spec, k->name))
            return bundled("kernels/", spec, ".so");
    ac_fail(error, AC_EXIT_USAGE,
            "no kernel is called '%s'; give the path of a .so, or see `attncheck kernels`", spec);
    return NULL;
}

bool ac_bundle_start(ac_runner *runner, const char *spec, char **options, GError **error) {
    const char *fault = g_str_has_prefix(spec, "fault:") ? strchr(spec, ':') + 1 : NULL;
    g_autofree char *plugin =
        fault ? bundled("kernels/", "faults", ".so") : find_kernel(spec, error);
    if (!plugin)
        return false;
    g_autofree char *worker = bundled("", "attncheck-worker", "");
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_strv_builder_add_many(argv, worker, plugin, NULL);
    g_autofree char *choice = g_strconcat("fault=", fault, NULL);
    if (fault)
        g_strv_builder_add(argv, choice);
    if (options)
        g_strv_builder_addv(argv, (const char **)options);
    runner->argv = g_strv_builder_end(argv);
    return ac_runner_start(runner, error) || ac_fail_in(error, "%s", spec);
}
