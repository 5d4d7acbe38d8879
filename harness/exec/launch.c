#include "harness/exec/launch.h"

#include "base/text.h"
#include "cases/corner.h"
#include "harness/exec/bundle.h"

void ac_launch_clear(ac_launch *launch) {
    g_free(launch->spec);
    g_strfreev(launch->options);
    g_strfreev(launch->undefined);
    g_free(launch->python);
    g_free(launch->strategy);
    g_free(launch->merge);
    g_free(launch->launcher);
    g_free(launch->listen);
}

void ac_launch_describe(const ac_launch *launch, GString *line) {
    ac_append_shell_word(g_string_append(line, " --kernel"), launch->spec);
    for (char **option = launch->options; option && *option; option++)
        ac_append_shell_word(g_string_append(line, " --opt"), *option);
    for (char **names = launch->undefined; names && *names; names++)
        ac_append_shell_word(g_string_append(line, " --undefined"), *names);
    const char *flags[][2] = {{" --python", launch->python},
                              {" --strategy", launch->strategy},
                              {" --merge", launch->merge},
                              {" --launcher", launch->launcher},
                              {" --listen", launch->listen}};
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
        if (flags[i][1])
            ac_append_shell_word(g_string_append(line, flags[i][0]), flags[i][1]);
}

char *ac_launch_find_python(const char *given) {
    const char *chosen = ac_setting(given, "ATTNCHECK_PYTHON");
    return g_find_program_in_path(chosen ? chosen : "python3");
}

bool ac_launch_add_python(const char *given, GStrvBuilder *argv, GError **error) {
    const char *chosen = ac_setting(given, "ATTNCHECK_PYTHON");
    g_autofree char *python = ac_launch_find_python(given);
    if (!python)
        return ac_fail(error, chosen ? AC_EXIT_USAGE : AC_EXIT_UNTESTED,
                       "there is no program '%s'; give --python the path of an interpreter",
                       chosen ? chosen : "python3");
    g_autofree char *script = ac_bundle_script("_boot");
    g_strv_builder_add_many(argv, python, script, NULL);
    return true;
}

static bool add_choice(GStrvBuilder *argv, const char *key, const char *value,
                       const char *const *choices, GError **error) {
    int index = 0;
    if (value && !ac_parse_choice(value, choices, &index, error))
        return ac_fail_in(error, "--%s", key);
    g_autofree char *option = g_strconcat(key, "=", choices[index], NULL);
    g_strv_builder_add(argv, option);
    return true;
}

static bool prepare_ranks(const ac_launch *launch, ac_runner *runner, GError **error) {
    runner->setup.supervisor = ac_bundle_path("", "attncheck-rank", "");
    runner->setup.host = g_strdup(launch->listen);
    runner->setup.interpreter = ac_launch_find_python(launch->python);
    if (launch->launcher &&
        !g_shell_parse_argv(launch->launcher, NULL, &runner->setup.launcher, error))
        return ac_fail_in(error, "--launcher");
    const bool faulty = g_str_has_prefix(launch->spec, AC_SHARDING_FAULT);
    g_autofree char *path =
        ac_bundle_path("kernels/", faulty ? "sharded-faults" : "sharded", ".so");
    g_autofree char *fault =
        g_strconcat("fault=", launch->spec + (faulty ? strlen("fault:") : 0), NULL);
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_strv_builder_add_many(argv, "--", path, faulty ? fault : NULL, NULL);
    if (!add_choice(argv, "strategy", launch->strategy,
                    (const char *[]){"ring", "all-gather", NULL}, error) ||
        !add_choice(argv, "merge", launch->merge, (const char *[]){"fp32", "16", NULL}, error))
        return false;
    if (g_file_test(path, G_FILE_TEST_EXISTS))
        runner->strategy = g_strv_builder_end(argv);
    runner->setup.plugin = g_steal_pointer(&path);
    return true;
}

static bool prepare(const ac_launch *launch, ac_runner *runner, GError **error) {
    g_autofree char *source = ac_bundle_find_kernel(launch->spec, error);
    if (!source)
        return false;
    if (g_str_has_suffix(source, ".py"))
        return ac_fail(error, AC_EXIT_USAGE, "say which function, as in %s:name", launch->spec);
    const bool python = g_regex_match_simple("\\.py:[^:/]*$", source, G_REGEX_RAW, 0) ||
                        ac_bundle_is_module(source);
    runner->source = python ? NULL : g_strdup(source);

    g_autoptr(GStrvBuilder) options = g_strv_builder_new();
    /* One plugin has all of the faults and another all of the simulations, and an option chooses.
     */
    if (g_regex_match_simple("^(fault:|sim:[^./]*$)", launch->spec, G_REGEX_RAW, 0) &&
        !g_str_has_prefix(launch->spec, AC_SHARDING_FAULT)) {
        g_autofree char *choice = g_strdup(launch->spec);
        *strchr(choice, ':') = '=';
        g_strv_builder_add(options, choice);
    }
    for (char **option = launch->options; option && *option; option++) {
        if (!strchr(*option, '='))
            return ac_fail(error, AC_EXIT_USAGE, "--opt %s: an option is key=value", *option);
        g_strv_builder_add(options, *option);
    }
    runner->options = g_strv_builder_end(options);

    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_autofree char *worker = ac_bundle_path("", "attncheck-worker", "");
    if (!python)
        g_strv_builder_add(argv, worker);
    else if (!ac_launch_add_python(launch->python, argv, error))
        return false;
    g_strv_builder_add(argv, source);
    g_strv_builder_addv(argv, (const char **)runner->options);
    runner->argv = g_strv_builder_end(argv);
    return true;
}

bool ac_launch_start(const ac_launch *launch, ac_runner *runner, GError **error) {
    for (char **names = launch->undefined; names && *names; names++)
        if (!ac_corners_parse(*names, &runner->undefined, error))
            return ac_fail_in(error, "--undefined");
    if (!prepare(launch, runner, error) || !prepare_ranks(launch, runner, error))
        return false;
    if (!ac_runner_start(runner, error))
        return ac_fail_in(error, "%s", launch->spec);
    if (!runner->source)
        runner->source = g_strdup(runner->kernel.file);
    /* A per-rank kernel runs without the strategy, and may be linked to another MPI. */
    if (runner->kernel.features & AC_FEATURE_PER_RANK) {
        g_free(runner->setup.plugin);
        runner->setup.plugin = g_strdup(runner->source);
    }
    return true;
}
