/* A function marked SIMD_CLONES is compiled for each vector width, and the loader picks one. What
 * it calls must be SIMD_INLINE to be compiled with it. Every width gives the same bits. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define SIMD_CLONES __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define SIMD_CLONES
#endif

#define SIMD_INLINE static inline __attribute__((always_inline))
