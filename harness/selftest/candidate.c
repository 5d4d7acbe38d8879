#include "harness/selftest/candidate.h"

#include "cases/mesh.h"
#include "cases/suite.h"
#include "harness/exec/bundle.h"
#include "harness/exec/launch.h"
#include "harness/exec/reruns.h"
#include "harness/judge/corners.h"

static void candidate_free(gpointer data) {
    ac_candidate *candidate = data;
    ac_runner_clear(&candidate->runner);
    g_free(candidate->name);
    g_free(candidate->hint);
    g_free(candidate);
}

static ac_candidate *add_candidate(GPtrArray *candidates, char *name) {
    ac_candidate *candidate = g_new0(ac_candidate, 1);
    candidate->name = name;
    g_ptr_array_add(candidates, candidate);
    return candidate;
}

bool ac_candidate_concerns(const ac_candidate *candidate, const ac_case *c) {
    if (candidate->of_serving && !ac_case_is_served(c))
        return false;
    if (g_str_has_prefix(candidate->name, AC_SHARDING_FAULT))
        return ac_mesh_ranks(c) > 1 && candidate->of_serving == (c->dcp > 1);
    return !candidate->hint || ac_mesh_ranks(c) == 1;
}

static bool concerns_any(const ac_candidate *candidate, const GArray *cases) {
    for (guint n = 0; n < cases->len; n++)
        if (ac_candidate_concerns(candidate, &g_array_index(cases, ac_suite_entry, n).c))
            return true;
    return false;
}

GPtrArray *ac_candidates_faulty(char **names, const GArray *cases, GError **error) {
    g_autoptr(GPtrArray) faults = ac_bundle_faults(error);
    g_autoptr(GPtrArray) candidates = g_ptr_array_new_with_free_func(candidate_free);
    for (guint n = 0; faults && n < (names ? g_strv_length(names) : 1); n++) {
        const guint before = candidates->len;
        for (guint i = 0; i < faults->len; i++) {
            char **fault = faults->pdata[i];
            if (names && strcmp(names[n], fault[AC_FAULT_NAME]) != 0)
                continue;
            ac_candidate *candidate =
                add_candidate(candidates, g_strconcat("fault:", fault[AC_FAULT_NAME], NULL));
            candidate->hint = g_strdup(fault[AC_FAULT_HINT]);
            candidate->conduct = !strcmp(fault[AC_FAULT_KIND], "conduct");
            candidate->needs_lse = !strcmp(fault[AC_FAULT_NEEDS], "lse");
            candidate->of_serving = !strcmp(fault[AC_FAULT_NEEDS], "serving");
            /* Only this one is rushed, so that a busy machine cannot "catch" another. */
            candidate->runner.timeout = strcmp(fault[AC_FAULT_NAME], "hang") ? 0 : 2;
            if (!names && cases && !concerns_any(candidate, cases))
                g_ptr_array_remove(candidates, candidate);
        }
        if (names && candidates->len == before) {
            ac_fail(error, AC_EXIT_USAGE,
                    "no fault is called '%s'; see `attncheck kernels --faults`", names[n]);
            return NULL;
        }
    }
    return faults ? g_steal_pointer(&candidates) : NULL;
}

GPtrArray *ac_candidates_correct(void) {
    /* The matrix relies on the places of the first two. */
    static const char *const variants[] = {
        "cpu",
        "cpu eager=1",
        "example",
        "cpu tile_q=48 tile_k=100",
        "cpu exp2=1",
        "cpu splits=3",
        "cpu splits=5 round_partials=1",
        "cpu prescale=1",
        "cpu prescale=1 exp2=1 tile_q=7 tile_k=24",
        "cpu flush16=1 tf32=1",
        "cpu bf16_products=1 own_dropout=1",
        "cpu truncate=1",
        "cpu defer=1 fold_scales=1",
        "cpu scale16=1 sinks16=1 exp2=1",
        /* Those that the suite finds a fault in are tried with it mended. */
        "sim:fa2-a100 mended=1",
        "sim:fa3-h100",
        "sim:fa4-b200 mended=1",
        "sim:efficient-a100 mended=1",
        "sim:ck-mi200 mended=1",
        "sim:ck-mi300 mended=1",
    };
    GPtrArray *candidates = g_ptr_array_new_with_free_func(candidate_free);
    for (size_t i = 0; i < G_N_ELEMENTS(variants); i++)
        add_candidate(candidates, g_strdup(variants[i]));
    return candidates;
}

