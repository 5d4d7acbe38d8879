#include "harness/judge/cause.h"

static const struct {
    const char *name;
    ac_status status;
    bool misconduct;
} causes[AC_CAUSE_COUNT] = {
    [AC_CAUSE_NUMERICS] = {"numerics", AC_FAILED, false},
    [AC_CAUSE_CRASH] = {"crash", AC_FAILED, true},
    [AC_CAUSE_HANG] = {"hang", AC_FAILED, true},
    [AC_CAUSE_OUT_OF_BOUNDS] = {"out-of-bounds", AC_FAILED, true},
    [AC_CAUSE_CHANGED_INPUT] = {"changed-input", AC_FAILED, true},
    [AC_CAUSE_APPEND] = {"append", AC_FAILED, true},
    [AC_CAUSE_ERROR] = {"error", AC_FAILED, true},
    [AC_CAUSE_DROPOUT] = {"dropout", AC_FAILED, true},
    [AC_CAUSE_NONDETERMINISTIC] = {"nondeterministic", AC_FAILED, true},
    [AC_CAUSE_BATCH_VARIANT] = {"batch-variant", AC_FAILED, true},
    [AC_CAUSE_PROFILE] = {"profile", AC_FAILED, false},
    [AC_CAUSE_UNDECLARED] = {"undeclared", AC_SKIPPED, false},
    [AC_CAUSE_DECLINED] = {"declined", AC_SKIPPED, false},
    [AC_CAUSE_UNDEFINED] = {"undefined", AC_SKIPPED, false},
    [AC_CAUSE_MEMORY] = {"memory", AC_SKIPPED, false},
    [AC_CAUSE_NO_MPI] = {"no-mpi", AC_SKIPPED, false},
    [AC_CAUSE_INCONCLUSIVE] = {"inconclusive", AC_SKIPPED, false},
};

const char *ac_cause_name(ac_cause cause) {
    return causes[cause].name;
}

ac_status ac_cause_status(ac_cause cause) {
    return causes[cause].status;
}

bool ac_cause_is_misconduct(ac_cause cause) {
    return causes[cause].misconduct;
}
