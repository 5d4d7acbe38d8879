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

/* The attributes that captures and goldens have. /outputs may have the first three too. */
static const char *const own[] = {"accuracy",
                                  "partials",
                                  "habits",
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
enum { ON_OUTPUTS = 3, DECIDING = 6 };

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

static bool check_attribute(const ac_source *source, const ac_inputs *inputs, const char *group,
                            const char *name, GString *unread, GError **error) {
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
    g_autofree char *value = ac_source_get_text(source, group, name);
    const char *key = ours ? NULL : key_for(lower);
    /* With inputs of its own, these two decide nothing. */
    const bool idle = !inputs->generated && (!strcmp(lower, "seed") || !strcmp(lower, "fill"));
    if (!key || idle)
        g_string_append_printf(unread, "%s%s", unread->len ? ", " : "", name);
    return !key || idle || agrees(&inputs->c, key, value) ||
           ac_fail(error, AC_EXIT_USAGE,
                   "the attribute %s on %s would not be read; put it in the `case` attribute, as "
                   "%s=VALUE, or remove it",
                   name, group, key);
}

bool ac_strays_check_attributes(const ac_source *source, const ac_inputs *inputs, bool outputs,
                                char **unread, GError **error) {
    const char *const groups[] = {"/", "/inputs", outputs ? "/outputs" : NULL, NULL};
    g_autoptr(GString) list = g_string_new(NULL);
    /* A source in memory has only the attributes that attncheck's own code has set. */
    for (const char *const *group = groups; *group && !source->arrays; group++) {
        g_auto(GStrv) names = ac_h5_list_attributes(source->file, *group);
        for (char **name = names; *name; name++)
            if (!check_attribute(source, inputs, *group, *name, list, error))
                return false;
    }
    *unread = list->len ? g_strdup(list->str) : NULL;
    return true;
}
