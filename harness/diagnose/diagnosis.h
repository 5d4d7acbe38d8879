/* Says what a failing kernel did, from its inputs and outputs alone. docs/debugging.md has the
 * method. */
#pragma once

#include "harness/diagnose/search.h"

/* A diagnosis is the object that a record has under that name: `cause`, `detail` and `alike`. */

/* Sets verdict->diagnosis of a failure of numerics, if some account of it holds. The outputs are
 * those that were judged. `any_strides` is whether the kernel takes them. An error is attncheck's
 * own. */
bool ac_diagnose(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                 const ac_tensors *outputs, bool any_strides, GError **error);

/* A new diagnosis, or NULL. *vague says that it tells what is wrong, but not how that came about.
 */
json_t *ac_diagnosis_of_scene(const ac_scene *scene, bool *vague);

/* The failing outputs of the first pass that has any. */
ac_tensor_set ac_diagnosis_subjects(const ac_scene *scene);

/* A new diagnosis from the accounts that hold; or NULL if there are none. */
json_t *ac_diagnosis_of_search(const ac_search *s);
