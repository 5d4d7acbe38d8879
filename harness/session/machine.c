#include "harness/session/machine.h"

#include "base/parallel.h"

#include <cblas.h>
#include <glob.h>
#include <hdf5.h>
#include <mpfr.h>
#include <sys/utsname.h>

/* The first group of the pattern in a file of /proc or /sys; null if it is not there. */
static json_t *fact(const char *folder, const char *name, const char *pattern) {
    g_autofree char *path = g_build_filename(folder, name, NULL), *text = NULL;
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL) || !g_regex_match(regex, text, 0, &match))
        return json_null();
    g_autofree char *found = g_match_info_fetch(match, 1);
    return ac_json_text(found);
}

/* PCI classes 03 and 12: display controllers, which take in GPUs, and processing accelerators. */
static json_t *accelerators(void) {
    json_t *list = json_array();
    glob_t found = {0};
    glob("/sys/bus/pci/devices/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *device = found.gl_pathv[i];
        g_autoptr(json_t) kind = fact(device, "class", "^0x(03|12)");
        if (json_is_string(kind))
            json_array_append_new(
                list, json_pack("{so so so so}", "pci_id", fact(device, "uevent", "^PCI_ID=(.*)"),
                                "revision", fact(device, "revision", "(.+)"), "driver",
                                fact(device, "uevent", "^DRIVER=(.*)"), "driver_version",
                                fact(device, "driver/module/version", "(.+)")));
    }
    globfree(&found);
    return list;
}

json_t *ac_machine_record(void) {
    struct utsname machine = {0};
    uname(&machine);
    g_autofree char *os = g_get_os_info(G_OS_INFO_KEY_PRETTY_NAME);
    return json_pack(
        "{so so so so so si so s{so ss ss}}", "system", ac_json_text(machine.sysname), "release",
        ac_json_text(machine.release), "processor", ac_json_text(machine.machine), "distribution",
        ac_json_text(os), "cpu", fact("/proc", "cpuinfo", "^model name\\s*: (.*)"), "cores",
        ac_parallel_threads(), "accelerators", accelerators(), "libraries", "openblas",
        ac_json_text(openblas_get_config()), "mpfr", mpfr_get_version(), "hdf5", H5_VERS_INFO);
}
