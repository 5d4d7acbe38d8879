#include "harness/cli/selection.h"

#include "harness/cli/bundle.h"
#include "harness/cli/cli.h"

void ac_selection_add_options(ac_selection *s, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("suite", FILENAME_ARRAY, &s->suites, "S",
                  "A bundled suite, such as smoke or core, or a YAML file"),
        AC_OPTION("case", FILENAME_ARRAY, &s->cases, "ID",
                  "A case, such as dtype=bf16,sq=128,d=64"),
        AC_OPTION("group", FILENAME_ARRAY, &s->groups, "NAME", "Only this group of the suite"),
        AC_OPTION("filter", FILENAME_ARRAY, &s->filters, "KEYS",
                  "Only cases with all of these values, such as dtype=bf16,causal=1"),
        AC_OPTION("exclude", FILENAME_ARRAY, &s->exclusions, "KEYS",
                  "No cases with all of these values"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
    g_option_context_set_description(
        options, "--suite, --case, --group, --filter and --exclude can be repeated, and then take "
                 "a case that matches any one.");
}

void ac_selection_clear(ac_selection *s) {
    g_strfreev(s->suites);
    g_strfreev(s->cases);
    g_strfreev(s->groups);
    g_strfreev(s->filters);
    g_strfreev(s->exclusions);
}

bool ac_selection_is_empty(const ac_selection *s) {
    return !s->suites && !s->cases && !s->groups && !s->filters && !s->exclusions;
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
    return all->len || ac_fail(error, AC_EXIT_USAGE, "give --suite or --case");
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

GArray *ac_selection_resolve(const ac_selection *s, GError **error) {
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
    g_autoptr(GArray) filters = g_array_new(FALSE, FALSE, sizeof(ac_keys));
    g_autoptr(GArray) exclusions = g_array_new(FALSE, FALSE, sizeof(ac_keys));
    if (!gather(s, all, error) || !check_groups(s, all, error) ||
        !parse_patterns(s->filters, filters, error) ||
        !parse_patterns(s->exclusions, exclusions, error))
        return NULL;

    g_autoptr(GArray) chosen = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
    g_autoptr(GHashTable) ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < all->len; i++) {
        const ac_suite_entry *entry = &g_array_index(all, ac_suite_entry, i);
        const bool in_group =
            !s->groups || (entry->group && g_strv_contains((const char **)s->groups, entry->group));
        if (in_group && (!filters->len || ac_keys_match_any(filters, &entry->c)) &&
            !ac_keys_match_any(exclusions, &entry->c) &&
            g_hash_table_add(ids, ac_case_id(&entry->c)))
            g_array_append_val(chosen, *entry);
    }
    if (chosen->len)
        return g_steal_pointer(&chosen);
    ac_fail(error, AC_EXIT_UNTESTED, "the filters leave none of the %u cases", all->len);
    return NULL;
}
