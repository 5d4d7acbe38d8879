#include "harness/diagnose/diagnosis.h"

#include "harness/diagnose/catalogue.h"

typedef void family(ac_search *s);

enum { NAMED = 1 }; /* the round of mistakes that have no number to fit */

/* A round is tried only if no account of an earlier one holds outright. */
static const struct {
    ac_depth depth;
    family *families[14];
} rounds[] = {
    {AC_MECHANISM, {ac_read_contents}},
    {AC_MECHANISM,
     {ac_try_stale, ac_try_prefix, ac_try_shares, ac_try_masks, ac_try_scores, ac_try_tiles,
      ac_try_gradients, ac_try_softmax, ac_try_indices, ac_try_formats, ac_read_factors,
      ac_try_storage}},
    {AC_MECHANISM, {ac_read_places, ac_fit_edges}},
    {AC_MECHANISM, {ac_try_rounding, ac_fit_scores, ac_fit_softmax, ac_read_fitted_factor}},
    {AC_MECHANISM, {ac_read_sums, ac_read_runs}},
    {AC_MECHANISM, {ac_fit_indices}},
    {AC_MECHANISM, {ac_fit_offsets}},
    {AC_PATTERN, {ac_read_patterns}},
    {AC_PATTERN, {ac_fit_gradients}},
    {AC_SYMPTOM, {ac_read_zeros}},
    {AC_SYMPTOM, {ac_read_own_factors}},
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
    /* Those with slack were judged by sigmas of different sizes. */
    if (a->loose && than->loose)
        return a->fit.plain > 1.01 * than->fit.plain + 9;
    /* A later round has fitted a number, and so is expected to come a little nearer. */
    if (a->round != than->round)
        return a->round > than->round ? a->fit.after + 16 > 0.98 * than->fit.after
                                      : 0.98 * a->fit.after >= than->fit.after + 16;
    return a->fit.after > 1.002 * than->fit.after + 4;
}

static bool is_beaten(const ac_search *s, const ac_account *a) {
    for (guint n = 0; n < s->accounts->len; n++)
        if (is_worse(a, account_at(s, n)))
            return true;
    return false;
}

json_t *ac_accounts_of_search(const ac_search *s) {
    json_t *accounts = s->accounts->len ? json_array() : NULL;
    g_autoptr(GHashTable) said = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint n = 0; n < s->accounts->len; n++) {
        const ac_account *a = account_at(s, n);
        if (!is_beaten(s, a) && g_hash_table_add(said, a->cause))
            json_array_append_new(accounts, json_pack("{ss ss sb}", "cause", a->cause, "detail",
                                                      a->detail, "partial", a->partial));
    }
    return accounts;
}

/* A new object, as a record has it: the first account, and the causes of the others as `alike`. */
static json_t *diagnosis_of(const json_t *accounts) {
    if (!accounts)
        return NULL;
    json_t *diagnosis = json_copy(json_array_get(accounts, 0)), *alike = json_array();
    for (size_t n = 1; n < json_array_size(accounts); n++)
        json_array_append(alike, json_object_get(json_array_get(accounts, n), "cause"));
    json_object_set_new(diagnosis, "alike", alike);
    json_object_del(diagnosis, "partial");
    return diagnosis;
}

static json_t *search_rounds(const ac_scene *scene, ac_tensor_set wanted, ac_depth depth) {
    g_auto(ac_search) s;
    ac_search_init(&s, scene, wanted);
    const double share =
        wanted == ac_diagnosis_subjects(scene) && ac_tensor_is(s.focus, AC_TOKEN_OUTPUTS) ? 1
                                                                                          : 0.25;
    for (size_t n = 0; n < G_N_ELEMENTS(rounds); n++) {
        if (ac_search_is_sure(&s))
            break;
        s.round = (int)n;
        ac_scene_renew(scene, share);
        for (family *const *f = rounds[n].families; *f && rounds[n].depth == depth; f++)
            (*f)(&s);
    }
    /* One that leaves an output out, and has a doubt besides, is too likely to fit by chance. */
    for (guint n = s.accounts->len; wanted != ac_diagnosis_subjects(scene) && n-- > 0;)
        if (account_at(&s, n)->doubts)
            g_array_remove_index(s.accounts, n);
    return ac_accounts_of_search(&s);
}

ac_tensor_set ac_diagnosis_subjects(const ac_scene *scene) {
    ac_tensor_set failed[AC_PASS_COUNT] = {0};
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        failed[ac_tensor_pass(tensor)] |= scene->failed[tensor] ? AC_SET(tensor) : 0;
    return failed[AC_FORWARD] ? failed[AC_FORWARD] : failed[AC_BACKWARD];
}

void ac_accounts_add_detail(json_t *accounts, const char *sentence) {
    size_t index = 0;
    json_t *account = NULL;
    json_array_foreach (accounts, index, account) {
        const char *detail = ac_record_text(account, "detail");
        json_object_set_new(account, "detail",
                            json_sprintf("%s%s%s", detail, *detail ? " " : "", sentence));
    }
}

