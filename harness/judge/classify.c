#include "harness/judge/classify.h"

#include "harness/judge/compare.h"
#include "harness/judge/sampling.h"

typedef struct {
    const ac_verdict *verdict;
    ac_cache *cache;
    ac_pass pass;
    /* What that pass needs of them, and the declaration that is being tried. */
    ac_inputs inputs;
    ac_tensors outputs;
    ac_accuracy tried;
    GError **error;
} search;

/* Most bugs leave an element that is far outside every class, and its sigma alone shows that. */
static bool worst_element_fails(const search *s) {
    const ac_case *c = &s->inputs.c;
    ac_tensor_id worst = AC_NO_TENSOR;
    double most = 0;
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        const ac_measure *m = &s->verdict->measures[tensor];
        const double z = m->nonfinite ? DBL_MAX : m->max_z;
        /* An element of dK or dV costs far more than the others. */
        const double worth = ac_tensor_tokens(tensor) == AC_KEY_TOKENS ? z / 8 : z;
        if (s->outputs.at[tensor] && z > 2 * AC_MAX_Z && worth > most) {
            worst = tensor;
            most = worth;
        }
    }
    if (worst == AC_NO_TENSOR || c->rows || !ac_compare_is_slow(c))
        return false;
    const ac_element *element = s->verdict->measures[worst].heat_map.worst;
    const double sigma = ac_truth_sigma_of(&s->inputs, &s->tried, worst, element->at);
    return ac_gates_reject(element, sigma, ac_precision_of(c, &s->tried).stored[worst]);
}

/* A gain is the same in every class, and the looser ones allow little more of it. */
static bool leans(const ac_verdict *verdict, ac_pass pass) {
    return ac_spread_fails_gain(&verdict->measures[pass == AC_FORWARD ? AC_O : AC_DV].spread);
}

static bool compare(const search *s, ac_measure *measures) {
    return !*s->error &&
           ac_compare_outputs(measures, s->cache, &s->inputs, &s->outputs, &s->tried,
                              s->verdict->lse.empty, !leans(s->verdict, s->pass), s->error);
}

/* False if there is an error. */
static bool meets(search *s, int level) {
    for (ac_pass later = s->pass; later < AC_PASS_COUNT; later++)
        s->tried.level[later] = (ac_class)level;
    /* The verdict's own result holds for any declaration that is looser, or tighter, throughout. */
    const ac_class *declared = s->verdict->accuracy.level, *tried = s->tried.level;
    const bool failed = ac_verdict_pass_fails(s->verdict, s->pass);
    bool known = true;
    for (ac_pass pass = 0; pass <= s->pass; pass++)
        known &= failed ? tried[pass] <= declared[pass] : tried[pass] >= declared[pass];
    if (known)
        return !failed;
    ac_measure measures[AC_TENSOR_COUNT];
    return !worst_element_fails(s) && compare(s, measures) && !ac_measures_fail(measures, s->pass);
}

/* No sigma explains a NaN, or an element that is wrong where there is no expected value. */
static bool has_hopeless_element(const ac_verdict *verdict, ac_pass pass) {
    bool any = false;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        const ac_measure *m = &verdict->measures[tensor];
        any |= ac_tensor_pass(tensor) == pass && m->nonfinite &&
               (isnan(m->heat_map.worst->got) || isnan(m->heat_map.worst->expected));
    }
    return any;
}

/* -1 stands for none. */
static int tightest_met(search *s) {
    if (has_hopeless_element(s->verdict, s->pass))
        return -1;
    /* A looser forward pass often accounts for all that was wrong with the backward pass. */
    if (s->pass == AC_BACKWARD &&
        s->tried.level[AC_FORWARD] > s->verdict->accuracy.level[AC_FORWARD] &&
        meets(s, AC_CLASS_EXACT))
        return AC_CLASS_EXACT;
    /* Loosest first: a real bug fails that one, and the search ends. */
    int level = AC_CLASS_EAGER;
    while (level >= AC_CLASS_EXACT && meets(s, level))
        level--;
    return level == AC_CLASS_EAGER ? -1 : level + 1;
}

/* Passes that both lean are likely to meet no class, and one budget can show that of both. */
static void rule_out_both(search s, const char **tightest) {
    const bool judged_so = s.tried.level[AC_FORWARD] == AC_CLASS_EAGER;
    s.tried.level[AC_FORWARD] = s.tried.level[AC_BACKWARD] = AC_CLASS_EAGER;
    ac_measure measures[AC_TENSOR_COUNT];
    if (judged_so || worst_element_fails(&s) || !compare(&s, measures))
        return;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
        tightest[pass] = ac_measures_fail(measures, pass) ? "none" : NULL;
}

/* Leaves out what belongs to the other pass. Returns whether any output of this one was judged. */
static bool narrow_to_pass(search *s) {
    bool any = false;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        s->outputs.at[tensor] = ac_tensor_pass(tensor) == s->pass ? s->outputs.at[tensor] : NULL;
        any |= ac_tensor_pass(tensor) == s->pass && s->verdict->judged[tensor];
    }
    if (s->pass == AC_FORWARD) {
        s->inputs.c.grad = s->inputs.c.dlse = 0;
        s->inputs.tensors.at[AC_DO] = s->inputs.tensors.at[AC_DLSE] = NULL;
    }
    return any;
}

bool ac_verdict_classify(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                         const ac_tensors *outputs, GError **error) {
    g_autoptr(GError) trouble = NULL;
    g_auto(ac_sampling) judged;
    ac_sampling_init(&judged, inputs, outputs, verdict->sample, NULL);
    search whole = {verdict,        cache,
                    AC_FORWARD,     ac_inputs_used(&judged.inputs, outputs),
                    judged.outputs, verdict->accuracy,
                    &trouble};
    if (leans(verdict, AC_FORWARD) && leans(verdict, AC_BACKWARD))
        rule_out_both(whole, verdict->tightest);
    /* The backward pass's budget depends on the forward's class, so that is settled first. */
    for (; whole.pass < AC_PASS_COUNT; whole.pass++) {
        search s = whole;
        if (!narrow_to_pass(&s) || verdict->tightest[s.pass])
            continue;
        const int met = tightest_met(&s);
        verdict->tightest[s.pass] = met < 0 ? "none" : ac_class_name((ac_class)met);
        whole.tried.level[s.pass] = met < 0 ? verdict->accuracy.level[s.pass] : (ac_class)met;
    }
    if (!trouble)
        return true;
    g_propagate_error(error, g_steal_pointer(&trouble));
    return false;
}
