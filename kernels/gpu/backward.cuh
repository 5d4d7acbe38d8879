/* The backward pass, all in fp32. One kernel sums dK and dV over the queries. Another sums dQ over
 * the keys, so that every sum has a fixed order; or the first adds to dQ too, with atomics. */
#pragma once

#include "tiles.cuh"

namespace {

inline size_t backward_bytes(const problem &p) {
    return bytes_of(ROWS + COLUMNS, p.d) + bytes_of(ROWS + COLUMNS, p.dvalue) +
           2 * bytes_of(ROWS, COLUMNS);
}

__device__ inline int64_t query_number(const problem &p, int b, int h, int i) {
    return ((int64_t)b * p.hq + h) * p.sq + i;
}

/* delta = dO . O */
__global__ void __launch_bounds__(THREADS) find_delta(problem p) {
    const block_place at = place_block(p.hq, p.sq, ROWS);
    const tokens queries = find_sequence(p, at.b).queries;
    const int i = at.first + (int)threadIdx.x / COLUMNS, c = (int)threadIdx.x % COLUMNS;
    float delta = 0;
    for (int e = c; i < queries.count && e < p.dvalue; e += COLUMNS)
        delta += load(p.dout, offset(p.dout, queries, at.h, i, e)) *
                 load(p.o, offset(p.o, queries, at.h, i, e));
    delta = sum_over<COLUMNS>(delta);
    if (c == 0 && i < queries.count)
        p.delta[query_number(p, at.b, at.h, i)] = delta;
}

struct gradient {
    float p, ds;
};

/* Rebuilds P from LSE. `qk` and `dp` are the dot products of Q with K, and of dO with V. */
__device__ inline gradient differentiate(const problem &p, const sequence &s, int h, int i, int j,
                                         float qk, float dp) {
    const score x = score_of(p, s, h, i, j, qk);
    if (x.value == -INFINITY)
        return {0, 0};
    const float weight = expf(x.value - load(p.lse, offset(p.lse, s.queries, h, i, 0)));
    return {weight, weight * (dp - p.delta[query_number(p, s.b, h, i)]) * x.slope};
}

__global__ void __launch_bounds__(THREADS) backward_queries(problem p) {
    const block_place at = place_block(p.hq, p.sq, ROWS);
    const sequence s = find_sequence(p, at.b);
    if (at.first >= s.queries.count)
        return;
    const int r = (int)threadIdx.x / COLUMNS, c = (int)threadIdx.x % COLUMNS;
    const int kv_head = at.h / (p.hq / p.hkv);
    const tile q = {static_cast<float *>(shared_memory()), ROWS, p.d},
               dout = q.next(ROWS, p.dvalue), k = dout.next(COLUMNS, p.d),
               v = k.next(COLUMNS, p.dvalue), ds = v.next(ROWS, COLUMNS);
    q.fetch(p.q, s.queries, at.h, at.first);
    dout.fetch(p.dout, s.queries, at.h, at.first);

    sums dq;
    const span keys = keys_of(s, at.first, ROWS);
    for (int j = keys.begin; j < keys.end; j += COLUMNS) {
        k.fetch(p.k, s.keys, kv_head, j);
        v.fetch(p.v, s.keys, kv_head, j);
        __syncthreads();
        ds.row(r)[c] = differentiate(p, s, at.h, at.first + r, j + c, dot(q.row(r), k.row(c), p.d),
                                     dot(dout.row(r), v.row(c), p.dvalue))
                           .ds;
        __syncthreads();
        dq.add(1, ds.row(r), k);
        __syncthreads();
    }
    dq.write(p.dq, s.queries, at.h, at.first + r, p.scale);
}

/* Adds ds' @ k to the rows of dQ from `first`. */
__device__ inline void add_to_dq(const problem &p, const sequence &s, int h, int first,
                                 const tile &ds, const tile &k) {
    for (int n = (int)threadIdx.x; n < COLUMNS * p.d; n += THREADS) {
        const int c = n / p.d, e = n % p.d;
        float sum = 0;
        for (int r = 0; r < ROWS; r++)
            sum += ds.row(r)[c] * k.row(r)[e];
        if (first + c < s.queries.count)
            atomicAdd(p.dq_sum + query_number(p, s.b, h, first + c) * p.d + e, sum);
    }
}

__global__ void __launch_bounds__(THREADS) backward_keys(problem p) {
    const block_place at = place_block(p.hkv, p.skv, ROWS);
    const sequence s = find_sequence(p, at.b);
    if (at.first >= s.keys.count)
        return;
    const int r = (int)threadIdx.x / COLUMNS, c = (int)threadIdx.x % COLUMNS, group = p.hq / p.hkv;
    const tile k = {static_cast<float *>(shared_memory()), ROWS, p.d}, v = k.next(ROWS, p.dvalue),
               q = v.next(COLUMNS, p.d), dout = q.next(COLUMNS, p.dvalue),
               weights = dout.next(ROWS, COLUMNS), ds = weights.next(ROWS, COLUMNS);
    k.fetch(p.k, s.keys, at.h, at.first);
    v.fetch(p.v, s.keys, at.h, at.first);

    sums dk, dv;
    const span queries = queries_of(s, at.first, ROWS);
    for (int h = at.h * group; h < (at.h + 1) * group; h++) {
        for (int i = queries.begin; i < queries.end; i += COLUMNS) {
            q.fetch(p.q, s.queries, h, i);
            dout.fetch(p.dout, s.queries, h, i);
            __syncthreads();
            const gradient g =
                differentiate(p, s, h, i + c, at.first + r, dot(q.row(c), k.row(r), p.d),
                              dot(dout.row(c), v.row(r), p.dvalue));
            weights.row(r)[c] = g.p;
            ds.row(r)[c] = g.ds;
            __syncthreads();
            dv.add(1, weights.row(r), dout);
            dk.add(1, ds.row(r), q);
            if (p.dq_sum)
                add_to_dq(p, s, h, i, ds, k);
            __syncthreads();
        }
    }
    dk.write(p.dk, s.keys, at.h, at.first + r, p.scale);
    dv.write(p.dv, s.keys, at.h, at.first + r, 1);
}

/* Rounds the atomics' sums into dQ. */
__global__ void __launch_bounds__(THREADS) finish_dq(problem p) {
    const block_place at = place_block(p.hq, p.sq, ROWS);
    const tokens queries = find_sequence(p, at.b).queries;
    const int i = at.first + (int)threadIdx.x / COLUMNS;
    for (int e = (int)threadIdx.x % COLUMNS; i < queries.count && e < p.d; e += COLUMNS)
        store(p.dq, offset(p.dq, queries, at.h, i, e),
              p.dq_sum[query_number(p, at.b, at.h, i) * p.d + e] * p.scale);
}

} // namespace
