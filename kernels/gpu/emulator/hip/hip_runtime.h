/* Stands in for HIP's header, as a device with waves of 64 and 64 KB of shared memory. */
#pragma once

constexpr int warpSize = 64;
#define EMULATED(name) hip##name
#include "../runtime.h"

typedef emulator::properties hipDeviceProp_t;

struct hipFuncAttributes {};

inline hipError_t hipFuncGetAttributes(hipFuncAttributes *, const void *) {
    return hipSuccess;
}

template <typename Arguments>
void hipLaunchKernelGGL(void (*kernel)(Arguments), dim3 grid, dim3 block, size_t shared,
                        hipStream_t, Arguments arguments) {
    emulator::queue([=] {
        return emulator::launch([&] { kernel(arguments); }, grid, shared > 64 << 10 ? 0 : block,
                                shared, warpSize);
    });
}

#define __shfl_xor(x, mask) emulator::shuffle_xor(x, mask, __LINE__)
