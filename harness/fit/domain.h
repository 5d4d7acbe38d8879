/* What a kernel takes, as found by asking it; and cases that are fitted to that. */
#pragma once

#include "harness/exec/runner.h"
#include "harness/fit/slot.h"

typedef struct {
    ac_axis_value of;
    bool taken;
    ac_point witness; /* at which the kernel took it */
} ac_domain_value;

typedef struct {
    ac_runner *runner;
    int ranks;                     /* of a kernel that shards cases itself; otherwise 1 */
    GArray *values[AC_AXIS_COUNT]; /* of ac_domain_value; once it is learnt, those that are taken */
    ac_point anchor;               /* the plainest point that it takes */
    GHashTable *answers;           /* by id: why the kernel declined, or "" */
    int mishaps;                   /* how often it has crashed or hung on being asked */
} ac_domain;

#define AC_FOR_VALUES(v, domain, axis)                                                        \
    for (ac_domain_value * (v) = (ac_domain_value *)(domain)->values[axis]->data;             \
         (v) - (ac_domain_value *)(domain)->values[axis]->data < (domain)->values[axis]->len; \
         (v)++)

/* Fails, as untested, if the kernel takes nothing. Clear the domain either way. */
bool ac_domain_learn(ac_domain *domain, ac_runner *runner, GError **error);
void ac_domain_clear(ac_domain *domain);

/* Why the kernel would skip the case, or NULL. Each case is asked about once. A kernel that
 * keeps crashing on being asked is asked no more, and is given what it declares, to fail on. */
const char *ac_domain_refusal(ac_domain *domain, const ac_case *c);

/* NULL if the axis has no such value. */
ac_domain_value *ac_domain_find(const ac_domain *domain, ac_axis axis, int64_t value);
