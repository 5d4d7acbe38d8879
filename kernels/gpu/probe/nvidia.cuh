/* Multiplies tiles with NVIDIA's matrix instructions. Each of four warps has 16 rows of a tile.
 *
 * Counted in 32-bit words, all the instructions have the same fragments, and a depth of 8. With
 * (group, member) = (lane / 4, lane % 4), a lane holds words `member` and `member + 4` of rows
 * `group` and `group + 8` of A and of column `group` of B, and columns 2 * member and the next of
 * those rows of C. wgmma reads B from shared memory instead. */
#pragma once

#include "probe.h"

#ifndef AC_EMULATOR
#include "ptx.cuh"
#endif

namespace {

constexpr int THREADS = PROBE_ROWS / 16 * 32, DEPTH_WORDS = 8;

/* Without swizzling, wgmma reads core matrices, each of 8 columns of 16 bytes. */
constexpr int CORE_BYTES = 128, CORE_WORDS = CORE_BYTES / 4;

__host__ __device__ constexpr bool by_warpgroup(probe_operands operands) {
    return operands == PROBE_E4M3 || operands == PROBE_E5M2;
}

__device__ inline void share_b(const probe_tile &tile) {
    static_assert(THREADS == PROBE_COLUMNS * DEPTH_WORDS, "each thread copies one word");
    const int j = (int)threadIdx.x / DEPTH_WORDS, word = (int)threadIdx.x % DEPTH_WORDS;
    shared_words()[(j / 8 * 2 + word / 4) * CORE_WORDS + j % 8 * 4 + word % 4] = tile.b[j][word];
    fence_async_proxy();
    __syncthreads();
}

/* In units of 16 bytes: where the 8 columns start, the step to the next core matrix along k, and
 * the step to the next 8 columns. */
__device__ inline uint64_t describe_b(int first_column) {
    const uint64_t start = shared_address() + first_column / 8 * 2 * CORE_BYTES;
    const uint64_t leading = CORE_BYTES, stride = 2 * CORE_BYTES;
    return (start & 0x3FFFF) / 16 | leading / 16 << 16 | stride / 16 << 32;
}

struct work {
    probe_tile *tiles;
    int words; /* in a row of A */
};

template <probe_operands OPERANDS> __global__ void multiply(work w) {
    probe_tile &tile = w.tiles[blockIdx.x];
    const int thread = (int)threadIdx.x, group = thread % 32 / 4, member = thread % 4;
    const int row = thread / 32 * 16 + group;
    if constexpr (by_warpgroup(OPERANDS))
        share_b(tile);
    bool ran = false;
    for (int first = 0; first < PROBE_COLUMNS; first += 8) {
        float *upper = &tile.c[row][first + 2 * member],
              *lower = &tile.c[row + 8][first + 2 * member];
        float c[4] = {upper[0], upper[1], lower[0], lower[1]};
        for (int step = 0; step < w.words; step += DEPTH_WORDS) {
            const int at = step + member;
            const uint32_t a[4] = {tile.a[row][at], tile.a[row + 8][at], tile.a[row][at + 4],
                                   tile.a[row + 8][at + 4]};
            if constexpr (by_warpgroup(OPERANDS)) {
                ran = wgmma<OPERANDS>(c, a, describe_b(first));
            } else {
                const uint32_t b[2] = {tile.b[first + group][at], tile.b[first + group][at + 4]};
                ran = mma_sync<OPERANDS>(c, a, b);
            }
        }
        upper[0] = c[0];
        upper[1] = c[1];
        lower[0] = c[2];
        lower[1] = c[3];
    }
    if (!thread)
        tile.ran = ran;
}

template <probe_operands OPERANDS> void launch(probe_tile *tiles, int count) {
    const work w = {tiles, PROBE_DEPTH * probe_formats[OPERANDS].bytes / 4};
    ac_device_launch(multiply<OPERANDS>, (unsigned)count, THREADS, THREADS * sizeof(uint32_t), w);
}

/* mma.sync takes fp8 too, but by another path than the one that the models describe. wgmma is last,
 * since a device that faults runs nothing more. */
const probe_instruction instructions[] = {
    {PROBE_TF32, "mma.sync m16n8k8", "sm_80 or later", launch<PROBE_TF32>},
    {PROBE_FP16, "mma.sync m16n8k16", "sm_80 or later", launch<PROBE_FP16>},
    {PROBE_BF16, "mma.sync m16n8k16", "sm_80 or later", launch<PROBE_BF16>},
    {PROBE_E4M3, "wgmma m64n8k32", "sm_90a", launch<PROBE_E4M3>},
    {PROBE_E5M2, "wgmma m64n8k32", "sm_90a", launch<PROBE_E5M2>},
};

} // namespace
