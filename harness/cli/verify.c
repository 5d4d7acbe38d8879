/* attncheck verify: whether a qualification package is whole, and meets its claims. */
#include "harness/cli/cli.h"
#include "harness/policy/audit.h"
#include "reports/package.h"
#include "reports/results.h"
#include "reports/summary.h"

ac_exit ac_command_verify(ac_cli *cli, GError **error) {
    g_auto(GStrv) folders = NULL;
    g_autoptr(GOptionContext) options = ac_cli_options(cli, (GOptionEntry[]){{0}});
    g_autoptr(GPtrArray) problems = g_ptr_array_new_with_free_func(g_free);
    if (!ac_cli_parse(cli, options, &folders, error))
        return AC_EXIT_USAGE;
    if (!folders || folders[1]) {
        ac_fail(error, AC_EXIT_USAGE, "give one package's folder");
        return AC_EXIT_USAGE;
    }
    if (!ac_package_inspect(*folders, problems, error))
        return AC_EXIT_USAGE;
    /* What is wrong with an edited file's contents is beside the point. */
    g_autoptr(json_t) results = ac_results_load(*folders, problems->len ? NULL : error);
    if (results)
        ac_audit_results(results, problems, problems->len ? NULL : error);
    if (*error)
        return AC_EXIT_USAGE;
    for (guint i = 0; i < problems->len; i++) {
        g_autoptr(json_t) printable = ac_json_text(problems->pdata[i]);
        puts(json_string_value(printable));
    }
    if (problems->len) {
        printf("NOT VERIFIED: %u problem%s\n", problems->len, problems->len > 1 ? "s" : "");
        return AC_EXIT_FAILED;
    }
    g_autoptr(GString) text = g_string_new(NULL);
    g_autofree char *title = ac_summary_title(results);
    ac_package_describe(results, text);
    g_string_append_printf(text, "%s on %s\n", title,
                           ac_record_text(json_object_get(results, "kernel"), "device"));
    g_autoptr(json_t) printable = ac_json_text(text->str);
    printf("%sverified: the package is whole and meets its claims; it is self-attested\n",
           json_string_value(printable));
    return AC_EXIT_PASSED;
}
