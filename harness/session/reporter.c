#include "harness/session/reporter.h"

#include "harness/policy/known.h"
#include "reports/package.h"
#include "reports/summary.h"

void ac_reporter_clear(ac_reporter *r) {
    g_free(r->out);
    g_free(r->known_path);
    json_decref(r->known);
    json_decref(r->errors);
    ac_baseline_clear(&r->baseline);
    ac_results_clear(&r->results);
}

bool ac_reporter_begin(ac_reporter *r, json_t *run, size_t total, GError **error) {
    r->total = total;
    return ac_results_begin(&r->results, run, r->out, error);
}

static size_t done(const ac_reporter *r) {
    return json_array_size(json_object_get(r->results.all, "cases"));
}

bool ac_reporter_next(const ac_reporter *r, const char *name, GError **error) {
    if (!r->streaming)
        r->progress(done(r), r->total, name);
    return !*r->interrupted || ac_fail(error, AC_EXIT_INTERRUPTED, "interrupted");
}

bool ac_reporter_judge(ac_reporter *r, ac_verdict *verdict, const ac_inputs *inputs,
                       ac_tensors *outputs, GError **error) {
    if (!ac_verdict_judge(verdict, &r->cache, inputs, outputs, error))
        return false;
    g_autofree char *id = ac_case_id(&inputs->c);
    const bool wanted =
        r->classify || (verdict->cause == AC_CAUSE_NUMERICS && !json_object_get(r->known, id) &&
                        r->classified_failures++ < AC_CLASSIFIED_FAILURES);
    return !wanted || ac_verdict_classify(verdict, &r->cache, inputs, outputs, error);
}

bool ac_reporter_report(ac_reporter *r, json_t *record, GError **error) {
    if (!record)
        return false;
    ac_known_apply(r->known, record);
    ac_baseline_apply(&r->baseline, record);
    char *objection = r->qualification && !ac_record_is(record, "failed")
                          ? ac_qualification_objection(r->qualification, record)
                          : NULL;
    if (objection)
        ac_record_rule(record, "failed", ac_cause_name(AC_CAUSE_PROFILE), objection);
    r->show(r, record);
    return ac_results_add(&r->results, record, *error ? NULL : error);
}

void ac_reporter_trouble(ac_reporter *r, GError **error) {
    r->notice((*error)->message);
    r->errors = r->errors ? r->errors : json_array();
    json_array_append_new(r->errors, ac_json_text((*error)->message));
    r->trouble = MAX(r->trouble, ac_error_status(*error));
    g_clear_error(error);
}

static bool any_passed(const ac_reporter *r) {
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (json_object_get(r->results.all, "cases"), index, record)
        if (ac_record_is(record, "passed"))
            return true;
    return false;
}

ac_exit ac_reporter_finish(ac_reporter *r, GString *summary) {
    GError *error = NULL;
    /* Otherwise a bisection with the wrong folder would call every commit good. */
    if (r->baseline.folder && !r->baseline.compared && any_passed(r)) {
        ac_fail(&error, AC_EXIT_USAGE, "none of these cases passed in the baseline");
        ac_reporter_trouble(r, &error);
    }
    json_object_set(r->results.all, "errors", r->errors);
    const bool written =
        ac_results_finish(&r->results, done(r) == r->total && !r->trouble, &error) &&
        (!r->qualification || ac_package_seal(r->out, r->results.all, &error));
    if (!written)
        ac_reporter_trouble(r, &error);
    if (written && r->out)
        g_string_append_printf(summary, "results in %s: %sreport.html, results.json, junit.xml\n",
                               r->out, r->qualification ? "statement.html, " : "");
    if (r->baseline.folder)
        g_string_append_printf(summary, "held to the baseline: %zu of %zu cases\n",
                               r->baseline.compared, done(r));
    ac_package_describe(r->results.all, summary);
    ac_summary_describe(r->results.all, summary);

    const json_t *counts = json_object_get(r->results.all, "summary");
    const bool failed = ac_summary_count(counts, "failed");
    /* A kernel that fails, and then will not load again, has still failed. */
    if (r->trouble && !(failed && r->trouble == AC_EXIT_UNTESTED))
        return r->trouble;
    if (failed)
        return AC_EXIT_FAILED;
    return ac_summary_tested(counts) ? AC_EXIT_PASSED : AC_EXIT_UNTESTED;
}