/* Where no one account covers all of the outputs that fail, one may cover some of them. */
static json_t *search_some(const ac_scene *scene, ac_tensor_set all) {
    const ac_tensor_set of_tokens = AC_SET(AC_DQ) | AC_SET(AC_DK) | AC_SET(AC_DV);
    const ac_tensor_set subsets[] = {AC_SET(AC_O),  of_tokens,     AC_SET(AC_DK) | AC_SET(AC_DV),
                                     AC_SET(AC_DQ), AC_SET(AC_DV), AC_SET(AC_DK)};
    for (size_t n = 0; n < G_N_ELEMENTS(subsets); n++) {
        const ac_tensor_set some = subsets[n];
        json_t *accounts =
            (all & some) == some && some != all ? search_rounds(scene, some, AC_MECHANISM) : NULL;
        if (!accounts)
            continue;
        g_autofree char *covered = ac_tensor_nouns(&scene->view, some),
                        *rest = ac_tensor_nouns(&scene->view, all & ~some);
        g_autofree char *sentence =
            g_strdup_printf("That accounts for %s, but not for the error in %s.", covered, rest);
        ac_accounts_add_detail(accounts, sentence);
        return accounts;
    }
    return NULL;
}

static json_t *lost_nan(const ac_scene *scene) {
    static const ac_tensor_id tensors[] = {AC_NO_TENSOR, AC_Q, AC_K, AC_V};
    return json_pack(
        "[{so so}]", "cause",
        json_sprintf("A NaN in %s is hidden: outputs that depend on it are finite.",
                     ac_tensor_noun(&scene->view, tensors[scene->inputs.c.nan])),
        "detail",
        json_sprintf("%" PRId64 " elements should be NaN, and are not.", scene->lost_nans));
}

/* A kernel that handles only so many channels may go wrong in those too. */
static json_t *search_first_channels(ac_scene *scene, ac_tensor_set all) {
    const ac_tensor_id tensor = all & AC_SET(AC_O)    ? AC_O
                                : all & AC_SET(AC_DQ) ? AC_DQ
                                : all & AC_SET(AC_DK) ? AC_DK
                                                      : AC_DV;
    int64_t first = 0;
    AC_FOR_SET (own, all) {
        const int64_t aside =
            ac_tensor_is(own, AC_TOKEN_OUTPUTS) ? ac_scene_set_aside(scene, own) : 0;
        first = own == tensor ? aside : first;
    }
    if (!first)
        return NULL;
    g_autoptr(json_t) rest = search_rounds(scene, all, AC_MECHANISM);
    const json_t *more = json_array_get(rest, 0);
    g_autofree char *detail = g_strdup_printf(
        "That is so from channel %" PRId64 " on.%s%s %s", first, more ? " Besides that: " : "",
        ac_record_text(more, "cause"), ac_record_text(more, "detail"));
    return json_pack("[{so ss}]", "cause",
                     json_sprintf("The last channels of %s are zero or NaN, as when a kernel "
                                  "handles only a part of the head size.",
                                  ac_tensor_noun(&scene->view, tensor)),
                     "detail", g_strchomp(detail));
}

/* A kernel may also lose precision, so that no one mistake brings it within its budget. */
static json_t *search_loosely(ac_scene *scene, ac_tensor_set all) {
    if (!ac_scene_loosen(scene, all) || !ac_diagnosis_subjects(scene))
        return NULL;
    g_auto(ac_search) s;
    ac_search_init(&s, scene, ac_diagnosis_subjects(scene));
    ac_scene_renew(scene, 0.5);
    for (family *const *f = rounds[NAMED].families; *f; f++)
        (*f)(&s);
    json_t *accounts = ac_accounts_of_search(&s);
    ac_accounts_add_detail(accounts,
                           "That removes nearly all of the error, but a smaller one remains.");
    return accounts;
}

json_t *ac_accounts_of_scene(ac_scene *scene, ac_depth *depth) {
    const ac_tensor_set all = ac_diagnosis_subjects(scene);
    *depth = all ? AC_MECHANISM : AC_UNEXPLAINED;
    if (!all)
        return NULL;
    json_t *accounts = search_first_channels(scene, all);
    accounts = accounts ? accounts : search_rounds(scene, all, AC_MECHANISM);
    accounts = accounts ? accounts : search_some(scene, all);
    accounts = accounts || !scene->lost_nans ? accounts : lost_nan(scene);
    while (!accounts && --*depth != AC_UNEXPLAINED)
        accounts = search_rounds(scene, all, *depth);
    if (!accounts && (accounts = search_loosely(scene, all)))
        *depth = AC_PATTERN;
    if (scene->part)
        ac_accounts_add_detail(accounts, scene->part);
    return accounts;
}

bool ac_diagnose(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                 const ac_tensors *outputs, bool any_strides, GError **error) {
    if (verdict->cause != AC_CAUSE_NUMERICS)
        return true;
    g_auto(ac_scene) scene;
    if (!ac_scene_init(&scene, verdict, cache, inputs, outputs, error))
        return false;
    scene.any_strides = any_strides;
    /* The limits on work, which do not depend on the machine, nearly always come first. */
    scene.deadline = g_get_monotonic_time() + 20 * G_TIME_SPAN_SECOND;
    g_autoptr(json_t) accounts = ac_accounts_of_scene(&scene, &(ac_depth){0});
    verdict->diagnosis = diagnosis_of(accounts);
    return true;
}
