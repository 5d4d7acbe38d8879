/* Stands in for CUDA's header, as an sm_80 device. */
#pragma once

constexpr int warpSize = 32;
#define EMULATED(name) cuda##name
#include "runtime.h"

typedef emulator::properties cudaDeviceProp;

struct cudaFuncAttributes {
    int ptxVersion;
};

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };

namespace emulator {
/* The kernel that last asked for more shared memory than 48 KB. */
inline void (*opted_in)();
} // namespace emulator

template <typename Arguments>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Arguments), cudaFuncAttribute, int) {
    emulator::opted_in = reinterpret_cast<void (*)()>(kernel);
    return cudaSuccess;
}

template <typename Arguments>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, void (*)(Arguments)) {
    attributes->ptxVersion = 80;
    return cudaSuccess;
}

template <typename Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments), dim3 grid, dim3 block, void **pointers,
                             size_t shared, cudaStream_t) {
    const Arguments arguments = *static_cast<Arguments *>(*pointers);
    const size_t limit = emulator::opted_in == reinterpret_cast<void (*)()>(kernel) ? 99 : 48;
    return emulator::queue([=] {
        return emulator::launch([&] { kernel(arguments); }, grid, shared > limit << 10 ? 0 : block,
                                shared, warpSize);
    });
}

#define __shfl_xor_sync(lanes, x, mask)                                                  \
    ([] { static_assert((unsigned)(lanes) == ~0U, "only whole warps are emulated"); }(), \
     emulator::shuffle_xor(x, mask, __LINE__))
