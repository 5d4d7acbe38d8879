#include "harness/policy/scope.h"

#include "base/text.h"

static const char *name_at(const ac_profile *profile, guint index) {
    const guint options = profile->options->len;
    return index < options ? ((const ac_profile_option *)profile->options->pdata[index])->name
                           : ((const ac_claim *)profile->claims->pdata[index - options])->name;
}

bool ac_scope_parse(ac_scope *scope, const ac_profile *profile, char **names, GError **error) {
    const guint options = profile->options->len, count = options + profile->claims->len;
    g_autofree const char **known = g_new0(const char *, count + 2);
    for (guint i = 0; i < count; i++)
        known[i] = name_at(profile, i);
    known[count] = "all";
    *scope = (ac_scope){.claims = ac_subset_of(0)};
    for (char **name = names; name && *name; name++) {
        int found = 0;
        if (!ac_parse_choice(g_strstrip(*name), known, &found, error))
            return ac_fail_in(error, "the claims of %s", profile->name);
        const guint index = (guint)found;
        if (index < options)
            scope->options |= ac_subset_of(index);
        else if (index < count)
            scope->claims |= ac_subset_of(index - options);
        else
            scope->all = true;
    }
    return true;
}

char *ac_scope_names(ac_scope scope, const ac_profile *profile, const char *separator) {
    const guint options = profile->options->len;
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < options + profile->claims->len; i++)
        if (i < options ? scope.options & ac_subset_of(i)
                        : scope.claims & ac_subset_of(i - options))
            g_string_append_printf(text, "%s%s", text->len ? separator : "", name_at(profile, i));
    return g_string_free(text, FALSE);
}

ac_subset ac_scope_open(ac_scope scope, const ac_profile *profile) {
    ac_subset open = 0;
    for (guint i = 0; i < profile->choices->len; i++) {
        const ac_choice *choice = profile->choices->pdata[i];
        open |= choice->options & scope.options ? 0 : choice->options;
    }
    return open;
}

static ac_subset claims_with_cases(const ac_profile *profile, const GArray *combinations) {
    ac_subset found = 0;
    for (guint n = 0; n < profile->claims->len; n++) {
        const GArray *templates = ((const ac_claim *)profile->claims->pdata[n])->templates;
        for (guint at = 0; at < combinations->len && !(found & ac_subset_of(n)); at++)
            for (guint i = 0; i < templates->len; i++)
                if (ac_template_applies(&g_array_index(templates, ac_template, i),
                                        g_array_index(combinations, ac_subset, at)))
                    found |= ac_subset_of(n);
    }
    return found;
}

/* How many cases of the base are accepted before one is not; G_MAXUINT if all are. */
static guint reach(const ac_profile *profile, const GArray *combinations, ac_case_test *accepts,
                   void *context) {
    const GArray *templates = ((const ac_claim *)profile->claims->pdata[0])->templates;
    guint count = 0;
    for (guint i = 0; accepts && i < templates->len; i++) {
        const ac_template *template = &g_array_index(templates, ac_template, i);
        for (guint at = 0; at < combinations->len; at++) {
            const ac_subset combination = g_array_index(combinations, ac_subset, at);
            ac_case c;
            if (!ac_template_applies(template, combination))
                continue;
            if (!ac_template_complete(template, profile, combination, &c, NULL) ||
                !accepts(context, &c))
                return count;
            count++;
        }
    }
    return G_MAXUINT;
}

/* `without` holds claims that have no case under the scope's options. */
static bool refuse(ac_scope scope, const ac_profile *profile, ac_subset without, GError **error) {
    g_autofree char *claims = ac_scope_names((ac_scope){.claims = without}, profile, ", ");
    g_autofree char *options = ac_scope_names((ac_scope){.options = scope.options}, profile, ", ");
    return ac_fail(error, AC_EXIT_USAGE,
                   "%s has no case of %s with the options %s; claim other options, or leave it out",
                   profile->name, claims, options);
}

bool ac_scope_settle(ac_scope *scope, const ac_profile *profile, ac_case_test *accepts,
                     void *context, GError **error) {
    g_autoptr(GArray) candidates = ac_profile_combinations(profile, ac_scope_open(*scope, profile));
    ac_scope best = {0};
    ac_subset ever = 0, first = 0;
    guint furthest = 0;
    for (guint i = 0; i < candidates->len && furthest != G_MAXUINT; i++) {
        const ac_subset options = scope->options | g_array_index(candidates, ac_subset, i);
        g_autoptr(GArray) combinations = ac_profile_combinations(profile, options);
        const ac_subset possible = claims_with_cases(profile, combinations);
        ever |= possible;
        first = i ? first : possible;
        if (scope->claims & ~possible)
            continue;
        const guint reached = reach(profile, combinations, accepts, context);
        if (!best.claims || reached > furthest) {
            best = (ac_scope){options, scope->all ? possible : scope->claims, false};
            furthest = reached;
        }
    }
    if (!best.claims && scope->claims & ~ever)
        return refuse(*scope, profile, scope->claims & ~ever, error);
    /* Each has a case somewhere, but no one option of each open choice serves them all. */
    if (!best.claims)
        return refuse(
            (ac_scope){.options = scope->options | g_array_index(candidates, ac_subset, 0)},
            profile, scope->claims & ~first, error);
    *scope = best;
    return true;
}

bool ac_scope_settle_within(ac_scope *scope, const ac_profile *profile, ac_scope exported,
                            GError **error) {
    scope->options |= exported.options & ac_scope_open(*scope, profile);
    if (!ac_scope_settle(scope, profile, NULL, NULL, error))
        return false;
    const ac_scope more = {.options = scope->options & ~exported.options,
                           .claims = scope->claims & ~exported.claims};
    g_autofree char *names = ac_scope_names(more, profile, ", ");
    g_autofree char *have = ac_scope_names(exported, profile, ", ");
    return !*names || ac_fail(error, AC_EXIT_USAGE,
                              "the files were exported for %s; and not for %s", have, names);
}
