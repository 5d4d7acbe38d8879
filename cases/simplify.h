/* The cases that are one step simpler than a given one. */
#pragma once

#include "cases/case.h"

/* An array of valid ac_cases, the boldest steps first: a feature dropped, and then a size cut. Each
 * has fewer keys in its id or smaller sizes, so that taking such steps comes to an end. */
GArray *ac_case_simplifications(const ac_case *c);
