/* NVIDIA's instructions themselves. A matrix instruction returns false if the target lacks it. */
#pragma once

#include "probe.h"

#define FRAGMENT_C "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define FRAGMENT_A "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

#define MMA_SYNC(shape, type)                                                      \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "   \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : FRAGMENT_C                                                      \
                 : FRAGMENT_A, "r"(b[0]), "r"(b[1]))

/* One statement, so that the compiler cannot touch the registers while they are in use. The three
 * ones keep C, and the signs of A and B. */
#define WGMMA(type)                                                         \
    asm volatile("wgmma.fence.sync.aligned;\n"                              \
                 "wgmma.mma_async.sync.aligned.m64n8k32.f32." type "." type \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1;\n"      \
                 "wgmma.commit_group.sync.aligned;\n"                       \
                 "wgmma.wait_group.sync.aligned 0;"                         \
                 : FRAGMENT_C                                               \
                 : FRAGMENT_A, "l"(b)                                       \
                 : "memory")

template <probe_operands OPERANDS>
__device__ bool mma_sync(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
    if constexpr (OPERANDS == PROBE_TF32)
        MMA_SYNC("m16n8k8", "tf32");
    else if constexpr (OPERANDS == PROBE_FP16)
        MMA_SYNC("m16n8k16", "f16");
    else
        MMA_SYNC("m16n8k16", "bf16");
    return true;
#else
    return false;
#endif
}

template <probe_operands OPERANDS>
__device__ bool wgmma(float (&c)[4], const uint32_t (&a)[4], uint64_t b) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if constexpr (OPERANDS == PROBE_E4M3)
        WGMMA("e4m3");
    else
        WGMMA("e5m2");
    return true;
#else
    return false;
#endif
}

/* A barrier alone does not show a thread's stores to wgmma. */
__device__ inline void fence_async_proxy() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
#endif
}

__device__ inline uint32_t *shared_words() {
    extern __shared__ __align__(128) uint32_t words[];
    return words;
}

__device__ inline uint64_t shared_address() {
    return __cvta_generic_to_shared(shared_words());
}
