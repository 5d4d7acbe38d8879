#include "harness/diagnose/diagnosis.h"

#include "harness/diagnose/catalogue.h"

typedef void family(ac_search *s);

/* A round is tried only if no account of an earlier one holds outright. */
static const struct {
    bool vague;
    family *families[12];
} rounds[] = {
    {false, {ac_read_contents}},
    {false,
     {ac_try_masks, ac_try_scores, ac_try_tiles, ac_try_gradients, ac_try_softmax, ac_try_indices,
      ac_try_formats, ac_read_factors, ac_try_storage}},
    {false, {ac_read_places, ac_fit_edges}},
    {false, {ac_try_rounding, ac_fit_scores, ac_fit_softmax, ac_read_fitted_factor}},
    {true, {ac_read_patterns}},
    {true, {ac_read_gaps}},
    {true, {ac_fit_gradients}},
    {true, {ac_read_own_factors}},
};

static const ac_account *account_at(const ac_search *s, guint n) {
    return &g_array_index(s->accounts, ac_account, n);
}

/* Whether one account is clearly the worse of two. */
static bool is_worse(const ac_account *a, const ac_account *than) {
    if (a->doubts != than->doubts)
        return a->doubts > than->doubts;
    if (a->fit.unknown != than->fit.unknown)
        return a->fit.unknown > than->fit.unknown;
    return a->fit.after > 1.002 * than->fit.after + 4;
}

static bool is_beaten(const ac_search *s, const ac_account *a) {
    for (guint n = 0; n < s->accounts->len; n++)
        if (is_worse(a, account_at(s, n)))
            return true;
    return false;
}

json_t *ac_diagnosis_of_search(const ac_search *s) {
    json_t *diagnosis = NULL;
    g_autoptr(GHashTable) said = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint n = 0; n < s->accounts->len; n++) {
        const ac_account *a = account_at(s, n);
        if (g_getenv("AC_DEBUG"))
            printf("    [%d %g %g/%g] %s %s\n", a->doubts, a->fit.unknown, a->fit.after,
                   a->fit.before, a->cause, a->detail);
        if (is_beaten(s, a) || !g_hash_table_add(said, a->cause))
            continue;
        if (diagnosis)
            json_array_append_new(json_object_get(diagnosis, "alike"), json_string(a->cause));
        else
            diagnosis = json_pack("{ss ss s[]}", "cause", a->cause, "detail", a->detail, "alike");
    }
    return diagnosis;
}

static bool is_sure(const ac_search *s) {
    for (guint n = 0; n < s->accounts->len; n++)
        if (!account_at(s, n)->doubts && !account_at(s, n)->loose)
            return true;
    return false;
}

static json_t *search_rounds(const ac_scene *scene, ac_tensor_set wanted, bool vague) {
    g_auto(ac_search) s;
    ac_search_init(&s, scene, wanted);
    for (size_t n = 0; n < G_N_ELEMENTS(rounds); n++) {
        if (vague ? s.accounts->len : is_sure(&s))
            break;
        for (family *const *f = rounds[n].families; *f && rounds[n].vague == vague; f++)
            (*f)(&s);
    }
    return ac_diagnosis_of_search(&s);
}

ac_tensor_set ac_diagnosis_subjects(const ac_scene *scene) {
    ac_tensor_set failed[AC_PASS_COUNT] = {0};
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        failed[ac_tensor_pass(tensor)] |= scene->failed[tensor] ? AC_SET(tensor) : 0;
    return failed[AC_FORWARD] ? failed[AC_FORWARD] : failed[AC_BACKWARD];
}

static void add_detail(json_t *diagnosis, const char *sentence) {
    const char *detail = ac_record_text(diagnosis, "detail");
    json_object_set_new(diagnosis, "detail",
                        json_sprintf("%s%s%s", detail, *detail ? " " : "", sentence));
}

/* Where no one account covers all of the outputs that fail, one may cover some of them. */
static json_t *search_some(const ac_scene *scene, ac_tensor_set all) {
    const ac_tensor_set of_tokens = AC_SET(AC_DQ) | AC_SET(AC_DK) | AC_SET(AC_DV);
    const ac_tensor_set subsets[] = {AC_SET(AC_O),  of_tokens,     AC_SET(AC_DK) | AC_SET(AC_DV),
                                     AC_SET(AC_DQ), AC_SET(AC_DV), AC_SET(AC_DK)};
    for (size_t n = 0; n < G_N_ELEMENTS(subsets); n++) {
        const ac_tensor_set some = subsets[n];
        json_t *diagnosis =
            (all & some) == some && some != all ? search_rounds(scene, some, false) : NULL;
        if (!diagnosis)
            continue;
        g_autofree char *covered = ac_scene_nouns(scene, some),
                        *rest = ac_scene_nouns(scene, all & ~some);
        g_autofree char *sentence =
            g_strdup_printf("That accounts for %s, but not for the error in %s.", covered, rest);
        add_detail(diagnosis, sentence);
        return diagnosis;
    }
    return NULL;
}

static json_t *lost_nan(const ac_scene *scene) {
    static const ac_tensor_id tensors[] = {AC_NO_TENSOR, AC_Q, AC_K, AC_V};
    return json_pack(
        "{so so s[]}", "cause",
        json_sprintf("A NaN in %s is hidden: outputs that depend on it are finite.",
                     ac_scene_noun(scene, tensors[scene->inputs.c.nan])),
        "detail",
        json_sprintf("%" PRId64 " elements should be NaN, and are not.", scene->lost_nans),
        "alike");
}

json_t *ac_diagnosis_of_scene(const ac_scene *scene, bool *vague) {
    const ac_tensor_set all = ac_diagnosis_subjects(scene);
    *vague = false;
    if (!all || scene->lost_nans)
        return all ? lost_nan(scene) : NULL;
    json_t *diagnosis = search_rounds(scene, all, false);
    diagnosis = diagnosis ? diagnosis : search_some(scene, all);
    *vague = !diagnosis;
    diagnosis = diagnosis ? diagnosis : search_rounds(scene, all, true);
    if (diagnosis && scene->part)
        add_detail(diagnosis, scene->part);
    return diagnosis;
}

bool ac_diagnose(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                 const ac_tensors *outputs, bool any_strides, GError **error) {
    if (verdict->cause != AC_CAUSE_NUMERICS)
        return true;
    g_auto(ac_scene) scene;
    if (!ac_scene_init(&scene, verdict, cache, inputs, outputs, error))
        return false;
    scene.any_strides = any_strides;
    verdict->diagnosis = ac_diagnosis_of_scene(&scene, &(bool){0});
    return true;
}
