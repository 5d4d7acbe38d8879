#include "harness/explain/inquiry.h"

#include "harness/diagnose/weights.h"
#include "harness/explain/probe.h"
#include "harness/explain/variants.h"

void ac_inquiry_clear(ac_inquiry *q) {
    json_decref(q->accounts);
    g_free(q->remark);
}

static bool is_settled(const ac_inquiry *q) {
    return q->depth == AC_MECHANISM;
}

static void adopt(ac_inquiry *q, json_t *accounts, ac_depth depth) {
    json_decref(q->accounts);
    q->accounts = accounts;
    q->depth = depth;
}

static bool ask_for_weights(ac_inquiry *q, const ac_scene *scene, GError **error) {
    const ac_tensor_set failing = ac_diagnosis_subjects(scene);
    const ac_tensor_id answer = failing & AC_SET(AC_O) ? AC_O : AC_DV;
    if (!(failing & AC_SET(answer)) || !scene->telling[answer])
        return true;
    g_autofree float *weights = NULL;
    if (!ac_probe_weights(q->trials, scene, ac_tensor_pass(answer), &weights, error))
        return false;
    /* dQ may have a loop of its own, and other keys. */
    const ac_tensor_set sets[] = {failing, failing & ~AC_SET(AC_DQ)};
    for (int n = 0; weights && n <= (sets[1] != sets[0]) && !is_settled(q); n++) {
        g_auto(ac_search) s;
        ac_scene_renew(scene);
        ac_search_init(&s, scene, sets[n]);
        g_free(q->remark);
        q->remark = ac_read_weights(&s, weights);
        if (s.accounts->len)
            adopt(q, ac_accounts_of_search(&s), AC_MECHANISM);
    }
    return true;
}

static bool examine(ac_inquiry *q, bool may_ask, GError **error) {
    g_auto(ac_scene) scene;
    if (!ac_scene_init(&scene, q->verdict, &(ac_cache){0}, q->inputs, q->outputs, error))
        return false;
    scene.any_strides = q->trials && q->trials->runner->kernel.features & AC_FEATURE_STRIDES;
    q->accounts = ac_accounts_of_scene(&scene, &q->depth);
    return is_settled(q) || !q->trials || !may_ask || ask_for_weights(q, &scene, error);
}

bool ac_inquiry_begin(ac_inquiry *q, GError **error) {
    return examine(q, true, error);
}

/* One more call, and what comes of it. */
typedef struct {
    ac_inputs inputs;
    ac_tensors outputs;
    ac_verdict verdict;
    ac_inquiry inquiry;
} attempt;

