#include "harness/explain/shrink.h"

#include "cases/simplify.h"

/* AC_NO_TENSOR if none of them fails. */
static ac_tensor_id first_wrong(const ac_verdict *verdict) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (verdict->measures[tensor].failed)
            return tensor;
    return AC_NO_TENSOR;
}

/* The same cause, in the same pass. For wrong numbers, the first tensor that failed still does, as
 * much or as little finite as it was. */
static bool fails_alike(const ac_verdict *original, const ac_verdict *other) {
    if (other->cause != original->cause)
        return false;
    if (original->cause != AC_CAUSE_NUMERICS)
        return other->in_backward == original->in_backward;
    return other->measures[first_wrong(original)].failed &&
           ac_verdict_is_nonfinite(other) == ac_verdict_is_nonfinite(original) &&
           (ac_verdict_pass_fails(original, AC_FORWARD) ||
            !ac_verdict_pass_fails(other, AC_FORWARD));
}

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
        if (fails_alike(s->original, &verdict)) {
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
