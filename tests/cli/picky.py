"""A correct NumPy kernel whose domain and bugs are set by its options."""

import attncheck
import numpy as np

FEATURES = "causal window negative-window diagonal gqa dv lengths paged mask bias softcap strides"
remembered = {}


def from_pages(x, table, p):
    pages = x[table].transpose(0, 2, 1, 3, 4)
    return pages.reshape(p.b, p.hkv, -1, x.shape[3])[:, :, : p.skv]


def stale(name, x, key):
    """The first value that was seen with this key."""
    return remembered.setdefault((name, key), np.copy(x))


def bias_of(p, bug):
    if bug != "strides":
        return p.bias
    return np.lib.stride_tricks.as_strided(p.bias, (p.b, p.hq, p.sq, p.skv), p.bias.strides)


@attncheck.kernel("numpy", features=FEATURES, dtypes="fp32", options={"takes": "True", "bug": ""})
def picky(q, k, v, p):
    bug, scale, keep = p.options["bug"], p.scale, p.visible()
    if bug == "caches-k":
        k = stale("k", k, (k.ctypes.data, k.shape))
    if bug == "caches-scale":
        scale = stale("scale", scale, q.shape)
    if bug == "caches-mask":
        keep = stale("keep", keep, q.shape)
    if bug == "caches-strides":
        steps = stale("steps", q.strides, q.shape)
        q = np.lib.stride_tricks.as_strided(q, q.shape, tuple(steps))
    if p.page_table is not None:
        table = stale("table", p.page_table, k.shape) if bug == "caches-pages" else p.page_table
        k, v = from_pages(k, table, p), from_pages(v, table, p)
    if bug == "fp16-v":
        v = v.astype(np.float16)
    k, v = (x.repeat(p.hq // p.hkv, 1).astype(float) for x in (k, v))
    s = scale * q.astype(float) @ k.swapaxes(2, 3)
    s = p.softcap * np.tanh(s / p.softcap) if p.softcap else s
    s = s if p.bias is None else s + bias_of(p, bug)
    s = s if keep is None else np.where(keep, s, -np.inf)
    top = s.max(3, keepdims=True)
    weights = np.exp(s - (top if bug == "corners" else np.where(np.isneginf(top), 0, top)))
    if p.kv_lengths is not None and bug != "corners":
        v = np.where(np.arange(p.skv)[:, None] < p.kv_lengths[:, None, None, None], v, 0)
    o = weights @ v / np.maximum(weights.sum(3, keepdims=True), 1)
    if bug == "hides-nan":
        o = np.nan_to_num(o)
    if bug == "spreads-nan":
        o = o + 0 * o.sum(1, keepdims=True)
    if bug == "first-row":
        o[:, :, 0] += 1
    return o.astype(q.dtype)


@picky.query
def query(p):
    page = p.layouts["k"].shape[2] if p.page_table is not None else 0
    if not eval(p.options["takes"], vars(p) | {"page": page}):
        raise attncheck.Decline("not supported")


@picky.open
def settle(kernel):
    np.seterr(all="ignore")
