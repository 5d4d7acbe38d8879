/* The slots of a fitted suite that test the ways in which attention is served. */
#pragma once

#include "harness/fit/domain.h"

/* The `each` of the suite auto. */
enum { AC_SERVING_USUAL = 6 };

/* A new array of ac_slot, with about `each` for each serving axis on which the kernel takes
 * anything, and at least one for each value there. */
GArray *ac_serving_slots(const ac_domain *domain, int each);

/* Gives the slot, by its name, some of the serving values that the kernel takes. */
void ac_serving_draw(const ac_domain *domain, ac_slot *slot);
