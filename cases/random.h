/* Random numbers as a pure function of a key and a position (Philox4x32-10). Only integer and
 * correctly rounded arithmetic follows, so they are the same bits on every machine. */
#pragma once

#include <stdint.h>

typedef struct {
    uint32_t seed, stream;
} ac_random;

/* In [0, 1). */
double ac_random_uniform(ac_random key, int64_t b, int64_t h, int64_t s, int64_t e);

/* Mean 0 and variance 1: the sum of eight uniform numbers, which reaches 4.9. */
double ac_random_normal(ac_random key, int64_t b, int64_t h, int64_t s, int64_t e);

/* The same, for each e below `count`. */
void ac_random_uniforms(ac_random key, int64_t b, int64_t h, int64_t s, int count, double *x);
void ac_random_normals(ac_random key, int64_t b, int64_t h, int64_t s, int count, double *x);
