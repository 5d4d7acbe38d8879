#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/selftest/matrix.h"

#include <stdio.h>

typedef struct {
    ac_cache *cache;
    ac_selftest_tally tally;
} selftest;

static bool examine(selftest *t, ac_candidate *candidate, const GArray *cases, GError **error) {
    ac_examination result;
    if (!ac_candidate_examine(candidate, t->cache, cases, ac_terminal_progress, &result, error))
        return false;
    g_autofree char *failure = result.failure;
    const char *outcome = ac_selftest_count(&t->tally, candidate, result.passes, failure != NULL);
    if (failure)
        printf("%-9s %s: %s\n", outcome, candidate->name, failure);
    else
        printf("%-9s %s: %d cases\n", outcome, candidate->name, result.passes);
    fflush(stdout);
    return true;
}

ac_exit ac_command_selftest(ac_cli *cli, GError **error) {
    g_auto(ac_selection) selection = {0};
    g_auto(ac_cache_options) goldens = {0};
    g_auto(GStrv) names = NULL;
    g_autofree char *out = NULL;
    gboolean full = FALSE, no_faults = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("fault", FILENAME_ARRAY, &names, "NAME",
                  "Only this fault, and no correct kernels"),
        AC_OPTION("no-faults", NONE, &no_faults, NULL, "Only the correct kernels"),
        AC_OPTION("full", NONE, &full, NULL,
                  "Run every fault on every case, and score other pass rules on the same runs"),
        AC_OPTION("out", FILENAME, &out, "DIR", "With --full, write matrix.csv here"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_selection_add_options(&selection, options);
    ac_cache_options_add(&goldens, options);
    if (!ac_cli_parse(cli, options, NULL, error) || !ac_cache_options_apply(&goldens, error))
        return AC_EXIT_USAGE;
    if ((out && !full) || (no_faults && (names || full))) {
        ac_fail(error, AC_EXIT_USAGE,
                "--out needs --full, and --no-faults goes with neither that nor --fault");
        return AC_EXIT_USAGE;
    }

    /* By default faults must not survive core and sharded, and correct kernels must pass the
     * shorter smoke. */
    const bool chosen = selection.suites || selection.cases || selection.random;
    if (!chosen)
        selection.suites = g_strsplit(full ? "core" : "core sharded", " ", -1);
    g_autoptr(GArray) cases = ac_selection_resolve(&selection, NULL, error);
    g_autoptr(GPtrArray) faulty = cases ? ac_candidates_faulty(names, cases, error) : NULL;
    g_autoptr(GPtrArray) correct = ac_candidates_correct();
    if (!faulty)
        return AC_EXIT_USAGE;
    if (full) {
        g_autoptr(GString) report = g_string_new(NULL);
        const ac_exit status = ac_selftest_matrix(faulty, correct, cases, &goldens.cache, out,
                                                  ac_terminal_progress, report, error);
        fputs(report->str, stdout);
        return status;
    }
    g_autoptr(GArray) gentle =
        chosen ? g_array_ref(cases)
               : ac_selection_resolve(&(ac_selection){.suites = (char *[]){"smoke", NULL}}, NULL,
                                      error);

    selftest t = {.cache = &goldens.cache};
    bool ok = gentle;
    for (guint i = 0; ok && !no_faults && i < faulty->len; i++)
        ok = examine(&t, faulty->pdata[i], cases, error);
    for (guint i = 0; ok && !names && i < correct->len; i++)
        ok = examine(&t, correct->pdata[i], gentle, error);
    g_autoptr(GString) closing = g_string_new(NULL);
    const ac_exit status = ac_selftest_conclude(&t.tally, closing);
    if (ok)
        fputs(closing->str, stdout);
    return status;
}
