#include "base/text.h"
#include "harness/cli/options.h"
#include "harness/exec/bundle.h"
#include "harness/exec/problem.h"

#include <stdio.h>

static bool describe(const ac_launch *launch, GError **error) {
    g_auto(ac_runner) runner = {0};
    if (!ac_launch_start(launch, &runner, error))
        return false;
    static const char *const lse[] = {"no LSE", "natural LSE", "base-2 LSE"};
    const ac_wire_hello *k = &runner.kernel;
    g_auto(GStrv) names = ac_feature_names(k->features);
    g_autofree char *features = g_strjoinv(" ", names);
    g_autofree char *text = g_strdup_printf(
        "    %s %s on %s: %s, %s%s%s\n    features: %s\n%s%s", k->name, k->version, k->device,
        k->has_backward ? "forward and backward" : "forward only", lse[k->lse_base],
        k->deterministic ? ", deterministic" : "", k->batch_invariant ? ", batch-invariant" : "",
        *features ? features : "none",
        *k->inferred ? "inferred from the function; --opt overrides it:\n" : "", k->inferred);
    g_autofree char *printable = ac_printable(text);
    fputs(printable, stdout);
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

static void list_bundled(void) {
    for (const ac_bundled_kernel *k = ac_bundled_kernels; k->name; k++) {
        printf("%-18s %s\n", k->name, k->description);
        g_autoptr(GError) trouble = NULL;
        /* An adapter would take seconds to import its framework. */
        if (!k->adapter && !describe(&(ac_launch){.spec = (char *)k->name}, &trouble))
            printf("    not available: %s\n", trouble->message);
    }
    printf("%-18s cpu with one planted fault; --faults lists them\n\n"
           "--kernel K says whether a kernel can run here, and what it declares.\n",
           "fault:NAME");
}

ac_exit ac_command_kernels(ac_cli *cli, GError **error) {
    g_auto(ac_launch) launch = {0};
    gboolean faults = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("faults", NONE, &faults, NULL, "List the planted faults instead"), {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_launch_add_options(&launch, options);
    if (!ac_cli_parse(cli, options, NULL, error))
        return AC_EXIT_USAGE;
    if (faults)
        return list_faults(error);
    if (launch.spec)
        describe(&launch, error);
    else
        list_bundled();
    return AC_EXIT_PASSED;
}
