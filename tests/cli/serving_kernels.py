"""Kernels for serving, in NumPy, written apart from the C."""

import attncheck
import numpy as np
from simulate import to_e4m3

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def attend(q, k, v, visible, scale):
    """In float64, on [batch, head, sequence, dim]."""
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], 1) for x in (k, v))
    s = np.where(True if visible is None else visible, scale * (q @ k.swapaxes(2, 3)), -np.inf)
    e = np.exp(s - np.maximum(s.max(3, keepdims=True), -1e300))
    return e @ v / np.maximum(e.sum(3, keepdims=True), 1e-300)


def gathered(x, p):
    if x is None or p.page_table is None:
        return x
    return x[p.page_table].swapaxes(1, 2).reshape(p.b, p.hkv, -1, x.shape[3])[:, :, : p.skv]


def real(name, x, dtype, p):
    x = gathered(E2M1[x] if dtype == "e2m1" else x.astype(float), p)
    for kind in ("zero", "head_zero", "scale", "descale"):
        y = getattr(p, f"{name}_{kind}")
        if y is None:
            continue
        y = y[:, :, None, None] if y.ndim == 2 else gathered(y, p)
        y = np.repeat(y, x.shape[3] // y.shape[3], 3)
        x = x - y if "zero" in kind else x * y
    return np.nan_to_num(x)


@attncheck.kernel(
    "numpy",
    features="causal diagonal gqa dv lengths paged descale kv-scale kv-zero prefix v-from-k",
    dtypes="fp32 fp16",
    kv_dtypes="fp16 int8 uint8 int4 uint4 e2m1",
    accuracy="exact",
)
def decoding(q, k, v, p):
    if "v-from-k" in p.features:
        assert np.shares_memory(k, v) and k.strides == v.strides
        v = k[..., : p.dv]
    if p.prefix:
        shared = p.prefix // k.shape[2]
        assert (p.page_table[:, :shared] == p.page_table[0, :shared]).all()
        assert len(set(p.page_table[:, shared])) == p.b
    k, v = real("k", k, p.kvdtype, p), real("v", v, p.vdtype, p)
    return attend(np.nan_to_num(q.astype(float)), k, v, p.visible(), p.scale).astype(q.dtype)


def to_int8(x, whole, room):
    """With a scale for each token."""
    scale = np.maximum(abs(x).max(3, keepdims=True), 1e-30) * room / 127
    return whole(x / scale) * scale


@attncheck.kernel(
    "numpy", features="causal gqa", dtypes="fp32 fp16", options={"int8": "", "truncate": False}
)
def quantizing(q, k, v, p):
    """It writes an e4m3 cache, or rounds the operands that `int8` names."""
    whole, x = np.trunc if p.options["truncate"] else np.rint, {"q": q, "k": k, "v": v}
    x = {name: y.astype(float) for name, y in x.items()}
    for name in p.options["int8"] or "kv":
        x[name] = to_int8(x[name], whole, 1.011) if p.options["int8"] else to_e4m3(x[name], whole)
    return attend(*x.values(), p.visible(), p.scale).astype(q.dtype)


@attncheck.kernel("numpy", dtypes="fp32", quantized="kv:e4m3")
def training(q, k, v, p):
    return attend(q, k, v, None, p.scale).astype(q.dtype)


training.backward(lambda q, k, v, o, lse, do, p: (q, k, v))


def keeps(p, b, h, i):
    """The keys of one query, from the words of kernel.h."""
    keys, position = int(p.kv_lengths[b]), i + int(p.diagonals[b])
    kept = {j for j in range(keys) if j <= position or not p.causal}
    kept = {j for j in kept if p.window[0] < 0 or j >= position - p.window[0]}
    for first, last in [] if p.spans is None else p.spans[b]:
        kept |= set(range(first, last + 1)) if first <= position <= last else set()
    if p.indices is not None:
        kept &= set(p.indices[b, i])
    if p.block_indices is not None:
        blocks = p.block_indices[b, h // (p.hq // p.hkv), i // p.block_queries]
        kept = {j for j in kept if j // p.block_keys in blocks}
    if p.parents is not None:
        others = set(range(p.diagonals[b], keys))
        while i >= 0:
            others.remove(i + p.diagonals[b])
            i = p.parents[b, i]
        kept -= others
    return sorted(kept)


@attncheck.kernel(
    "numpy",
    features="causal window diagonal gqa lengths topk blocks tree spans",
    dtypes="fp32",
    accuracy="exact",
    grad=False,
)
def listing(q, k, v, p):
    visible = np.zeros((p.b, p.hq, p.sq, p.skv), bool)
    for b, h, i in np.ndindex(visible.shape[:3]):
        visible[b, h, i, keeps(p, b, h, i) if i < p.q_lengths[b] else []] = True
    assert (p.visible() == visible).all()
    q, k, v = (np.nan_to_num(x.astype(float)) for x in (q, k, v))
    return attend(q, k, v, visible, p.scale).astype(np.float32)
