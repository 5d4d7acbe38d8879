#include "harness/explain/suspects.h"

#include "harness/exec/bundle.h"
#include "harness/exec/launch.h"
#include "harness/judge/compare.h"
#include "harness/judge/normalise.h"

/* Multiply-adds of one forward pass. All the faults together then take a few minutes at most. */
#define MOST_WORK 0x1p32

typedef struct {
    char **fault;
    ac_similarity similarity;
} suspect;

static int by_distance(gconstpointer left, gconstpointer right) {
    const double a = ((const suspect *)left)->similarity.distance,
                 b = ((const suspect *)right)->similarity.distance;
    return (a > b) - (a < b);
}

/* A fault in a kernel is tried on the whole problem, and one of sharding on the case's ranks. */
static bool try_fault(const ac_evidence *e, const ac_inputs *given, const ac_truth *truth,
                      suspect *s, GError **error) {
    g_autofree char *spec = g_strconcat("fault:", s->fault[AC_FAULT_NAME], NULL);
    ac_inputs inputs = *given;
    if (!g_str_has_prefix(spec, AC_SHARDING_FAULT) && ac_mesh_ranks(&inputs.c) > 1)
        inputs.c = ac_case_unstored(&inputs.c);
    g_auto(ac_runner) runner = {0};
    g_auto(ac_verdict) verdict = {0};
    ac_execution execution = {0};
    const bool ok = ac_launch_start(&(ac_launch){.spec = spec}, &runner, error) &&
                    ac_runner_execute(&runner, &inputs, &execution, &verdict, error);
    g_auto(ac_tensors) outputs = execution.outputs;
    ac_normalise_outputs(&inputs, verdict.lse, &outputs);
    if (ok && !outputs.at[AC_KEEP])
        s->similarity = ac_evidence_compare(e, truth, &outputs);
    return ok;
}

static void add_finding(GPtrArray *list, const suspect *s, const char *remark) {
    g_ptr_array_add(list, g_strdup_printf("fault:%s: %s%s", s->fault[AC_FAULT_NAME],
                                          s->fault[AC_FAULT_DESCRIPTION], remark));
}

static void add_findings(const ac_evidence *e, GArray *suspects, GPtrArray *similar) {
    g_array_sort(suspects, by_distance);
    bool whole = false;
    for (guint i = 0; i < suspects->len; i++)
        whole |= g_array_index(suspects, suspect, i).similarity.reproduces;
    for (guint i = 0; i < suspects->len; i++) {
        const suspect *s = &g_array_index(suspects, suspect, i);
        if (s->similarity.reproduces)
            add_finding(e->findings, s, s->similarity.distance ? "" : " (bit for bit)");
        else if (s->similarity.forward && !whole)
            add_finding(e->findings, s, " (the forward pass only)");
        else if (s->similarity.resembles && !strcmp(s->fault[AC_FAULT_KIND], "precision"))
            add_finding(similar, s, "");
    }
}

bool ac_explain_by_faults(const ac_evidence *e, GPtrArray *similar, ac_progress *progress,
                          GError **error) {
    const ac_inputs inputs = ac_inputs_used(e->inputs, e->outputs);
    const ac_case *c = &inputs.c;

    if (c->rows || ac_scores_of(c) * (double)(c->d + c->dv) > MOST_WORK)
        return true;
    g_autoptr(GPtrArray) faults = ac_bundle_faults(error);
    g_autoptr(GArray) suspects = g_array_new(FALSE, FALSE, sizeof(suspect));
    g_auto(ac_truth) truth;
    ac_truth_compute(&truth, &inputs, &e->verdict->accuracy);
    for (guint i = 0; faults && i < faults->len && g_get_monotonic_time() < e->deadline; i++) {
        suspect s = {.fault = faults->pdata[i]};
        const char *kind = s.fault[AC_FAULT_KIND];
        /* Misconduct is its own explanation. */
        if (!strcmp(kind, "conduct") || (!strcmp(kind, "sharding") && ac_mesh_ranks(c) == 1) ||
            (!strcmp(s.fault[AC_FAULT_NEEDS], "serving") && !ac_case_is_served(c)))
            continue;
        progress(i, faults->len, s.fault[AC_FAULT_NAME]);
        if (!try_fault(e, &inputs, &truth, &s, error))
            return false;
        g_array_append_val(suspects, s);
    }
    progress(0, 0, NULL);

    add_findings(e, suspects, similar);
    return faults;
}
