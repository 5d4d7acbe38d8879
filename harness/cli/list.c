#include "harness/cli/options.h"

#include <stdio.h>

static const char *group_of(const ac_suite_entry *entry) {
    return entry->group ? entry->group : "";
}

static void print_groups(const GArray *cases) {
    g_autoptr(json_t) sizes = json_object();
    for (guint i = 0; i < cases->len; i++)
        ac_record_tally(sizes, group_of(&g_array_index(cases, ac_suite_entry, i)));
    const char *name = NULL;
    json_t *size = NULL;
    json_object_foreach (sizes, name, size)
        printf("%s\t%.0f\n", name, json_number_value(size));
}

static void print_cases(const GArray *cases, bool with_groups) {
    for (guint i = 0; i < cases->len; i++) {
        const ac_suite_entry *entry = &g_array_index(cases, ac_suite_entry, i);
        g_autofree char *id = ac_case_id(&entry->c);
        if (with_groups)
            printf("%s\t", group_of(entry));
        puts(id);
    }
}

ac_exit ac_command_list(ac_cli *cli, GError **error) {
    g_auto(ac_selection) selection = {0};
    g_auto(ac_launch) launch = {0};
    g_auto(ac_runner) runner = {0};
    gboolean groups = FALSE, verbose = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("groups", NONE, &groups, NULL,
                  "Print each suite group, a tab and its number of cases"),
        AC_OPTION("verbose", NONE, &verbose, NULL,
                  "Put each case's suite group, and a tab, before its id"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_selection_add_options(&selection, options);
    ac_launch_add_options(&launch, options);
    if (!ac_cli_parse(cli, options, NULL, error) ||
        (launch.spec && !ac_launch_start(&launch, &runner, error)))
        return AC_EXIT_USAGE;
    if (launch.spec)
        ac_selection_default(&selection, NULL);
    g_autoptr(GArray) cases = ac_selection_resolve(&selection, launch.spec ? &runner : NULL, error);
    if (cases && groups && !verbose)
        print_groups(cases);
    else if (cases)
        print_cases(cases, verbose);
    return AC_EXIT_PASSED;
}
