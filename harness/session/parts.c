#include "harness/session/parts.h"

#include "harness/session/identity.h"
#include "reports/results.h"

/* `seen` has each case so far, with its folder. */
static bool add_folder(json_t *runs, json_t *seen, const char *folder, GError **error) {
    json_t *results = ac_results_load(folder, error);
    if (json_array_append_new(runs, results))
        return false;
    const char *what = ac_identity_difference(json_array_get(runs, 0), results, AC_SAME_SUITE);
    if (what)
        return ac_fail(error, AC_EXIT_USAGE, "%s is of another %s than the first folder", folder,
                       what);
    const char *file = ac_identity_changed_code(json_array_get(runs, 0), results, AC_SAME_SUITE);
    if (file)
        return ac_fail(error, AC_EXIT_USAGE, "%s is of another version of %s than the first folder",
                       folder, file);
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (json_object_get(results, "cases"), index, record) {
        const char *title = ac_record_title(record);
        if (json_object_get(seen, title))
            return ac_fail(error, AC_EXIT_USAGE, "%s is in both %s and %s", title,
                           ac_record_text(seen, title), folder);
        json_object_set_new(seen, title, ac_json_text(folder));
    }
    return true;
}

void ac_parts_note_gaps(ac_reporter *reporter, const json_t *runs, char **folders) {
    g_autoptr(GError) gap = NULL;
    const json_t *part = json_object_get(json_array_get(runs, 0), "part");
    for (size_t i = 0; i < json_array_size(runs); i++) {
        if (!json_is_true(json_object_get(json_array_get(runs, i), "complete"))) {
            ac_fail(&gap, AC_EXIT_USAGE, "%s is of a run that did not finish", folders[i]);
            ac_reporter_trouble(reporter, &gap);
        }
    }
    for (json_int_t number = 1; number <= json_integer_value(json_object_get(part, "of"));
         number++) {
        bool found = false;
        for (size_t i = 0; i < json_array_size(runs); i++)
            found |= ac_record_real(json_object_get(json_array_get(runs, i), "part"), "number") ==
                     (double)number;
        if (!found) {
            ac_fail(&gap, AC_EXIT_USAGE, "part %d is missing", (int)number);
            ac_reporter_trouble(reporter, &gap);
        }
    }
}

json_t *ac_parts_load(char **folders, size_t *cases, GError **error) {
    g_autoptr(json_t) runs = json_array(), seen = json_object();
    for (char **folder = folders; *folder; folder++)
        if (!add_folder(runs, seen, *folder, error))
            return NULL;
    *cases = json_object_size(seen);
    return g_steal_pointer(&runs);
}

void ac_parts_report(ac_reporter *reporter, const json_t *runs) {
    for (size_t i = 0; i < json_array_size(runs); i++) {
        size_t index = 0;
        json_t *record = NULL;
        json_array_foreach (json_object_get(json_array_get(runs, i), "cases"), index, record)
            ac_reporter_report(reporter, record);
    }
}
