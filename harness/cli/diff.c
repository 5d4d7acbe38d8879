/* attncheck diff: what changed between two result folders. */
#include "harness/cli/cli.h"
#include "reports/changes.h"
#include "reports/results.h"
#include "reports/summary.h"

enum { MOST_LINES = 10 };

static void print_origins(const json_t *a, const json_t *b) {
    static const char *const fields[][2] = {
        {"kernel", "name"},   {"kernel", "version"}, {"kernel", "options"}, {"kernel", "sha256"},
        {"kernel", "device"}, {"machine", "cpu"},    {"machine", "release"}};
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        const json_t *x = json_object_get(json_object_get(a, fields[i][0]), fields[i][1]);
        const json_t *y = json_object_get(json_object_get(b, fields[i][0]), fields[i][1]);
        if (!x || !y || json_equal(x, y))
            continue;
        char *was = json_dumps(x, JSON_ENCODE_ANY), *is = json_dumps(y, JSON_ENCODE_ANY);
        printf("%s %s: %s -> %s\n", fields[i][0], fields[i][1], was, is);
        free(was);
        free(is);
    }
}

/* Returns how many cases have that change, and marks them. */
static size_t print_changes(ac_change change, const GArray *pairs, bool all, bool *marks) {
    g_autoptr(GString) lines = g_string_new(NULL);
    size_t count = 0;
    for (guint i = 0; i < pairs->len; i++) {
        const ac_record_pair *p = &g_array_index(pairs, ac_record_pair, i);
        g_autofree char *phrase = ac_change_of(change, p->before, p->after);
        if (phrase && marks)
            marks[i] = true;
        if (phrase && (count++ < MOST_LINES || all))
            g_string_append_printf(lines, "  %s%s%s\n", ac_record_title(ac_pair_either(p)),
                                   *phrase ? ": " : "", phrase);
    }
    if (count)
        printf("%s (%zu):\n%s", ac_change_name(change), count, lines->str);
    if (count > MOST_LINES && !all)
        printf("  and %zu more; --verbose lists them\n", count - MOST_LINES);
    return count;
}

static const char *judgement(const ac_record_pair *p) {
    g_autofree char *inputs = ac_change_of(AC_OTHER_INPUTS, p->before, p->after);
    const bool was = ac_record_is(p->before, "passed"), is = ac_record_is(p->after, "passed");
    if (was && is)
        return inputs ? "its inputs had already changed, and on them its error is rounding"
                      : "that is rounding: both are within the budget";
    const bool failed = ac_record_is(p->before, "failed"), fails = ac_record_is(p->after, "failed");
    if (failed && fails)
        return "both fail, so it may not be rounding";
    if (fails)
        return "that is NOT rounding: only the second fails";
    if (failed)
        return "that is NOT rounding: only the first fails";
    return is ? "one was skipped, so it may not be rounding"
              : "it was skipped, so it may not be rounding";
}

static void print_first_call(const GArray *pairs) {
    for (guint i = 0; i < pairs->len; i++) {
        const ac_record_pair *p = &g_array_index(pairs, ac_record_pair, i);
        g_autofree char *bits = ac_change_of(AC_OTHER_BITS, p->before, p->after);
        if (bits && *ac_record_text(p->after, "file")) {
            printf("the first call that changed is %s, in %s; %s\n", ac_record_title(p->after),
                   bits, judgement(p));
            return;
        }
    }
}

ac_exit ac_command_diff(ac_cli *cli, GError **error) {
    g_auto(GStrv) folders = NULL;
    gboolean bits = FALSE, verbose = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("bits", NONE, &bits, NULL, "Count any change of bits as a regression"),
        AC_OPTION("verbose", NONE, &verbose, NULL, "List every change"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    if (!ac_cli_parse(cli, options, &folders, error))
        return AC_EXIT_USAGE;
    if (!folders || g_strv_length(folders) != 2) {
        ac_fail(error, AC_EXIT_USAGE, "give two result folders: the earlier, and then the later");
        return AC_EXIT_USAGE;
    }
    g_autoptr(json_t) a = ac_results_load(folders[0], error);
    g_autoptr(json_t) b = a ? ac_results_load(folders[1], error) : NULL;
    if (!b)
        return AC_EXIT_USAGE;
    size_t common = 0, regressions = 0;
    g_autoptr(GArray) pairs = ac_changes_pair_up(a, b, &common);
    if (!common) {
        ac_fail(error, AC_EXIT_UNTESTED, "%s and %s have judged no case in common", folders[0],
                folders[1]);
        return AC_EXIT_UNTESTED;
    }
    print_origins(a, b);
    g_autofree bool *regressed = g_new0(bool, pairs->len);
    for (ac_change change = 0; change < AC_CHANGE_COUNT; change++) {
        const bool counts = change < AC_REGRESSION_COUNT || (bits && change == AC_OTHER_BITS);
        print_changes(change, pairs, verbose, counts ? regressed : NULL);
    }
    for (guint i = 0; i < pairs->len; i++)
        regressions += regressed[i];
    print_first_call(pairs);
    ac_exit status = AC_EXIT_PASSED;
    for (int n = 0; n < 2; n++) {
        if (!json_is_true(json_object_get(n ? b : a, "complete"))) {
            printf("INCOMPLETE: the run in %s did not finish\n", folders[n]);
            status = AC_EXIT_USAGE;
        }
    }
    printf("%zu case%s in both, %zu regressed\n", common, common > 1 ? "s" : "", regressions);
    return regressions ? AC_EXIT_FAILED : status;
}
