/* Finds which values of one size fail: those from a threshold, those up to a limit, or those that
 * leave some remainder. */
#pragma once

#include "harness/explain/neighbours.h"

typedef struct {
    void (*set)(ac_case *c, int64_t value);
    int64_t value;       /* that of the failing case */
    int64_t least, most; /* nothing outside these is tried */
    int64_t period;      /* the largest power of two whose remainders are told apart */
    int64_t span;        /* how far above `value` to look; no less than the period */
    int64_t modulus;     /* one more to consider, such as the number of ranks; or 0 */
} ac_size_axis;

typedef enum {
    AC_RULE_ANY,
    AC_RULE_NOT_MULTIPLE,
    AC_RULE_REMAINDER,
    AC_RULE_NOT_POWER_OF_TWO,
    AC_RULE_AT_MOST,
    AC_RULE_UNKNOWN, /* some larger value passes, but by none of these rules, or by several */
} ac_rule_kind;

typedef struct {
    ac_rule_kind kind;
    int64_t n, remainder; /* `n` is the modulus or the limit */
} ac_size_rule;

typedef struct {
    /* Which values fail, of those from the failing case's upwards; and one that passes, or 0. */
    ac_size_rule rule;
    int64_t above;
    /* Of the values that the rule lets fail: the least that failed; and the greatest below it that
     * passed, or 0. */
    int64_t from, below;
    bool exact;              /* there is no such value between those two */
    bool gradual;            /* the error at `from` is only just over the limit */
    int64_t lowest, highest; /* of those that failed */
} ac_boundary;

ac_boundary ac_boundary_find(ac_neighbours *n, const ac_size_axis *axis);

/* The failing case with another value. */
ac_case ac_size_axis_case(const ac_neighbours *n, const ac_size_axis *axis, int64_t value);
