/* Holds records to a profile. `qualify` does so as it runs, and `verify` again afterwards. */
#pragma once

#include "cases/tensors.h"
#include "harness/policy/scope.h"
#include "reports/record.h"

#define AC_OTHER_INPUTS "its inputs are not the profile's"

typedef struct {
    ac_profile profile;
    ac_scope named; /* what the user named */
    ac_scope scope; /* what is claimed: at first, that with the first option of each open choice */
    /* The judge is to choose the open options, so the listener does not know which cases come. */
    bool provisional;

    GPtrArray *cases; /* the claimed ones, the base's first */
    GHashTable *ids;  /* the same, by id */
} ac_qualification;

/* `names` are as for ac_scope_parse. Clear the qualification whether or not this succeeds. */
bool ac_qualification_init(ac_qualification *q, const char *path, char **names, GError **error);
void ac_qualification_clear(ac_qualification *q);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_qualification, ac_qualification_clear)

/* Claims this scope instead, which must be settled. */
bool ac_qualification_claim(ac_qualification *q, ac_scope scope, GError **error);

/* The claimed cases, as a new array of ac_suite_entry, whose groups are their claims. */
GArray *ac_qualification_cases(const ac_qualification *q);

/* For the run's record: the profile, its limits and what is claimed. */
json_t *ac_qualification_record(const ac_qualification *q, bool by_files);

/* Whether a claimed case must return this output. */
bool ac_qualification_needs(const ac_qualification *q, const char *id, ac_tensor_id tensor);

/* Why the record does not meet its claim, which the caller frees; NULL if it does. It computes
 * nothing, and so checks the inputs only where the profile lists their digest. */
char *ac_qualification_objection(const ac_qualification *q, const json_t *record);
