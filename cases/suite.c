#include "cases/suite.h"

#include "base/text.h"
#include "base/yaml_file.h"
#include "cases/mesh.h"

enum { MAX_CASES = 100000, MAX_ITEMS = 200000, MAX_EXCLUSIONS = 1000, ROTATION_TRIES = 16 };

typedef struct {
    ac_yaml file;
    GArray *entries;
    GPtrArray *groups;
    double combinations; /* in all groups so far, before exclusions */
    size_t items;        /* in all lists so far */
} loader;

/* What a group says, before its matrix is multiplied out. */
typedef struct {
    const char *name;
    const yaml_node_t *node;
    double combinations;
    GPtrArray *axes, *rotating; /* of GArray of ac_keys */
    bool paired;                /* the first two axes are one list of features */
    GArray *exclusions;         /* of ac_keys */
    GHashTable *ids;
} group;

static void group_free(gpointer data) {
    group *g = data;
    g_ptr_array_unref(g->axes);
    g_ptr_array_unref(g->rotating);
    g_array_unref(g->exclusions);
    g_hash_table_unref(g->ids);
    g_free(g);
}

/* Several keys, as a mapping or as they are written in an id. */
static bool read_keys(loader *l, const yaml_node_t *node, ac_keys *keys, GError **error) {
    if (ac_yaml_text(node))
        return ac_keys_parse(keys, ac_yaml_text(node), error) || ac_yaml_fail_at(node, error);
    g_autoptr(GArray) pairs = ac_yaml_pairs(&l->file, node, error);
    for (guint i = 0; pairs && i < pairs->len; i++) {
        const ac_yaml_pair pair = g_array_index(pairs, ac_yaml_pair, i);
        if (!ac_yaml_text(pair.value))
            return ac_yaml_fail(pair.value, error, "%s takes a single value here", pair.key);
        if (!ac_keys_set(keys, pair.key, ac_yaml_text(pair.value), error))
            return ac_yaml_fail_at(pair.value, error);
    }
    return pairs;
}

/* Appends an ac_keys for each item. With a `name`, a plain value is a value of that key. */
static bool read_list(loader *l, const char *name, const yaml_node_t *node, GArray *list,
                      GError **error) {
    g_autoptr(GPtrArray) items = ac_yaml_items(&l->file, node);
    l->items += items->len;
    if (l->items > MAX_ITEMS)
        return ac_yaml_fail(node, error, "the suite's lists have over %d items", MAX_ITEMS);
    for (guint i = 0; i < items->len; i++) {
        const yaml_node_t *item = items->pdata[i];
        const char *text = ac_yaml_text(item);
        ac_keys keys = {0};
        if (name && text && !strchr(text, '=')) {
            if (!ac_keys_set(&keys, name, text, error))
                return ac_yaml_fail_at(item, error);
        } else if (!read_keys(l, item, &keys, error)) {
            return false;
        }
        g_array_append_val(list, keys);
    }
    return items->len || ac_yaml_fail(node, error, "the list is empty");
}

static bool read_axis(loader *l, GPtrArray *axes, const char *name, const yaml_node_t *node,
                      GError **error) {
    GArray *axis = g_array_new(FALSE, FALSE, sizeof(ac_keys));
    g_ptr_array_add(axes, axis);
    return read_list(l, name, node, axis, error);
}

static bool read_matrix(loader *l, GPtrArray *axes, const yaml_node_t *node, GError **error) {
    g_autoptr(GArray) pairs = ac_yaml_pairs(&l->file, node, error);
    for (guint i = 0; pairs && i < pairs->len; i++) {
        const ac_yaml_pair pair = g_array_index(pairs, ac_yaml_pair, i);
        if (!read_axis(l, axes, pair.key, pair.value, error))
            return false;
    }
    return pairs;
}

static guint axis_length(const GPtrArray *axes, guint axis) {
    return ((const GArray *)axes->pdata[axis])->len;
}

static const ac_keys *entry_of(const GPtrArray *axes, guint axis, guint index) {
    return &g_array_index((GArray *)axes->pdata[axis], ac_keys, index % axis_length(axes, axis));
}

/* Completes the keys with the next entry of each rotating axis, or with later ones if those give a
 * case that is invalid or excluded. Leaves an error only if the last was invalid, and not excluded:
 * an exclusion is also how a matrix leaves out what is not a valid case. */
static bool complete(const group *g, const ac_keys *keys, ac_case *c, GError **error) {
    const guint turn = g_hash_table_size(g->ids), tries = g->rotating->len ? ROTATION_TRIES : 1;
    for (guint n = 0; n < tries; n++) {
        ac_keys all = *keys;
        for (guint a = 0; a < g->rotating->len; a++)
            ac_keys_supplement(&all, entry_of(g->rotating, a, turn + n));
        g_clear_error(error);
        const bool valid = ac_case_from_keys(c, &all, error);
        if (ac_keys_match_any(g->exclusions, c))
            g_clear_error(error);
        else if (valid)
            return true;
    }
    return false;
}

