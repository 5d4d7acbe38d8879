/* Whether two runs test the same thing, so that their records may be put in one report. */
#pragma once

#include "reports/record.h"

/* Each gives a new string for a run's `selection`: a digest of its ac_suite_entry array, or of the
 * names, sizes and times of its files. */
json_t *ac_identity_of_cases(const GArray *cases);
json_t *ac_identity_of_files(char **paths);

/* For a run's `loaded`: a new object that gives a digest for each path in the lines. */
json_t *ac_identity_of_code(const char *lines);

/* A digest of any JSON, as a new string. It takes over the value. */
json_t *ac_identity_of_json(json_t *value);

/* Parts may run on different hosts and devices, but a run that is resumed must be as it was. */
typedef enum { AC_SAME_SUITE, AC_SAME_RUN, AC_SAME_QUALIFICATION } ac_sameness;

/* The first way in which two runs' records differ, as words to follow "another"; or NULL. */
const char *ac_identity_difference(const json_t *first, const json_t *other, ac_sameness sameness);

/* A file of code that has changed between two runs, or that has taken the place of another; or
 * NULL. That one run merely loaded more says nothing, since a compiler's cache may have been cold.
 */
const char *ac_identity_changed_code(const json_t *first, const json_t *other,
                                     ac_sameness sameness);
