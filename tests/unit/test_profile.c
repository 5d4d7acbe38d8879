/* What must hold under every option of the profiles that have choices. */
#include "cases/corner.h"
#include "cases/mesh.h"
#include "cases/profile.h"
#include "harness/judge/corners.h"
#include "support.h"

static const char *const profiles[] = {"inference-2", "training-2", "context-parallel-2"};

static void load(ac_profile *profile, const char *name) {
    g_autofree char *path = g_strdup_printf("%s/../profiles/%s.yaml", SUITES_FOLDER, name);
    GError *error = NULL;
    const bool loaded = ac_profile_load(profile, path, &error);
    cr_assert(loaded, "%s", loaded ? "" : error->message);
}

/* A claim's cases under one combination, as a new array of ac_case. */
static GArray *cases_of(const ac_profile *profile, const ac_claim *claim, ac_subset combination) {
    GArray *cases = g_array_new(FALSE, FALSE, sizeof(ac_case));
    for (guint i = 0; i < claim->templates->len; i++) {
        const ac_template *template = &g_array_index(claim->templates, ac_template, i);
        GError *error = NULL;
        ac_case c;
        if (!ac_template_applies(template, combination))
            continue;
        if (!ac_template_complete(template, profile, combination, &c, &error))
            cr_assert_fail("template %u of %s: %s", i + 1, claim->name, error->message);
        g_array_append_val(cases, c);
    }
    return cases;
}

/* Every option, but for the later ones of the choices that are named. */
static ac_subset first_of(const ac_profile *profile, const char *const *names) {
    ac_subset options = 0;
    for (guint i = 0; i < profile->choices->len; i++) {
        const ac_choice *choice = profile->choices->pdata[i];
        const ac_subset all = choice->options;
        options |= g_strv_contains(names, choice->name) ? all & (~all + 1) : all;
    }
    return options;
}

typedef void check(const ac_claim *claim, const GArray *cases);

static void check_all(const char *const *fixed_choices, check *check_cases) {
    for (size_t n = 0; n < G_N_ELEMENTS(profiles); n++) {
        g_auto(ac_profile) profile;
        load(&profile, profiles[n]);
        g_autoptr(GArray) all =
            ac_profile_combinations(&profile, first_of(&profile, fixed_choices));
        for (guint at = 0; at < all->len; at++) {
            for (guint i = 0; i < profile.claims->len; i++) {
                const ac_claim *claim = profile.claims->pdata[i];
                g_autoptr(GArray) cases =
                    cases_of(&profile, claim, g_array_index(all, ac_subset, at));
                check_cases(claim, cases);
            }
        }
    }
}

static void check_base(const ac_claim *claim, const GArray *cases) {
    if (strcmp(claim->name, "base") != 0)
        return;
    int64_t longest = 0;
    bool plain = true;
    for (guint i = 0; i < cases->len; i++) {
        const ac_case *c = &g_array_index(cases, ac_case, i);
        longest = MAX(longest, c->skv);
        plain &= c->hq == c->hkv && !c->layout && (!c->causal || c->sq == c->skv || c->sq == 1);
    }
    const bool sharded = cases->len && ac_mesh_ranks(&g_array_index(cases, ac_case, 0)) > 1;
    if (cases->len < 12 || !plain || (longest <= 8192 && !sharded))
        cr_assert_fail("a base has %u cases, and %" G_GINT64_FORMAT " keys", cases->len, longest);
}

Test(profile, every_template_makes_a_case_and_every_base_is_plain_and_long) {
    check_all((const char *[]){"head", NULL}, check_base);
}

static void check_corners(const ac_claim *claim, const GArray *cases) {
    uint32_t own = 0, met = 0;
    ac_corners_parse(claim->name, &own, NULL);
    for (guint i = 0; i < cases->len; i++) {
        const ac_case *c = &g_array_index(cases, ac_case, i);
        const uint32_t corners = ac_corners_of_case(c);
        met |= corners;
        if (corners & ~own)
            cr_assert_fail("%s of %s is in another corner", ac_case_id(c), claim->name);
    }
    if (cases->len && met != own)
        cr_assert_fail("%s does not reach its corner", claim->name);
}

Test(profile, a_corner_is_only_in_the_extension_of_its_name) {
    check_all((const char *[]){"dtype", "head", NULL}, check_corners);
}

/* The first option of every choice, then the second, and so on, round and round. */
static ac_subset nth_options(const ac_profile *profile, guint n) {
    ac_subset combination = 0;
    for (guint i = 0; i < profile->choices->len; i++) {
        const ac_choice *choice = profile->choices->pdata[i];
        g_autoptr(GArray) each = ac_profile_combinations(profile, choice->options);
        combination |= g_array_index(each, ac_subset, n % each->len);
    }
    return combination;
}

static void add_inputs(GString *text, const ac_case *c) {
    g_auto(ac_inputs) inputs;
    ac_inputs_generate(&inputs, c);
    g_autofree char *id = ac_case_id(c);
    g_string_append_printf(text, "%s %s\n", ac_inputs_digest(&inputs).hex, id);
}

/* All templates under all options would take hours. So this takes every template once, under the
 * first options that it applies to; and the first case of the base under every option. */
static ac_digest digest_of_inputs(const ac_profile *profile) {
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GArray) all = ac_profile_combinations(profile, ~(ac_subset)0);
    for (guint n = 0; n < profile->claims->len; n++) {
        const ac_claim *claim = profile->claims->pdata[n];
        for (guint i = 0; i < claim->templates->len; i++) {
            const ac_template *template = &g_array_index(claim->templates, ac_template, i);
            const ac_subset *first = &g_array_index(all, ac_subset, 0), *end = first + all->len;
            while (first < end && !ac_template_applies(template, *first))
                first++;
            ac_case c;
            cr_assert(first < end && ac_template_complete(template, profile, *first, &c, NULL),
                      "template %u of %s has no case", i + 1, claim->name);
            add_inputs(text, &c);
        }
    }
    for (guint n = 0; n < profile->options->len; n++) {
        g_autoptr(GArray) base =
            cases_of(profile, profile->claims->pdata[0], nth_options(profile, n));
        add_inputs(text, &g_array_index(base, ac_case, 0));
    }
    return ac_digest_of(text->str, text->len);
}

/* `verify` makes the inputs again, so a change here would disown every package. */
Test(profile, the_inputs_are_frozen) {
    static const char *const digests[] = {"4228202a30497a7ab19c6990a347682a",
                                          "8bae8b6571a6609bf3c25d10943490fb",
                                          "4e345a27d52f3e57f6f984903ed33708"};
    for (size_t n = 0; n < G_N_ELEMENTS(profiles); n++) {
        g_auto(ac_profile) profile;
        load(&profile, profiles[n]);
        const ac_digest found = digest_of_inputs(&profile);
        cr_expect_str_eq(found.hex, digests[n], "%s has the inputs %s", profiles[n], found.hex);
    }
}
