#include "harness/cli/selection.h"
#include "harness/cli/subject.h"

#include <stdio.h>

typedef struct {
    ac_cache *cache;
    int passed, failed;
} selftest;

static bool fits_hint(const char *id, char **words) {
    for (; *words; words++)
        if (!strstr(id, *words))
            return false;
    return true;
}

/* Sets *failure, which the caller frees, if the candidate fails the case. */
static bool try_case(const selftest *t, ac_candidate *candidate, const ac_case *c, const char *id,
                     int *passes, char **failure, GError **error) {
    if (!ac_runner_fits(c, 1, NULL))
        return true;
    g_auto(ac_inputs) inputs;
    ac_inputs_generate(&inputs, c);
    g_auto(ac_tensors) outputs = {0};
    g_auto(ac_verdict) verdict = {0};
    if (!ac_candidate_try(candidate, t->cache, &inputs, &outputs, &verdict, error))
        return ac_fail_in(error, "%s on %s", candidate->name, id);
    *passes += verdict.status == AC_PASSED;
    if (verdict.status == AC_FAILED)
        *failure = g_strdup_printf("%s (%s)", id, verdict.reason);
    return true;
}

/* Runs the cases, those that fit the hint first, until one fails. */
static bool examine(selftest *t, ac_candidate *candidate, const GArray *cases, GError **error) {
    g_auto(GStrv) words = g_strsplit(candidate->hint ? candidate->hint : "", " ", -1);
    g_autofree char *failure = NULL;
    int passes = 0;
    guint tried = 0;
    for (int likely = 1; likely >= 0; likely--) {
        for (guint n = 0; n < cases->len && !failure; n++) {
            const ac_case *c = &g_array_index(cases, ac_suite_entry, n).c;
            g_autofree char *id = ac_case_id(c);
            if (fits_hint(id, words) != likely || !ac_candidate_concerns(candidate, c))
                continue;
            ac_cli_progress(tried++, cases->len, candidate->name);
            if (!try_case(t, candidate, c, id, &passes, &failure, error))
                return false;
        }
    }
    ac_runner_clear(&candidate->runner);
    ac_cli_progress(0, 0, NULL);
    if (failure)
        printf("%-9s %s: %s\n", candidate->hint ? "caught" : "REJECTED", candidate->name, failure);
    else
        printf("%-9s %s: %d cases\n", candidate->hint ? "SURVIVED" : "passed", candidate->name,
               passes);
    fflush(stdout);
    ++*(!failure == !candidate->hint ? &t->passed : &t->failed);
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
    if (full)
        return ac_selftest_matrix(faulty, correct, cases, &goldens.cache, out, error);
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
    if (ok)
        printf("%d passed, %d failed\n", t.passed, t.failed);
    return t.failed ? AC_EXIT_FAILED : AC_EXIT_PASSED;
}
