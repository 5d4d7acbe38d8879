/* The forward pass without matrix instructions: an online softmax, all in fp32. */
#pragma once

#include "tiles.cuh"

namespace {

inline size_t forward_bytes(const problem &p) {
    return bytes_of(ROWS + COLUMNS, p.d) + bytes_of(COLUMNS, p.dvalue) + bytes_of(ROWS, COLUMNS);
}

__global__ void __launch_bounds__(THREADS) forward_plain(problem p) {
    const block_place at = place_block(p.hq, p.sq, ROWS);
    const sequence s = find_sequence(p, at.b);
    if (at.first >= s.queries.count)
        return;
    const int r = (int)threadIdx.x / COLUMNS, c = (int)threadIdx.x % COLUMNS;
    const int kv_head = at.h / (p.hq / p.hkv), i = at.first + r;
    const tile q = {static_cast<float *>(shared_memory()), ROWS, p.d}, k = q.next(COLUMNS, p.d),
               v = k.next(COLUMNS, p.dvalue), weights = v.next(ROWS, COLUMNS);
    q.fetch(p.q, s.queries, at.h, at.first);

    float top = -INFINITY, total = 0;
    sums o;
    const span keys = keys_of(s, at.first, ROWS);
    for (int j = keys.begin; j < keys.end; j += COLUMNS) {
        k.fetch(p.k, s.keys, kv_head, j);
        v.fetch(p.v, s.keys, kv_head, j);
        __syncthreads(); /* the tiles are there */
        const float x = score_of(p, s, at.h, i, j + c, dot(q.row(r), k.row(c), p.d)).value;
        const float new_top = fmaxf(top, max_over<COLUMNS>(x)), rescale = weight_of(top, new_top);
        weights.row(r)[c] = weight_of(x, new_top);
        total = total * rescale + weights.row(r)[c];
        top = new_top;
        __syncthreads(); /* the weights are there */
        o.add(rescale, weights.row(r), v);
        __syncthreads(); /* V may be overwritten */
    }
    total = sum_over<COLUMNS>(total);
    o.write(p.o, s.queries, at.h, i, total > 0 ? 1 / total : 0);
    if (c == 0 && i < s.queries.count)
        store(p.lse, offset(p.lse, s.queries, at.h, i, 0), top + logf(total));
}

} // namespace
