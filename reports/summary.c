#include "reports/summary.h"

#include "reference/budget/accuracy.h"
#include "reports/blind_spots.h"
#include "reports/coverage.h"
#include "reports/diagnoses.h"
#include "reports/traits.h"

#include <math.h>

static void keep_largest(json_t *summary, const json_t *tensor, const char *key) {
    json_t *worst = json_object_get(summary, "worst_passing");
    json_object_set_new(
        worst, key, ac_json_real(fmax(ac_record_real(worst, key), ac_record_real(tensor, key))));
}

static void add_record(json_t *summary, const json_t *record) {
    ac_record_tally(summary, ac_record_text(record, "status"));
    if (ac_record_is(record, "skipped"))
        ac_record_tally(json_object_get(summary, "skips"), ac_record_text(record, "reason"));
    if (!strcmp(ac_record_text(record, "cause"), AC_KNOWN_FAILURE))
        ac_record_tally(summary, "known_failures");
    if (*ac_record_text(record, "path"))
        ac_record_tally(json_object_get(summary, "paths"), ac_record_text(record, "path"));
    size_t index = 0;
    const char *name = NULL;
    json_t *item = NULL;
    json_array_foreach (json_object_get(record, "absent"), index, item)
        ac_record_tally(json_object_get(summary, "not_judged"), json_string_value(item));
    json_array_foreach (json_object_get(json_object_get(record, "sample"), "not_judged"), index,
                        item)
        ac_record_tally(json_object_get(summary, "unsampled"), json_string_value(item));
    json_object_foreach (json_object_get(record, "passes"), name, item) {
        const char *habits = ac_record_text(item, "habits");
        const char *quantized = ac_record_text(item, "quantized");
        g_autofree char *declared = g_strconcat(
            name, " ", ac_record_text(item, "class"),
            ac_record_real(item, "partials") > 0 ? " with partials" : "", *habits ? " + " : "",
            habits, *quantized ? " + quantized " : "", quantized, NULL);
        ac_record_tally(json_object_get(summary, "declared"), declared);
        g_autofree char *met = g_strjoin(" ", name, ac_record_text(item, "tightest"), NULL);
        if (*ac_record_text(item, "tightest"))
            ac_record_tally(json_object_get(summary, "tightest"), met);
    }
    json_object_foreach (json_object_get(record, "tensors"), name, item) {
        if (json_is_true(json_object_get(item, "inconclusive")))
            ac_record_tally(json_object_get(summary, "inconclusive"), name);
        if (ac_record_is(record, "passed")) {
            keep_largest(summary, item, "max_z");
            keep_largest(summary, item, "rms");
        }
    }
}

json_t *ac_summary_of(const json_t *records) {
    json_t *summary =
        json_pack("{si si si si s{} s{} s{} s{} s{} s{} s{} s{}}", "passed", 0, "failed", 0,
                  "skipped", 0, "known_failures", 0, "skips", "paths", "not_judged", "unsampled",
                  "inconclusive", "declared", "tightest", "worst_passing");
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (records, index, record)
        add_record(summary, record);
    json_object_set_new(summary, "failures_share", ac_traits_shared(records));
    ac_diagnoses_summarise(records, summary);
    return summary;
}

size_t ac_summary_count(const json_t *summary, const char *status) {
    return (size_t)json_integer_value(json_object_get(summary, status));
}

bool ac_summary_tested(const json_t *summary) {
    return ac_summary_count(summary, "passed") || ac_summary_count(summary, "known_failures");
}

static bool is_emulated(const json_t *results) {
    return json_is_true(json_object_get(json_object_get(results, "kernel"), "emulated"));
}

char *ac_summary_title(const json_t *results) {
    return g_strconcat(ac_record_text(results, "title"), is_emulated(results) ? " (emulated)" : "",
                       NULL);
}

const char *ac_summary_verdict(const json_t *results) {
    const json_t *summary = json_object_get(results, "summary");
    return ac_summary_count(summary, "failed") || json_object_get(results, AC_FAILED_ON_WARNING)
               ? "failed"
           : !json_is_true(json_object_get(results, "complete")) ? "incomplete"
           : ac_summary_tested(summary)                          ? "passed"
                                                                 : "nothing tested";
}

char *ac_summary_counts(const json_t *summary) {
    return g_strdup_printf("%zu passed, %zu failed, %zu skipped",
                           ac_summary_count(summary, "passed"), ac_summary_count(summary, "failed"),
                           ac_summary_count(summary, "skipped"));
}

/* The loosest that any passing case needed: the tightest that it met if that is known, and
 * otherwise what it declared. */
