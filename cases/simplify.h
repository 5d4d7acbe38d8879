/* The cases that are one step simpler than a given one. */
#pragma once

#include "cases/case.h"

/* An array of valid ac_cases, the boldest steps first: a feature dropped, and then a size cut. Each
 * has fewer keys in its id or smaller sizes, so that taking such steps comes to an end. */
GArray *ac_case_simplifications(const ac_case *c);

/* What could be left out of the id, each as its keys and values: first the keys that go together,
 * such as "mask=b11k,leftpad=0:3", and then each key alone. With `counts`, b and hq are among them.
 */
GStrv ac_case_features(const ac_case *c, bool counts);

/* Leaves out one of those. Returns false if the rest is no valid case. */
bool ac_case_without(const ac_case *c, const char *feature, ac_case *simpler);

/* Keeps `count` sequences, from `first`. The result may not be valid. */
ac_case ac_case_sequences(const ac_case *c, int64_t first, int64_t count);

/* In a copy of the case with other sizes, lets the sequences' lengths and a default scale follow.
 * Returns false if that is no valid case. */
bool ac_case_resize(const ac_case *c, ac_case *resized);
