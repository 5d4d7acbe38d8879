#include "harness/session/selection.h"

#include "base/text.h"
#include "cases/draw.h"
#include "harness/exec/bundle.h"

void ac_selection_clear(ac_selection *s) {
    g_strfreev(s->suites);
    g_strfreev(s->cases);
    g_strfreev(s->groups);
    g_strfreev(s->filters);
    g_strfreev(s->exclusions);
    g_free(s->random);
    g_free(s->seed);
    g_free(s->part);
}

bool ac_selection_is_empty(const ac_selection *s) {
    return !s->suites && !s->cases && !s->groups && !s->filters && !s->exclusions && !s->random &&
           !s->part;
}

static bool gather(const ac_selection *s, GArray *all, GError **error) {
    for (char **spec = s->suites; spec && *spec; spec++) {
        g_autofree char *path = ac_bundle_find_suite(*spec, error);
        g_autoptr(GArray) entries = path ? ac_suite_load(path, error) : NULL;
        if (!entries)
            return false;
        g_array_append_vals(all, entries->data, entries->len);
    }
    for (char **id = s->cases; id && *id; id++) {
        ac_suite_entry entry = {0};
        if (!ac_case_parse(&entry.c, *id, error))
            return false;
        g_array_append_val(all, entry);
    }
    if (s->groups && !s->suites)
        return ac_fail(error, AC_EXIT_USAGE, "--group goes with --suite");
    if (s->seed && !s->random)
        return ac_fail(error, AC_EXIT_USAGE, "--seed goes with --random; a case has a seed= key");
    return all->len || s->random || ac_fail(error, AC_EXIT_USAGE, "give --suite or --case");
}

static bool check_groups(const ac_selection *s, const GArray *all, GError **error) {
    g_autoptr(GPtrArray) known = g_ptr_array_new();
    for (guint i = 0; s->groups && i < all->len; i++) {
        const char *group = g_array_index(all, ac_suite_entry, i).group;
        if (group && !g_ptr_array_find(known, group, NULL))
            g_ptr_array_add(known, (gpointer)group);
    }
    g_ptr_array_add(known, NULL);
    g_autofree char *list = g_strjoinv(", ", (char **)known->pdata);
    for (char **name = s->groups; name && *name; name++)
        if (!g_strv_contains((const char *const *)known->pdata, *name))
            return ac_fail(error, AC_EXIT_USAGE, "no group is called '%s'; there are: %s", *name,
                           list);
    return true;
}

static bool parse_patterns(char **texts, GArray *patterns, GError **error) {
    for (; texts && *texts; texts++) {
        ac_keys keys = {0};
        if (!ac_keys_parse(&keys, *texts, error))
            return ac_fail_in(error, "filter '%s'", *texts);
        g_array_append_val(patterns, keys);
    }
    return true;
}

/* The cases chosen so far, and what another must be to join them. */
typedef struct {
    GArray *chosen, *filters, *exclusions;
    GHashTable *ids;
} sieve;

static bool passes(const sieve *v, const ac_case *c) {
    return (!v->filters->len || ac_keys_match_any(v->filters, c)) &&
           !ac_keys_match_any(v->exclusions, c);
}

static void choose(sieve *v, const ac_suite_entry *entry) {
    if (g_hash_table_add(v->ids, ac_case_id(&entry->c)))
        g_array_append_val(v->chosen, *entry);
}

static bool draw(const ac_selection *s, ac_runner *runner, sieve *v, GError **error) {
    enum { LONGEST = 400, WIDEST = 128, PATIENCE = 100000 };
    int64_t count = 0, seed = 0;
    if (!ac_parse_integer(s->random, 1, 1000000, &count, error))
        return ac_fail_in(error, "--random");
    if (s->seed && !ac_parse_integer(s->seed, 0, UINT32_MAX, &seed, error))
        return ac_fail_in(error, "--seed");
    ac_suite_entry entry = {.group = g_intern_static_string("random")};
    for (int64_t index = 0, last = 0, end = v->chosen->len + count; v->chosen->len < end; index++) {
        if (index - last > PATIENCE)
            return ac_fail(error, AC_EXIT_UNTESTED,
                           "the kernel and filters refused %d random cases in a row", PATIENCE);
        if (ac_case_draw(&entry.c, (uint32_t)seed, index, LONGEST, WIDEST) && passes(v, &entry.c) &&
            (!runner || ac_runner_accepts(runner, &entry.c))) {
            choose(v, &entry);
            last = index;
        }
    }
    return true;
}

static bool take_part(ac_selection *s, GArray *chosen, GError **error) {
    g_auto(GStrv) halves = g_strsplit(s->part, "/", 2);
    if (g_strv_length(halves) != 2 || !ac_parse_integer(halves[1], 1, 1000000, &s->parts, NULL) ||
        !ac_parse_integer(halves[0], 1, s->parts, &s->number, NULL))
        return ac_fail(error, AC_EXIT_USAGE, "--part '%s' is not I/N, with I from 1 to N", s->part);
    ac_digester *digester = ac_digester_new();
    guint kept = 0;
    for (guint i = 0; i < chosen->len; i++) {
        const ac_suite_entry entry = g_array_index(chosen, ac_suite_entry, i);
        g_autofree char *id = ac_case_id(&entry.c);
        ac_digester_add(digester, id, strlen(id) + 1);
        if (i % s->parts + 1 == s->number)
            g_array_index(chosen, ac_suite_entry, kept++) = entry;
    }
    s->whole = ac_digester_finish(digester);
    g_array_set_size(chosen, kept);
    return true;
}

json_t *ac_selection_part(const ac_selection *s) {
    return s->parts ? json_pack("{sI sI ss}", "number", (json_int_t)s->number, "of",
                                (json_int_t)s->parts, "selection", s->whole.hex)
                    : json_null();
}

GArray *ac_selection_resolve(ac_selection *s, ac_runner *runner, GError **error) {
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
    g_autoptr(GArray) filters = g_array_new(FALSE, FALSE, sizeof(ac_keys));
    g_autoptr(GArray) exclusions = g_array_new(FALSE, FALSE, sizeof(ac_keys));
    if (!gather(s, all, error) || !check_groups(s, all, error) ||
        !parse_patterns(s->filters, filters, error) ||
        !parse_patterns(s->exclusions, exclusions, error))
        return NULL;

    g_autoptr(GArray) chosen = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
    g_autoptr(GHashTable) ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    sieve v = {chosen, filters, exclusions, ids};
    for (guint i = 0; i < all->len; i++) {
        const ac_suite_entry *entry = &g_array_index(all, ac_suite_entry, i);
        const bool in_group =
            !s->groups || !entry->group || g_strv_contains((const char **)s->groups, entry->group);
        if (in_group && passes(&v, &entry->c))
            choose(&v, entry);
    }
    if (s->random && !draw(s, runner, &v, error))
        return NULL;
    ac_suite_sort_by_ranks(chosen);
    if (chosen->len)
        return !s->part || take_part(s, chosen, error) ? g_steal_pointer(&chosen) : NULL;
    ac_fail(error, AC_EXIT_UNTESTED, "the filters leave none of the %u cases", all->len);
    return NULL;
}
