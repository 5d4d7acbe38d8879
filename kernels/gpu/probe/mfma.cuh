/* AMD's matrix instructions themselves. */
#pragma once

#include "probe.h"

#if defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__)
#define GFX94X 1
#endif

template <typename Element, int COUNT>
using registers = Element __attribute__((ext_vector_type(COUNT)));

#define MFMA(name, ...)                                               \
    {                                                                 \
        __VA_ARGS__ x, y;                                             \
        __builtin_memcpy(&x, a, sizeof x);                            \
        __builtin_memcpy(&y, b, sizeof y);                            \
        registers<float, 4> sums = {c[0], c[1], c[2], c[3]};          \
        sums = __builtin_amdgcn_mfma_f32_##name(x, y, sums, 0, 0, 0); \
        for (int n = 0; n < 4; n++)                                   \
            c[n] = sums[n];                                           \
        return true;                                                  \
    }

/* Returns false if the target lacks the instruction. gfx950's fp8 has other formats. */
template <probe_operands OPERANDS>
__device__ bool mfma(float (&c)[4], const uint32_t (&a)[2], const uint32_t (&b)[2]) {
#if defined(__gfx90a__) || defined(GFX94X) || defined(__gfx950__)
    if constexpr (OPERANDS == PROBE_FP32)
        MFMA(16x16x4f32, float);
    if constexpr (OPERANDS == PROBE_FP16)
        MFMA(16x16x16f16, registers<_Float16, 4>);
    if constexpr (OPERANDS == PROBE_BF16)
        MFMA(16x16x16bf16_1k, registers<short, 4>);
#endif
#ifdef __gfx90a__
    if constexpr (OPERANDS == PROBE_BF16_PAIRS)
        MFMA(16x16x8bf16, registers<short, 2>);
#endif
#ifdef GFX94X
    if constexpr (OPERANDS == PROBE_TF32)
        MFMA(16x16x8_xf32, registers<float, 2>);
    if constexpr (OPERANDS == PROBE_E4M3FNUZ)
        MFMA(16x16x32_fp8_fp8, int64_t);
    if constexpr (OPERANDS == PROBE_E5M2FNUZ)
        MFMA(16x16x32_bf8_bf8, int64_t);
#endif
    return false;
}
