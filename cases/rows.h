/* Which queries a sampled case judges. They are the same in every head and sequence, and depend
 * only on the lengths and the seed. Like a fill's bits, they never change once released. */
#pragma once

#include "cases/case.h"

/* c->rows positions, rising, in a new array. */
int64_t *ac_rows_of(const ac_case *c);

/* The same for any axis: `count` of the indices below `length`. */
int64_t *ac_rows_choose(int64_t length, int64_t count, const ac_lengths *ends, uint32_t seed);

bool ac_rows_hold(const int64_t *rows, int64_t count, int64_t position);

/* The fewest that are judged when the user asks for a sample, and the case names none. */
enum { AC_SAMPLED_ROWS = 256 };
