/* A profile: a frozen, versioned list of the cases that a device must pass to be qualified.
 * docs/qualification.md describes them. */
#pragma once

#include "base/digest.h"
#include "cases/case.h"

typedef struct {
    ac_case c;
    ac_digest inputs;
} ac_profile_case;

/* The base, or an extension, which is claimed as a whole. */
typedef struct {
    char *name, *description;
    GStrv tensors; /* the outputs that each case must return, if it has them */
    GArray *cases; /* of ac_profile_case */
} ac_claim;

typedef struct {
    char *name; /* with its version, as in training-1 */
    char *sha256;
    char *classes, *partials, *habits; /* the most that a kernel may declare */
    GPtrArray *claims;                 /* of ac_claim; the base is first */
} ac_profile;

/* Clear the profile whether or not this succeeds. */
bool ac_profile_load(ac_profile *profile, const char *path, GError **error);
void ac_profile_clear(ac_profile *profile);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_profile, ac_profile_clear)
