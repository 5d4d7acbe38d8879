#include "cases/profile.h"

#include "base/yaml_file.h"

enum { MAX_MEMBERS = 8 * sizeof(ac_subset) };

static void option_free(gpointer data) {
    ac_profile_option *option = data;
    g_free(option->name);
    g_strfreev(option->kinds);
    g_free(option);
}

static void choice_free(gpointer data) {
    ac_choice *choice = data;
    g_free(choice->name);
    g_free(choice);
}

static void claim_free(gpointer data) {
    ac_claim *claim = data;
    g_free(claim->name);
    g_free(claim->description);
    g_strfreev(claim->tensors);
    g_array_unref(claim->templates);
    g_free(claim);
}

/* The first `texts` fields are required, as text; and so is the one after them, if `list`. */
static bool read_fields(ac_yaml *file, const yaml_node_t *node, const char *const *names, int texts,
                        bool list, const yaml_node_t **fields, GError **error) {
    if (!ac_yaml_fields(file, node, names, fields, error))
        return false;
    for (int i = 0; i < texts + list; i++)
        if (i < texts ? !ac_yaml_text(fields[i]) : !fields[i])
            return ac_yaml_fail(node, error, "%s is missing", names[i]);
    return true;
}

static const char *text_of(const yaml_node_t *optional) {
    const char *text = ac_yaml_text(optional);
    return text ? text : "";
}

static bool is_unseen(const yaml_node_t *by_files) {
    return !strcmp(text_of(by_files), "unseen");
}

static bool read_option(ac_yaml *file, const yaml_node_t *node, GPtrArray *options,
                        GError **error) {
    enum { NAME, KEYS, KINDS, BY_FILES, FIELD_COUNT };
    static const char *const names[] = {"name", "keys", "kinds", "by_files", NULL};
    const yaml_node_t *field[FIELD_COUNT];
    if (!read_fields(file, node, names, KEYS, false, field, error))
        return false;
    if (options->len == MAX_MEMBERS)
        return ac_yaml_fail(node, error, "there are over %d options", MAX_MEMBERS);
    ac_profile_option *option = g_new(ac_profile_option, 1);
    *option = (ac_profile_option){.name = g_strdup(ac_yaml_text(field[NAME])),
                                  .kinds = g_strsplit(text_of(field[KINDS]), " ", -1),
                                  .unseen = is_unseen(field[BY_FILES])};
    g_ptr_array_add(options, option);
    return ac_keys_parse(&option->keys, text_of(field[KEYS]), error) ||
           ac_yaml_fail_at(node, error);
}

static bool read_choice(ac_yaml *file, const yaml_node_t *node, ac_profile *profile,
                        GError **error) {
    enum { NAME, OPTIONS, FIELD_COUNT };
    static const char *const names[] = {"name", "options", NULL};
    const yaml_node_t *field[FIELD_COUNT];
    if (!read_fields(file, node, names, OPTIONS, true, field, error))
        return false;
    ac_choice *choice = g_new0(ac_choice, 1);
    choice->name = g_strdup(ac_yaml_text(field[NAME]));
    g_ptr_array_add(profile->choices, choice);
    g_autoptr(GPtrArray) items = ac_yaml_items(file, field[OPTIONS]);
    for (guint i = 0; i < items->len; i++) {
        if (!read_option(file, items->pdata[i], profile->options, error))
            return false;
        choice->options |= ac_subset_of(profile->options->len - 1);
    }
    return true;
}

static ac_subset options_called(const ac_profile *profile, const char *word) {
    ac_subset found = 0;
    for (guint i = 0; i < profile->options->len; i++) {
        const ac_profile_option *option = profile->options->pdata[i];
        if (!strcmp(option->name, word) ||
            g_strv_contains((const char *const *)option->kinds, word))
            found |= ac_subset_of(i);
    }
    return found;
}

/* Its keys come last. Before them are the options or kinds that it needs; or, in a profile without
 * choices, the digest of its inputs. */
static bool read_template(const yaml_node_t *node, const ac_profile *profile, GArray *templates,
                          GError **error) {
    g_auto(GStrv) words = g_strsplit(text_of(node), " ", AC_MAX_NEEDS + 1);
    const guint count = g_strv_length(words);
    ac_template one = {0};
    if (!profile->choices->len) {
        if (count != 2 || strlen(*words) != AC_DIGEST_LENGTH)
            return ac_yaml_fail(node, error, "expected a digest and an id");
        memcpy(one.inputs.hex, *words, AC_DIGEST_LENGTH);
    }
    for (guint i = 0; profile->choices->len && i + 1 < count; i++)
        if (!(one.needs[i] = options_called(profile, words[i])))
            return ac_yaml_fail(node, error, "no option is called '%s'", words[i]);
    if (!count)
        return ac_yaml_fail(node, error, "expected a template");
    if (!ac_keys_parse(&one.keys, words[count - 1], error))
        return ac_yaml_fail_at(node, error);
    g_array_append_val(templates, one);
    return true;
}