static void append_class(GString *text, const json_t *records, const char *name) {
    int loosest = -1;
    double partials = 0;
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (records, index, record) {
        const json_t *pass = json_object_get(json_object_get(record, "passes"), name);
        const char *met =
            ac_record_text(pass, json_object_get(pass, "tightest") ? "tightest" : "class");
        for (int level = 0; ac_record_is(record, "passed") && level < AC_CLASS_COUNT; level++) {
            if (!strcmp(met, ac_class_name((ac_class)level))) {
                loosest = MAX(loosest, level);
                partials = fmax(partials, ac_record_real(pass, "partials"));
            }
        }
    }
    if (loosest >= 0)
        g_string_append_printf(text, "%s%s %s", text->len ? ", " : "The passing cases meet class ",
                               ac_class_name((ac_class)loosest), name);
    if (partials)
        g_string_append_printf(text, " with up to %.0f partials", partials);
}

char *ac_summary_classes(const json_t *results) {
    GString *text = g_string_new(NULL);
    append_class(text, json_object_get(results, "cases"), "forward");
    append_class(text, json_object_get(results, "cases"), "backward");
    return g_string_free(g_string_append(text, text->len ? "." : ""), FALSE);
}

void ac_summary_describe_origin(const json_t *results, GString *text) {
    const json_t *kernel = json_object_get(results, "kernel"),
                 *machine = json_object_get(results, "machine");
    g_string_append_printf(
        text, "$ %s\nattncheck %s, %s, on %s\n", ac_record_text(results, "command"),
        ac_record_text(results, "attncheck"), ac_record_text(results, "started"),
        ac_record_text(machine, *ac_record_text(machine, "cpu") ? "cpu" : "processor"));
    if (*ac_record_text(kernel, "name"))
        g_string_append_printf(text, "kernel: %s %s, SHA-256 %.12s\n",
                               ac_record_text(kernel, "name"), ac_record_text(kernel, "version"),
                               ac_record_text(kernel, "sha256"));
    size_t index = 0;
    const json_t *message = NULL;
    json_array_foreach (json_object_get(results, "errors"), index, message)
        g_string_append_printf(text, "error: %s\n", json_string_value(message));
}

static void describe_tally(const json_t *summary, const char *key, const char *heading,
                           GString *text) {
    json_t *counts = json_object_get(summary, key), *count = NULL;
    const char *name = NULL, *separator = heading;
    json_object_foreach (counts, name, count) {
        g_string_append_printf(text, "%s%s (%.0f)", separator, name, json_number_value(count));
        separator = ", ";
    }
    if (json_object_size(counts))
        g_string_append_c(text, '\n');
}

void ac_summary_describe(const json_t *results, GString *text) {
    const json_t *summary = json_object_get(results, "summary");
    const char *reason = NULL;
    json_t *count = NULL;
    json_object_foreach (json_object_get(summary, "skips"), reason, count)
        g_string_append_printf(text, "skipped %.0f: %s\n", json_number_value(count), reason);
    const json_t *kernel = json_object_get(results, "kernel");
    if (*ac_record_text(kernel, "inferred"))
        g_string_append_printf(text, "inferred from the function; --opt overrides it:\n%s",
                               ac_record_text(kernel, "inferred"));
    if (is_emulated(results))
        g_string_append_printf(text, "EMULATED, not run on hardware: %s\n",
                               ac_record_text(kernel, "device"));
    else if (*ac_record_text(kernel, "device"))
        g_string_append_printf(text, "device: %s\n", ac_record_text(kernel, "device"));
    describe_tally(summary, "paths", "paths taken: ", text);
    describe_tally(summary, "declared", "judged as: ", text);
    describe_tally(summary, "tightest", "tightest class met: ", text);
    describe_tally(summary, "not_judged", "absent, so not judged: ", text);
    describe_tally(summary, "unsampled", "summed over every query, so not judged: ", text);
    describe_tally(summary, "inconclusive", "inconclusive: ", text);
    const json_t *worst = json_object_get(summary, "worst_passing");
    if (json_object_size(worst))
        g_string_append_printf(text, "worst among the passes: max |z| %.2f, rms %.2f\n",
                               ac_record_real(worst, "max_z"), ac_record_real(worst, "rms"));
    ac_blind_spots_describe(json_object_get(results, "cases"), text);
    ac_coverage_describe(results, text);
    ac_coverage_describe_corners(results, text);
    size_t index = 0;
    const json_t *sentence = NULL;
    json_array_foreach (json_object_get(summary, "failures_share"), index, sentence)
        g_string_append_printf(text, "of the failures, %s\n", json_string_value(sentence));
    ac_diagnoses_describe(summary, text);
    if (!json_is_true(json_object_get(results, "complete")))
        g_string_append(text, "INCOMPLETE: not every case was judged\n");
    if (json_object_get(results, AC_FAILED_ON_WARNING))
        g_string_append_printf(text, "FAILED by --fail-on-warning: %s\n",
                               ac_record_text(results, AC_FAILED_ON_WARNING));
    g_autofree char *counts = ac_summary_counts(summary);
    g_string_append_printf(text, "%s\n", counts);
}
