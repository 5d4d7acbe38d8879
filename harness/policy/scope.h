/* The scope of a qualification: which of a profile's options and claims it covers. The user names
 * some, and the rest follow from what the kernel accepts, or from what was exported. */
#pragma once

#include "cases/profile.h"

typedef struct {
    ac_subset options, claims;
    bool all; /* it also has each extension that has a case under its options */
} ac_scope;

/* `names` are of options and extensions, or "all"; it may be NULL. The base is always claimed. */
bool ac_scope_parse(ac_scope *scope, const ac_profile *profile, char **names, GError **error);

/* The names of its options and then of its claims, which the caller frees. */
char *ac_scope_names(ac_scope scope, const ac_profile *profile, const char *separator);

/* All options of the choices of which the scope has none. */
ac_subset ac_scope_open(ac_scope scope, const ac_profile *profile);

typedef bool ac_case_test(void *context, const ac_case *c);

/* Takes one option of each open choice, and spells out `all`. The options are the first under which
 * each claim has a case and `accepts`, unless it is NULL, is true of the whole base. Failing that,
 * they are those with which it gets furthest into the base. It is an error if no options give each
 * claim a case. */
bool ac_scope_settle(ac_scope *scope, const ac_profile *profile, ac_case_test *accepts,
                     void *context, GError **error);

/* Settles it within the scope of some exported files, and fails if it names more than they have.
 * An open choice takes all of their options. */
bool ac_scope_settle_within(ac_scope *scope, const ac_profile *profile, ac_scope exported,
                            GError **error);
