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
    g_free(s->soak);
    ac_domain_clear(&s->domain);
}

bool ac_selection_is_empty(const ac_selection *s) {
    return !s->suites && !s->cases && !s->groups && !s->filters && !s->exclusions && !s->random &&
           !s->part && !s->soak;
}

void ac_selection_default(ac_selection *s, const json_t *earlier) {
    if (s->suites || s->cases || s->random)
        return;
    s->earlier = earlier;
    s->suites = earlier ? NULL : g_strsplit(*ac_fitted_suite_names, " ", 1);
}

bool ac_selection_needs_kernel(const ac_selection *s) {
    for (char **spec = s->suites; spec && *spec; spec++)
        if (g_strv_contains(ac_fitted_suite_names, *spec))
            return true;
    return false;
}

static bool has_every_pair(const ac_selection *s) {
    const char *const *suites = (const char *const *)s->suites;
    return suites && (g_strv_contains(suites, "auto") || g_strv_contains(suites, "auto-full"));
}

ac_domain *ac_selection_domain(ac_selection *s, ac_runner *runner, GError **error) {
    return s->domain.runner || ac_domain_learn(&s->domain, runner, error) ? &s->domain : NULL;
}

bool ac_selection_seed(const ac_selection *s, uint32_t *seed, GError **error) {
    int64_t number = 0;
    if (s->seed && !ac_parse_integer(s->seed, 0, UINT32_MAX, &number, error))
        return ac_fail_in(error, "--seed");
    *seed = (uint32_t)number;
    return true;
}

static GArray *load_suite(ac_selection *s, const char *spec, ac_runner *runner, GError **error) {
    if (!g_strv_contains(ac_fitted_suite_names, spec)) {
        g_autofree char *path = ac_bundle_find_suite(spec, error);
        return path ? ac_suite_load(path, error) : NULL;
    }
    if (!runner) {
        ac_fail(error, AC_EXIT_USAGE,
                "the suite %s is fitted to a kernel; `attncheck list --kernel K --suite %s` prints "
                "its cases",
                spec, spec);
        return NULL;
    }
    return ac_selection_domain(s, runner, error) ? ac_fitted_suite(&s->domain, spec, error) : NULL;
}

static bool gather_earlier(const ac_selection *s, GArray *all, GError **error) {
    if (!json_is_true(json_object_get(s->earlier, "complete")))
        return ac_fail(error, AC_EXIT_USAGE,
                       "the baseline is of a run that did not finish, so it has only some of its "
                       "cases; finish it with --resume, or give --suite");
    if (s->part && json_is_object(json_object_get(s->earlier, "part")))
        return ac_fail(
            error, AC_EXIT_USAGE,
            "the baseline is already one part of a suite; leave out --part to run its cases");
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (json_object_get(s->earlier, "cases"), index, record) {
        const char *group = ac_record_text(record, "group");
        ac_suite_entry entry = {.group = *group ? g_intern_string(group) : NULL};
        if (*ac_record_text(record, "file"))
            return ac_fail(error, AC_EXIT_USAGE,
                           "the baseline's cases came from files; give them to --inputs");
        if (!ac_case_parse(&entry.c, ac_record_text(record, "case"), error))
            return ac_fail_in(error, "the baseline");
        g_array_append_val(all, entry);
    }
    return all->len || ac_fail(error, AC_EXIT_USAGE, "the baseline has no cases");
}

static bool gather(ac_selection *s, ac_runner *runner, GArray *all, GError **error) {
    if (s->earlier)
        return gather_earlier(s, all, error);
    for (char **spec = s->suites; spec && *spec; spec++) {
        g_autoptr(GArray) entries = load_suite(s, *spec, runner, error);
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
    int64_t count = 0;
    uint32_t seed = 0;
    if (!ac_parse_integer(s->random, 1, 1000000, &count, error))
        return ac_fail_in(error, "--random");
    if (!ac_selection_seed(s, &seed, error))
        return false;
    ac_suite_entry entry = {.group = g_intern_static_string("random")};
    for (int64_t index = 0, last = 0, end = v->chosen->len + count; v->chosen->len < end; index++) {
        if (index - last > PATIENCE)
            return ac_fail(error, AC_EXIT_UNTESTED,
                           "the kernel and filters refused %d random cases in a row", PATIENCE);
        if (ac_case_draw(&entry.c, seed, index, LONGEST, WIDEST) && passes(v, &entry.c) &&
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
    if (s->seed && !s->random && !s->soak) {
        ac_fail(error, AC_EXIT_USAGE,
                "--seed goes with --random or --soak; a case has a seed= key");
        return NULL;
    }
    if (!parse_patterns(s->filters, filters, error) ||
        !parse_patterns(s->exclusions, exclusions, error) || !gather(s, runner, all, error) ||
        !check_groups(s, all, error))
        return NULL;
    s->fitted = !s->groups && !s->filters && !s->exclusions &&
                (has_every_pair(s) || json_is_true(json_object_get(s->earlier, "fitted")));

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
