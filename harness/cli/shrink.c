/* attncheck shrink: a small case that fails as a given one does. */
#include "cases/simplify.h"
#include "harness/cli/trial.h"

/* The same cause, in the same pass. For wrong numbers, the first tensor that failed still does, as
 * much or as little finite as it was. */
static bool fails_alike(const json_t *original, const json_t *record) {
    const char *cause = ac_record_text(original, "cause");
    if (!ac_record_is(record, "failed") || strcmp(cause, ac_record_text(record, "cause")) != 0)
        return false;
    if (strcmp(cause, "numerics") != 0)
        return !strstr(ac_record_text(original, "reason"), "backward ") ==
               !strstr(ac_record_text(record, "reason"), "backward ");
    return ac_record_fails(
               record, json_string_value(json_array_get(json_object_get(original, "fails"), 0))) &&
           ac_record_fails(record, "non-finite") == ac_record_fails(original, "non-finite") &&
           (ac_record_fails(original, "o") || ac_record_fails(original, "lse") ||
            (!ac_record_fails(record, "o") && !ac_record_fails(record, "lse")));
}

typedef struct {
    ac_session *session;
    json_t *original, *smallest;
    ac_suite_entry entry;
    GHashTable *tried;
} search;

/* Takes the first step that still fails. Returns false if there is none, or on an error. */
static bool take_step(search *s, GError **error) {
    g_autoptr(GArray) steps = ac_case_simplifications(&s->entry.c);
    for (guint i = 0; i < steps->len; i++) {
        const ac_suite_entry entry = {.c = g_array_index(steps, ac_case, i)};
        if (!g_hash_table_add(s->tried, ac_case_id(&entry.c)))
            continue;
        ac_cli_progress(i, steps->len, ac_record_text(s->smallest, "case"));
        g_autoptr(json_t) record = ac_session_case(s->session, &entry, error);
        if (!record)
            return false;
        if (fails_alike(s->original, record)) {
            json_decref(s->smallest);
            s->smallest = g_steal_pointer(&record);
            s->entry = entry;
            return true;
        }
    }
    return false;
}

ac_exit ac_command_shrink(ac_cli *cli, GError **error) {
    g_auto(ac_session) t = AC_SESSION(cli);
    g_autofree char *id = NULL;
    const GOptionEntry entries[] = {AC_OPTION("case", FILENAME, &id, "ID", "The case that fails"),
                                    AC_OPTION("reruns", INT, &t.reruns, "N", "As for run"),
                                    {0}};
    g_autoptr(GOptionContext) options = ac_cli_options(cli, entries);
    ac_session_add_options(&t, options);
    g_autoptr(GHashTable) tried = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    search s = {&t, .tried = tried};
    if (!ac_cli_parse(cli, options, NULL, error) ||
        (!id && !ac_fail(error, AC_EXIT_USAGE, "give the --case that fails")) ||
        !ac_case_parse(&s.entry.c, id, error) || !ac_session_start(&t, error))
        return AC_EXIT_USAGE;
    t.reporter.classified_failures = AC_CLASSIFIED_FAILURES;
    t.runner.workers.process.interrupted = ac_cli_catch_interrupts();
    g_autoptr(json_t) original = s.original = ac_session_case(&t, &s.entry, error);
    if (original && !ac_record_is(original, "failed"))
        ac_fail(error, AC_EXIT_UNTESTED, "there is nothing to shrink: the case %s%s",
                ac_record_is(original, "passed") ? "passes" : "is skipped: ",
                ac_record_text(original, "reason"));
    if (*error)
        return AC_EXIT_UNTESTED;

    s.smallest = json_incref(original);
    while (take_step(&s, error))
        continue;
    /* After Ctrl-C, the smallest so far is still of use. */
    g_autoptr(json_t) smallest = s.smallest;
    g_autoptr(GString) text = g_string_new(NULL);
    ac_record_describe(smallest, "  ", text);
    ac_cli_progress(0, 0, NULL);
    fprintf(stderr, "the smallest of %u cases that were tried:\n%s", g_hash_table_size(tried) + 1,
            text->str);
    puts(ac_record_text(smallest, "case"));
    return AC_EXIT_PASSED;
}
