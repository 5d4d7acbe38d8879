#include "harness/policy/qualification.h"

#include "base/text.h"
#include "cases/mesh.h"
#include "cases/suite.h"
#include "reference/budget/accuracy.h"

#include <math.h>

typedef struct {
    const ac_claim *claim;
    const ac_profile_case *listed;
} place;

static void make_claim(ac_qualification *q, ac_claim *claim) {
    g_ptr_array_add(q->claims, claim);
    for (guint i = 0; i < claim->cases->len; i++) {
        const place where = {claim, &g_array_index(claim->cases, ac_profile_case, i)};
        g_hash_table_insert(q->ids, ac_case_id(&where.listed->c), g_memdup2(&where, sizeof where));
    }
}

bool ac_qualification_init(ac_qualification *q, const char *path, char **extensions,
                           GError **error) {
    *q = (ac_qualification){.claims = g_ptr_array_new(),
                            .ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    if (!ac_profile_load(&q->profile, path, error))
        return false;
    const guint count = q->profile.claims->len;
    g_autofree const char **names = g_new0(const char *, count + 2);
    g_autofree bool *claimed = g_new0(bool, count + 1);
    for (guint i = 0; i < count; i++)
        names[i] = ((const ac_claim *)q->profile.claims->pdata[i])->name;
    names[count] = "all";
    for (char **name = extensions; name && *name; name++) {
        int index = 0;
        if (!ac_parse_choice(g_strstrip(*name), names, &index, error))
            return ac_fail_in(error, "the claims of %s", q->profile.name);
        claimed[index] = true;
    }
    for (guint i = 0; i < count; i++)
        if (!i || claimed[i] || claimed[count])
            make_claim(q, q->profile.claims->pdata[i]);
    return true;
}

void ac_qualification_clear(ac_qualification *q) {
    ac_profile_clear(&q->profile);
    g_clear_pointer(&q->claims, g_ptr_array_unref);
    g_clear_pointer(&q->ids, g_hash_table_unref);
}

GArray *ac_qualification_cases(const ac_qualification *q) {
    GArray *cases = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
    for (guint n = 0; n < q->claims->len; n++) {
        const ac_claim *claim = q->claims->pdata[n];
        for (guint i = 0; i < claim->cases->len; i++) {
            const ac_suite_entry entry = {g_array_index(claim->cases, ac_profile_case, i).c,
                                          g_intern_string(claim->name)};
            g_array_append_val(cases, entry);
        }
    }
    ac_suite_sort_by_ranks(cases);
    return cases;
}

json_t *ac_qualification_record(const ac_qualification *q, bool by_files) {
    const ac_profile *profile = &q->profile;
    json_t *claims = json_array(), *others = json_array();
    for (guint i = 0; i < profile->claims->len; i++) {
        const ac_claim *claim = profile->claims->pdata[i];
        if (g_ptr_array_find(q->claims, claim, NULL))
            json_array_append_new(claims,
                                  json_pack("{ss ss si}", "name", claim->name, "description",
                                            claim->description, "cases", claim->cases->len));
        else
            json_array_append_new(others, json_string(claim->name));
    }
    return json_pack("{ss ss ss ss ss sb so so}", "profile", profile->name, "sha256",
                     profile->sha256, "accuracy", profile->classes, "partials", profile->partials,
                     "habits", profile->habits, "by_files", by_files, "claims", claims,
                     "not_claimed", others);
}

static char *past_the_limits(const ac_profile *profile, const char *name, const json_t *pass) {
    ac_accuracy most = {0}, own = {0};
    const char *habits = ac_record_text(pass, "habits");
    const double partials =
        ac_record_real(pass, "partials") - fmax(ac_record_real(pass, "harness_partials"), 0);
    ac_accuracy_parse(&most, profile->classes, profile->partials, profile->habits, NULL);
    if (ac_accuracy_parse(&own, ac_record_text(pass, "class"), NULL, *habits ? habits : NULL,
                          NULL) &&
        *own.level <= *most.level && partials <= *most.partials && !(own.habits & ~most.habits))
        return NULL;
    g_autofree char *declared = ac_record_declared(pass);
    return g_strdup_printf(
        "%s is declared %s; the profile allows %s, %s partials and the habits %s", name, declared,
        profile->classes, profile->partials, profile->habits);
}

bool ac_qualification_needs(const ac_qualification *q, const char *id, ac_tensor_id tensor) {
    const place *where = g_hash_table_lookup(q->ids, id);
    return ac_tensor_present(&where->listed->c, tensor) &&
           g_strv_contains((const char *const *)where->claim->tensors, ac_tensor_name(tensor));
}

static const char *lacking(const ac_qualification *q, const json_t *record) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (ac_qualification_needs(q, ac_record_text(record, "case"), tensor) &&
            !json_object_get(json_object_get(record, "tensors"), ac_tensor_name(tensor)))
            return ac_tensor_name(tensor);
    return NULL;
}

char *ac_qualification_objection(const ac_qualification *q, const json_t *record) {
    const place *where = g_hash_table_lookup(q->ids, ac_record_text(record, "case"));
    if (!where)
        return g_strdup("it is not among the claimed cases");
    if (!ac_record_is(record, "passed"))
        return g_strconcat(ac_record_is(record, "skipped") ? "a skip fails a claim: " : "",
                           ac_record_text(record, "reason"), NULL);
    if (strcmp(ac_record_text(record, "input_digest"), where->listed->inputs.hex) != 0)
        return g_strdup("its inputs are not the profile's");
    const char *missing = lacking(q, record);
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
