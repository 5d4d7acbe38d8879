#include "harness/policy/qualification.h"

#include "cases/mesh.h"
#include "cases/suite.h"
#include "reference/budget/accuracy.h"
#include "reports/package.h"

#include <math.h>

typedef struct {
    const ac_claim *claim;
    ac_case c;
    ac_digest inputs; /* empty unless the profile lists it */
} place;

static bool add_case(ac_qualification *q, const ac_claim *claim, const ac_template *template,
                     ac_subset combination, GError **error) {
    place where = {.claim = claim, .inputs = template->inputs};
    if (!ac_template_complete(template, &q->profile, combination, &where.c, error))
        return false;
    g_autofree char *id = ac_case_id(&where.c);
    /* A template that overrides an option's keys makes one case of several combinations. */
    const place *earlier = g_hash_table_lookup(q->ids, id);
    if (earlier)
        return earlier->claim == claim ||
               ac_fail(error, AC_EXIT_USAGE, "%s has %s in both %s and %s", q->profile.name, id,
                       earlier->claim->name, claim->name);
    place *kept = g_memdup2(&where, sizeof where);
    g_ptr_array_add(q->cases, kept);
    g_hash_table_insert(q->ids, g_steal_pointer(&id), kept);
    return true;
}

static bool add_claim(ac_qualification *q, const ac_claim *claim, GError **error) {
    g_autoptr(GArray) combinations = ac_profile_combinations(&q->profile, q->scope.options);
    for (guint at = 0; at < combinations->len; at++) {
        const ac_subset combination = g_array_index(combinations, ac_subset, at);
        for (guint i = 0; i < claim->templates->len; i++) {
            const ac_template *template = &g_array_index(claim->templates, ac_template, i);
            if (ac_template_applies(template, combination) &&
                !add_case(q, claim, template, combination, error))
                return false;
        }
    }
    return true;
}

bool ac_qualification_claim(ac_qualification *q, ac_scope scope, GError **error) {
    q->scope = scope;
    g_hash_table_remove_all(q->ids);
    g_ptr_array_set_size(q->cases, 0);
    for (guint i = 0; i < q->profile.claims->len; i++)
        if (scope.claims & ac_subset_of(i) && !add_claim(q, q->profile.claims->pdata[i], error))
            return false;
    return true;
}

