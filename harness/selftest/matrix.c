#include "harness/selftest/matrix.h"

#include "cases/suite.h"
#include "harness/selftest/other_rules.h"

/* Rule 0 is ours. */
enum { RULE_COUNT = 1 + AC_OTHER_RULE_COUNT, PLAIN = 0, EAGER = 1 };

typedef struct {
    int passes, failures; /* of cases, of any dtype and for any cause */
    int runs;             /* that the rules are scored on */
    int rejected[RULE_COUNT];
} score;

typedef struct {
    GPtrArray *candidates; /* the correct ones first */
    guint correct_count;
    score *scores;
    ac_cache *cache;
    GString *csv, *report;
} matrix;

static bool same_bits(const ac_verdict *a, const ac_verdict *b) {
    return !memcmp(a->digests, b->digests, sizeof a->digests);
}

static void score_run(score *s, const ac_golden *golden, const ac_verdict *verdict,
                      const ac_tensors *outputs, const ac_tensors *eager) {
    s->runs++;
    s->rejected[0] += verdict->status == AC_FAILED;
    for (int other = 0; other < AC_OTHER_RULE_COUNT; other++)
        s->rejected[1 + other] +=
            ac_other_rule_rejects(other, &golden->c, &golden->truth, outputs, eager);
}

/* The rules are compared on numbers alone: on runs that finished, with the given dropout mask, and,
 * for a fault, changed some bit. The eager run is left out, since one rule measures by it. */
static bool is_scored(const matrix *m, guint index, const ac_verdict *verdict,
                      const ac_tensors *outputs, const ac_verdict *plain) {
    const bool finished = verdict->status == AC_PASSED || verdict->cause == AC_CAUSE_NUMERICS;
    return finished && !outputs->at[AC_KEEP] && index != EAGER &&
           (index < m->correct_count || !same_bits(verdict, plain));
}

static bool run_case(const matrix *m, const ac_case *c, GError **error) {
    if (c->rows)
        return ac_fail(error, AC_EXIT_USAGE, "--full cannot take sampled cases");
    g_auto(ac_inputs) inputs;
    ac_inputs_generate(&inputs, c);
    g_auto(ac_golden) golden;
    g_auto(ac_tensors) eager = {0};
    g_auto(ac_verdict) plain = {0}, yardstick = {0};
    if (!ac_cache_get(m->cache, &inputs, &AC_DEFAULT_ACCURACY, false, &golden, error) ||
        !ac_candidate_try(m->candidates->pdata[EAGER], m->cache, &inputs, &eager, &yardstick,
                          error))
        return false;
    for (guint i = 0; i < m->candidates->len; i++) {
        g_auto(ac_tensors) outputs = {0};
        g_auto(ac_verdict) own = {0};
        ac_verdict *verdict = i == PLAIN ? &plain : i == EAGER ? &yardstick : &own;
        if (!ac_candidate_concerns(m->candidates->pdata[i], c)) {
            g_string_append_c(m->csv, ',');
            continue;
        }
        if (i != EAGER &&
            !ac_candidate_try(m->candidates->pdata[i], m->cache, &inputs, &outputs, verdict, error))
            return false;
        m->scores[i].passes += verdict->status == AC_PASSED;
        m->scores[i].failures += verdict->status == AC_FAILED;
        g_string_append_printf(
            m->csv, ",%s", verdict->status == AC_PASSED ? "passed" : ac_cause_name(verdict->cause));
        if (ac_other_rules_apply(c) && is_scored(m, i, verdict, &outputs, &plain))
            score_run(&m->scores[i], &golden, verdict, &outputs, &eager);
    }
    return true;
}

static void describe_rule(const matrix *m, int rule) {
    int runs[2] = {0}, rejected[2] = {0}, faults = 0, caught = 0;
    for (guint i = 0; i < m->candidates->len; i++) {
        const bool faulty = i >= m->correct_count;
        runs[faulty] += m->scores[i].runs;
        rejected[faulty] += m->scores[i].rejected[rule];
        faults += faulty && m->scores[i].runs;
        caught += faulty && m->scores[i].rejected[rule];
    }
    g_string_append_printf(m->report, "| %s | %d of %d | %d of %d | %d of %d |\n",
                           rule ? ac_other_rule_name(rule - 1) : "attncheck", rejected[1], runs[1],
                           caught, faults, rejected[0], runs[0]);
}

static ac_exit describe_scores(const matrix *m, guint case_count) {
    ac_selftest_tally tally = {0};
    for (guint i = 0; i < m->candidates->len; i++) {
        const ac_candidate *candidate = m->candidates->pdata[i];
        const score *s = &m->scores[i];
        g_string_append_printf(m->report, "%-9s %s: fails %d of %u cases\n",
                               ac_selftest_count(&tally, candidate, s->passes, s->failures),
                               candidate->name, s->failures, case_count);
    }
    g_string_append(
        m->report,
        "\n| Rule | Faulty runs rejected | Faults rejected at least once | Correct runs rejected "
        "|\n|---|---|---|---|\n");
    for (int rule = 0; rule < RULE_COUNT; rule++)
        describe_rule(m, rule);
    return ac_selftest_conclude(&tally, g_string_append_c(m->report, '\n'));
}

ac_exit ac_selftest_matrix(GPtrArray *faulty, GPtrArray *correct, const GArray *cases,
                           ac_cache *cache, const char *out, ac_progress *progress, GString *report,
                           GError **error) {
    g_autoptr(GPtrArray) candidates = g_ptr_array_new();
    g_ptr_array_extend(candidates, correct, NULL, NULL);
    g_ptr_array_extend(candidates, faulty, NULL, NULL);
    g_autofree score *scores = g_new0(score, candidates->len);
    g_autoptr(GString) csv = g_string_new("case");
    const matrix m = {candidates, correct->len, scores, cache, csv, report};
    for (guint i = 0; i < candidates->len; i++)
        g_string_append_printf(csv, ",%s", ((ac_candidate *)candidates->pdata[i])->name);

    /* Written before the long part too, to find out early if it cannot be. */
    g_autofree char *path = out ? g_build_filename(out, "matrix.csv", NULL) : NULL;
    if (out)
        g_mkdir_with_parents(out, 0777);
    if (out && !g_file_set_contents(path, csv->str, -1, error))
        return AC_EXIT_USAGE;
    for (guint n = 0; n < cases->len; n++) {
        const ac_case *c = &g_array_index(cases, ac_suite_entry, n).c;
        g_autofree char *id = ac_case_id(c);
        progress(n, cases->len, id);
        g_string_append_printf(csv, "\n\"%s\"", id);
        if (!ac_runner_fits(c, true, 1, error) || !run_case(&m, c, error))
            return AC_EXIT_INTERNAL;
    }
    progress(0, 0, NULL);
    if (out && !g_file_set_contents(path, g_string_append_c(csv, '\n')->str, -1, error))
        return AC_EXIT_USAGE;
    return describe_scores(&m, cases->len);
}
