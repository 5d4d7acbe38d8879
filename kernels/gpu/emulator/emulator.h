/* Runs CUDA or HIP source on the CPU: each block in turn, with a fiber for each of its threads.
 *
 * It stands in for the runtime's header, and has only what our own kernels use. A thread runs until
 * it must wait, and a warp until all of it is at a barrier, so a missing barrier changes results.
 */
#pragma once

#include <attncheck/kernel.h>
#include <functional>
#include <math.h>

#define AC_EMULATOR 1

#define __global__
#define __device__
#define __host__
#define __launch_bounds__(threads)

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned across = 1, unsigned down = 1, unsigned deep = 1) : x(across), y(down), z(deep) {
    }
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

enum error { success, bad_value, no_memory, bad_launch, divergence };
enum direction { to_device, to_host };

struct properties {
    char name[64], gcnArchName[16];
    int major, minor, warpSize;
    size_t totalGlobalMem;
};

const char *describe(error what);
/* The last launch's error, which is then forgotten; and any that a kernel has had, which is not. */
error take_error();
error synchronize();

/* Device memory is a mapping of its own, which the host can touch only through these. */
error allocate(void **memory, size_t bytes);
error release(void *memory);
error copy(void *to, const void *from, size_t bytes, direction way);
error fill(void *memory, int byte, size_t bytes);
void expose_memory(bool exposed);

/* With a seed other than 0, warps and lanes take their turns in a random order. */
void shuffle(unsigned seed);
error launch(const std::function<void()> &kernel, dim3 grid, dim3 block, size_t shared_bytes,
             unsigned warp_size);

/* For device code. `line` tells one barrier or exchange from another. */
void *shared_memory();
void barrier(int line);
/* Shows the warp some values, and gives all of its lanes' once each has arrived. */
enum { exchange_width = 12 };
typedef float lane_values[exchange_width];
const lane_values *exchange(const float *values, int count, int line);
unsigned lane();

/* mma.sync.aligned.m16n8k16.row.col.f32, whose sums of 16 products are cut, not rounded. */
void mma(ac_dtype dtype, float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);

template <typename Word> Word shuffle_xor(Word x, int mask, int line) {
    static_assert(sizeof x == sizeof(float), "only 32-bit values are exchanged");
    float bits;
    memcpy(&bits, &x, sizeof x);
    memcpy(&x, exchange(&bits, 1, line)[lane() ^ (unsigned)mask], sizeof x);
    return x;
}

double now();

} // namespace emulator

#define __syncthreads() emulator::barrier(__LINE__)

struct __half {
    uint16_t bits;
};

inline __half __ushort_as_half(uint16_t bits) {
    return {bits};
}

inline uint16_t __half_as_ushort(__half x) {
    return x.bits;
}

inline float __half2float(__half x) {
    return ac_from_fp16(x.bits);
}

inline __half __float2half_rn(float x) {
    return {ac_to_fp16(x)};
}

inline float __uint_as_float(uint32_t bits) {
    return ac_from_bits(bits);
}

inline uint32_t __float_as_uint(float x) {
    return ac_to_bits(x);
}

inline float atomicAdd(float *sum, float x) {
    const float old = *sum;
    *sum += x;
    return old;
}
