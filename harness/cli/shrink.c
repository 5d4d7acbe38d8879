/* attncheck shrink: a small case that fails as a given one does. */
#include "harness/explain/shrink.h"
#include "harness/cli/options.h"
#include "harness/cli/terminal.h"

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
        !ac_case_parse(&c, id, error) || !ac_session_start(&s, error))
        return AC_EXIT_USAGE;
    s.runner.workers.process.interrupted = ac_terminal_catch_interrupts();
    unsigned runs = 0;
    g_autoptr(json_t) smallest = ac_shrink(&s, &c, &runs, error);
    if (!smallest)
        return AC_EXIT_UNTESTED;
    g_autoptr(GString) text = g_string_new(NULL);
    ac_record_describe(smallest, "  ", text);
    ac_terminal_progress(0, 0, NULL);
    fprintf(stderr, "the smallest of %u cases that were tried:\n%s", runs, text->str);
    puts(ac_record_text(smallest, "case"));
    return AC_EXIT_PASSED;
}