static bool read_claim(ac_yaml *file, const yaml_node_t *node, ac_profile *profile,
                       GError **error) {
    enum { NAME, DESCRIPTION, TENSORS, CASES, BY_FILES, FIELD_COUNT };
    static const char *const names[] = {"name",  "description", "tensors",
                                        "cases", "by_files",    NULL};
    const yaml_node_t *field[FIELD_COUNT];
    if (!read_fields(file, node, names, CASES, true, field, error))
        return false;
    if (profile->claims->len == MAX_MEMBERS)
        return ac_yaml_fail(node, error, "there are over %d claims", MAX_MEMBERS);
    const ac_claim claim = {
        g_strdup(ac_yaml_text(field[NAME])), g_strdup(ac_yaml_text(field[DESCRIPTION])),
        g_strsplit(ac_yaml_text(field[TENSORS]), " ", -1),
        g_array_new(FALSE, FALSE, sizeof(ac_template)), is_unseen(field[BY_FILES])};
    g_ptr_array_add(profile->claims, g_memdup2(&claim, sizeof claim));
    g_autoptr(GPtrArray) items = ac_yaml_items(file, field[CASES]);
    for (guint i = 0; i < items->len; i++)
        if (!read_template(items->pdata[i], profile, claim.templates, error))
            return false;
    return true;
}

static bool read_profile(ac_yaml *file, ac_profile *profile, GError **error) {
    enum { NAME, CLASSES, PARTIALS, HABITS, CLAIMS, CHOICES, FIELD_COUNT };
    static const char *const names[] = {"name",   "accuracy", "partials", "habits",
                                        "claims", "choices",  NULL};
    const yaml_node_t *field[FIELD_COUNT];
    if (!file->root)
        return ac_fail(error, AC_EXIT_USAGE, "the file is empty");
    if (!read_fields(file, file->root, names, CLAIMS, true, field, error))
        return false;
    profile->name = g_strdup(ac_yaml_text(field[NAME]));
    profile->classes = g_strdup(ac_yaml_text(field[CLASSES]));
    profile->partials = g_strdup(ac_yaml_text(field[PARTIALS]));
    profile->habits = g_strdup(ac_yaml_text(field[HABITS]));
    g_autoptr(GPtrArray) choices = field[CHOICES] ? ac_yaml_items(file, field[CHOICES]) : NULL;
    for (guint i = 0; choices && i < choices->len; i++)
        if (!read_choice(file, choices->pdata[i], profile, error))
            return false;
    g_autoptr(GPtrArray) claims = ac_yaml_items(file, field[CLAIMS]);
    for (guint i = 0; i < claims->len; i++)
        if (!read_claim(file, claims->pdata[i], profile, error))
            return false;
    return claims->len || ac_yaml_fail(field[CLAIMS], error, "the base is missing");
}

bool ac_profile_load(ac_profile *profile, const char *path, GError **error) {
    *profile = (ac_profile){.sha256 = ac_file_sha256(path, NULL),
                            .choices = g_ptr_array_new_with_free_func(choice_free),
                            .options = g_ptr_array_new_with_free_func(option_free),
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
    g_clear_pointer(&profile->choices, g_ptr_array_unref);
    g_clear_pointer(&profile->options, g_ptr_array_unref);
    g_clear_pointer(&profile->claims, g_ptr_array_unref);
}

GArray *ac_profile_combinations(const ac_profile *profile, ac_subset options) {
    GArray *all = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(ac_subset)), 1);
    for (guint n = 0; n < profile->choices->len; n++) {
        const ac_subset among = options & ((const ac_choice *)profile->choices->pdata[n])->options;
        if (!among)
            continue;
        g_autoptr(GArray) shorter = all;
        all = g_array_new(FALSE, FALSE, sizeof(ac_subset));
        for (guint at = 0; at < shorter->len; at++) {
            for (guint i = 0; i < profile->options->len; i++) {
                const ac_subset longer = g_array_index(shorter, ac_subset, at) | ac_subset_of(i);
                if (among & ac_subset_of(i))
                    g_array_append_val(all, longer);
            }
        }
    }
    return all;
}

bool ac_template_applies(const ac_template *template, ac_subset combination) {
    for (int i = 0; i < AC_MAX_NEEDS; i++)
        if (template->needs[i] && !(template->needs[i] & combination))
            return false;
    return true;
}

bool ac_template_complete(const ac_template *template, const ac_profile *profile,
                          ac_subset combination, ac_case *c, GError **error) {
    ac_keys keys = template->keys;
    for (guint i = 0; i < profile->options->len; i++) {
        const ac_profile_option *option = profile->options->pdata[i];
        if (combination & ac_subset_of(i))
            ac_keys_supplement(&keys, &option->keys);
    }
    return ac_case_from_keys(c, &keys, error) || ac_fail_in(error, "%s", profile->name);
}
