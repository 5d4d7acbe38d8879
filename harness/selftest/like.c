#include "harness/selftest/like.h"

#include "cases/suite.h"
#include "harness/exec/bundle.h"
#include "harness/exec/launch.h"
#include "harness/exec/reruns.h"
#include "harness/fit/slot.h"
#include "harness/judge/corners.h"

/* In the seconds of ac_fit_cost. A dearer case is run only on faults that are known to act. */
#define CHEAP 0.15

enum { MOST_HINTED = 8 };

typedef struct {
    ac_candidate *candidate;
    ac_runner dormant; /* the kernel with the options that the fault sets, and without the fault */
    char *acted, *caught; /* on which case; or NULL */
    int hinted;           /* how many cases have fitted its hint */
} trial;

typedef struct {
    GArray *trials;
    ac_runner *plain; /* the kernel with no fault */
    GHashTable *seen; /* by is_novel */
} survey;

static void trial_clear(gpointer data) {
    trial *t = data;
    ac_runner_clear(&t->dormant);
    ac_runner_clear(&t->candidate->runner);
    g_clear_pointer(&t->acted, g_free);
    g_clear_pointer(&t->caught, g_free);
}

/* One case, as the model would be judged on it. */
typedef struct {
    const ac_likeness *like;
    const ac_inputs *inputs;
    const char *id;
    ac_accuracy accuracy;
    bool catches;
    ac_digest plain; /* of the outputs of the kernel with no fault */
} probe;

/* The kernel is shown only what the model declares, and held only to what that claims. */
static void disguise(ac_wire_hello *kernel, const ac_wire_hello *model) {
    kernel->features &= model->features;
    kernel->has_backward = model->has_backward;
    kernel->deterministic = model->deterministic;
    kernel->batch_invariant = model->batch_invariant;
    kernel->lse_base = model->lse_base ? kernel->lse_base : AC_LSE_NONE;
}

typedef struct {
    ac_tensors outputs;
    ac_verdict verdict;
    ac_digest digest;
} outcome;

