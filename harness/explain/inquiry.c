#include "harness/explain/inquiry.h"

#include "harness/diagnose/weights.h"
#include "harness/explain/alike.h"
#include "harness/explain/probe.h"
#include "harness/explain/variants.h"
#include "harness/judge/normalise.h"

void ac_inquiry_clear(ac_inquiry *q) {
    json_decref(q->accounts);
    g_free(q->remark);
    g_free(q->elsewhere);
}

static bool is_settled(const ac_inquiry *q) {
    return q->depth == AC_MECHANISM;
}

/* That a mistake is made in only some rows is yet to be explained. */
static bool is_partial(const ac_inquiry *q) {
    return json_is_true(json_object_get(json_array_get(q->accounts, 0), "partial"));
}

static void adopt(ac_inquiry *q, json_t *accounts, ac_depth depth) {
    json_decref(q->accounts);
    q->accounts = accounts;
    q->depth = depth;
}

static bool ask_for_weights(ac_inquiry *q, const ac_scene *scene, GError **error) {
    const ac_tensor_set failing = ac_diagnosis_subjects(scene);
    const ac_tensor_id answer = ac_probe_answer(scene, failing);
    if (answer == AC_NO_TENSOR)
        return true;
    g_autofree float *weights = NULL;
    if (!ac_probe_weights(q->trials, scene, answer, &weights, error))
        return false;
    /* dQ may have a loop of its own, and other keys. */
    const ac_tensor_set sets[] = {failing,
                                  answer == AC_DQ ? AC_SET(AC_DQ) : failing & ~AC_SET(AC_DQ)};
    for (int n = 0; weights && n <= (sets[1] != sets[0]) && (!is_settled(q) || is_partial(q));
         n++) {
        g_auto(ac_search) s;
        ac_scene_renew(scene, 1);
        ac_search_init(&s, scene, sets[n]);
        const ac_depth depth = ac_read_weights(&s, weights, answer == AC_DQ ? NULL : &q->remark);
        if (depth > q->depth ||
            (depth == AC_MECHANISM && !g_array_index(s.accounts, ac_account, 0).partial)) {
            adopt(q, ac_accounts_of_search(&s), depth);
            q->measured = true;
        }
    }
    return true;
}