bool ac_qualification_init(ac_qualification *q, const char *path, char **names, GError **error) {
    *q = (ac_qualification){.cases = g_ptr_array_new_with_free_func(g_free),
                            .ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    if (!ac_profile_load(&q->profile, path, error) ||
        !ac_scope_parse(&q->named, &q->profile, names, error))
        return false;
    ac_scope scope = q->named;
    return ac_scope_settle(&scope, &q->profile, NULL, NULL, error) &&
           ac_qualification_claim(q, scope, error);
}

void ac_qualification_clear(ac_qualification *q) {
    ac_profile_clear(&q->profile);
    g_clear_pointer(&q->cases, g_ptr_array_unref);
    g_clear_pointer(&q->ids, g_hash_table_unref);
}

GArray *ac_qualification_cases(const ac_qualification *q) {
    GArray *cases = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
    for (guint i = 0; i < q->cases->len; i++) {
        const place *where = q->cases->pdata[i];
        const ac_suite_entry entry = {.c = where->c, .group = g_intern_string(where->claim->name)};
        g_array_append_val(cases, entry);
    }
    ac_suite_sort_by_ranks(cases);
    return cases;
}

static int count_cases(const ac_qualification *q, const ac_claim *claim) {
    int count = 0;
    for (guint i = 0; i < q->cases->len; i++)
        count += ((const place *)q->cases->pdata[i])->claim == claim;
    return count;
}

/* For each choice, its claimed options. */
static json_t *options_of(const ac_qualification *q) {
    json_t *choices = json_object();
    for (guint n = 0; n < q->profile.choices->len; n++) {
        const ac_choice *choice = q->profile.choices->pdata[n];
        json_t *names = json_array();
        for (guint i = 0; i < q->profile.options->len; i++) {
            const ac_profile_option *option = q->profile.options->pdata[i];
            if (choice->options & q->scope.options & ac_subset_of(i))
                json_array_append_new(names, json_string(option->name));
        }
        json_object_set_new(choices, choice->name, names);
    }
    return choices;
}

/* The claimed options and extensions that files cannot show. */
static json_t *unseen_of(const ac_qualification *q) {
    json_t *names = json_array();
    for (guint i = 0; i < q->profile.options->len; i++) {
        const ac_profile_option *option = q->profile.options->pdata[i];
        if (option->unseen && q->scope.options & ac_subset_of(i))
            json_array_append_new(names, json_string(option->name));
    }
    for (guint i = 0; i < q->profile.claims->len; i++) {
        const ac_claim *claim = q->profile.claims->pdata[i];
        if (claim->unseen && q->scope.claims & ac_subset_of(i))
            json_array_append_new(names, json_string(claim->name));
    }
    return names;
}

json_t *ac_qualification_record(const ac_qualification *q, bool by_files) {
    const ac_profile *profile = &q->profile;
    json_t *claims = json_array(), *others = json_array();
    for (guint i = 0; i < profile->claims->len; i++) {
        const ac_claim *claim = profile->claims->pdata[i];
        if (q->scope.claims & ac_subset_of(i))
            json_array_append_new(claims,
                                  json_pack("{ss ss si}", "name", claim->name, "description",
                                            claim->description, "cases", count_cases(q, claim)));
        else
            json_array_append_new(others, json_string(claim->name));
    }
    /* Packages of the profiles without choices are verified against a record without these. */
    json_t *options = profile->choices->len ? options_of(q) : NULL;
    json_t *unseen = options && by_files ? unseen_of(q) : NULL;
    return json_pack("{ss ss ss ss ss sb so* so* so so}", "profile", profile->name, "sha256",
                     profile->sha256, "accuracy", profile->classes, "partials", profile->partials,
                     "habits", profile->habits, "by_files", by_files, "options", options,
                     "not_observed", unseen, "claims", claims, "not_claimed", others);
}

static char *past_the_limits(const ac_profile *profile, const char *name, const json_t *pass) {
    ac_accuracy most = {0}, own = {0};
    const char *habits = ac_record_text(pass, "habits");
    const double partials =
        ac_record_real(pass, "partials") - fmax(ac_record_real(pass, "harness_partials"), 0);
    ac_accuracy_parse(&most, profile->classes, profile->partials, profile->habits, NULL);
    if (ac_accuracy_parse(&own, ac_record_text(pass, "class"), NULL, *habits ? habits : NULL,
                          NULL) &&
        *own.level <= *most.level && partials <= *most.partials && !(own.habits & ~most.habits) &&
        !*ac_record_text(pass, "quantized"))
        return NULL;
    g_autofree char *declared = ac_record_declared(pass);
    return g_strdup_printf(
        "%s is declared %s; the profile allows %s, %s partials and the habits %s%s", name, declared,
        profile->classes, profile->partials, profile->habits,
        *ac_record_text(pass, "quantized") ? ", and no operand to be quantized" : "");
}

static bool needs(const place *where, ac_tensor_id tensor) {
    return ac_tensor_present(&where->c, tensor) &&
           g_strv_contains((const char *const *)where->claim->tensors, ac_tensor_name(tensor));
}

bool ac_qualification_needs(const ac_qualification *q, const char *id, ac_tensor_id tensor) {
    return needs(g_hash_table_lookup(q->ids, id), tensor);
}

static const char *lacking(const place *where, const json_t *record) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (needs(where, tensor) &&
            !json_object_get(json_object_get(record, "tensors"), ac_tensor_name(tensor)))
            return ac_tensor_name(tensor);
    return NULL;
}

/* While the scope is provisional, the judge's word is taken for the claim of a case. */
static bool find_place(const ac_qualification *q, const json_t *record, place *where) {
    const char *id = ac_record_text(record, "case"), *group = ac_record_text(record, "group");
    const place *listed = q->provisional ? NULL : g_hash_table_lookup(q->ids, id);
    *where = listed ? *listed : (place){0};
    for (guint i = 0; q->provisional && i < q->profile.claims->len; i++) {
        const ac_claim *claim = q->profile.claims->pdata[i];
        if (!strcmp(claim->name, group) && ac_case_parse(&where->c, id, NULL))
            where->claim = claim;
    }
    return where->claim;
}

char *ac_qualification_objection(const ac_qualification *q, const json_t *record) {
    place where;
    if (!find_place(q, record, &where))
        return g_strdup("it is not among the claimed cases");
    if (!ac_record_is(record, "passed") && !ac_package_tolerates(record))
        return g_strconcat(ac_record_is(record, "skipped") ? "a skip fails a claim: " : "",
                           ac_record_text(record, "reason"), NULL);
    if (*where.inputs.hex && strcmp(ac_record_text(record, "input_digest"), where.inputs.hex) != 0)
        return g_strdup(AC_OTHER_INPUTS);
    const char *missing = lacking(&where, record);
    if (missing)
        return g_strdup_printf("the claim needs %s, which was not returned", missing);
    if (!(ac_record_used(record) <= 1))
        return g_strdup("its figures are over their limits");
    const char *name = NULL;
    json_t *pass = NULL;
    json_object_foreach (json_object_get(record, "passes"), name, pass) {
        char *objection = past_the_limits(&q->profile, name, pass);
        if (objection)
            return objection;
    }
    return NULL;
}