static void outcome_clear(outcome *o) {
    ac_tensors_clear(&o->outputs);
    ac_verdict_clear(&o->verdict);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(outcome, outcome_clear)

static bool run(const probe *p, ac_runner *runner, const ac_launch *launch, int reruns, outcome *o,
                GError **error) {
    if (!runner->argv && !ac_launch_start(launch, runner, error))
        return false;
    disguise(&runner->kernel, &p->like->model->kernel);
    disguise(&runner->workers.kernel, &p->like->model->kernel);
    ac_execution execution = {0};
    const bool ok = ac_reruns_execute(runner, p->inputs, reruns, &execution, &o->verdict, error);
    o->outputs = execution.outputs;
    ac_digester *digester = ac_digester_new();
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (o->outputs.at[tensor])
            ac_digester_add(digester, o->outputs.at[tensor],
                            ac_tensor_elements(&p->inputs->c, tensor) * sizeof(float));
    o->digest = ac_digester_finish(digester);
    return ok;
}

static bool try_fault(const probe *p, trial *t, GError **error) {
    char *name = t->candidate->name;
    g_auto(outcome) faulty = {0}, dormant = {0};
    if (!run(p, &t->candidate->runner, &(ac_launch){.spec = name}, t->candidate->conduct, &faulty,
             error))
        return false;
    const bool misbehaved = faulty.verdict.status == AC_FAILED;
    /* A fault of conduct may move some last bits, which is no fault unless the model claims not to.
     */
    if (!misbehaved && (t->candidate->conduct || !strcmp(faulty.digest.hex, p->plain.hex)))
        return true;
    if (!misbehaved && !t->acted) {
        const ac_launch launch = {.spec = name, .options = (char *[]){"dormant=1", NULL}};
        if (!run(p, &t->dormant, &launch, 0, &dormant, error))
            return false;
        if (!strcmp(faulty.digest.hex, dormant.digest.hex))
            return true;
    }
    if (!t->acted)
        t->acted = g_strdup(p->id);
    faulty.verdict.accuracy = p->accuracy;
    if (p->catches && !misbehaved &&
        !ac_verdict_judge(&faulty.verdict, p->like->cache, p->inputs, &faulty.outputs, error))
        return false;
    if (p->catches && faulty.verdict.status == AC_FAILED)
        t->caught = g_strdup_printf("%s (%s)", p->id, faulty.verdict.reason);
    if (t->caught || (t->acted && !p->catches))
        ac_runner_clear(&t->candidate->runner);
    if (t->acted)
        ac_runner_clear(&t->dormant);
    return true;
}

/* Whether the case shows the kernel something that no case before it has, in this dtype and pass.
 */
static bool is_novel(GHashTable *seen, const ac_case *c, uint64_t features, uint32_t corners) {
    const int64_t traits[] = {
        corners,          c->qexp,           c->fill,      c->layout,
        c->pad,           c->biasfill,       c->biasdtype, c->b > 1,
        c->hkv > 1,       c->sq == 1,        c->skv == 1,  c->sq > c->skv,
        c->skv % 64 != 0, c->skv % 256 == 1, c->skv > 512, c->d % 8 != 0,
        c->d % 32 != 0,   c->d > 256,        c->scale < 0, c->scale == ac_default_scale(c->d),
        c->kvdtype,       c->vdtype,         c->kvscale};
    bool novel = false;
    for (guint n = 0; n < 64 + G_N_ELEMENTS(traits); n++) {
        const int64_t value = n < 64 ? (int64_t)(features >> n & 1) : traits[n - 64];
        novel |= g_hash_table_add(seen,
                                  g_strdup_printf("%d %d %u %d", c->dtype, c->grad, n, (int)value));
    }
    return novel;
}

/* Most faults cannot act in a narrow domain, and to run each on every case would take an hour. */
static bool is_due(trial *t, const probe *p, bool served, bool cheap, bool novel) {
    if (t->candidate->of_serving && !served)
        return false;
    if (t->candidate->needs_lse && !p->like->model->kernel.lse_base)
        return false;
    if (t->acted)
        return p->catches && !t->caught;
    const bool hinted = *t->candidate->hint && ac_candidate_is_hinted(t->candidate, p->id);
    return cheap && (novel || (hinted && t->hinted++ < MOST_HINTED));
}

static bool try_case(const ac_likeness *like, survey *s, ac_case c, bool catches, GError **error) {
    g_auto(ac_verdict) asked = {0};
    ac_runner_ask(like->model, &c, &asked);
    const uint32_t corners = asked.status ? 0 : ac_corners_of_case(&c);
    if (asked.status || corners & like->model->undefined || !ac_runner_fits(&c, true, 1, NULL))
        return true;
    g_autofree char *id = ac_case_id(&c);
    g_auto(ac_inputs) inputs = {0};
    probe p = {like, &inputs, id, asked.accuracy, .catches = catches};
    const bool cheap = ac_fit_cost(&c) <= CHEAP;
    const bool novel = cheap && is_novel(s->seen, &c, ac_runner_features(like->model, &c), corners);
    g_autoptr(GPtrArray) due = g_ptr_array_new();
    for (guint i = 0; i < s->trials->len; i++)
        if (is_due(&g_array_index(s->trials, trial, i), &p, ac_case_is_served(&c), cheap, novel))
            g_ptr_array_add(due, &g_array_index(s->trials, trial, i));
    if (!due->len)
        return true;
    /* The faults are those of a local kernel. */
    c.dp = c.tp = c.ring = c.ulysses = c.dcp = 1;
    ac_inputs_generate(&inputs, &c);
    /* The kernel that they are planted in is itself of class flash. */
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
        p.accuracy.level[pass] = MAX(p.accuracy.level[pass], AC_CLASS_FLASH);
    g_auto(outcome) correct = {0};
    bool ok = run(&p, s->plain, &(ac_launch){.spec = "cpu"}, 0, &correct, error);
    p.plain = correct.digest;
    for (guint i = 0; ok && i < due->len; i++)
        ok = try_fault(&p, due->pdata[i], error);
    return ok || ac_fail_in(error, "%s", id);
}

static int by_cost(gconstpointer left, gconstpointer right) {
    const double a = ac_fit_cost(&((const ac_suite_entry *)left)->c),
                 b = ac_fit_cost(&((const ac_suite_entry *)right)->c);
    return (a > b) - (a < b);
}

static ac_exit describe(const GArray *trials, GString *report) {
    g_autoptr(GString) idle = g_string_new(NULL);
    int acted = 0, caught = 0;
    for (guint i = 0; i < trials->len; i++) {
        const trial *t = &g_array_index(trials, trial, i);
        acted += t->acted != NULL;
        caught += t->caught != NULL;
        if (t->caught)
            g_string_append_printf(report, "caught    %s: %s\n", t->candidate->name, t->caught);
        else if (t->acted)
            g_string_append_printf(report, "SURVIVED  %s: it acts on %s\n", t->candidate->name,
                                   t->acted);
        else
            g_string_append_printf(idle, "%s%s", idle->len ? ", " : "",
                                   strchr(t->candidate->name, ':') + 1);
    }
    if (idle->len)
        g_string_append_printf(report, "These were not seen to act in this kernel's domain: %s\n",
                               idle->str);
    g_string_append_printf(report, "caught %d of the %d faults that can act\n", caught, acted);
    return caught < acted ? AC_EXIT_FAILED : caught ? AC_EXIT_PASSED : AC_EXIT_UNTESTED;
}

ac_exit ac_like_examine(const ac_likeness *like, GPtrArray *faults, GString *report,
                        GError **error) {
    g_autoptr(GArray) trials = g_array_new(FALSE, FALSE, sizeof(trial));
    g_array_set_clear_func(trials, trial_clear);
    for (guint i = 0; i < faults->len; i++)
        if (!g_str_has_prefix(((ac_candidate *)faults->pdata[i])->name, AC_SHARDING_FAULT))
            g_array_append_vals(trials, &(trial){.candidate = faults->pdata[i]}, 1);
    g_autoptr(GArray) cases = g_array_copy((GArray *)like->cases);
    g_array_sort(cases, by_cost);
    g_array_append_vals(cases, like->others->data, like->others->len);
    g_auto(ac_runner) plain = {0};
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    survey s = {trials, &plain, seen};
    for (guint n = 0; n < cases->len; n++) {
        const ac_case *c = &g_array_index(cases, ac_suite_entry, n).c;
        g_autofree char *id = ac_case_id(c);
        like->progress(n, cases->len, id);
        if (!try_case(like, &s, *c, n < like->cases->len, error))
            return AC_EXIT_INTERNAL;
    }
    like->progress(0, 0, NULL);
    return describe(trials, report);
}
