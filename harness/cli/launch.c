#include "harness/cli/launch.h"

#include "base/text.h"
#include "harness/cli/bundle.h"
#include "harness/cli/cli.h"

void ac_launch_add_options(ac_launch *launch, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("kernel", FILENAME, &launch->spec, "K",
                  "A bundled kernel, the path of a .so, or file.py:name"),
        AC_OPTION("opt", FILENAME_ARRAY, &launch->options, "KEY=VALUE",
                  "An option for the kernel; can be repeated"),
        AC_OPTION("python", FILENAME, &launch->python, "PATH",
                  "The interpreter for a Python kernel ($ATTNCHECK_PYTHON, or python3)"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
}

void ac_launch_clear(ac_launch *launch) {
    g_free(launch->spec);
    g_strfreev(launch->options);
    g_free(launch->python);
}

void ac_launch_describe(const ac_launch *launch, GString *line) {
    ac_append_shell_word(g_string_append(line, " --kernel"), launch->spec);
    for (char **option = launch->options; option && *option; option++)
        ac_append_shell_word(g_string_append(line, " --opt"), *option);
    if (launch->python)
        ac_append_shell_word(g_string_append(line, " --python"), launch->python);
}

static bool add_python(const ac_launch *launch, GStrvBuilder *argv, GError **error) {
    const char *chosen = ac_cli_setting(launch->python, "ATTNCHECK_PYTHON");
    g_autofree char *python = g_find_program_in_path(chosen ? chosen : "python3");
    if (!python)
        return ac_fail(error, chosen ? AC_EXIT_USAGE : AC_EXIT_UNTESTED,
                       "there is no program '%s'; give --python the path of an interpreter",
                       chosen ? chosen : "python3");
    g_autofree char *script = ac_bundle_path(AC_PYTHON_PACKAGE, "_boot", ".py");
    g_strv_builder_add_many(argv, python, script, NULL);
    return true;
}

static bool prepare(const ac_launch *launch, ac_runner *runner, GError **error) {
    g_autofree char *source = ac_bundle_find_kernel(launch->spec, error);
    if (!source)
        return false;
    if (g_str_has_suffix(source, ".py"))
        return ac_fail(error, AC_EXIT_USAGE, "say which function, as in %s:name", launch->spec);
    const char *colon = strrchr(source, ':');
    const bool python = g_regex_match_simple("\\.py:[^:/]*$", source, G_REGEX_RAW, 0);
    runner->source = python ? g_strndup(source, (size_t)(colon - source)) : g_strdup(source);

    g_autoptr(GStrvBuilder) options = g_strv_builder_new();
    if (g_str_has_prefix(launch->spec, "fault:")) {
        g_autofree char *choice = g_strconcat("fault=", strchr(launch->spec, ':') + 1, NULL);
        g_strv_builder_add(options, choice);
    }
    if (launch->options)
        g_strv_builder_addv(options, (const char **)launch->options);
    runner->options = g_strv_builder_end(options);

    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_autofree char *worker = ac_bundle_path("", "attncheck-worker", "");
    if (!python)
        g_strv_builder_add(argv, worker);
    else if (!add_python(launch, argv, error))
        return false;
    g_strv_builder_add(argv, source);
    g_strv_builder_addv(argv, (const char **)runner->options);
    runner->argv = g_strv_builder_end(argv);
    return true;
}

bool ac_launch_start(const ac_launch *launch, ac_runner *runner, GError **error) {
    return prepare(launch, runner, error) &&
           (ac_runner_start(runner, error) || ac_fail_in(error, "%s", launch->spec));
}
