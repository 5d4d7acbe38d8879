#include "harness/policy/baseline.h"

#include "base/text.h"
#include "harness/judge/cause.h"
#include "reports/changes.h"
#include "reports/results.h"

bool ac_baseline_load(ac_baseline *b, const char *out, GError **error) {
    if (!b->folder)
        return !b->bits || ac_fail(error, AC_EXIT_USAGE, "--bits goes with --baseline");
    if (!(b->results = ac_results_load(b->folder, error)))
        return false;
    b->index = ac_changes_index(b->results);
    return !ac_results_are_in(b->folder, out) ||
           ac_fail(error, AC_EXIT_USAGE, "--out would replace the baseline; give another folder");
}

void ac_baseline_clear(ac_baseline *b) {
    g_free(b->folder);
    json_decref(b->results);
    json_decref(b->index);
}

static void extend_repro(const ac_baseline *b, json_t *record) {
    g_autoptr(GString) line = g_string_new(ac_record_text(record, "repro"));
    ac_append_shell_word(g_string_append(line, " --baseline"), b->folder);
    g_string_append(line, b->bits ? " --bits" : "");
    json_object_set_new(record, "repro", ac_json_text(line->str));
}

bool ac_baseline_covers(const ac_baseline *b, const json_t *record) {
    return ac_record_is(ac_changes_find(b->index, record), "passed");
}

void ac_baseline_apply(const ac_baseline *b, json_t *record) {
    static const ac_change changes[] = {AC_NEW_SKIP, AC_NOT_JUDGED, AC_ERROR_GREW, AC_OTHER_BITS};
    const json_t *before = ac_changes_find(b->index, record);
    /* A case that used to fail must not be got rid of by declining it either. */
    const char *cause = ac_record_text(record, "cause");
    const bool refused = !strcmp(cause, ac_cause_name(AC_CAUSE_DECLINED)) ||
                         !strcmp(cause, ac_cause_name(AC_CAUSE_UNDECLARED));
    if (!(ac_baseline_covers(b, record) || (before && refused)) || ac_record_is(record, "failed") ||
        json_object_get(record, "known"))
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
        const bool bits = changes[i] == AC_OTHER_BITS;
        g_autofree char *phrase =
            bits && !b->bits ? NULL : ac_change_of(changes[i], before, record);
        if (!phrase)
            continue;
        ac_record_rule(
            record, "failed", bits ? "changed-bits" : "drift",
            g_strdup_printf("since the baseline, %s: %s", ac_change_name(changes[i]), phrase));
        extend_repro(b, record);
        return;
    }
}
