#include "harness/cli/options.h"

#include "base/text.h"
#include "harness/cli/terminal.h"
#include "harness/policy/known.h"

void ac_launch_add_options(ac_launch *launch, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("kernel", FILENAME, &launch->spec, "K",
                  "A bundled kernel, the path of a .so, file.py:name or module:name"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
    ac_launch_add_settings(launch, options);
}

void ac_launch_add_settings(ac_launch *launch, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("opt", FILENAME_ARRAY, &launch->options, "KEY=VALUE",
                  "An option for the kernel; can be repeated"),
        AC_OPTION("undefined", FILENAME_ARRAY, &launch->undefined, "CORNER,...",
                  "Leave out the cases of nonpositive-scale, empty-rows or nan-padding"),
        AC_PYTHON_OPTION(&launch->python),
        AC_OPTION("strategy", FILENAME, &launch->strategy, "NAME",
                  "How a sharded K and V reach a local kernel: ring (the default) or all-gather"),
        AC_OPTION("merge", FILENAME, &launch->merge, "TYPE",
                  "What that strategy sums in: fp32 (the default), or 16 for the input dtype"),
        AC_OPTION("launcher", FILENAME, &launch->launcher, "COMMAND",
                  "What starts ranks, such as 'srun' or 'mpirun --host a,b' (mpirun on this host)"),
        AC_OPTION("listen", FILENAME, &launch->listen, "ADDRESS",
                  "This host, as the launcher's ranks can reach it (its name)"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
}

void ac_session_add_options(ac_session *s, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("timeout", FILENAME, &s->timeout, "SECONDS",
                  "The limit on each call into the kernel (60, and more for large cases)"),
        {0}};
    ac_launch_add_options(&s->launch, options);
    g_option_context_add_main_entries(options, entries, NULL);
}

void ac_selection_add_options(ac_selection *s, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("suite", FILENAME_ARRAY, &s->suites, "S",
                  "A bundled suite, such as auto, auto-full or smoke, or a YAML file"),
        AC_OPTION("case", FILENAME_ARRAY, &s->cases, "ID",
                  "A case, such as dtype=bf16,sq=128,d=64"),
        AC_OPTION("random", FILENAME, &s->random, "N",
                  "N random cases, of those that the kernel accepts"),
        AC_OPTION("seed", FILENAME, &s->seed, "S", "Which series of random cases (0)"),
        AC_OPTION("group", FILENAME_ARRAY, &s->groups, "NAME", "Only this group of the suite"),
        AC_OPTION("filter", FILENAME_ARRAY, &s->filters, "KEYS",
                  "Only cases with all of these values, such as dtype=bf16,causal=1"),
        AC_OPTION("exclude", FILENAME_ARRAY, &s->exclusions, "KEYS",
                  "No cases with all of these values"),
        AC_OPTION("part", FILENAME, &s->part, "I/N", "Only every Nth of them, from the Ith"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
    g_option_context_set_description(
        options, "--suite, --case, --group, --filter and --exclude can be repeated, and then take "
                 "a case that matches any one.");
}

static const char *habits_help(void) {
    g_autoptr(GString) text = g_string_new("Any of ");
    for (const ac_habit *habit = ac_habits; habit->name; habit++)
        g_string_append_printf(text, "%s%s",
                               habit == ac_habits ? ""
                               : habit[1].name    ? ", "
                                                  : " and ",
                               habit->name);
    g_string_append(text, "; or a kernel's preset:");
    for (const ac_preset *preset = ac_presets; preset->name; preset++)
        g_string_append_printf(text, "%s %s", preset == ac_presets ? "" : ",", preset->name);
    return g_intern_string(text->str);
}

void ac_declaration_add_options(ac_declaration *d, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("accuracy", FILENAME, &d->classes, "CLASS[:CLASS]",
                  "exact, flash (the default), prescaled or eager; or forward:backward"),
        AC_OPTION("partials", FILENAME, &d->partials, "N[:N]",
                  "Partial sums held in the input dtype (0); or forward:backward"),
        AC_OPTION("habits", FILENAME, &d->habits, "NAME,...", habits_help()),
        AC_OPTION("quantized", FILENAME, &d->quantized, "OPERANDS:FORMAT[/BLOCK],...",
                  "What the kernel rounds its operands to, such as kv:e4m3 (none)"),
        AC_OPTION("lse-base", FILENAME, &d->lse_base, "BASE", "e (the default) or 2"),
        AC_OPTION("empty-lse", FILENAME, &d->empty_lse, "VALUE",
                  "What the kernel writes as the LSE of a row with no keys (-inf)"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
}

void ac_cache_options_add(ac_cache_options *o, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("cache", FILENAME, &o->folder, "DIR",
                  "Keep goldens here ($ATTNCHECK_CACHE, or ~/.cache/attncheck)"),
        AC_OPTION("cache-size", FILENAME, &o->size, "MB",
                  "Keep at most this much ($ATTNCHECK_CACHE_SIZE, or 10000)"),
        AC_OPTION("no-cache", NONE, &o->off, NULL, "Neither read nor write the cache"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
}

bool ac_cache_options_apply(ac_cache_options *o, GError **error) {
    const char *size = ac_setting(o->size, "ATTNCHECK_CACHE_SIZE");
    int64_t megabytes = 10000;
    if (size && !ac_parse_integer(size, 0, INT32_MAX, &megabytes, error))
        return ac_fail_in(error, "cache size, in MB");
    const char *chosen = ac_setting(o->folder, "ATTNCHECK_CACHE");
    char *folder =
        chosen ? g_strdup(chosen) : g_build_filename(g_get_user_cache_dir(), "attncheck", NULL);
    g_free(o->folder);
    o->folder = folder;
    o->cache = (ac_cache){.folder = o->off ? NULL : folder,
                          .max_bytes = megabytes * 1000000,
                          .notice = ac_terminal_notice};
    return true;
}

void ac_cache_options_clear(ac_cache_options *o) {
    g_free(o->folder);
    g_free(o->size);
}

void ac_reporter_add_options(ac_reporter *r, ac_cache_options *goldens, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("out", FILENAME, &r->out, "DIR",
                  "Write results.json, junit.xml and report.html here"),
        AC_OPTION("known-failures", FILENAME, &r->known_path, "FILE",
                  "Expect the failures that this YAML file lists, and no others"),
        AC_OPTION("baseline", FILENAME, &r->baseline.folder, "DIR",
                  "Also fail a case whose error has grown since these results"),
        AC_OPTION("bits", NONE, &r->baseline.bits, NULL,
                  "With --baseline, fail any change of bits"),
        AC_OPTION("classify", NONE, &r->classify, NULL,
                  "Find the tightest accuracy class that each case meets"),
        AC_OPTION("verbose", NONE, &r->verbose, NULL, "Print the figures of passing cases too"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
    ac_cache_options_add(goldens, options);
}

bool ac_reporter_apply_options(ac_reporter *r, ac_cache_options *goldens, GError **error) {
    if (!ac_baseline_load(&r->baseline, r->out, error) || !ac_cache_options_apply(goldens, error))
        return false;
    r->cache = goldens->cache;
    return !r->known_path || (r->known = ac_known_load(r->known_path, error));
}
