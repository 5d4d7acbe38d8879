#include "reports/summary.h"

#include <math.h>

static void tally(json_t *counts, const char *key) {
    const json_int_t count = json_integer_value(json_object_get(counts, key));
    json_object_set_new(counts, key, json_integer(count + 1));
}

static void keep_largest(json_t *summary, const json_t *tensor, const char *key) {
    json_t *worst = json_object_get(summary, "worst_passing");
    json_object_set_new(
        worst, key, ac_json_real(fmax(ac_record_real(worst, key), ac_record_real(tensor, key))));
}

static void add_record(json_t *summary, const json_t *record) {
    tally(summary, ac_record_text(record, "status"));
    if (ac_record_is(record, "skipped"))
        tally(json_object_get(summary, "skips"), ac_record_text(record, "reason"));
    if (!strcmp(ac_record_text(record, "cause"), AC_KNOWN_FAILURE))
        tally(summary, "known_failures");
    if (*ac_record_text(record, "path"))
        tally(json_object_get(summary, "paths"), ac_record_text(record, "path"));
    size_t index = 0;
    const char *name = NULL;
    json_t *item = NULL;
    json_array_foreach (json_object_get(record, "absent"), index, item)
        tally(json_object_get(summary, "not_judged"), json_string_value(item));
    json_object_foreach (json_object_get(record, "passes"), name, item) {
        const char *habits = ac_record_text(item, "habits");
        g_autofree char *declared =
            g_strconcat(name, " ", ac_record_text(item, "class"),
                        ac_record_real(item, "partials") > 0 ? " with partials" : "",
                        *habits ? " + " : "", habits, NULL);
        tally(json_object_get(summary, "declared"), declared);
        g_autofree char *met = g_strjoin(" ", name, ac_record_text(item, "tightest"), NULL);
        if (*ac_record_text(item, "tightest"))
            tally(json_object_get(summary, "tightest"), met);
    }
    json_object_foreach (json_object_get(record, "tensors"), name, item) {
        if (json_is_true(json_object_get(item, "inconclusive")))
            tally(json_object_get(summary, "inconclusive"), name);
        if (ac_record_is(record, "passed")) {
            keep_largest(summary, item, "max_z");
            keep_largest(summary, item, "rms");
        }
    }
}

json_t *ac_summary_of(const json_t *records) {
    json_t *summary =
        json_pack("{si si si si s{} s{} s{} s{} s{} s{} s{}}", "passed", 0, "failed", 0, "skipped",
                  0, "known_failures", 0, "skips", "paths", "not_judged", "inconclusive",
                  "declared", "tightest", "worst_passing");
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (records, index, record)
        add_record(summary, record);
    return summary;
}

size_t ac_summary_count(const json_t *summary, const char *status) {
    return (size_t)json_integer_value(json_object_get(summary, status));
}

static bool is_emulated(const json_t *results) {
    return json_is_true(json_object_get(json_object_get(results, "kernel"), "emulated"));
}

char *ac_summary_title(const json_t *results) {
    return g_strconcat(ac_record_text(results, "title"), is_emulated(results) ? " (emulated)" : "",
                       NULL);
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
    if (is_emulated(results))
        g_string_append_printf(text, "EMULATED, not run on hardware: %s\n",
                               ac_record_text(kernel, "device"));
    else if (*ac_record_text(kernel, "device"))
        g_string_append_printf(text, "device: %s\n", ac_record_text(kernel, "device"));
    describe_tally(summary, "paths", "paths taken: ", text);
    describe_tally(summary, "declared", "judged as: ", text);
    describe_tally(summary, "tightest", "tightest class met: ", text);
    describe_tally(summary, "not_judged", "absent, so not judged: ", text);
    describe_tally(summary, "inconclusive", "inconclusive: ", text);
    const json_t *worst = json_object_get(summary, "worst_passing");
    if (json_object_size(worst))
        g_string_append_printf(text, "worst among the passes: max |z| %.2f, rms %.2f\n",
                               ac_record_real(worst, "max_z"), ac_record_real(worst, "rms"));
    if (!json_is_true(json_object_get(results, "complete")))
        g_string_append(text, "INCOMPLETE: not every case was judged\n");
    g_string_append_printf(text, "%zu passed, %zu failed, %zu skipped\n",
                           ac_summary_count(summary, "passed"), ac_summary_count(summary, "failed"),
                           ac_summary_count(summary, "skipped"));
}
