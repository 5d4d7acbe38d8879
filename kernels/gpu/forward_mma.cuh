/* The forward pass on NVIDIA's tensor cores, for 16-bit inputs from sm_80 on.
 *
 * Each warp has 16 queries. In the fragments of mma.m16n8k16, as the PTX manual lays them out, lane
 * (group, member) = (lane / 4, lane % 4) holds rows `group` and `group + 8` of A and C, and column
 * `group` of B. Along the other axis it holds the pair at 2 * member, in each stretch of 8. So two
 * C fragments of scores, side by side, are one A fragment of P. */
#pragma once

#include "common.cuh"

namespace {

constexpr int MMA_QUERIES = THREADS / 32 * 16, MMA_KEYS = 32;

__device__ inline void mma(ac_dtype dtype, float (&c)[4], const uint32_t (&a)[4],
                           const uint32_t (&b)[2]) {
#define MMA(type)                                                                  \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#if defined(AC_EMULATOR)
    emulator::mma(dtype, c, a, b);
#elif __CUDA_ARCH__ >= 800
    if (dtype == AC_FP16)
        MMA("f16");
    else
        MMA("bf16");
#endif
#undef MMA
}

__device__ inline uint32_t pair(uint16_t low, uint16_t high) {
    return low | (uint32_t)high << 16;
}

/* 16-bit elements, with zeros up to a whole fragment. */
struct narrow_tile {
    uint16_t *x;
    int rows, width;

    __host__ __device__ int padded() const {
        return tiles_of(width, 16) * 16;
    }

    /* The 8 more keep a fragment's rows in different banks. */
    __host__ __device__ int size() const {
        return rows * (padded() + 8);
    }

    __device__ uint16_t &at(int r, int e) const {
        return x[r * (padded() + 8) + e];
    }

    __device__ uint32_t along(int r, int e) const {
        return pair(at(r, e), at(r, e + 1));
    }

    __device__ uint32_t down(int r, int e) const {
        return pair(at(r, e), at(r + 1, e));
    }