bool ac_candidate_try(ac_candidate *candidate, ac_cache *cache, const ac_inputs *inputs,
                      ac_tensors *outputs, ac_verdict *verdict, GError **error) {
    g_auto(GStrv) words = g_strsplit(candidate->name, " ", -1);
    const ac_launch launch = {.spec = words[0], .options = words + 1};
    ac_runner *runner = &candidate->runner;
    if (!runner->argv && !ac_launch_start(&launch, runner, error))
        return false;
    if (runner->undefined)
        ac_runner_leave_out(runner, &inputs->c, ac_corners_of(inputs), verdict);
    ac_execution execution = {0};
    const bool ran =
        verdict->status || ac_reruns_execute(runner, inputs, 1, &execution, verdict, error);
    *outputs = execution.outputs;
    return ran && (!outputs->at[AC_O] || ac_verdict_judge(verdict, cache, inputs, outputs, error));
}

bool ac_candidate_is_hinted(const ac_candidate *candidate, const char *id) {
    g_auto(GStrv) words = g_strsplit(candidate->hint ? candidate->hint : "", " ", -1);
    for (char **word = words; *word; word++)
        if (!strstr(id, *word))
            return false;
    return true;
}

static bool try_case(ac_candidate *candidate, ac_cache *cache, const ac_case *c, const char *id,
                     ac_examination *result, GError **error) {
    if (!ac_runner_fits(c, true, 1, NULL))
        return true;
    g_auto(ac_inputs) inputs;
    ac_inputs_generate(&inputs, c);
    g_auto(ac_tensors) outputs = {0};
    g_auto(ac_verdict) verdict = {0};
    if (!ac_candidate_try(candidate, cache, &inputs, &outputs, &verdict, error))
        return ac_fail_in(error, "%s on %s", candidate->name, id);
    result->passes += verdict.status == AC_PASSED;
    if (verdict.status == AC_FAILED)
        result->failure = g_strdup_printf("%s (%s)", id, verdict.reason);
    return true;
}

bool ac_candidate_examine(ac_candidate *candidate, ac_cache *cache, const GArray *cases,
                          ac_progress *progress, ac_examination *result, GError **error) {
    *result = (ac_examination){0};
    guint tried = 0;
    for (int likely = 1; likely >= 0; likely--) {
        for (guint n = 0; n < cases->len && !result->failure; n++) {
            const ac_case *c = &g_array_index(cases, ac_suite_entry, n).c;
            g_autofree char *id = ac_case_id(c);
            if (ac_candidate_is_hinted(candidate, id) != likely ||
                !ac_candidate_concerns(candidate, c))
                continue;
            progress(tried++, cases->len, candidate->name);
            if (!try_case(candidate, cache, c, id, result, error))
                return false;
        }
    }
    ac_runner_clear(&candidate->runner);
    progress(0, 0, NULL);
    return true;
}

const char *ac_selftest_count(ac_selftest_tally *tally, const ac_candidate *candidate, int passes,
                              int failures) {
    const bool faulty = candidate->hint;
    if (!passes && !failures) {
        tally->untested++;
        tally->untested_faults += faulty;
        return "UNTESTED";
    }
    ++*(faulty == (failures > 0) ? &tally->passed : &tally->failed);
    if (faulty)
        return failures ? "caught" : "SURVIVED";
    return failures ? "REJECTED" : "passed";
}

ac_exit ac_selftest_conclude(const ac_selftest_tally *tally, GString *report) {
    g_string_append_printf(report, "%d passed, %d failed", tally->passed, tally->failed);
    if (tally->untested)
        g_string_append_printf(report, ", %d untested", tally->untested);
    g_string_append_c(report, '\n');
    if (tally->failed)
        return AC_EXIT_FAILED;
    /* A correct kernel may lack a case's features, but every fault must be shown to be caught. */
    return tally->passed && !tally->untested_faults ? AC_EXIT_PASSED : AC_EXIT_UNTESTED;
}
