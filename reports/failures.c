/* A run's failures as entries of a known-failures file, each still wanting its reason. */
#include "reports/formats.h"

void ac_format_failures(const json_t *results, GString *text) {
    g_autoptr(json_t) groups = json_object();
    size_t index = 0;
    json_t *record = NULL, *ids = NULL;
    json_array_foreach (json_object_get(results, "cases"), index, record) {
        g_autofree char *fails = ac_record_words(record, "fails");
        if (!*fails || !ac_record_is(record, "failed"))
            continue;
        if (!json_object_get(groups, fails))
            json_object_set_new(groups, fails, json_object());
        json_object_set_new(json_object_get(groups, fails), ac_record_text(record, "case"),
                            json_null());
    }
    g_string_append(text, "# To expect a failure, copy its entry to the file for --known-failures, "
                          "and give its reason.\n");
    const char *fails = NULL, *id = NULL;
    json_object_foreach (groups, fails, ids) {
        g_string_append_printf(text, "- reason:\n  fails: [%s]\n  cases:\n", fails);
        json_object_foreach (ids, id, record)
            g_string_append_printf(text, "    - %s\n", id);
    }
}
