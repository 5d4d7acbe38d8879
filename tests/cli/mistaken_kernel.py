"""A correct kernel, with a statement of your own run at each step that an option names."""

import attncheck
import numpy as np

STEPS = ("inputs", "scores", "weights", "output", "again", "gradients")


def step(name, names):
    exec(names["p"].options[name], names)


def softmax(n):
    p = n["p"]
    step("inputs", n)
    n["i"], n["j"] = np.ogrid[: p.sq, : p.skv]
    n["raw"] = n["q"] @ n["k"].swapaxes(2, 3) * p.scale
    n["s"] = p.softcap * np.tanh(n["raw"] / p.softcap) if p.softcap else n["raw"].copy()
    n["bias"] = np.zeros(n["s"].shape) + (0 if p.bias is None else p.bias)
    visible = p.visible()
    n["seen"] = np.ones(n["s"].shape, bool) & (True if visible is None else visible)
    step("scores", n)
    logits = np.where(n["seen"], n["s"] + n["bias"], -np.inf)
    top = logits.max(3, keepdims=True).clip(-1e300)
    n["w"] = np.exp(logits - top)
    n["w"] /= n["w"].sum(3, keepdims=True).clip(1e-300)
    step("weights", n)


def names_of(p, **tensors):
    wide = {name: np.nan_to_num(x.astype(np.float64)) for name, x in tensors.items()}
    grouped = {name: wide[name].repeat(p.hq // p.hkv, 1) for name in "kv"}
    keep = 1 if p.keep is None else p.keep / (1 - p.dropout)
    return wide | grouped | {"p": p, "np": np, "keep": keep, "kept": KEPT}


KEPT = {}  # from one call to the next


@attncheck.kernel(
    "numpy",
    features="causal window diagonal gqa dv strides softcap lengths bias dropout",
    dtypes="fp32 fp16",
    options=dict.fromkeys(STEPS, ""),
)
@np.errstate(all="ignore")
def attention(q, k, v, p):
    n = names_of(p, q=q, k=k, v=v)
    softmax(n)
    n["o"] = n["w"] * n["keep"] @ n["v"]
    step("output", n)
    return n["o"].astype(q.dtype)


@attention.backward
@np.errstate(all="ignore")
def gradients(q, k, v, o, lse, do, p):
    n = names_of(p, q=q, k=k, v=v, do=do)
    softmax(n)
    n["delta"] = (n["do"] * (n["w"] * n["keep"] @ n["v"])).sum(3, keepdims=True)
    step("again", n)
    ds = n["w"] * (n["do"] @ n["v"].swapaxes(2, 3) * n["keep"] - n["delta"]) * p.scale
    ds *= 1 - np.tanh(n["raw"] / p.softcap) ** 2 if p.softcap else 1
    n["ds"], n["dq"] = ds, ds @ n["k"]
    n["dk"], n["dv"] = (
        x.reshape(p.b, p.hkv, -1, p.skv, x.shape[3]).sum(2)
        for x in (ds.swapaxes(2, 3) @ n["q"], (n["w"] * n["keep"]).swapaxes(2, 3) @ n["do"])
    )
    step("gradients", n)
    return tuple(n[name].astype(q.dtype) for name in ("dq", "dk", "dv"))
