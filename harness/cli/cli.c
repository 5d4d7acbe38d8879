#include "harness/cli/cli.h"

#include "harness/exec/bundle.h"

GOptionContext *ac_cli_options(const ac_cli *cli, const GOptionEntry *entries) {
    GOptionContext *options = g_option_context_new(cli->usage);
    g_option_context_set_summary(options, cli->summary);
    g_option_context_add_main_entries(options, entries, NULL);
    return options;
}

bool ac_cli_parse(const ac_cli *cli, GOptionContext *options, GStrv *operands, GError **error) {
    g_auto(GStrv) rest = NULL;
    const GOptionEntry entries[] = {
        AC_OPTION(G_OPTION_REMAINING, FILENAME_ARRAY, &rest, NULL, NULL), {0}};
    g_option_context_add_main_entries(options, entries, NULL);
    g_auto(GStrv) argv = g_strdupv(cli->argv);
    if (!g_option_context_parse_strv(options, &argv, error))
        return ac_fail_in(error, "%s", cli->argv[0]);
    if (operands)
        *operands = g_steal_pointer(&rest);
    return !rest || ac_fail(error, AC_EXIT_USAGE, "unexpected '%s'; see attncheck %s --help", *rest,
                            cli->argv[0]);
}

bool ac_cli_call(const char *const *arguments, char **out, char **err) {
    g_autofree char *program = ac_bundle_path("", "attncheck", ""), *said = NULL;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add(builder, program);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    g_autoptr(GError) trouble = NULL;
    int status = 0;
    if (!g_spawn_sync(NULL, argv, NULL, 0, NULL, NULL, out, &said, &status, &trouble)) {
        *out = g_strdup("");
        said = g_strdup(trouble->message);
    }
    if (err)
        *err = g_steal_pointer(&said);
    return !trouble && !status;
}
