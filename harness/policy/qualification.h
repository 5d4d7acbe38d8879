/* Holds records to a profile. `qualify` does so as it runs, and `verify` again afterwards. */
#pragma once

#include "cases/profile.h"
#include "cases/tensors.h"
#include "reports/record.h"

typedef struct {
    ac_profile profile;
    GPtrArray *claims; /* those that are made, the base first */
    GHashTable *ids;   /* of their cases */
} ac_qualification;

/* `extensions` names those that are claimed, or is "all"; it may be NULL. Clear the qualification
 * whether or not this succeeds. */
bool ac_qualification_init(ac_qualification *q, const char *path, char **extensions,
                           GError **error);
void ac_qualification_clear(ac_qualification *q);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_qualification, ac_qualification_clear)

/* The claimed cases, as a new array of ac_suite_entry, whose groups are their claims. */
GArray *ac_qualification_cases(const ac_qualification *q);

/* For the run's record: the profile, its limits and what is claimed. */
json_t *ac_qualification_record(const ac_qualification *q, bool by_files);

/* Whether a claimed case must return this output. */
bool ac_qualification_needs(const ac_qualification *q, const char *id, ac_tensor_id tensor);

/* Why the record does not meet its claim, which the caller frees; NULL if it does. */
char *ac_qualification_objection(const ac_qualification *q, const json_t *record);
