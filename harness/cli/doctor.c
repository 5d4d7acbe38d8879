/* Says what this machine has for attncheck, and what to do about what it lacks. Whatever it calls
 * working, it has run. */
#include "base/text.h"
#include "harness/cli/options.h"
#include "harness/exec/bundle.h"
#include "harness/session/machine.h"

#include <errno.h>
#include <glib/gstdio.h>
#include <stdio.h>
#include <unistd.h>

#define SMALL_CASE "dtype=bf16,hq=2,sq=32,d=32,causal=1"

G_GNUC_PRINTF(2, 3) static void say(const char *topic, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *printable = ac_printable(g_strchomp(text));
    g_autoptr(GString) lines = g_string_new(printable);
    g_string_replace(lines, "\n", "\n           ", 0);
    printf("%-10s %s\n", topic, lines->str);
    fflush(stdout);
}

/* NULL if the cpu kernel passes the case, or else why not. */
static char *trouble_with(const char *id, const char *python) {
    g_autofree char *out = NULL, *err = NULL;
    if (ac_cli_call((const char *[]){"run", "--kernel=cpu", "--no-cache", "--case", id,
                                     python ? "--python" : NULL, python, NULL},
                    &out, &err))
        return NULL;
    g_auto(GStrv) skip =
        g_regex_split_simple("^skipped 1: (.*)", out, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
    const char *why = g_strv_length(skip) > 1 ? skip[1] : *err ? err : out;
    return g_strdup(g_str_has_prefix(why, "attncheck: ") ? why + strlen("attncheck: ") : why);
}

static bool examine_reference(const json_t *machine) {
    const char *cpu = ac_record_text(machine, "cpu");
    say("Processor", "%s, with %g cores to use", *cpu ? cpu : ac_record_text(machine, "processor"),
        ac_record_real(machine, "cores"));
    g_autofree char *trouble = trouble_with(SMALL_CASE, NULL);
    if (trouble)
        say("Reference",
            "Nothing can be judged, since a small case does not pass on the cpu "
            "kernel:\n%s",
            trouble);
    else
        say("Reference", "It works: the cpu kernel passed a small case.\n%s",
            ac_record_text(json_object_get(machine, "libraries"), "openblas"));
    return !trouble;
}

static void list_devices(const json_t *machine) {
    static const char *const makers[][2] = {{"10DE", "NVIDIA"}, {"1002", "AMD"}, {"8086", "Intel"}};
    const json_t *devices = json_object_get(machine, "accelerators"), *device = NULL;
    if (!json_array_size(devices))
        say("GPUs", "There is none on the PCI bus. Kernels can run on the CPU, and `check` judges "
                    "outputs\nthat were saved on another machine.");
    size_t index = 0;
    json_array_foreach (devices, index, device) {
        const char *id = ac_record_text(device, "pci_id"),
                   *driver = ac_record_text(device, "driver");
        const char *maker = "PCI";
        for (size_t i = 0; i < G_N_ELEMENTS(makers); i++)
            if (g_str_has_prefix(id, makers[i][0]))
                maker = makers[i][1];
        say(index ? "" : "GPUs", "%s device %s, with %s%s %s", maker, id,
            *driver ? "the driver " : "no driver. Install its maker's driver to use it.", driver,
            ac_record_text(device, "driver_version"));
    }
}

/* The script prints lines of a topic, a tab and what it found. */
static void examine_python(const char *given) {
    g_autofree char *python = ac_launch_find_python(given), *out = NULL, *err = NULL;
    if (!python) {
        const char *chosen = ac_setting(given, "ATTNCHECK_PYTHON");
        say("Python",
            "There is no program '%s', so only kernels in C can run.\nInstall Python 3.10 "
            "or later, or give --python the path of an interpreter.",
            chosen ? chosen : "python3");
        return;
    }
    g_autofree char *script = ac_bundle_script("_doctor");
    int status = 0;
    if (!g_spawn_sync(NULL, (char *[]){python, script, NULL}, NULL, 0, NULL, NULL, &out, &err,
                      &status, NULL) ||
        status) {
        say("Python",
            "%s does not run as Python 3.10 or later does. Give --python another "
            "interpreter.\n%s",
            python, err ? err : "");
        return;
    }
    g_auto(GStrv) lines = g_strsplit(out, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) parts = g_strsplit(*line, "\t", 2);
        if (g_strv_length(parts) == 2)
            say(parts[0], "%s", parts[1]);
    }
}

static void examine_mpi(const char *python) {
    g_autofree char *trouble = trouble_with(SMALL_CASE ",ring=2", python);
    if (trouble)
        say("MPI", "Sharded cases cannot run, and no other case needs MPI.\n%s", trouble);
    else
        say("MPI", "It works: the cpu kernel passed a small case on a ring of two ranks.");
}

static double megabytes_in(const char *folder) {
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    double bytes = 0;
    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        GStatBuf file;
        bytes += g_stat(path, &file) ? 0 : (double)file.st_size;
    }
    return bytes / 1e6;
}

static void examine_cache(const ac_cache *cache) {
    if (!cache->folder) {
        say("Cache", "It is turned off, so each run computes its goldens again.");
        return;
    }
    g_autofree char *trial = g_build_filename(cache->folder, "doctor.XXXXXX", NULL);
    const int file = g_mkdir_with_parents(cache->folder, 0777) ? -1 : g_mkstemp(trial);
    if (file < 0) {
        say("Cache",
            "%s cannot be written (%s), so each run computes its goldens again.\nSet "
            "ATTNCHECK_CACHE to a folder that you can write.",
            cache->folder, g_strerror(errno));
        return;
    }
    close(file);
    g_unlink(trial);
    say("Cache", "%s holds %.0f MB of goldens, and may grow to %.0f MB.", cache->folder,
        megabytes_in(cache->folder), (double)cache->max_bytes / 1e6);
}

ac_exit ac_command_doctor(ac_cli *cli, GError **error) {
    g_autofree char *python = NULL;
    g_auto(ac_cache_options) goldens = {0};
    const GOptionEntry entries[] = {AC_PYTHON_OPTION(&python), {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_cache_options_add(&goldens, options);
    if (!ac_cli_parse(cli, options, NULL, error) || !ac_cache_options_apply(&goldens, error))
        return AC_EXIT_USAGE;
    g_autofree char *home = ac_bundle_path("", "", "");
    g_autoptr(json_t) machine = ac_machine_record();
    say("attncheck", AC_VERSION ", in %s", home);
    const bool works = examine_reference(machine);
    list_devices(machine);
    examine_python(python);
    if (works)
        examine_mpi(python);
    examine_cache(&goldens.cache);
    return works ? AC_EXIT_PASSED : AC_EXIT_UNTESTED;
}
