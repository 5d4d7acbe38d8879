#include "cases/profile.h"

#include "base/yaml_file.h"

static void claim_free(gpointer data) {
    ac_claim *claim = data;
    g_free(claim->name);
    g_free(claim->description);
    g_strfreev(claim->tensors);
    g_array_unref(claim->cases);
    g_free(claim);
}

/* Every field is required, and all but the last are text. */
static bool read_fields(ac_yaml *file, const yaml_node_t *node, const char *const *names,
                        const yaml_node_t **fields, GError **error) {
    if (!ac_yaml_fields(file, node, names, fields, error))
        return false;
    for (int i = 0; names[i]; i++)
        if (names[i + 1] ? !ac_yaml_text(fields[i]) : !fields[i])
            return ac_yaml_fail(node, error, "%s is missing", names[i]);
    return true;
}

/* The digest of its inputs, a space, and its id. */
static bool read_case(const yaml_node_t *node, GArray *cases, GError **error) {
    const char *text = ac_yaml_text(node);
    ac_profile_case one = {0};
    if (!text || strcspn(text, " ") != AC_DIGEST_LENGTH)
        return ac_yaml_fail(node, error, "expected a digest and an id");
    memcpy(one.inputs.hex, text, AC_DIGEST_LENGTH);
    if (!ac_case_parse(&one.c, text + AC_DIGEST_LENGTH, error))
        return ac_yaml_fail_at(node, error);
    g_array_append_val(cases, one);
    return true;
}

static bool read_claim(ac_yaml *file, const yaml_node_t *node, GPtrArray *claims, GError **error) {
    enum { NAME, DESCRIPTION, TENSORS, CASES, FIELD_COUNT };
    static const char *const names[] = {"name", "description", "tensors", "cases", NULL};
    const yaml_node_t *field[FIELD_COUNT];
    if (!read_fields(file, node, names, field, error))
        return false;
    const ac_claim claim = {g_strdup(ac_yaml_text(field[NAME])),
                            g_strdup(ac_yaml_text(field[DESCRIPTION])),
                            g_strsplit(ac_yaml_text(field[TENSORS]), " ", -1),
                            g_array_new(FALSE, FALSE, sizeof(ac_profile_case))};
    g_ptr_array_add(claims, g_memdup2(&claim, sizeof claim));
    g_autoptr(GPtrArray) items = ac_yaml_items(file, field[CASES]);
    for (guint i = 0; i < items->len; i++)
        if (!read_case(items->pdata[i], claim.cases, error))
            return false;
    return true;
}

static bool read_profile(ac_yaml *file, ac_profile *profile, GError **error) {
    enum { NAME, CLASSES, PARTIALS, HABITS, CLAIMS, FIELD_COUNT };
    static const char *const names[] = {"name", "accuracy", "partials", "habits", "claims", NULL};
    const yaml_node_t *field[FIELD_COUNT];
    if (!file->root)
        return ac_fail(error, AC_EXIT_USAGE, "the file is empty");
    if (!read_fields(file, file->root, names, field, error))
        return false;
    profile->name = g_strdup(ac_yaml_text(field[NAME]));
    profile->classes = g_strdup(ac_yaml_text(field[CLASSES]));
    profile->partials = g_strdup(ac_yaml_text(field[PARTIALS]));
    profile->habits = g_strdup(ac_yaml_text(field[HABITS]));
    g_autoptr(GPtrArray) claims = ac_yaml_items(file, field[CLAIMS]);
    for (guint i = 0; i < claims->len; i++)
        if (!read_claim(file, claims->pdata[i], profile->claims, error))
            return false;
    return true;
}

bool ac_profile_load(ac_profile *profile, const char *path, GError **error) {
    *profile = (ac_profile){.sha256 = ac_file_sha256(path, NULL),
                            .claims = g_ptr_array_new_with_free_func(claim_free)};
    ac_yaml file;
    const bool ok = ac_yaml_load(&file, path, error) && read_profile(&file, profile, error);
    ac_yaml_clear(&file);
    return ok || ac_fail_in(error, "%s", path);
}

void ac_profile_clear(ac_profile *profile) {
    g_free(profile->name);
    g_free(profile->sha256);
    g_free(profile->classes);
    g_free(profile->partials);
    g_free(profile->habits);
    g_clear_pointer(&profile->claims, g_ptr_array_unref);
}
