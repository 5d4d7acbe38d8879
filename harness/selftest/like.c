#include "harness/selftest/like.h"

#include "cases/suite.h"
#include "harness/exec/bundle.h"
#include "harness/exec/launch.h"
#include "harness/exec/reruns.h"
#include "harness/fit/slot.h"
#include "harness/judge/corners.h"

/* In the seconds of ac_fit_cost. A dearer case is run only on faults that are known to act. */
#define CHEAP 0.15

typedef struct {
    ac_candidate *candidate;
    ac_runner dormant; /* the kernel with the options that the fault sets, and without the fault */
    char *acted, *caught; /* on which case; or NULL */
} trial;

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
    if (!misbehaved && !strcmp(faulty.digest.hex, p->plain.hex))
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

static bool is_due(const trial *t, const ac_case *c, bool catches) {
    return t->acted ? catches && !t->caught : ac_fit_cost(c) <= CHEAP;
}

static bool try_case(const ac_likeness *like, ac_runner *plain, ac_case c, bool catches,
                     GArray *trials, GError **error) {
    bool due = false;
    for (guint i = 0; i < trials->len; i++)
        due |= is_due(&g_array_index(trials, trial, i), &c, catches);
    g_auto(ac_verdict) asked = {0};
    if (!due || !ac_runner_fits(&c, 1, NULL) || ac_corners_of_case(&c) & like->model->undefined)
        return true;
    ac_runner_ask(like->model, &c, &asked);
    if (asked.status)
        return true;
    g_autofree char *id = ac_case_id(&c);
    /* The faults are those of a local kernel. */
    c.dp = c.tp = c.ring = c.ulysses = 1;
    g_auto(ac_inputs) inputs;
    ac_inputs_generate(&inputs, &c);
    probe p = {like, &inputs, id, asked.accuracy, .catches = catches};
    /* The kernel that they are planted in is itself of class flash. */
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
        p.accuracy.level[pass] = MAX(p.accuracy.level[pass], AC_CLASS_FLASH);
    g_auto(outcome) correct = {0};
    bool ok = run(&p, plain, &(ac_launch){.spec = "cpu"}, 0, &correct, error);
    p.plain = correct.digest;
    for (guint i = 0; ok && i < trials->len; i++)
        if (is_due(&g_array_index(trials, trial, i), &c, catches))
            ok = try_fault(&p, &g_array_index(trials, trial, i), error);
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
        g_string_append_printf(
            report, "These changed no output, so they cannot act in this kernel's domain: %s\n",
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
    for (guint n = 0; n < cases->len; n++) {
        const ac_case *c = &g_array_index(cases, ac_suite_entry, n).c;
        g_autofree char *id = ac_case_id(c);
        like->progress(n, cases->len, id);
        if (!try_case(like, &plain, *c, n < like->cases->len, trials, error))
            return AC_EXIT_INTERNAL;
    }
    like->progress(0, 0, NULL);
    return describe(trials, report);
}
