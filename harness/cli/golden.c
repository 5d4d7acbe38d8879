#include "base/memory.h"
#include "base/text.h"
#include "golden/layout.h"
#include "golden/sampled.h"
#include "harness/cli/options.h"
#include "harness/cli/terminal.h"

#include <errno.h>
#include <stdio.h>

typedef struct {
    ac_cache *cache;
    ac_accuracy accuracy;
    int maker;
    const char *out;
    bool out_is_file;
} request;

/* In bytes, as floats. Larger inputs of a sampled case are left for the id to make again. */
#define MOST_STORED 128e6

static bool make_one(const request *r, const ac_case *c, GError **error) {
    const double input_bytes = ac_tensors_bytes(c, AC_INPUTS);
    const bool stored = !c->rows || input_bytes <= MOST_STORED;
    if (c->grad && !ac_accuracy_covers_backward(&r->accuracy, error))
        return false;
    if (c->rows && !r->out)
        return ac_fail(error, AC_EXIT_UNTESTED, "a sampled case is not cached; give --out");
    if (!ac_memory_fits((stored ? input_bytes : 0) +
                            (c->rows ? ac_sampled_golden_bytes(c) : ac_golden_bytes(c)),
                        1, error))
        return false;
    g_auto(ac_inputs) inputs;
    (stored ? ac_inputs_generate : ac_inputs_generate_extras)(&inputs, c);
    g_auto(ac_golden) golden;
    if (r->maker == AC_BY_MPFR
            ? !ac_golden_make(&golden, &inputs, &r->accuracy, AC_BY_MPFR, NULL, error)
            : !ac_cache_get(r->cache, &inputs, &r->accuracy, false, &golden, error))
        return false;
    if (!r->out)
        return true;
    g_autofree char *path = r->out_is_file ? g_strdup(r->out) : ac_layout_case_file(r->out, c, "");
    if (!ac_golden_save(&golden, stored ? &inputs : NULL, path, error))
        return false;
    ac_terminal_progress(0, 0, NULL);
    puts(path);
    return true;
}

static void tell_share(void *step, int seconds, double share) {
    ac_terminal_share(step, seconds, share);
}

static bool prepare_out(request *r, const ac_selection *selection, guint count, GError **error) {
    if (!r->out)
        return (r->maker == AC_BY_FLOAT64 && r->cache->folder) ||
               ac_fail(error, AC_EXIT_USAGE, "give --out: these goldens would not be cached");
    const bool named_as_file = g_str_has_suffix(r->out, ".h5") || g_str_has_suffix(r->out, ".hdf5");
    r->out_is_file = !g_str_has_suffix(r->out, "/") && !g_file_test(r->out, G_FILE_TEST_IS_DIR) &&
                     (named_as_file || (count == 1 && selection->cases));
    if (r->out_is_file && count > 1)
        return ac_fail(error, AC_EXIT_USAGE, "%u cases need a folder for --out, not a file", count);
    g_autofree char *folder = r->out_is_file ? g_path_get_dirname(r->out) : g_strdup(r->out);
    return !g_mkdir_with_parents(folder, 0777) ||
           ac_fail(error, AC_EXIT_USAGE, "%s: %s", folder, g_strerror(errno));
}

ac_exit ac_command_golden(ac_cli *cli, GError **error) {
    g_auto(ac_selection) selection = {0};
    g_auto(ac_cache_options) goldens = {0};
    g_autofree char *out = NULL, *reference = NULL, *classes = NULL, *partials = NULL,
                    *habits = NULL, *quantized = NULL;
    const GOptionEntry entries[] = {
        AC_OPTION("out", FILENAME, &out, "PATH",
                  "A file for one case, or a folder; without it, only fill the cache"),
        AC_OPTION("reference", FILENAME, &reference, "NAME", "float64 (the default) or mpfr"),
        AC_OPTION("accuracy", FILENAME, &classes, "CLASS[:CLASS]", "The budget's class (flash)"),
        AC_OPTION("partials", FILENAME, &partials, "N[:N]", "The budget's partial sums (0)"),
        AC_OPTION("habits", FILENAME, &habits, "NAME,...", "The budget's hardware habits (none)"),
        AC_OPTION("quantized", FILENAME, &quantized, "OPERANDS:FORMAT[/BLOCK],...",
                  "What the budget lets a kernel round its operands to (none)"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_selection_add_options(&selection, options);
    ac_cache_options_add(&goldens, options);
    request r = {.cache = &goldens.cache, .accuracy = AC_DEFAULT_ACCURACY};
    if (!ac_cli_parse(cli, options, NULL, error) || !ac_cache_options_apply(&goldens, error) ||
        !ac_accuracy_parse(&r.accuracy, classes, partials, habits, error) ||
        (quantized && !ac_quantizers_parse(r.accuracy.quantized, quantized, error)) ||
        (reference && !ac_parse_choice(reference, ac_maker_names, &r.maker, error)))
        return AC_EXIT_USAGE;
    r.out = out;
    g_autoptr(GArray) cases = ac_selection_resolve(&selection, NULL, error);
    if (!cases || !prepare_out(&r, &selection, cases->len, error))
        return AC_EXIT_USAGE;

    guint made = 0;
    for (guint i = 0; i < cases->len; i++) {
        const ac_case *c = &g_array_index(cases, ac_suite_entry, i).c;
        g_autofree char *id = ac_case_id(c);
        ac_step step = {i, cases->len, id, 0};
        r.cache->watcher = (ac_watcher){tell_share, &step};
        ac_terminal_progress(i, cases->len, id);
        if (make_one(&r, c, error)) {
            made++;
            continue;
        }
        const bool skipped = ac_error_status(*error) == AC_EXIT_UNTESTED;
        ac_fail_in(error, "%s%s", skipped ? "skipped " : "", id);
        if (!skipped)
            return AC_EXIT_INTERNAL;
        ac_terminal_notice((*error)->message);
        g_clear_error(error);
    }
    ac_terminal_progress(0, 0, NULL);
    if (!out && goldens.cache.unwritable)
        return AC_EXIT_USAGE;
    if (!out)
        printf("%u goldens made or found in %s\n", made, goldens.folder);
    return made ? AC_EXIT_PASSED : AC_EXIT_UNTESTED;
}
