"""Kernels that merge, append, are replayed or share out a cache, in NumPy."""

import attncheck
import numpy as np
from serving_kernels import attend, gathered


def merged(o_a, lse_a, o_b, lse_b, exp=np.exp, log=np.log):
    """In float64. An infinite LSE of either sign marks an empty state."""
    a, b = (np.where(np.isinf(x), -np.inf, x.astype(float)) for x in (lse_a, lse_b))
    top = np.maximum(np.maximum(a, b), -1e300)
    weights = [exp(x - top)[..., None] for x in (a, b)]
    total = weights[0] + weights[1]
    o = sum(w * np.where(w > 0, x, 0) for w, x in zip(weights, (o_a, o_b), strict=True))
    with np.errstate(divide="ignore"):
        return (o / np.maximum(total, 1e-300)).astype(o_a.dtype), top + log(total[..., 0])


@attncheck.merge_kernel("numpy", dtypes="fp32 fp16", lse="2", empty_lse=np.inf)
def merge_in_base_2(o_a, lse_a, o_b, lse_b):
    assert not (lse_a == -np.inf).any()
    o, lse = merged(o_a, lse_a, o_b, lse_b, np.exp2, np.log2)
    return o, np.where(np.isinf(lse), np.inf, lse)


@merge_in_base_2.query
def only_merges(p):
    assert "merge" in p.features


@attncheck.kernel(
    "numpy",
    features="causal diagonal gqa dv lengths paged append descale v-from-k",
    dtypes="fp16",
    kv_dtypes="int8",
    options={"fault": ""},
)
def appending(q, k, v, p):
    fault, real = p.options["fault"], []
    room = 256 if fault == "wrap" else 128
    for cache, new, descale in ((k, p.k_new, p.k_descale), (v, p.v_new, p.v_descale)):
        scale = 1 if descale is None else descale.item()
        for b, (count, end) in enumerate(zip(p.q_lengths, p.kv_lengths, strict=True)):
            # Its padded rows may go to the slots that follow, as far as the sequence's pages reach.
            for i in range(min(p.sq, p.skv - end + count) if fault == "padding" else count):
                j, x = end - count + i, new[b, :, i].astype(float) / scale
                page, slot = (b, j) if p.page_table is None else divmod(j, cache.shape[2])
                page = page if p.page_table is None else p.page_table[b, page]
                whole = np.trunc if fault == "truncate" else np.rint
                cache[page, :, slot] = x if descale is None else whole(x).clip(-room, room - 1)
        real.append(np.nan_to_num(gathered(cache, p).astype(float) * scale))
    if fault == "stray":
        k[min(set(range(len(k))) - set(p.page_table.flat))] = 1
    if fault == "earlier":
        v[p.page_table[0, 0], 0, 1] = 1
    return attend(np.nan_to_num(q), *real, p.visible(), p.scale).astype(q.dtype)


@attncheck.kernel(
    "numpy",
    features="self-sharding dcp causal diagonal gqa lengths paged",
    dtypes="fp32",
    options={"fault": ""},
)
def sharing(q, k, v, p):
    """Each rank's keys give a state, and the states are merged."""
    k, v = (np.nan_to_num(gathered(x, p).astype(float)) for x in (k, v))
    rank_of = np.arange(p.skv) // p.mesh.stripe % p.mesh.dcp
    s = p.scale * np.nan_to_num(q) @ k.repeat(p.hq // p.hkv, 1).swapaxes(2, 3)
    o, lse = np.zeros((*q.shape[:3], p.dv)), np.full(q.shape[:3], -np.inf)
    for rank in range(p.mesh.dcp):
        own = p.visible() & (rank_of == rank)
        part = np.logaddexp.reduce(np.where(own, s, -np.inf), 3)
        part = np.nan_to_num(part, neginf=0) if p.options["fault"] else part
        o, lse = merged(o, lse, attend(np.nan_to_num(q), k, v, own, p.scale), part)
    return o.astype(q.dtype)


@sharing.query
def only_dcp(p):
    if "dcp" not in p.features:
        raise attncheck.Decline("it takes only decode context parallelism")


@attncheck.kernel("numpy", features="dlse", dtypes="fp32", lse="e", accuracy="exact")
def with_dlse(q, k, v, p):
    s = p.scale * q.astype(float) @ k.swapaxes(2, 3)
    return attend(q.astype(float), k, v, None, p.scale).astype(q.dtype), np.logaddexp.reduce(s, 3)


@with_dlse.backward
def gradients(q, k, v, o, lse, do, p):
    q, k, v, do = (x.astype(float) for x in (q, k, v, do))
    weights = np.exp(p.scale * q @ k.swapaxes(2, 3) - lse[..., None])
    ds = p.scale * weights * (do @ v.swapaxes(2, 3) - ((do * o).sum(3) - p.dlse)[..., None])
    results = ds @ k, ds.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ do
    return [x.astype(np.float32) for x in results]


@attncheck.kernel("numpy", features="causal diagonal topk blocks tree spans merge", dtypes="fp32")
def printing_strides(q, k, v, p):
    for name in ("indices", "block_indices", "parents", "spans", "o_a", "lse_a", "o_b", "lse_b"):
        if (x := getattr(p, name)) is not None:
            print(
                f"{name} is", "plain" if x.strides == np.empty(x.shape, x.dtype).strides else "odd"
            )
    raise NotImplementedError
