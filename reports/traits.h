/* What cases have in common, by their ids: their features, and what sets the failures apart. */
#pragma once

#include "reports/record.h"

/* A new object with a member for each feature, in which each dtype has its passed, failed and
 * skipped counts. A case counts under each of its features. */
json_t *ac_traits_grid(const json_t *records);

/* The dtypes that a grid has, in their usual order. */
GStrv ac_traits_dtypes(json_t *grid);

/* The features of one record's case, as a new list. */
json_t *ac_traits_features(const json_t *record);

/* A new list of sentences, such as "all 31 have skv % 64 = 1, as 2 of the 70 passes do". */
json_t *ac_traits_shared(const json_t *records);
