/* Why a verdict is not a pass. A record has the name, and code that must tell causes apart has
 * this. A policy can later overrule a record with a cause of its own, such as `drift`. */
#pragma once

#include <stdbool.h>

typedef enum { AC_PASSED, AC_FAILED, AC_SKIPPED } ac_status;

typedef enum {
    AC_CAUSE_NONE,
    AC_CAUSE_NUMERICS,
    AC_CAUSE_CRASH,
    AC_CAUSE_HANG,
    AC_CAUSE_OUT_OF_BOUNDS,
    AC_CAUSE_CHANGED_INPUT,
    AC_CAUSE_APPEND,
    AC_CAUSE_ERROR,
    AC_CAUSE_DROPOUT,
    AC_CAUSE_NONDETERMINISTIC,
    AC_CAUSE_BATCH_VARIANT,
    AC_CAUSE_PROFILE,
    AC_CAUSE_UNDECLARED,
    AC_CAUSE_DECLINED,
    AC_CAUSE_UNDEFINED,
    AC_CAUSE_MEMORY,
    AC_CAUSE_NO_MPI,
    AC_CAUSE_INCONCLUSIVE,
    AC_CAUSE_COUNT
} ac_cause;

/* NULL for none. */
const char *ac_cause_name(ac_cause cause);

ac_status ac_cause_status(ac_cause cause);

/* Whether it is something that a kernel did wrong, other than its numbers. */
bool ac_cause_is_misconduct(ac_cause cause);
