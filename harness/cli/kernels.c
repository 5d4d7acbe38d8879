#include "harness/cli/bundle.h"
#include "harness/cli/cli.h"
#include "harness/job.h"

#include <stdio.h>

static bool describe(const char *spec, char **options, GError **error) {
    g_auto(ac_runner) runner = {0};
    if (!ac_bundle_start(&runner, spec, options, error))
        return false;
    static const char *const lse[] = {"no LSE", "natural LSE", "base-2 LSE"};
    const ac_wire_hello *k = &runner.kernel;
    g_auto(GStrv) names = ac_feature_names(k->features);
    g_autofree char *features = g_strjoinv(" ", names);
    printf("    %s %s on %s: %s, %s%s%s\n    features: %s\n", k->name, k->version, k->device,
           k->has_backward ? "forward and backward" : "forward only", lse[k->lse_base],
           k->deterministic ? ", deterministic" : "", k->batch_invariant ? ", batch-invariant" : "",
           *features ? features : "none");
    return true;
}

static ac_exit list_faults(GError **error) {
    g_autoptr(GPtrArray) faults = ac_bundle_faults(error);
    for (guint i = 0; faults && i < faults->len; i++) {
        char **fault = faults->pdata[i];
        printf("fault:%-24s %-10s %s\n", fault[AC_FAULT_NAME], fault[AC_FAULT_KIND],
               fault[AC_FAULT_DESCRIPTION]);
    }
    return AC_EXIT_PASSED;
}

ac_exit ac_command_kernels(ac_cli *cli, GError **error) {
    g_autofree char *spec = NULL;
    g_auto(GStrv) kernel_options = NULL;
    gboolean faults = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("kernel", FILENAME, &spec, "K", "Describe this kernel alone"),
        AC_OPTION("faults", NONE, &faults, NULL, "List the planted faults instead"),
        AC_OPTION("opt", FILENAME_ARRAY, &kernel_options, "KEY=VALUE", "An option for that kernel"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    if (!ac_cli_parse(cli, options, NULL, error))
        return AC_EXIT_USAGE;
    if (faults)
        return list_faults(error);
    if (spec)
        describe(spec, kernel_options, error);
    for (const ac_bundled_kernel *k = ac_bundled_kernels; !spec && k->name; k++) {
        printf("%-8s %s\n", k->name, k->description);
        g_autoptr(GError) trouble = NULL;
        if (!describe(k->name, NULL, &trouble))
            printf("    not available: %s\n", trouble->message);
    }
    if (!spec)
        puts("fault:NAME  cpu with one planted fault; --faults lists them");
    return AC_EXIT_PASSED;
}
