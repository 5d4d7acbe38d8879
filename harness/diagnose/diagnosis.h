/* Says what a failing kernel did, from its inputs and outputs alone. docs/diagnosis.md has the
 * method. */
#pragma once

#include "harness/diagnose/search.h"

/* Sets verdict->diagnosis of a failure of numerics, if some account of it holds. The outputs are
 * those that were judged. `any_strides` is whether the kernel takes them. An error is attncheck's
 * own. */
bool ac_diagnose(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                 const ac_tensors *outputs, bool any_strides, GError **error);

/* The failing outputs of the first pass that has any. */
ac_tensor_set ac_diagnosis_subjects(const ac_scene *scene);

/* How much an account says: what is wrong; which rows that is so in, and what sets them apart; or
 * what the kernel does. */
typedef enum { AC_UNEXPLAINED, AC_SYMPTOM, AC_PATTERN, AC_MECHANISM } ac_depth;

/* Each gives a new array of the accounts that hold best, the likeliest first; or NULL if none
 * holds. An account has a `cause` and a `detail`, and `partial` is true if it holds only in some
 * rows. */
json_t *ac_accounts_of_scene(ac_scene *scene, ac_depth *depth);
json_t *ac_accounts_of_search(const ac_search *s);

void ac_accounts_add_detail(json_t *accounts, const char *sentence);
