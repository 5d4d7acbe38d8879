#include "harness/policy/audit.h"

#include "cases/inputs.h"
#include "cases/suite.h"
#include "harness/exec/bundle.h"
#include "harness/policy/qualification.h"

/* Of its claims and its options. */
static GStrv names_of(const json_t *qualification) {
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    size_t index = 0;
    const json_t *claim = NULL;
    json_array_foreach (json_object_get(qualification, "claims"), index, claim)
        g_strv_builder_add(names, ac_record_text(claim, "name"));
    const char *choice = NULL;
    json_t *options = NULL, *option = NULL;
    json_object_foreach (json_object_get(qualification, "options"), choice, options)
        json_array_foreach (options, index, option)
            g_strv_builder_add(names, json_is_string(option) ? json_string_value(option) : "");
    return g_strv_builder_end(names);
}

/* A profile with choices lists no digests, so the inputs are made again. */
static char *objection_to(const ac_qualification *q, const json_t *record) {
    char *objection = ac_qualification_objection(q, record);
    ac_case c;
    if (objection || !q->profile.choices->len ||
        !ac_case_parse(&c, ac_record_text(record, "case"), NULL))
        return objection;
    g_auto(ac_inputs) inputs;
    ac_inputs_generate(&inputs, &c);
    return strcmp(ac_record_text(record, "input_digest"), ac_inputs_digest(&inputs).hex) != 0
               ? g_strdup(AC_OTHER_INPUTS)
               : NULL;
}

static void check_cases(const ac_qualification *q, const json_t *results, GPtrArray *problems) {
    g_autoptr(json_t) seen = json_object();
    size_t index = 0;
    json_t *record = NULL;
    json_array_foreach (json_object_get(results, "cases"), index, record) {
        const char *id = ac_record_text(record, "case");
        g_autofree char *objection =
            json_object_get(seen, id) ? g_strdup("it is there twice") : objection_to(q, record);
        json_object_set(seen, id, record);
        if (objection)
            g_ptr_array_add(problems, g_strdup_printf("%s: %s", id, objection));
    }
    g_autoptr(GArray) cases = ac_qualification_cases(q);
    for (guint i = 0; i < cases->len; i++) {
        g_autofree char *id = ac_case_id(&g_array_index(cases, ac_suite_entry, i).c);
        if (!json_object_get(seen, id))
            g_ptr_array_add(problems, g_strdup_printf("%s: the case is missing", id));
    }
}

bool ac_audit_results(const json_t *results, GPtrArray *problems, GError **error) {
    const json_t *stated = json_object_get(results, "qualification");
    if (!stated)
        return ac_fail(error, AC_EXIT_USAGE, "these are not the results of `qualify`");
    g_autofree char *path = ac_bundle_find_profile(ac_record_text(stated, "profile"), error);
    g_auto(GStrv) names = names_of(stated);
    g_auto(ac_qualification) q = {0};
    if (!path || !ac_qualification_init(&q, path, names, error))
        return false;
    g_autoptr(json_t) own =
        ac_qualification_record(&q, json_is_true(json_object_get(stated, "by_files")));
    if (!json_equal(own, stated))
        g_ptr_array_add(problems,
                        g_strdup_printf("its profile is not the published %s", q.profile.name));
    check_cases(&q, results, problems);
    return true;
}
