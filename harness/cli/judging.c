#include "harness/cli/judging.h"

#include "harness/policy/known.h"
#include "reports/package.h"
#include "reports/summary.h"

#include <math.h>

void ac_reporter_add_options(ac_reporter *j, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("out", FILENAME, &j->out, "DIR",
                  "Write results.json, junit.xml and report.html here"),
        AC_OPTION("known-failures", FILENAME, &j->known_path, "FILE",
                  "Expect the failures that this YAML file lists, and no others"),
        AC_OPTION("baseline", FILENAME, &j->baseline.folder, "DIR",
                  "Also fail a case whose error has grown since these results"),
        AC_OPTION("bits", NONE, &j->baseline.bits, NULL,
                  "With --baseline, fail any change of bits"),
        AC_OPTION("classify", NONE, &j->classify, NULL,
                  "Find the tightest accuracy class that each case meets"),
        AC_OPTION("verbose", NONE, &j->verbose, NULL, "Print the figures of passing cases too"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
    ac_cache_options_add(&j->goldens, options);
}

void ac_reporter_clear(ac_reporter *j) {
    g_free(j->out);
    g_free(j->known_path);
    json_decref(j->known);
    json_decref(j->errors);
    ac_baseline_clear(&j->baseline);
    ac_cache_options_clear(&j->goldens);
    ac_results_clear(&j->results);
}

bool ac_reporter_prepare(ac_reporter *j, GError **error) {
    return ac_baseline_load(&j->baseline, j->out, error) &&
           ac_cache_options_apply(&j->goldens, error) &&
           (!j->known_path || (j->known = ac_known_load(j->known_path, error)));
}

bool ac_reporter_begin(ac_reporter *j, json_t *run, size_t total, GError **error) {
    j->total = total;
    j->verbose |= total == 1;
    j->interrupted = ac_cli_catch_interrupts();
    return ac_results_begin(&j->results, run, j->out, error);
}

static size_t done(const ac_reporter *j) {
    return json_array_size(json_object_get(j->results.all, "cases"));
}

bool ac_reporter_next(const ac_reporter *j, const char *name, GError **error) {
    if (!j->stream)
        ac_cli_progress(done(j), j->total, name);
    return !*j->interrupted || ac_fail(error, AC_EXIT_INTERRUPTED, "interrupted");
}

bool ac_reporter_judge(ac_reporter *j, ac_verdict *verdict, const ac_inputs *inputs,
                       ac_tensors *outputs, GError **error) {
    if (!ac_verdict_judge(verdict, &j->goldens.cache, inputs, outputs, error))
        return false;
    g_autofree char *id = ac_case_id(&inputs->c);
    const bool wanted =
        j->classify || (verdict->cause == AC_CAUSE_NUMERICS && !json_object_get(j->known, id) &&
                        j->classified_failures++ < AC_CLASSIFIED_FAILURES);
    return !wanted || ac_verdict_classify(verdict, &j->goldens.cache, inputs, outputs, error);
}

static void print(const GString *text) {
    ac_cli_progress(0, 0, NULL);
    fputs(text->str, stdout);
    fflush(stdout);
}

static void print_times(const json_t *record) {
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "forward %8.3f ms  ", 1e3 * ac_record_median(record, "forward"));
    if (isnan(ac_record_median(record, "backward")))
        g_string_append_printf(text, "%22s", "");
    else
        g_string_append_printf(text, "backward %8.3f ms  ",
                               1e3 * ac_record_median(record, "backward"));
    g_string_append_printf(text, "rms z %.2f  %s\n", ac_record_largest(record, "rms"),
                           ac_record_title(record));
    print(text);
}

bool ac_reporter_report(ac_reporter *j, json_t *record, GError **error) {
    if (!record)
        return false;
    ac_known_apply(j->known, record);
    ac_baseline_apply(&j->baseline, record);
    char *objection = j->qualification && !ac_record_is(record, "failed")
                          ? ac_qualification_objection(j->qualification, record)
                          : NULL;
    if (objection)
        ac_record_rule(record, "failed", "profile", objection);
    if (j->stream) {
        ac_record_print(record, stdout);
    } else if (j->verbose || ac_record_is(record, "failed")) {
        g_autoptr(GString) text = g_string_new(NULL);
        g_string_printf(text, "%s %s\n", ac_record_label(record), ac_record_title(record));
        ac_record_describe(record, "  ", text);
        print(g_string_append_c(text, '\n'));
    } else if (!isnan(ac_record_median(record, "forward"))) {
        print_times(record);
    }
    return ac_results_add(&j->results, record, *error ? NULL : error);
}

void ac_reporter_trouble(ac_reporter *j, GError **error) {
    ac_cli_notice((*error)->message);
    j->errors = j->errors ? j->errors : json_array();
    json_array_append_new(j->errors, ac_json_text((*error)->message));
    j->trouble = MAX(j->trouble, ac_error_status(*error));
    g_clear_error(error);
}

static bool any_passed(const ac_reporter *j) {
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (json_object_get(j->results.all, "cases"), index, record)
        if (ac_record_is(record, "passed"))
            return true;
    return false;
}

ac_exit ac_reporter_finish(ac_reporter *j) {
    GError *error = NULL;
    /* Otherwise a bisection with the wrong folder would call every commit good. */
    if (j->baseline.folder && !j->baseline.compared && any_passed(j)) {
        ac_fail(&error, AC_EXIT_USAGE, "none of these cases passed in the baseline");
        ac_reporter_trouble(j, &error);
    }
    json_object_set(j->results.all, "errors", j->errors);
    const bool written =
        ac_results_finish(&j->results, done(j) == j->total && !j->trouble, &error) &&
        (!j->qualification || ac_package_seal(j->out, j->results.all, &error));
    if (!written)
        ac_reporter_trouble(j, &error);
    g_autoptr(GString) text = g_string_new(NULL);
    if (written && j->out)
        g_string_printf(text, "results in %s: %sreport.html, results.json, junit.xml\n", j->out,
                        j->qualification ? "statement.html, " : "");
    if (j->baseline.folder)
        g_string_append_printf(text, "held to the baseline: %zu of %zu cases\n",
                               j->baseline.compared, done(j));
    ac_package_describe(j->results.all, text);
    ac_summary_describe(j->results.all, text);
    if (!j->stream)
        print(text);

    const json_t *summary = json_object_get(j->results.all, "summary");
    const bool failed = ac_summary_count(summary, "failed");
    /* A kernel that fails, and then will not load again, has still failed. */
    if (j->trouble && !(failed && j->trouble == AC_EXIT_UNTESTED))
        return j->trouble;
    if (failed)
        return AC_EXIT_FAILED;
    return ac_summary_tested(summary) ? AC_EXIT_PASSED : AC_EXIT_UNTESTED;
}
