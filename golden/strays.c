#include "golden/strays.h"

#include "base/text.h"

static const char *proper_group(const char *name) {
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS)
        if (!strcmp(name, ac_tensor_name(tensor)))
            return ac_tensor_is(tensor, AC_OUTPUTS) ? "/outputs" : "/inputs";
    return NULL;
}

bool ac_strays_check_root(const ac_source *source, GError **error) {
    static const char *const known[] = {"inputs", "outputs", "expected", "budget", "index", NULL};
    g_auto(GStrv) names = NULL;
    if (!ac_source_list(source, "/", &names, error))
        return false;
    for (char **name = names; name && *name; name++) {
        if (proper_group(*name))
            return ac_fail(error, AC_EXIT_USAGE, "/%s would not be read; save it as %s/%s", *name,
                           proper_group(*name), *name);
        if (!g_strv_contains(known, *name))
            return ac_fail(error, AC_EXIT_USAGE,
                           "/%s would not be read; inputs such as q, k and v belong in /inputs, "
                           "and o and the gradients in /outputs",
                           *name);
    }
    return true;
}

/* The attributes that captures and goldens have. /outputs may have the first four too. */
static const char *const own[] = {"accuracy",
                                  "partials",
                                  "habits",
                                  "quantized",
                                  "lse_base",
                                  "empty_lse",
                                  "case",
                                  "format_version",
                                  "note",
                                  "order",
                                  "reference",
                                  "source_digest",
                                  "input_digest",
                                  "spot_check_rows",
                                  "spot_check_tensors",
                                  "spot_check_difference",
                                  "spot_check_sigmas",
                                  NULL};
enum { ON_OUTPUTS = 4, DECIDING = 7 };

/* The key that an attribute stands for, by the names that the common libraries give it. */
static const char *key_for(const char *name) {
    static const char *const spellings[][2] = {
        {"is_causal", "causal"},  {"softmax_scale", "scale"},    {"sm_scale", "scale"},
        {"scaling", "scale"},     {"window_size", "window"},     {"sliding_window", "window"},
        {"dropout_p", "dropout"}, {"logits_soft_cap", "softcap"}};
    for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++)
        if (!strcmp(name, spellings[i][0]))
            return spellings[i][1];
    return ac_case_has_key(name) ? name : NULL;
}

static bool agrees(const ac_case *c, const char *key, const char *value) {
    ac_keys keys = {0};
    return value && ac_keys_set(&keys, key, value, NULL) && ac_keys_match(&keys, c);
}

/* A list of numbers is written as a case has it, such as 128:0. */
static char *value_of(const ac_source *source, const char *path, const char *name) {
    double numbers[AC_MAX_SEQUENCES];
    const int64_t count = ac_h5_get_numbers(source->file, path, name, H5T_NATIVE_DOUBLE, numbers,
                                            G_N_ELEMENTS(numbers));
    if (count < 2)
        return ac_h5_get_text(source->file, path, name);
    GString *text = g_string_new(NULL);
    for (int64_t i = 0; i < count; i++)
        g_string_append_printf(text, "%s%.17g", i ? ":" : "", numbers[i]);
    return g_string_free(text, FALSE);
}

/* Whether an attribute that has a key's name decides nothing where it is. */
static bool is_idle(const ac_inputs *inputs, const char *path, const char *name) {
    static const char *const of_generated[] = {"seed", "fill",  "maskfill", "qexp", "kexp",
                                               "vexp", "doexp", "nan",      NULL};
    /* On a dataset, these describe that tensor and not the problem. */
    static const char *const of_tensors[] = {"dtype", "layout", NULL};
    return !strcmp(name, "changed") ||
           (!inputs->generated && g_strv_contains(of_generated, name)) ||
           (strchr(path + 1, '/') && g_strv_contains(of_tensors, name));
}

static bool check_attribute(const ac_source *source, const ac_inputs *inputs, const char *group,
                            const char *name, GPtrArray *unread, GError **error) {
    int index = 0;
    const bool ours = ac_parse_choice(name, own, &index, NULL);
    if (ours && !strcmp(name, own[index]) &&
        (!strcmp(group, "/") || (!strcmp(group, "/outputs") && index < ON_OUTPUTS)))
        return true;
    if (ours && index < DECIDING)
        return ac_fail(error, AC_EXIT_USAGE,
                       "the attribute %s on %s would not be read; save it as %s on /", name, group,
                       own[index]);
    g_autofree char *lower = g_ascii_strdown(name, -1);
    g_autofree char *value = value_of(source, group, name);
    const char *key = ours ? NULL : key_for(lower);
    const bool idle = is_idle(inputs, group, lower);
    if ((!key || idle) && !g_ptr_array_find_with_equal_func(unread, name, g_str_equal, NULL))
        g_ptr_array_add(unread, g_strdup(name));
    return !key || idle || agrees(&inputs->c, key, value) ||
           ac_fail(error, AC_EXIT_USAGE,
                   "the attribute %s on %s would not be read; put it in the `case` attribute, as "
                   "%s=VALUE, or remove it",
                   name, group, key);
}

static bool check_object(const ac_source *source, const ac_inputs *inputs, const char *path,
                         GPtrArray *unread, GError **error) {
    g_auto(GStrv) names = ac_h5_list_attributes(source->file, path);
    for (char **name = names; *name; name++)
        if (!check_attribute(source, inputs, path, *name, unread, error))
            return false;
    return true;
}

static bool check_group(const ac_source *source, const ac_inputs *inputs, const char *group,
                        GPtrArray *unread, GError **error) {
    g_auto(GStrv) datasets = NULL;
    bool ok = check_object(source, inputs, group, unread, error) &&
              ac_source_list(source, group, &datasets, error);
    for (char **dataset = datasets; ok && dataset && *dataset; dataset++) {
        g_autofree char *path = g_strconcat(group, "/", *dataset, NULL);
        ok = check_object(source, inputs, path, unread, error);
    }
    return ok;
}

bool ac_strays_check_attributes(const ac_source *source, const ac_inputs *inputs, bool outputs,
                                char **unread, GError **error) {
    /* A source in memory has only the attributes that attncheck's own code has set. */
    if (source->arrays)
        return true;
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    if (!check_object(source, inputs, "/", names, error) ||
        !check_group(source, inputs, "/inputs", names, error) ||
        (outputs && !check_group(source, inputs, "/outputs", names, error)))
        return false;
    g_ptr_array_add(names, NULL);
    *unread = names->len > 1 ? g_strjoinv(", ", (char **)names->pdata) : NULL;
    return true;
}
