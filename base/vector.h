/* Arrays and loops for the processor's vector units. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The function is compiled for each vector width, and the loader picks one. Its loops are marked
 * `omp simd`, which lets a sum be taken in any order. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#ifdef AC_WITHOUT_AVX512 /* for the benchmark */
#define AC_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define AC_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#endif
/* glibc's vector exp, which it declares only under -ffast-math. It is within 4 ulp. */
double exp(double) __attribute__((simd("notinbranch")));
#else
#define AC_VECTORISED
#endif

/* exp(x) where that is a normal number, and otherwise 1e-304. The vector exp is slow out there. */
static inline double ac_exp_floored(double x) {
    return exp(x > -700 ? x : -700);
}

/* Memory for `count` elements, aligned for vectors. g_free releases it. */
void *ac_array_new(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
/* The same, but NULL if there is none. */
void *ac_array_try_new(size_t count, size_t size) __attribute__((malloc));

#define ac_doubles(count) ((double *)ac_array_new((size_t)(count), sizeof(double)))
#define ac_floats(count) ((float *)ac_array_new((size_t)(count), sizeof(float)))

double *ac_zeros(size_t count);

/* Whether no element is NaN, or over `most` in magnitude. */
bool ac_all_within(const float *x, int64_t count, float most);

/* For sorting doubles, smallest first. */
int ac_compare_doubles(const void *left, const void *right);
