/* attncheck shrink: a small case that fails as a given one does. */
#include "harness/explain/shrink.h"
#include "harness/cli/options.h"
#include "harness/cli/terminal.h"

static void print_smallest(const json_t *smallest, double tried) {
    g_autoptr(GString) text = g_string_new(NULL);
    ac_record_describe(smallest, "  ", text);
    ac_terminal_progress(0, 0, NULL);
    fprintf(stderr, "the smallest of %.0f cases that were tried:\n%s", tried, text->str);
    puts(ac_record_text(smallest, "case"));
}

ac_exit ac_command_shrink(ac_cli *cli, GError **error) {
    g_auto(ac_session) s = ac_terminal_session(cli->program);
    g_autofree char *id = NULL;
    const GOptionEntry entries[] = {AC_OPTION("case", FILENAME, &id, "ID", "The case that fails"),
                                    AC_OPTION("reruns", INT, &s.reruns, "N", "As for run"),
                                    {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_session_add_options(&s, options);
    ac_case c;
    if (!ac_cli_parse(cli, options, NULL, error) ||
        (!id && !ac_fail(error, AC_EXIT_USAGE, "give the --case that fails")) ||
        !ac_case_parse(&c, id, error))
        return AC_EXIT_USAGE;
    ac_split *split = &s.reporter.split;
    split->interrupted = ac_terminal_catch_interrupts();
    if (!ac_split_begin(split, error))
        return AC_EXIT_INTERNAL;
    if (split->is_judge) {
        if (ac_session_start(&s, error))
            ac_shrink(&s, &c, error);
        return AC_EXIT_PASSED;
    }
    g_autoptr(json_t) last = NULL;
    for (json_t *message; (message = ac_split_hear(split)); last = message)
        json_decref(last);
    const ac_exit status = ac_split_end(split, error);
    if (last)
        print_smallest(json_object_get(last, "smallest"), ac_record_real(last, "tried"));
    return status;
}
