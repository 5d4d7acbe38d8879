/* A run's failures as entries of a known-failures file, each still wanting its reason. */
#include "reports/formats.h"

#include <math.h>

/* JSON's strings are YAML's too. */
static void append_quoted(GString *text, const char *before, const char *value) {
    g_autoptr(json_t) string = json_string(value);
    char *quoted = json_dumps(string, JSON_ENCODE_ANY);
    g_string_append_printf(text, "%s%s\n", before, quoted);
    free(quoted);
}

/* The lines that failures must share to be one entry. */
static char *heading_of(const json_t *record) {
    g_autofree char *fails = ac_record_words(record, "fails");
    GString *text = g_string_new(NULL);
    g_string_printf(text, "- reason:\n  fails: [%s]\n", fails);
    g_auto(GStrv) lines = g_strsplit(ac_record_text(record, "reason"), "\n", 2);
    if (strstr(fails, "error"))
        append_quoted(text, "  message: ", lines[0]);
    return g_string_free(text, FALSE);
}

/* Twice what was seen leaves room for another machine's rounding. */
static void append_limit(GString *text, const json_t *records, const char *name,
                         const char *figure) {
    double largest = 0;
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (records, index, record)
        largest = fmax(largest, ac_record_largest(record, figure));
    if (largest > 0)
        g_string_append_printf(text, "  %s: %.3g\n", name, fmax(2 * largest, 8));
}

void ac_format_failures(const json_t *results, GString *text) {
    g_autoptr(json_t) groups = json_object();
    size_t index = 0;
    json_t *record = NULL, *records = NULL;
    json_array_foreach (json_object_get(results, "cases"), index, record) {
        if (!json_object_get(record, "fails") || !ac_record_is(record, "failed"))
            continue;
        g_autofree char *heading = heading_of(record);
        if (!json_object_get(groups, heading))
            json_object_set_new(groups, heading, json_array());
        json_array_append(json_object_get(groups, heading), record);
    }
    g_string_append(text, "# To expect a failure, copy its entry to the file for --known-failures, "
                          "and give its reason.\n");
    const char *heading = NULL;
    json_object_foreach (groups, heading, records) {
        g_string_append(text, heading);
        append_limit(text, records, "max_z", "max_z");
        append_limit(text, records, "max_nonfinite", "nonfinite");
        const bool files = *ac_record_text(json_array_get(records, 0), "file");
        g_string_append(text, files ? "  files:\n" : "  cases:\n");
        json_array_foreach (records, index, record) {
            if (files)
                append_quoted(text, "    - ", ac_record_title(record));
            else
                g_string_append_printf(text, "    - %s\n", ac_record_title(record));
        }
    }
}
