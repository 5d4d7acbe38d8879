/* The kinds of case that every fitted suite has, beyond combinations of the axes' values. */
#pragma once

#include "harness/fit/axes.h"

typedef struct {
    const char *group;
    /* Each word makes a case, with those keys; "-" has none. */
    const char *keys;
    int64_t sq, skv; /* exact lengths, or 0 */
    /* Values that the case must have, and those that it has if the kernel takes them. An axis is
     * held as 1 more than its number, so that zero ends each list. */
    struct {
        int axis;
        int64_t value;
    } needs[4], prefers[4];
    uint32_t corners;
    bool essential; /* it is kept even where each new shape must be compiled */
} ac_scenario;

/* It ends with a NULL group. */
extern const ac_scenario ac_scenarios[];
