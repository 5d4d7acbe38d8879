/* Multiplies tiles with AMD's 16 x 16 matrix instructions. Each of four waves has 16 rows of a
 * tile.
 *
 * With (quarter, index) = (lane / 16, lane % 16), a lane holds that quarter of the instruction's
 * depth, of row `index` of A and of column `index` of B. Of C it holds four rows from 4 * quarter,
 * in column `index`. */
#pragma once

#include "probe.h"

#ifndef AC_EMULATOR
#include "mfma.cuh"
#endif

namespace {

constexpr int THREADS = PROBE_ROWS / 16 * 64;

struct work {
    probe_tile *tiles;
    int words; /* in a row of A */
};

template <probe_operands OPERANDS> __global__ void multiply(work w) {
    constexpr int LANE_WORDS = OPERANDS == PROBE_FP32 || OPERANDS == PROBE_BF16_PAIRS ? 1 : 2;
    probe_tile &tile = w.tiles[blockIdx.x];
    const int thread = (int)threadIdx.x, quarter = thread % 64 / 16, index = thread % 16;
    const int first = thread / 64 * 16;
    float c[4];
    for (int n = 0; n < 4; n++)
        c[n] = tile.c[first + 4 * quarter + n][index];
    bool ran = false;
    for (int step = 0; step < w.words; step += 4 * LANE_WORDS) {
        uint32_t a[2] = {}, b[2] = {};
        for (int n = 0; n < LANE_WORDS; n++) {
            a[n] = tile.a[first + index][step + quarter * LANE_WORDS + n];
            b[n] = tile.b[index][step + quarter * LANE_WORDS + n];
        }
        ran = mfma<OPERANDS>(c, a, b);
    }
    for (int n = 0; n < 4; n++)
        tile.c[first + 4 * quarter + n][index] = c[n];
    if (!thread)
        tile.ran = ran;
}

template <probe_operands OPERANDS> void launch(probe_tile *tiles, int count) {
    const work w = {tiles, PROBE_DEPTH * probe_formats[OPERANDS].bytes / 4};
    ac_device_launch(multiply<OPERANDS>, (unsigned)count, THREADS, 0, w);
}

const probe_instruction instructions[] = {
    {PROBE_FP32, "mfma 16x16x4", "gfx90a, gfx94x or gfx950", launch<PROBE_FP32>},
    {PROBE_TF32, "mfma 16x16x8", "gfx94x", launch<PROBE_TF32>},
    {PROBE_FP16, "mfma 16x16x16", "gfx90a, gfx94x or gfx950", launch<PROBE_FP16>},
    {PROBE_BF16, "mfma 16x16x16", "gfx90a, gfx94x or gfx950", launch<PROBE_BF16>},
    {PROBE_BF16_PAIRS, "mfma 16x16x8", "gfx90a", launch<PROBE_BF16_PAIRS>},
    {PROBE_E4M3FNUZ, "mfma 16x16x32", "gfx94x", launch<PROBE_E4M3FNUZ>},
    {PROBE_E5M2FNUZ, "mfma 16x16x32", "gfx94x", launch<PROBE_E5M2FNUZ>},
};

} // namespace
