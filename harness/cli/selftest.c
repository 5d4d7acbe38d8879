#include "harness/cli/options.h"
#include "harness/cli/terminal.h"
#include "harness/selftest/like.h"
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

static ac_exit examine_like(const ac_launch *launch, ac_selection *selection, char **names,
                            ac_cache *cache, GError **error) {
    g_auto(ac_runner) model = {0};
    ac_selection_default(selection, NULL);
    g_autoptr(GPtrArray) faults = ac_candidates_faulty(names, NULL, error);
    g_autoptr(GArray) cases = faults && ac_launch_start(launch, &model, error)
                                  ? ac_selection_resolve(selection, &model, error)
                                  : NULL;
    ac_selection released = {.suites = (char *[]){"smoke", "core", "serving", NULL}};
    g_autoptr(GArray) others = cases ? ac_selection_resolve(&released, NULL, error) : NULL;
    if (!others)
        return AC_EXIT_USAGE;
    g_autoptr(GString) report = g_string_new(NULL);
    const ac_likeness like = {&model, cache, ac_terminal_progress, cases, others};
    const ac_exit status = ac_like_examine(&like, faults, report, error);
    fputs(report->str, stdout);
    return status;
}

ac_exit ac_command_selftest(ac_cli *cli, GError **error) {
    g_auto(ac_selection) selection = {0};
    g_auto(ac_cache_options) goldens = {0};
    g_auto(ac_launch) like = {0};
    g_auto(GStrv) names = NULL;
    g_autofree char *out = NULL;
    gboolean full = FALSE, no_faults = FALSE;
    const GOptionEntry entries[] = {
        AC_OPTION("fault", FILENAME_ARRAY, &names, "NAME",
                  "Only this fault, and no correct kernels"),
        AC_OPTION("like", FILENAME, &like.spec, "K",
                  "Plant the faults in a kernel with K's domain, and try K's auto on them"),
        AC_OPTION("no-faults", NONE, &no_faults, NULL, "Only the correct kernels"),
        AC_OPTION("full", NONE, &full, NULL,
                  "Run every fault on every case, and score other pass rules on the same runs"),
        AC_OPTION("out", FILENAME, &out, "DIR", "With --full, write matrix.csv here"),
        {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_selection_add_options(&selection, options);
    ac_launch_add_settings(&like, options);
    ac_cache_options_add(&goldens, options);
    if (!ac_cli_parse(cli, options, NULL, error) || !ac_cache_options_apply(&goldens, error))
        return AC_EXIT_USAGE;
    if ((out && !full) || (no_faults && (names || full))) {
        ac_fail(error, AC_EXIT_USAGE,
                "--out needs --full, and --no-faults goes with neither that nor --fault");
        return AC_EXIT_USAGE;
    }
    if (like.spec ? full || no_faults : like.options || like.undefined) {
        ac_fail(
            error, AC_EXIT_USAGE,
            "--opt and --undefined need --like, which goes with neither --full nor --no-faults");
        return AC_EXIT_USAGE;
    }
    if (like.spec)
        return examine_like(&like, &selection, names, &goldens.cache, error);

    /* By default faults must not survive core, serving and sharded, and correct kernels must pass
     * the shorter smoke. */
    const bool chosen = selection.suites || selection.cases || selection.random;
    if (!chosen)
        selection.suites = g_strsplit(full ? "core" : "core serving sharded", " ", -1);
    /* The faults and the correct kernels are all made from cpu, so a suite is fitted to that. */
    g_auto(ac_runner) cpu = {0};
    const bool fitted = ac_selection_needs_kernel(&selection);
    if (fitted && !ac_launch_start(&(ac_launch){.spec = "cpu"}, &cpu, error))
        return AC_EXIT_INTERNAL;
    g_autoptr(GArray) cases = ac_selection_resolve(&selection, fitted ? &cpu : NULL, error);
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
