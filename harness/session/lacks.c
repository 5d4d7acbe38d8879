#include "harness/session/lacks.h"

#include "harness/exec/problem.h"

/* Each is what follows "the kernel". */
static GStrv lacks_of(const ac_session *s, const ac_case *c, const char *id) {
    const ac_qualification *q = s->reporter.qualification;
    g_autoptr(GStrvBuilder) lacks = g_strv_builder_new();
    g_auto(GStrv) features = ac_feature_names(ac_runner_undeclared(&s->runner, c));
    for (char **feature = features; *feature; feature++) {
        g_autofree char *lack = g_strconcat("does not declare ", *feature, NULL);
        g_strv_builder_add(lacks, lack);
    }
    if (!s->runner.kernel.has_backward && ac_qualification_needs(q, id, AC_DQ))
        g_strv_builder_add(lacks, "has no backward pass");
    if (s->runner.kernel.lse_base == AC_LSE_NONE && ac_qualification_needs(q, id, AC_LSE))
        g_strv_builder_add(lacks, "returns no LSE");
    return g_strv_builder_end(lacks);
}

void ac_lacks_foretell(ac_session *s, const GArray *cases) {
    /* For each lack, how many cases of each claim it fails. */
    g_autoptr(json_t) found = json_object();
    s->reporter.foretold = json_object();
    for (guint i = 0; i < cases->len; i++) {
        const ac_suite_entry *entry = &g_array_index(cases, ac_suite_entry, i);
        g_autofree char *id = ac_case_id(&entry->c);
        g_auto(GStrv) lacks = lacks_of(s, &entry->c, id);
        for (char **lack = lacks; *lack; lack++) {
            json_object_update_missing_new(found, json_pack("{s{}}", *lack));
            ac_record_tally(json_object_get(found, *lack), entry->group);
        }
        /* A case that does run may fail for another reason too, so its failure is still shown. */
        if (ac_runner_undeclared(&s->runner, &entry->c))
            json_object_set_new(s->reporter.foretold, id, json_true());
    }
    const char *lack = NULL, *claim = NULL;
    json_t *claims = NULL, *count = NULL;
    json_object_foreach (found, lack, claims) {
        g_autoptr(GString) text = g_string_new(NULL);
        const char *separator = "";
        g_string_printf(text, "the kernel %s, so it will fail ", lack);
        json_object_foreach (claims, claim, count) {
            g_string_append_printf(text, "%s%.0f of the cases of %s", separator,
                                   json_number_value(count), claim);
            separator = ", ";
        }
        s->reporter.notice(text->str);
    }
}
