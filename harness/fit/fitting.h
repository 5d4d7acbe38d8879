/* Finds the case nearest to a slot that the kernel takes, and that is cheap enough. */
#pragma once

#include "harness/fit/domain.h"

/* In the seconds of ac_fit_cost. A case's incidental sizes shrink until it is within `usual`, its
 * stretched ones until it is within `stretch`, and any others until it is within `most`. If its
 * pinned values keep it above `dearest`, it is left out. */
typedef struct {
    double usual, stretch, most, dearest;
} ac_allowance;

typedef struct {
    ac_case c;
    ac_point point;
} ac_fitted;

/* The value itself if the kernel takes it, and otherwise the one that stands in for it here. */
int64_t ac_fit_substitute(const ac_domain *domain, const ac_slot *slot, ac_axis axis,
                          int64_t value);

/* The case is in just these corners. Returns false if there is none with the slot's pinned values.
 */
bool ac_fit(ac_domain *domain, ac_slot slot, ac_allowance allowance, uint32_t corners,
            ac_fitted *result);
