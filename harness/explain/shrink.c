#include "harness/explain/shrink.h"

#include "cases/simplify.h"
#include "harness/explain/alike.h"

typedef struct {
    ac_session *session;
    const ac_verdict *original;
    ac_case smallest;
    json_t *record; /* of the smallest */
    GHashTable *tried;
} search;

static void tell(const search *s) {
    ac_split_say(&s->session->reporter.split, json_pack("{sO si}", "smallest", s->record, "tried",
                                                        g_hash_table_size(s->tried) + 1));
}

/* Takes the first step that still fails. Returns false if there is none, or on an error. */
static bool take_step(search *s, GError **error) {
    g_autoptr(GArray) steps = ac_case_simplifications(&s->smallest);
    for (guint i = 0; i < steps->len; i++) {
        const ac_suite_entry entry = {.c = g_array_index(steps, ac_case, i)};
        if (!g_hash_table_add(s->tried, ac_case_id(&entry.c)))
            continue;
        s->session->reporter.progress(i, steps->len, ac_record_text(s->record, "case"));
        /* A kernel that fails a second call keeps something, which must not come from another step.
         */
        if (s->smallest.changed)
            ac_process_stop(&s->session->runner.workers.process, 10);
        g_auto(ac_verdict) verdict = {0};
        g_autoptr(json_t) record = ac_session_verdict(s->session, &entry, &verdict, error);
        if (!record)
            return false;
        if (ac_fails_alike(s->original, &verdict)) {
            json_decref(s->record);
            s->record = g_steal_pointer(&record);
            s->smallest = entry.c;
            return true;
        }
    }
    return false;
}

void ac_shrink(ac_session *session, const ac_case *c, GError **error) {
    /* Finding the class that each failure meets would take most of the time. */
    session->reporter.classified_failures = AC_CLASSIFIED_FAILURES;
    session->reporter.undiagnosed = true;
    g_auto(ac_verdict) original = {0};
    g_autoptr(json_t) record =
        ac_session_verdict(session, &(ac_suite_entry){.c = *c}, &original, error);
    if (record && original.status != AC_FAILED)
        ac_fail(error, AC_EXIT_UNTESTED, "there is nothing to shrink: the case %s%s",
                original.status == AC_PASSED ? "passes" : "is skipped: ",
                ac_record_text(record, "reason"));
    if (*error)
        return;
    g_autoptr(GHashTable) tried = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    search s = {session, &original, *c, g_steal_pointer(&record), tried};
    do
        tell(&s);
    while (take_step(&s, error));
    tell(&s);
    json_decref(s.record);
}
