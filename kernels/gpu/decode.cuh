/* Decoding from a paged cache, which may be in fp8, with all arithmetic in fp32.
 *
 * A decode has too few queries to fill a tile or a device. So a tile's rows are the queries of all
 * the heads that share a KV head, and the keys are split among blocks, whose results are merged. */
#pragma once

#include "forward.cuh"

namespace {

/* A split has a fixed number of keys. Were it fitted to the batch, as is usual, a sequence's bits
 * would depend on its neighbours. The limit on queries bounds the workspace. */
constexpr int SPLIT_KEYS = 256, MAX_DECODE_QUERIES = 16;

struct decoding {
    problem p;
    ac_tensor page_table, k_descale, v_descale;
    int splits;
    float *partials; /* [b, hq, sq, splits, PARTIAL_O + dv] */
};

/* What a split leaves for one query: its greatest score, and its sums of weights and of weighted
 * values. They are not normalised, since an LSE would lose bits where the scores are large. */
enum { PARTIAL_TOP, PARTIAL_TOTAL, PARTIAL_O };

/* The conversion instructions need sm_89 or gfx940, and each knows only two of the four formats. */
__device__ inline float from_fp8(ac_dtype dtype, uint32_t bits) {
    if (dtype == AC_E5M2)
        return __half2float(__ushort_as_half((uint16_t)(bits << 8)));
    const uint32_t magnitude = bits & 0x7F;
    if (dtype == AC_E4M3 ? magnitude == 0x7F : bits == 0x80)
        return NAN;
    const uint32_t width = dtype == AC_E5M2FNUZ ? 2 : 3; /* of the fraction */
    const uint32_t bias = dtype == AC_E4M3 ? 7 : dtype == AC_E4M3FNUZ ? 8 : 16;
    const float least = __uint_as_float((128 - bias - width) << 23);
    const float x = magnitude >> width
                        ? __uint_as_float((magnitude << (23 - width)) + ((127 - bias) << 23))
                        : (float)magnitude * least;
    return bits & 0x80 ? -x : x;
}

__device__ inline float load_cached(const ac_tensor &t, int64_t at) {
    if (t.dtype == AC_FP16 || t.dtype == AC_BF16)
        return load(t, at);
    return from_fp8(t.dtype, static_cast<const uint8_t *>(t.data)[at]);
}

__device__ inline float descale_of(const ac_tensor &t, int b, int kv_head) {
    return t.data ? load(t, b * t.strides[0] + kv_head * t.strides[1]) : 1;
}

/* Keys from `keys.end` on become zero without being read: an unused slot may hold NaN, which a
 * weight of zero would not hide, and the table may have no page for them. */
__device__ inline void gather(const tile &to, const ac_tensor &cache, const int32_t *pages,
                              int kv_head, span keys) {
    const int page_size = (int)cache.shape[2];
    for (int r = (int)threadIdx.x / COLUMNS; r < to.rows; r += ROWS) {
        const int j = keys.begin + r;
        const tokens page = {j < keys.end ? pages[j / page_size] : 0, 0, page_size};
        const int64_t at = offset(cache, page, kv_head, j % page_size, 0);
        for (int e = (int)threadIdx.x % COLUMNS; e < to.width; e += COLUMNS)
            to.row(r)[e] = j < keys.end ? load_cached(cache, at + e) : 0;
    }
}

/* A thread's row of a tile. Heads vary fastest, so that a tile spans as few queries as it can. */
struct decode_row {
    int b, kv_head, h, i;
    span queries; /* of the whole tile */
};

__host__ __device__ inline int row_tiles(const problem &p) {
    return tiles_of(p.sq * (p.hq / p.hkv), ROWS);
}

__device__ inline decode_row place_row(const problem &p, int tile_number) {
    const int group = p.hq / p.hkv, tiles = row_tiles(p);
    const int kv_head = tile_number / tiles % p.hkv, first = tile_number % tiles * ROWS;
    const int row = first + (int)threadIdx.x / COLUMNS;
    return {tile_number / tiles / p.hkv,
            kv_head,
            kv_head * group + row % group,
            row / group,
            {first / group, (first + ROWS - 1) / group + 1}};
}

__device__ inline float *partial_of(const decoding &a, const decode_row &at, int split) {
    const int64_t query = ((int64_t)at.b * a.p.hq + at.h) * a.p.sq + at.i;
    return a.partials + (query * a.splits + split) * (PARTIAL_O + a.p.dvalue);
}

__device__ inline span within_split(span keys, int split) {
    const int first = split * SPLIT_KEYS;
    return {first + clamp(keys.begin - first, SPLIT_KEYS),
            first + clamp(keys.end - first, SPLIT_KEYS)};
}

/* It takes forward_bytes of shared memory. */
__global__ void __launch_bounds__(THREADS) decode_split(decoding a) {
    const problem &p = a.p;
    const int split = (int)blockIdx.x % a.splits;
    const decode_row at = place_row(p, (int)blockIdx.x / a.splits);
    const sequence s = find_sequence(p, at.b);
    const span keys =
        within_split(keys_of(s, at.queries.begin, at.queries.end - at.queries.begin), split);
    if (at.queries.begin >= s.queries.count || keys.begin >= keys.end)
        return;
    const int r = (int)threadIdx.x / COLUMNS, c = (int)threadIdx.x % COLUMNS;
    const bool live = at.i < s.queries.count;
    const tile q = {static_cast<float *>(shared_memory()), ROWS, p.d}, k = q.next(COLUMNS, p.d),
               v = k.next(COLUMNS, p.dvalue), weights = v.next(ROWS, COLUMNS);
    for (int e = c; e < p.d; e += COLUMNS)
        q.row(r)[e] = live ? load(p.q, offset(p.q, s.queries, at.h, at.i, e)) : 0;
    const int32_t *pages =
        static_cast<const int32_t *>(a.page_table.data) + at.b * a.page_table.strides[0];
    const float k_descale = descale_of(a.k_descale, at.b, at.kv_head);

    float top = -INFINITY, total = 0;
    sums o;
    for (int j = keys.begin; j < keys.end; j += COLUMNS) {
        gather(k, p.k, pages, at.kv_head, {j, keys.end});
        gather(v, p.v, pages, at.kv_head, {j, keys.end});
        __syncthreads(); /* the tiles are there */
        /* The descale belongs to K, so it comes before a softcap or a bias. */
        const float product = dot(q.row(r), k.row(c), p.d) * k_descale;
        const float x =
            j + c < keys.end ? score_of(p, s, at.h, at.i, j + c, product).value : -INFINITY;
        const float new_top = fmaxf(top, max_over<COLUMNS>(x)), rescale = weight_of(top, new_top);
        weights.row(r)[c] = weight_of(x, new_top);
        total = total * rescale + weights.row(r)[c];
        top = new_top;
        __syncthreads(); /* the weights are there */
        o.add(rescale, weights.row(r), v);
        __syncthreads(); /* V may be overwritten */
    }
    total = sum_over<COLUMNS>(total);
    if (!live)
        return;
    float *partial = partial_of(a, at, split);
    if (c == 0) {
        partial[PARTIAL_TOP] = top;
        partial[PARTIAL_TOTAL] = total;
    }
#pragma unroll
    for (int n = 0; n < CHANNELS; n++)
        if (n * COLUMNS + c < p.dvalue)
            partial[PARTIAL_O + n * COLUMNS + c] = o.x[n];
}

__global__ void __launch_bounds__(THREADS) decode_merge(decoding a) {
    const problem &p = a.p;
    const decode_row at = place_row(p, (int)blockIdx.x);
    const sequence s = find_sequence(p, at.b);
    if (at.i >= s.queries.count)
        return;
    /* Only the splits that have some of this query's keys are sure to have been written. */
    const span keys = keys_of(s, at.i, 1);
    const int first = keys.begin / SPLIT_KEYS, c = (int)threadIdx.x % COLUMNS;
    const int end = keys.begin < keys.end ? tiles_of(keys.end, SPLIT_KEYS) : first;

    float top = -INFINITY, total = 0;
    for (int split = first; split < end; split++)
        top = fmaxf(top, partial_of(a, at, split)[PARTIAL_TOP]);
    sums o;
    for (int split = first; split < end; split++) {
        const float *partial = partial_of(a, at, split);
        const float weight = weight_of(partial[PARTIAL_TOP], top);
        total += weight * partial[PARTIAL_TOTAL];
#pragma unroll
        for (int n = 0; n < CHANNELS; n++)
            if (n * COLUMNS + c < p.dvalue)
                o.x[n] += weight * partial[PARTIAL_O + n * COLUMNS + c];
    }
    const float v_descale = descale_of(a.v_descale, at.b, at.kv_head);
    o.write(p.o, s.queries, at.h, at.i, total > 0 ? v_descale / total : 0);
    if (c == 0)
        store(p.lse, offset(p.lse, s.queries, at.h, at.i, 0), top + logf(total));
}

} // namespace
