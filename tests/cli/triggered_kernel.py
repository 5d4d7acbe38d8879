"""A correct kernel, but for the problems of which the expression `--opt when=` is true."""

import attncheck
import numpy as np


@attncheck.kernel(
    "numpy",
    features="causal window diagonal gqa dv softcap lengths",
    dtypes="fp32 fp16",
    grad=False,
    options={"when": "False", "does": "scale", "declines": "False"},
)
def attention(q, k, v, p):
    group = p.hq // p.hkv
    names = {"p": p, "q": q, "group": group, "dtype": q.dtype.name}
    wrong = eval(p.options["when"], names)
    if wrong and p.options["does"] == "raise":
        raise RuntimeError(f"no tile for {p.skv} keys")
    keys, values = (np.nan_to_num(x.astype(np.float64)).repeat(group, 1) for x in (k, v))
    scores = np.nan_to_num(q.astype(np.float64)) @ keys.swapaxes(2, 3) * p.scale
    if p.softcap:
        scores = p.softcap * np.tanh(scores / p.softcap)
    if (visible := p.visible()) is not None:
        scores = np.where(visible, scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True).clip(-1e300))
    o = weights @ values / weights.sum(3, keepdims=True).clip(1e-300)
    return (o * (1.5 if wrong else 1)).astype(q.dtype)


@attention.query
def query(p):
    if eval(p.options["declines"], {"p": p}):
        raise attncheck.Decline("it was told to")