    __device__ void fetch(const ac_tensor &from, const tokens &of, int h, int first) const {
        const uint16_t *data = static_cast<const uint16_t *>(from.data);
        for (int n = (int)threadIdx.x; n < rows * padded(); n += THREADS) {
            const int r = n / padded(), e = n % padded();
            at(r, e) =
                first + r < of.count && e < width ? data[offset(from, of, h, first + r, e)] : 0;
        }
    }
};

inline size_t forward_mma_bytes(const problem &p) {
    const narrow_tile qk = {nullptr, MMA_QUERIES + MMA_KEYS, p.d},
                      v = {nullptr, MMA_KEYS, p.dvalue};
    return (size_t)(qk.size() + v.size()) * sizeof(uint16_t);
}

typedef float score_fragments[MMA_KEYS / 8][4];

__device__ inline void multiply_scores(ac_dtype dtype, const narrow_tile &q, const narrow_tile &k,
                                       int row, score_fragments &x) {
    const int group = (int)threadIdx.x % 32 / 4;
    for (int first = 0; first < q.padded(); first += 16) {
        const int e = first + (int)threadIdx.x % 4 * 2;
        const uint32_t a[4] = {q.along(row, e), q.along(row + 8, e), q.along(row, e + 8),
                               q.along(row + 8, e + 8)};
#pragma unroll
        for (int n = 0; n < MMA_KEYS / 8; n++)
            mma(dtype, x[n], a, {k.along(n * 8 + group, e), k.along(n * 8 + group, e + 8)});
    }
}

template <int WIDTH>
__device__ void multiply_values(ac_dtype dtype, const score_fragments &weights,
                                const narrow_tile &v, float (&o)[WIDTH / 8][4]) {
    const int group = (int)threadIdx.x % 32 / 4;
#pragma unroll
    for (int first = 0; first < MMA_KEYS; first += 16) {
        uint32_t a[4];
#pragma unroll
        for (int n = 0; n < 4; n++) {
            const float *two = weights[first / 8 + n / 2] + n % 2 * 2;
            a[n] = pair(narrow(dtype, two[0]), narrow(dtype, two[1]));
        }
        const int key = first + (int)threadIdx.x % 4 * 2;
#pragma unroll
        for (int n = 0; n < WIDTH / 8; n++)
            if (n * 8 < v.width)
                mma(dtype, o[n], a, {v.down(key, n * 8 + group), v.down(key + 8, n * 8 + group)});
    }
}

/* Turns one of a lane's two rows from scores into weights. Returns what its sums are scaled by. */
__device__ inline float exponentiate(score_fragments &x, int half, float &top, float &total) {
    float new_top = top;
#pragma unroll
    for (int n = 0; n < MMA_KEYS / 4; n++)
        new_top = fmaxf(new_top, x[n / 2][half * 2 + n % 2]);
    new_top = max_over<4>(new_top);
    const float rescale = weight_of(top, new_top);
    top = new_top;
    total *= rescale;
#pragma unroll
    for (int n = 0; n < MMA_KEYS / 4; n++) {
        float &each = x[n / 2][half * 2 + n % 2];
        each = weight_of(each, top);
        total += each;
    }
    return rescale;
}

/* WIDTH is at least dv. It is fixed so that O stays in registers. */
template <int WIDTH> __global__ void __launch_bounds__(THREADS) forward_mma(problem p) {
    const block_place at = place_block(p.hq, p.sq, MMA_QUERIES);
    const sequence s = find_sequence(p, at.b);
    if (at.first >= s.queries.count)
        return;
    const int row = (int)threadIdx.x / 32 * 16 + (int)threadIdx.x % 32 / 4,
              column = (int)threadIdx.x % 4 * 2, kv_head = at.h / (p.hq / p.hkv);
    const narrow_tile q = {static_cast<uint16_t *>(shared_memory()), MMA_QUERIES, p.d},
                      k = {q.x + q.size(), MMA_KEYS, p.d}, v = {k.x + k.size(), MMA_KEYS, p.dvalue};
    q.fetch(p.q, s.queries, at.h, at.first);

    float o[WIDTH / 8][4] = {}, top[2] = {-INFINITY, -INFINITY}, total[2] = {};
    const span keys = keys_of(s, at.first, MMA_QUERIES);
    for (int j = keys.begin; j < keys.end; j += MMA_KEYS) {
        k.fetch(p.k, s.keys, kv_head, j);
        v.fetch(p.v, s.keys, kv_head, j);
        __syncthreads();
        score_fragments x = {};
        multiply_scores(p.q.dtype, q, k, row, x);
#pragma unroll
        for (int n = 0; n < MMA_KEYS / 2; n++)
            x[n / 4][n % 4] = score_of(p, s, at.h, at.first + row + n % 4 / 2 * 8,
                                       j + n / 4 * 8 + column + n % 2, x[n / 4][n % 4])
                                  .value;
        const float rescale[2] = {exponentiate(x, 0, top[0], total[0]),
                                  exponentiate(x, 1, top[1], total[1])};
#pragma unroll
        for (int n = 0; n < WIDTH / 2; n++)
            o[n / 4][n % 4] *= rescale[n % 4 / 2];
        multiply_values<WIDTH>(p.q.dtype, x, v, o);
        __syncthreads();
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int i = at.first + row + half * 8;
        const float sum = sum_over<4>(total[half]), factor = sum > 0 ? 1 / sum : 0;
#pragma unroll
        for (int n = 0; n < WIDTH / 4; n++) {
            const int e = n / 2 * 8 + column + n % 2;
            if (i < s.queries.count && e < p.dvalue)
                store(p.o, offset(p.o, s.queries, at.h, i, e), o[n / 2][half * 2 + n % 2] * factor);
        }
        if (column == 0 && i < s.queries.count)
            store(p.lse, offset(p.lse, s.queries, at.h, i, 0), top[half] + logf(sum));
    }
}

} // namespace
