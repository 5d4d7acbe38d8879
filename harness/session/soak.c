#include "harness/session/soak.h"

#include "base/text.h"

bool ac_soak_parse(ac_soak *soak, const ac_selection *selection, GError **error) {
    const char *text = selection->soak;
    const double unit = g_str_has_suffix(text, "h") ? 3600 : g_str_has_suffix(text, "m") ? 60 : 1;
    g_autofree char *number =
        g_strndup(text, strlen(text) - (unit > 1 || g_str_has_suffix(text, "s")));
    double count = 0;
    if (!ac_parse_real(number, &count, NULL) || !(count > 0 && count * unit <= 1e7))
        return ac_fail(error, AC_EXIT_USAGE, "--soak '%s' is not a time, such as 90, 10m or 8h",
                       text);
    soak->seconds = count * unit;
    return ac_selection_seed(selection, &soak->seed, error);
}

bool ac_soak_run(ac_soak soak, ac_session *s, ac_selection *selection, GError **error) {
    ac_domain *domain = ac_selection_domain(selection, &s->runner, error);
    if (!domain)
        return false;
    const gint64 end = g_get_monotonic_time() + (gint64)(soak.seconds * G_TIME_SPAN_SECOND);
    g_autoptr(GHashTable) done = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    ac_suite_entry entry = {.group = g_intern_static_string("soak")};
    for (int64_t index = 0; g_get_monotonic_time() < end && !s->reporter.stopped && !*error;
         index++) {
        if (!ac_fitted_draw(domain, soak.seed, index, &entry.c))
            continue;
        char *id = ac_case_id(&entry.c);
        if (!g_hash_table_add(done, id))
            continue;
        ac_reporter_next(&s->reporter, id);
        g_autoptr(json_t) record = ac_session_case(s, &entry, error);
        ac_reporter_report(&s->reporter, record);
    }
    return !*error;
}
