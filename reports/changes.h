/* What changed in one case between two runs. `diff` and `--baseline` share it. */
#pragma once

#include "reports/record.h"

/* The regressions come first. */
typedef enum {
    AC_NEW_FAILURE,
    AC_WORSE_FAILURE,
    AC_NEW_SKIP,
    AC_MISSING,
    AC_NOT_JUDGED,
    AC_ERROR_GREW,
    AC_FIXED,
    AC_NEW_CASE,
    AC_OTHER_INPUTS,
    AC_OTHER_BACKEND,
    AC_OTHER_CLASS,
    AC_OTHER_BITS,
    AC_OTHER_TIME,
    AC_CHANGE_COUNT,
    AC_REGRESSION_COUNT = AC_FIXED
} ac_change;

const char *ac_change_name(ac_change change);

/* A phrase for that kind of change, which may be empty, and which the caller frees; NULL if there
 * is no such change. Either record may be NULL, for a case that one run lacks. */
char *ac_change_of(ac_change change, const json_t *before, const json_t *after);

/* A new object that has each record under its id, or the path of its file. */
json_t *ac_changes_index(const json_t *results);

/* The record in an index that is of the same case or file, or NULL. */
json_t *ac_changes_find(const json_t *index, const json_t *one);

/* One case in two runs. One of the records may be NULL. */
typedef struct {
    const json_t *before, *after;
} ac_record_pair;

static inline const json_t *ac_pair_either(const ac_record_pair *p) {
    return p->after ? p->after : p->before;
}

/* A new array of ac_record_pair, with every record of the two results. `common` counts the pairs
 * that have both, unless both were skipped. */
GArray *ac_changes_pair_up(const json_t *a, const json_t *b, size_t *common);
