/* The tiles of the plain kernels. A block keeps ROWS tokens of one side in shared memory, and takes
 * COLUMNS of the other side at a time. Each thread has one score, and every 16th channel of a row.
 */
#pragma once

#include "common.cuh"

namespace {

constexpr int ROWS = 8, COLUMNS = 16, CHANNELS = MAX_DIM / COLUMNS;
static_assert(ROWS * COLUMNS == THREADS, "a thread for each score");

struct tile {
    float *x;
    int rows, width;

    /* An odd step keeps a column's elements in different banks. */
    __host__ __device__ int step() const {
        return width | 1;
    }

    __host__ __device__ int size() const {
        return rows * step();
    }

    __device__ float *row(int r) const {
        return x + r * step();
    }

    __device__ tile next(int its_rows, int its_width) const {
        return {x + size(), its_rows, its_width};
    }

    /* Rows past the sequence's end become zero: they hold anything. */
    __device__ void fetch(const ac_tensor &from, const tokens &of, int h, int first) const {
        for (int r = (int)threadIdx.x / COLUMNS; r < rows; r += ROWS) {
            const int64_t at = offset(from, of, h, first + r, 0);
            for (int e = (int)threadIdx.x % COLUMNS; e < width; e += COLUMNS)
                row(r)[e] = first + r < of.count ? load(from, at + e) : 0;
        }
    }
};

inline size_t bytes_of(int rows, int width) {
    return (size_t)tile{nullptr, rows, width}.size() * sizeof(float);
}

__device__ inline float dot(const float *a, const float *b, int width) {
    float sum = 0;
    for (int e = 0; e < width; e++)
        sum += a[e] * b[e];
    return sum;
}

/* One thread's channels of one row of a result. */
struct sums {
    float x[CHANNELS] = {};

    /* x = x * factor + weights @ values */
    __device__ void add(float factor, const float *weights, const tile &values) {
#pragma unroll
        for (int n = 0; n < CHANNELS; n++) {
            const int e = n * COLUMNS + (int)threadIdx.x % COLUMNS;
            if (e >= values.width)
                break;
            float sum = 0;
            for (int c = 0; c < COLUMNS; c++)
                sum += weights[c] * values.row(c)[e];
            x[n] = x[n] * factor + sum;
        }
    }

    __device__ void write(const ac_tensor &to, const tokens &of, int h, int row,
                          float factor) const {
#pragma unroll
        for (int n = 0; n < CHANNELS; n++) {
            const int e = n * COLUMNS + (int)threadIdx.x % COLUMNS;
            if (row < of.count && e < to.shape[3])
                store(to, offset(to, of, h, row, e), x[n] * factor);
        }
    }
};

} // namespace