/* Adds the case that takes entry choice[a] of each axis a. */
static bool add_case(loader *l, group *g, const guint *choice, GError **error) {
    ac_keys keys = {0};
    for (guint a = 0; a < g->axes->len; a++) {
        const ac_keys *more = entry_of(g->axes, a, choice[a]);
        if (g->paired && a == 1) {
            if (choice[1] < choice[0] || !ac_keys_supplement(&keys, more))
                return true;
        } else if (!ac_keys_merge(&keys, more, error)) {
            return false;
        }
    }
    ac_suite_entry entry = {.group = g->name};
    /* Two features need not go together, but each must be valid by itself. */
    const bool optional = g->paired && choice[0] != choice[1];
    if (complete(g, &keys, &entry.c, optional ? NULL : error) &&
        g_hash_table_add(g->ids, ac_case_id(&entry.c)))
        g_array_append_val(l->entries, entry);
    return !*error;
}

static bool multiply_out(loader *l, group *g, GError **error) {
    g_autofree guint *choice = g_new0(guint, g->axes->len);
    for (guint n = 0; n < (guint)g->combinations; n++) {
        for (guint a = g->axes->len, rest = n; a-- > 0; rest /= axis_length(g->axes, a))
            choice[a] = rest % axis_length(g->axes, a);
        if (!add_case(l, g, choice, error)) {
            ac_fail_in(error, "group '%s'", g->name);
            return ac_yaml_fail_at(g->node, error);
        }
    }
    return g_hash_table_size(g->ids) ||
           ac_yaml_fail(g->node, error, "group '%s' excludes all of its cases", g->name);
}

static bool count_cases(loader *l, group *g, GError **error) {
    g->combinations = 1;
    for (guint a = 0; a < g->axes->len; a++)
        g->combinations *= axis_length(g->axes, a);
    l->combinations += g->combinations;
    if (g->exclusions->len > MAX_EXCLUSIONS)
        return ac_yaml_fail(g->node, error, "group '%s' has over %d exclusions", g->name,
                            MAX_EXCLUSIONS);
    return l->combinations <= MAX_CASES ||
           ac_yaml_fail(g->node, error, "group '%s': the suite has over %d cases", g->name,
                        MAX_CASES);
}

static bool read_group(loader *l, const yaml_node_t *node, GError **error) {
    enum { NAME, CATCHES, MATRIX, CASES, PAIRS, ROTATE, EXCLUDE, FIELD_COUNT };
    static const char *const names[] = {"name",  "catches", "matrix",  "cases",
                                        "pairs", "rotate",  "exclude", NULL};
    const yaml_node_t *field[FIELD_COUNT];
    if (!ac_yaml_fields(&l->file, node, names, field, error))
        return false;
    if (!ac_yaml_text(field[NAME]))
        return ac_yaml_fail(node, error, "a group needs a name");
    if (!field[MATRIX] && !field[CASES] && !field[PAIRS])
        return ac_yaml_fail(node, error, "a group needs a matrix, cases or pairs");

    group *g = g_new(group, 1);
    *g = (group){
        .name = g_intern_string(ac_yaml_text(field[NAME])),
        .node = node,
        .axes = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref),
        .rotating = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref),
        .paired = field[PAIRS],
        .exclusions = g_array_new(FALSE, FALSE, sizeof(ac_keys)),
        .ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    g_ptr_array_add(l->groups, g);
    for (int twice = 0; g->paired && twice < 2; twice++)
        if (!read_axis(l, g->axes, NULL, field[PAIRS], error))
            return false;
    return (!field[CASES] || read_axis(l, g->axes, NULL, field[CASES], error)) &&
           (!field[MATRIX] || read_matrix(l, g->axes, field[MATRIX], error)) &&
           (!field[ROTATE] || read_matrix(l, g->rotating, field[ROTATE], error)) &&
           (!field[EXCLUDE] || read_list(l, NULL, field[EXCLUDE], g->exclusions, error)) &&
           count_cases(l, g, error);
}

static bool read_suite(loader *l, GError **error) {
    enum { DESCRIPTION, DEFINE, GROUPS, FIELD_COUNT };
    static const char *const names[] = {"description", "define", "groups", NULL};
    const yaml_node_t *field[FIELD_COUNT];
    if (!l->file.root)
        return ac_fail(error, AC_EXIT_USAGE, "the file is empty");
    if (!ac_yaml_fields(&l->file, l->file.root, names, field, error))
        return false;
    g_autoptr(GPtrArray) groups = field[GROUPS] ? ac_yaml_items(&l->file, field[GROUPS]) : NULL;
    if (!groups || !groups->len)
        return ac_yaml_fail(l->file.root, error, "a suite needs a list of groups");
    for (guint i = 0; i < groups->len; i++)
        if (!read_group(l, groups->pdata[i], error))
            return false;
    /* Only now, so that a suite that is too large is refused before the work. */
    for (guint i = 0; i < l->groups->len; i++)
        if (!multiply_out(l, l->groups->pdata[i], error))
            return false;
    return true;
}

GArray *ac_suite_load(const char *path, GError **error) {
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
    g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func(group_free);
    loader l = {.entries = entries, .groups = groups};
    const bool ok = ac_yaml_load(&l.file, path, error) && read_suite(&l, error);
    ac_yaml_clear(&l.file);
    if (!ok)
        ac_fail_in(error, "%s", path);
    return ok ? g_steal_pointer(&entries) : NULL;
}

static int by_ranks(gconstpointer left, gconstpointer right) {
    const ac_suite_entry *a = left, *b = right;
    return ac_mesh_ranks(&a->c) - ac_mesh_ranks(&b->c);
}

void ac_suite_sort_by_ranks(GArray *entries) {
    g_array_sort(entries, by_ranks);
}
