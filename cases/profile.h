/* A profile: a frozen, versioned list of the cases that a device must pass to be qualified.
 * docs/qualification.md describes them.
 *
 * A profile may have choices, such as the dtype, each of which has options, such as bf16. Its cases
 * are then templates, which one option of each choice completes. */
#pragma once

#include "base/digest.h"
#include "cases/case.h"

/* Some of a profile's options, or some of its claims: bit i stands for element i of its array. */
typedef uint64_t ac_subset;

static inline ac_subset ac_subset_of(guint index) {
    return UINT64_C(1) << index;
}

typedef struct {
    char *name;
    GStrv kinds;  /* further words by which a template can ask for it */
    ac_keys keys; /* for the templates that do not give them */
    bool unseen;  /* files cannot show it, since they hold only the values of tensors */
} ac_profile_option;

typedef struct {
    char *name;
    ac_subset options;
} ac_choice;

enum { AC_MAX_NEEDS = 6 };

typedef struct {
    ac_keys keys;
    ac_subset
        needs[AC_MAX_NEEDS]; /* it applies where one option of each is taken; the rest are 0 */
    ac_digest inputs;        /* empty in a profile with choices */
} ac_template;

/* The base, or an extension, which is claimed as a whole. */
typedef struct {
    char *name, *description;
    GStrv tensors;     /* the outputs that each case must return, if it has them */
    GArray *templates; /* of ac_template */
    bool unseen;       /* as for an option */
} ac_claim;

typedef struct {
    char *name; /* with its version, as in training-1 */
    char *sha256;
    char *classes, *partials, *habits; /* the most that a kernel may declare */
    GPtrArray *choices;                /* of ac_choice */
    GPtrArray *options;                /* of ac_profile_option, one choice after another */
    GPtrArray *claims;                 /* of ac_claim; the base is first */
} ac_profile;

/* Clear the profile whether or not this succeeds. */
bool ac_profile_load(ac_profile *profile, const char *path, GError **error);
void ac_profile_clear(ac_profile *profile);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_profile, ac_profile_clear)

/* Every way to take one of `options` from each choice that has any of them, as a new array of
 * ac_subset. They are in the profile's order, with the last choice changing fastest. */
GArray *ac_profile_combinations(const ac_profile *profile, ac_subset options);

/* Whether the template has a case under this combination. */
bool ac_template_applies(const ac_template *template, ac_subset combination);

/* The case that a template makes with a combination that it applies to. */
bool ac_template_complete(const ac_template *template, const ac_profile *profile,
                          ac_subset combination, ac_case *c, GError **error);
