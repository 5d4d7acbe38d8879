/* What the device kernels share: the problem as they are passed it, loads and stores, and scores.
 */
#pragma once

#include <attncheck/device.h>

#if defined(AC_HIP) && !defined(AC_EMULATOR)
#include <hip/hip_fp16.h>
#elif !defined(AC_EMULATOR)
#include <cuda_fp16.h>
#endif

namespace {

constexpr int THREADS = 128, MAX_DIM = 256;

/* A tensor that the problem lacks has no data. */
struct problem {
    ac_tensor q, k, v, o, lse, dout, dq, dk, dv, bias;
    const int32_t *q_lengths, *kv_lengths, *diagonals, *q_starts, *kv_starts;
    int hq, hkv, sq, skv, d, dvalue;
    /* Query i keeps key j if j - (i + diagonal) is from `lowest` to `highest`. */
    int64_t diagonal, lowest, highest;
    float scale, softcap;
    float *delta;  /* [b, hq, sq] */
    float *dq_sum; /* [b, hq, sq, d], if dQ is summed with atomics */
};

/* Where one sequence's queries or keys are. */
struct tokens {
    int entry, first, count;
};

struct sequence {
    int b;
    tokens queries, keys;
    int64_t lowest, highest; /* of j - i */
};

struct span {
    int begin, end;
};

/* Blocks are numbered by sequence, head and tile along one axis, since the others are short. */
struct block_place {
    int b, h, first;
};

__host__ __device__ inline int tiles_of(int count, int size) {
    return (count + size - 1) / size;
}

__device__ inline block_place place_block(int heads, int length, int tile) {
    const int tiles = tiles_of(length, tile), n = (int)blockIdx.x;
    return {n / tiles / heads, n / tiles % heads, n % tiles * tile};
}

__device__ inline tokens find_tokens(int b, const int32_t *starts, const int32_t *lengths,
                                     int most) {
    return {starts ? 0 : b, starts ? starts[b] : 0, lengths ? lengths[b] : most};
}

__device__ inline sequence find_sequence(const problem &p, int b) {
    const int64_t diagonal = p.diagonals ? p.diagonals[b] : p.diagonal;
    return {b, find_tokens(b, p.q_starts, p.q_lengths, p.sq),
            find_tokens(b, p.kv_starts, p.kv_lengths, p.skv), p.lowest + diagonal,
            p.highest + diagonal};
}

__device__ inline int clamp(int64_t x, int most) {
    return x < 0 ? 0 : x > most ? most : (int)x;
}

/* The keys that any of some queries may keep, and the reverse. Tiles outside are skipped. */
__device__ inline span keys_of(const sequence &s, int first, int count) {
    return {clamp(first + s.lowest, s.keys.count), clamp(first + count + s.highest, s.keys.count)};
}

__device__ inline span queries_of(const sequence &s, int first, int count) {
    return {clamp(first - s.highest, s.queries.count),
            clamp(first + count - s.lowest, s.queries.count)};
}

__device__ inline int64_t offset(const ac_tensor &t, const tokens &of, int h, int row, int e) {
    return of.entry * t.strides[0] + h * t.strides[1] + (of.first + row) * t.strides[2] + e;
}

__device__ inline float load(const ac_tensor &t, int64_t at) {
    if (t.dtype == AC_FP32)
        return static_cast<const float *>(t.data)[at];
    const uint16_t bits = static_cast<const uint16_t *>(t.data)[at];
    return t.dtype == AC_FP16 ? __half2float(__ushort_as_half(bits))
                              : __uint_as_float((uint32_t)bits << 16);
}

/* HIP 5 has no bf16 header. */
__device__ inline uint16_t narrow(ac_dtype dtype, float x) {
    if (dtype == AC_FP16)
        return __half_as_ushort(__float2half_rn(x));
    const uint32_t bits = __float_as_uint(x);
    return x != x ? 0x7FC0 : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

__device__ inline void store(const ac_tensor &t, int64_t at, float x) {
    if (t.dtype == AC_FP32)
        static_cast<float *>(t.data)[at] = x;
    else
        static_cast<uint16_t *>(t.data)[at] = narrow(t.dtype, x);
}

struct score {
    float value; /* -inf if it is masked */
    float slope; /* of the softcap */
};

__device__ inline score score_of(const problem &p, const sequence &s, int h, int i, int j,
                                 float dot) {
    if (i >= s.queries.count || j >= s.keys.count || j - i < s.lowest || j - i > s.highest)
        return {-INFINITY, 0};
    score result = {dot * p.scale, 1};
    if (p.softcap > 0) {
        const float t = tanhf(result.value / p.softcap);
        result = {t * p.softcap, 1 - t * t};
    }
    if (p.bias.data) {
        const int64_t *strides = p.bias.strides;
        result.value +=
            load(p.bias, s.b * strides[0] + h * strides[1] + i * strides[2] + j * strides[3]);
    }
    return result;
}

/* exp(x - top), where both are -inf until a row has kept a key. */
__device__ inline float weight_of(float x, float top) {
    return x == -INFINITY ? 0 : expf(x - top);
}

__device__ inline float from_lane(float x, int mask) {
#ifdef AC_HIP
    return __shfl_xor(x, mask);
#else
    return __shfl_xor_sync(0xFFFFFFFF, x, mask);
#endif
}

/* Over each group of LANES neighbours, which fits in a warp of 32 and in a wave of 64. */
template <int LANES> __device__ float max_over(float x) {
    for (int mask = LANES / 2; mask; mask /= 2)
        x = fmaxf(x, from_lane(x, mask));
    return x;
}

template <int LANES> __device__ float sum_over(float x) {
    for (int mask = LANES / 2; mask; mask /= 2)
        x += from_lane(x, mask);
    return x;
}

} // namespace

__device__ inline void *shared_memory() {
#ifdef AC_EMULATOR
    return emulator::shared_memory();
#else
    extern __shared__ float dynamic[];
    return dynamic;
#endif
}