static void attempt_clear(attempt *a) {
    ac_inputs_clear(&a->inputs);
    ac_tensors_clear(&a->outputs);
    ac_verdict_clear(&a->verdict);
    ac_inquiry_clear(&a->inquiry);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(attempt, attempt_clear)

/* Judges a->inputs, and diagnoses them if they fail in the same pass as the inquiry's own do. */
static bool make_attempt(const ac_inquiry *q, attempt *a, bool may_ask, GError **error) {
    q->trials->progress(0, 1, "trying other inputs");
    if (!ac_trials_judge(q->trials, &a->inputs, &a->outputs, &a->verdict, error))
        return false;
    a->inquiry = (ac_inquiry){q->trials, &a->inputs, &a->outputs, .verdict = &a->verdict};
    return a->verdict.cause != AC_CAUSE_NUMERICS ||
           ac_verdict_pass_fails(&a->verdict, AC_FORWARD) !=
               ac_verdict_pass_fails(q->verdict, AC_FORWARD) ||
           examine(&a->inquiry, may_ask, error);
}

/* Takes over what another case showed, if that says more. */
static void learn(ac_inquiry *q, attempt *a, const char *how) {
    if (a->inquiry.depth <= MAX(q->depth, AC_SYMPTOM))
        return;
    g_autofree char *sentence = g_strdup_printf("That was found %s.", how);
    ac_accounts_add_detail(a->inquiry.accounts, sentence);
    adopt(q, g_steal_pointer(&a->inquiry.accounts), a->inquiry.depth);
}

static bool try_variants(ac_inquiry *q, GError **error) {
    g_autoptr(json_t) shown = NULL;
    for (const ac_variant *v = ac_variants;
         v->make && !is_settled(q) && ac_trials_have_time(q->trials); v++) {
        g_auto(attempt) a = {0};
        if (!v->make(v, q->inputs, q->verdict, &a.inputs))
            continue;
        if (!make_attempt(q, &a, true, error))
            return false;
        g_autofree char *how = g_strconcat("with ", v->change, NULL);
        learn(q, &a, how);
        if (a.verdict.status == AC_PASSED && !shown)
            shown = ac_variant_account(v, q->inputs, q->verdict);
    }
    if (shown && q->depth < AC_MECHANISM)
        adopt(q, g_steal_pointer(&shown), AC_MECHANISM);
    return true;
}

static bool try_case(const ac_inquiry *q, ac_case c, attempt *a, bool may_ask, GError **error) {
    g_autofree char *own = ac_case_id(&q->inputs->c), *id = ac_case_id(&c);
    if (!ac_trials_have_time(q->trials) || !strcmp(own, id) || !ac_runner_fits(&c, true, 1, NULL))
        return true;
    ac_inputs_generate(&a->inputs, &c);
    return make_attempt(q, a, may_ask, error);
}

/* Keeps the accounts that hold on another case too, unless that is none of them. */
static void narrow(ac_inquiry *q, const json_t *others) {
    g_autoptr(json_t) both = json_array();
    size_t index = 0, other_index = 0;
    json_t *account = NULL, *other = NULL;
    json_array_foreach (q->accounts, index, account)
        json_array_foreach (others, other_index, other)
            if (json_equal(json_object_get(account, "cause"), json_object_get(other, "cause")))
                json_array_append(both, account);
    if (json_array_size(both))
        adopt(q, g_steal_pointer(&both), q->depth);
}

bool ac_inquiry_pursue(ac_inquiry *q, const ac_case *simplest, GError **error) {
    if (!try_variants(q, error))
        return false;

    if (!is_settled(q)) {
        g_auto(attempt) a = {0};
        if (!try_case(q, *simplest, &a, true, error))
            return false;
        g_autofree char *id = ac_case_id(simplest),
                        *how = g_strconcat("on a simpler case that fails too, ", id, NULL);
        learn(q, &a, how);
    }
    for (int n = 0; n < AC_OTHER_SHAPES && json_array_size(q->accounts) > 1; n++) {
        g_auto(attempt) a = {0};
        ac_case c;
        if (ac_variant_shape(&q->inputs->c, n, &c) && !try_case(q, c, &a, false, error))
            return false;
        narrow(q, a.inquiry.accounts);
    }
    return true;
}

bool ac_inquiry_second_call(ac_trials *trials, const ac_case *c, char **id, GError **error) {
    g_autofree char *own = ac_case_id(c);
    static const char *const changes[] = {"kv", "q", "do", "scale", "extras", "lengths", "pages"};
    for (size_t n = 0; n < G_N_ELEMENTS(changes) && !*id && ac_trials_have_time(trials); n++) {
        g_autofree char *text = g_strconcat(own, ",changed=", changes[n], NULL);
        g_auto(attempt) a = {0};
        ac_case second;
        if (!ac_case_parse(&second, text, NULL) || !ac_runner_fits(&second, true, 1, NULL))
            continue;
        ac_inputs_generate(&a.inputs, &second);
        if (!ac_trials_judge(trials, &a.inputs, &a.outputs, &a.verdict, error))
            return false;
        *id = a.verdict.status == AC_FAILED ? ac_case_id(&second) : NULL;
    }
    return true;
}
