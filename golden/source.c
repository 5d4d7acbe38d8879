#include "golden/source.h"

typedef struct {
    ac_h5_info info;
    float *floats; /* one of the two is set */
    double *doubles;
} array;

static void array_free(gpointer data) {
    array *a = data;
    g_free(a->floats);
    g_free(a->doubles);
    g_free(a);
}

void ac_source_init(ac_source *source) {
    *source =
        (ac_source){.attributes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                    .arrays = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, array_free)};
}

void ac_source_clear(ac_source *source) {
    g_clear_pointer(&source->attributes, g_hash_table_unref);
    g_clear_pointer(&source->arrays, g_hash_table_unref);
}

void ac_source_set_text(ac_source *source, const char *name, const char *text) {
    g_hash_table_insert(source->attributes, g_strdup(name), g_strdup(text ? text : ""));
}

void ac_source_take_array(ac_source *source, const char *path, ac_shape shape, int rank,
                          void *values, size_t element_bytes) {
    const array a = element_bytes == sizeof(double) ? (array){{rank, shape, 11, 52}, NULL, values}
                                                    : (array){{rank, shape, 8, 23}, values, NULL};
    g_hash_table_insert(source->arrays, g_strdup(path), g_memdup2(&a, sizeof a));
}

void ac_source_mark_whole(ac_source *source, const char *path) {
    array *a = g_hash_table_lookup(source->arrays, path);
    a->info.exponent_bits = a->info.fraction_bits = 0;
}

char *ac_source_get_text(const ac_source *source, const char *group, const char *name) {
    if (!source->arrays)
        return ac_h5_get_text(source->file, group, name);
    const char *text = strcmp(group, "/") ? NULL : g_hash_table_lookup(source->attributes, name);
    return text ? g_strstrip(g_strdup(text)) : NULL;
}

bool ac_source_list(const ac_source *source, const char *group, GStrv *names, GError **error) {
    if (!source->arrays)
        return ac_h5_list(source->file, group, names, error);
    g_autofree char *prefix = g_strconcat(group, "/", NULL);
    g_autoptr(GList) paths =
        g_list_sort(g_hash_table_get_keys(source->arrays), (GCompareFunc)strcmp);
    g_autoptr(GStrvBuilder) found = g_strv_builder_new();
    bool any = false;
    for (const GList *path = paths; path; path = path->next) {
        if (g_str_has_prefix(path->data, prefix)) {
            g_strv_builder_add(found, (const char *)path->data + strlen(prefix));
            any = true;
        }
    }
    if (any)
        *names = g_strv_builder_end(found);
    return true;
}

bool ac_source_describe(const ac_source *source, const char *path, ac_h5_info *info,
                        GError **error) {
    if (!source->arrays)
        return ac_h5_describe(source->file, path, info, error);
    *info = ((const array *)g_hash_table_lookup(source->arrays, path))->info;
    return true;
}

double *ac_source_read(const ac_source *source, const char *path, size_t count, GError **error) {
    if (!source->arrays)
        return ac_h5_read(source->file, path, H5T_NATIVE_DOUBLE, count, error);
    const array *a = g_hash_table_lookup(source->arrays, path);
    g_assert(count == ac_shape_count(a->info.shape));
    double *x = g_new(double, count);
    for (size_t at = 0; at < count; at++)
        x[at] = a->doubles ? a->doubles[at] : a->floats[at];
    return x;
}

float *ac_source_read_floats(const ac_source *source, const char *path, size_t count,
                             GError **error) {
    if (!source->arrays)
        return ac_h5_read_floats(source->file, path, count, error);
    array *a = g_hash_table_lookup(source->arrays, path);
    g_assert(a->floats && count == ac_shape_count(a->info.shape));
    return source->read_once ? g_steal_pointer(&a->floats)
                             : g_memdup2(a->floats, count * sizeof(float));
}
