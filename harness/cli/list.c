#include "harness/cli/options.h"

#include <stdio.h>

ac_exit ac_command_list(ac_cli *cli, GError **error) {
    g_auto(ac_selection) selection = {0};
    gboolean groups = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("groups", NONE, &groups, NULL, "Put each case's group, and a tab, before its id"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_selection_add_options(&selection, options);
    g_autoptr(GArray) cases = ac_cli_parse(cli, options, NULL, error)
                                  ? ac_selection_resolve(&selection, NULL, error)
                                  : NULL;
    for (guint i = 0; cases && i < cases->len; i++) {
        const ac_suite_entry *entry = &g_array_index(cases, ac_suite_entry, i);
        g_autofree char *id = ac_case_id(&entry->c);
        if (groups)
            printf("%s\t", entry->group ? entry->group : "");
        puts(id);
    }
    return AC_EXIT_PASSED;
}