static bool examine(ac_inquiry *q, bool may_ask, GError **error) {
    g_auto(ac_scene) scene;
    if (!ac_scene_init(&scene, q->verdict, &(ac_cache){0}, q->inputs, q->outputs, error))
        return false;
    /* Half of the time is kept for the weights. */
    const gint64 now = g_get_monotonic_time();
    scene.deadline = q->trials ? now + (q->trials->deadline - now) / 2 : 0;
    scene.any_strides = q->trials && q->trials->runner->kernel.features & AC_FEATURE_STRIDES;
    q->accounts = ac_accounts_of_scene(&scene, &q->depth);
    scene.deadline = 0;
    return (is_settled(q) && !is_partial(q)) || !q->trials || !may_ask ||
           ask_for_weights(q, &scene, error);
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

/* Judges a->inputs. */
static bool make_attempt(const ac_inquiry *q, attempt *a, GError **error) {
    q->trials->progress(0, 1, "trying other inputs");
    a->inquiry = (ac_inquiry){q->trials, &a->inputs, &a->outputs, .verdict = &a->verdict};
    return ac_trials_judge(q->trials, &a->inputs, &a->outputs, &a->verdict, error);
}

/* Diagnoses them, if they fail in the same pass as the inquiry's own do. */
static bool examine_attempt(const ac_inquiry *q, attempt *a, bool may_ask, GError **error) {
    return a->verdict.cause != AC_CAUSE_NUMERICS ||
           ac_verdict_pass_fails(&a->verdict, AC_FORWARD) !=
               ac_verdict_pass_fails(q->verdict, AC_FORWARD) ||
           examine(&a->inquiry, may_ask, error);
}

/* Takes over what another case showed, if that says more. */
static void learn(ac_inquiry *q, attempt *a, const char *how, const char *what) {
    if (a->inquiry.depth <= MAX(q->depth, AC_SYMPTOM))
        return;
    g_autofree char *sentence = g_strdup_printf("That was found %s %s.", how, what);
    ac_accounts_add_detail(a->inquiry.accounts, sentence);
    adopt(q, g_steal_pointer(&a->inquiry.accounts), a->inquiry.depth);
    q->measured = a->inquiry.measured;
}

/* A pass shows a cause only if the failure was far over its limit, and so did not pass by chance.
 */
static bool is_gross(const ac_verdict *verdict) {
    const ac_measure *m = &verdict->measures[ac_first_wrong(verdict)];
    return m->nonfinite || m->max_z > 3 * AC_MAX_Z;
}

static bool fails_too(const ac_inquiry *q, const ac_inputs *inputs, bool *fails, GError **error) {
    g_auto(ac_tensors) outputs = {0};
    g_auto(ac_verdict) verdict = {0};
    const bool ok = ac_trials_judge(q->trials, inputs, &outputs, &verdict, error);
    *fails = ac_fails_alike(q->verdict, &verdict);
    return ok;
}

/* The kernel passes this variant. What was known before may still say where to look. */
static void credit(ac_inquiry *q, const ac_variant *v) {
    if (is_settled(q)) {
        g_autofree char *sentence =
            g_strdup_printf("%s The case passes with %s.", v->cause, v->change);
        ac_accounts_add_detail(q->accounts, sentence);
        return;
    }
    const char *known = ac_record_text(json_array_get(q->accounts, 0), "cause");
    adopt(q,
          json_pack(
              "[{ss so}]", "cause", v->cause, "detail",
              json_sprintf("The case passes with %s.%s%s", v->change, *known ? " " : "", known)),
          v->depth);
}

/* Whether a pass on this variant would tell us anything that is not yet known. */
static bool would_show_more(const ac_inquiry *q, const ac_variant *v, bool adds) {
    return v->cause && ((adds && !v->is_last_resort) || v->depth > q->depth) &&
           is_gross(q->verdict);
}

static bool try_variants(ac_inquiry *q, ac_variant_maker *make, GError **error) {
    const bool adds = (make == ac_variant_of_statement || make == ac_variant_of_index) &&
                      (is_partial(q) || q->measured);
    for (int n = 0; (adds || !is_settled(q)) && ac_trials_have_time(q->trials); n++) {
        g_auto(ac_variant) v = {0};
        g_auto(attempt) a = {0};
        if (!make(&v, n, q->inputs, q->verdict))
            break;
        const bool shows = would_show_more(q, &v, adds);
        if (!v.change || !(shows || v.readable))
            continue;
        a.inputs = v.inputs;
        v.inputs = (ac_inputs){0};
        if (!make_attempt(q, &a, error) || (v.readable && !examine_attempt(q, &a, true, error)))
            return false;
        learn(q, &a, "with", v.change);
        bool shown = shows && a.verdict.status == AC_PASSED;
        if (shown && v.control.c.d && !fails_too(q, &v.control, &shown, error))
            return false;
        if (shown)
            credit(q, &v);
        if (shown && adds)
            break;
    }
    return true;
}

/* Outputs that change by as much as they are wrong come from a race, or from stray memory. */
static bool try_again(ac_inquiry *q, GError **error) {
    g_auto(ac_tensors) outputs = {0};
    g_auto(ac_verdict) verdict = {0};
    if (!ac_trials_run(q->trials, q->inputs, &outputs, &verdict, error))
        return false;
    const ac_tensor_id tensor = ac_first_wrong(q->verdict);
    const ac_measure *m = &q->verdict->measures[tensor];
    if (!outputs.at[tensor] || !is_gross(q->verdict))
        return true;
    ac_normalise_outputs(q->inputs, verdict.lse, &outputs);
    bool differs = false;
    for (const ac_element *e = m->heat_map.worst; e < m->heat_map.worst + m->heat_map.worst_count;
         e++) {
        const double again = outputs.at[tensor][e->at];
        differs |= isfinite(e->got) ? !(fabs(again - e->got) <= fabs(e->got - e->expected) / 2)
                                    : isfinite(again);
    }
    if (differs)
        adopt(
            q,
            json_pack(
                "[{ss ss}]", "cause",
                "The wrong values change from one call to the next, so the kernel has a race, or "
                "reads memory that it has not written.",
                "detail",
                "A second call with the same inputs gave other values where the first was worst."),
            AC_PATTERN);
    return true;
}

/* O is linear in V, and the gradients are in dO. So what is left when that is zero is a stray. */
static bool try_zeros(ac_inquiry *q, GError **error) {
    const ac_tensor_id tensor = ac_first_wrong(q->verdict);
    const ac_tensor_id input = tensor == AC_O ? AC_V : AC_DO;
    g_auto(ac_inputs) zeros = {0};
    g_auto(ac_tensors) outputs = {0};
    g_auto(ac_verdict) verdict = {0};
    if (tensor == AC_LSE || !is_gross(q->verdict) || !ac_variant_of_zeros(&zeros, q->inputs, input))
        return true;
    if (!ac_trials_run(q->trials, &zeros, &outputs, &verdict, error))
        return false;
    const ac_heat_map *map = &q->verdict->measures[tensor].heat_map;
    int strays = 0;
    for (const ac_element *e = map->worst; outputs.at[tensor] && e < map->worst + map->worst_count;
         e++)
        strays += isfinite(e->z) && isfinite(outputs.at[tensor][e->at]) &&
                  fabsf(outputs.at[tensor][e->at]) > AC_MAX_Z * e->sigma;
    const char *noun = ac_tensor_noun(&zeros.c, tensor);
    if (2 * strays > map->worst_count)
        adopt(q,
              json_pack(
                  "[{so so}]", "cause",
                  json_sprintf(
                      "%s takes in stale or stray values, as when its accumulator is not cleared.",
                      noun),
                  "detail",
                  json_sprintf("With zeros for %s, %s is still not zero where it was worst.",
                               ac_tensor_noun(&zeros.c, input), noun)),
              AC_MECHANISM);
    return true;
}

static bool try_case(const ac_inquiry *q, ac_case c, attempt *a, bool may_ask, GError **error) {
    g_autofree char *own = ac_case_id(&q->inputs->c), *id = ac_case_id(&c);
    if (!ac_trials_have_time(q->trials) || !strcmp(own, id) || !ac_runner_fits(&c, true, 1, NULL))
        return true;
    ac_inputs_generate(&a->inputs, &c);
    return make_attempt(q, a, error) && examine_attempt(q, a, may_ask, error);
}

/* Keeps the accounts that hold on another case too. Returns false if that is none of them. */
static bool narrow(ac_inquiry *q, const json_t *others) {
    g_autoptr(json_t) both = json_array();
    size_t index = 0, other_index = 0;
    json_t *account = NULL, *other = NULL;
    json_array_foreach (q->accounts, index, account)
        json_array_foreach (others, other_index, other)
            if (json_equal(json_object_get(account, "cause"), json_object_get(other, "cause")))
                json_array_append(both, account);
    if (!json_array_size(both))
        return false;
    adopt(q, g_steal_pointer(&both), q->depth);
    return true;
}

/* Which tensors a mistake shows in can depend on the shape. */
static bool differ_only_in_tensors(const json_t *accounts, const json_t *others) {
    const char *pattern = "^.*?\\b(?:is|are)\\b";
    g_auto(GStrv) own =
        g_regex_split_simple(pattern, ac_record_text(json_array_get(accounts, 0), "cause"), 0, 0);
    g_auto(GStrv) other =
        g_regex_split_simple(pattern, ac_record_text(json_array_get(others, 0), "cause"), 0, 0);
    return g_strv_equal((const char *const *)own, (const char *const *)other);
}

/* Several mistakes can agree on one shape, and a narrow one can look like a wider one. */
static bool try_shapes(ac_inquiry *q, const ac_case *simplest, GError **error) {
    for (int n = 0; n < AC_OTHER_SHAPES && (!n || json_array_size(q->accounts) > 1); n++) {
        g_auto(attempt) a = {0};
        ac_case c;
        if (!ac_variant_shape(simplest, n, &c))
            continue;
        if (!try_case(q, c, &a, !n, error))
            return false;
        g_autofree char *id = ac_case_id(&c);
        if (!is_settled(q))
            learn(q, &a, "on a larger case that fails too,", id);
        if (narrow(q, a.inquiry.accounts) || !is_settled(&a.inquiry) || !a.inquiry.accounts || n ||
            !is_gross(q->verdict) || q->measured || is_partial(q) || is_partial(&a.inquiry) ||
            differ_only_in_tensors(q->accounts, a.inquiry.accounts))
            continue;
        const json_t *other = json_array_get(a.inquiry.accounts, 0);
        g_free(q->elsewhere);
        q->elsewhere =
            g_strdup_printf("On a larger case, %s, it looks otherwise:\n    %s %s", id,
                            ac_record_text(other, "cause"), ac_record_text(other, "detail"));
        g_strchomp(q->elsewhere);
    }
    return true;
}

bool ac_inquiry_pursue(ac_inquiry *q, const ac_case *simplest, GError **error) {
    if (!try_variants(q, ac_variant_of_storage, error) || (!is_settled(q) && !try_zeros(q, error)))
        return false;
    if (!is_settled(q)) {
        g_auto(attempt) a = {0};
        if (!try_case(q, *simplest, &a, true, error))
            return false;
        g_autofree char *id = ac_case_id(simplest);
        learn(q, &a, "on a simpler case that fails too,", id);
    }
    return (q->depth > AC_SYMPTOM || try_again(q, error)) &&
           try_variants(q, ac_variant_of_values, error) &&
           try_variants(q, ac_variant_of_statement, error) &&
           try_variants(q, ac_variant_of_index, error) &&
           try_variants(q, ac_variant_of_neutral, error) && try_shapes(q, simplest, error);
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
