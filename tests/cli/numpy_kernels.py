"""Python kernels for the tests, in NumPy."""

import ctypes
import json
import os
import sys
import time

import attncheck
import numpy as np


def weights(q, k, p):
    k = np.repeat(k.astype(np.float32), p.hq // p.hkv, axis=1)
    s = q.astype(np.float32) @ k.swapaxes(2, 3) * np.float32(p.scale)
    if p.bias is not None:
        s = s + p.bias
    visible = p.visible()
    s = s if visible is None else np.where(visible, s, -np.inf)
    top = np.maximum(s.max(-1, keepdims=True), np.finfo(np.float32).min)
    e = np.exp(s - top)
    total = e.sum(-1, keepdims=True)
    with np.errstate(divide="ignore"):
        return e / np.maximum(total, 1), (top + np.log(total))[..., 0]


def attend(q, k, v, p):
    w, lse = weights(q, k, p)
    v = np.repeat(np.nan_to_num(v.astype(np.float32)), p.hq // p.hkv, axis=1)
    return (w @ v).astype(q.dtype), lse


FEATURES = "causal window diagonal chunk segments mask bias gqa dv strides inner-stride"


@attncheck.kernel("numpy", features=FEATURES + " dbias", dtypes="fp32 fp16", lse="e")
def plain(q, k, v, p):
    return attend(q, k, v, p)


@plain.backward
def gradients(q, k, v, o, lse, do, p):
    group = p.hq // p.hkv
    w, own = weights(q, k, p)
    w = w * np.exp(own - np.nan_to_num(lse))[..., None]
    q32, o32, do32 = (x.astype(np.float32) for x in (q, o, do))
    k32, v32 = (np.repeat(x.astype(np.float32), group, axis=1) for x in (k, v))
    ds = w * (do32 @ v32.swapaxes(2, 3) - (do32 * o32).sum(-1, keepdims=True))
    dk, dv = (
        x.reshape(p.b, p.hkv, group, p.skv, -1).sum(2)
        for x in (ds.swapaxes(2, 3) @ q32 * p.scale, w.swapaxes(2, 3) @ do32)
    )
    result = {"dq": ds @ k32 * p.scale, "dk": dk, "dv": dv}
    result = {name: x.astype(q.dtype) for name, x in result.items()}
    if p.bias is not None:
        axes = tuple(axis for axis in range(4) if p.bias.shape[axis] == 1)
        result["dbias"] = ds.sum(axes, keepdims=True).astype(p.bias.dtype)
    return result


@attncheck.kernel("numpy", features=FEATURES + " lengths", dtypes=[np.float16], axes="bshd")
def tokens_first(q, k, v, p):
    print("strides", *(step // 2 for step in q.strides), np.may_share_memory(q, k))
    return attend(*(x.swapaxes(1, 2) for x in (q, k, v)), p)[0].swapaxes(1, 2)


@attncheck.kernel("numpy", features=FEATURES + " positions supplied", lse="e", empty_lse=0)
def resumable(q, k, v, p):
    o, lse = attend(q, k, v, p)
    return o, np.nan_to_num(lse, neginf=0)


resumable.backward(gradients)


@attncheck.kernel("numpy", features="per-rank lengths packed")
def shows_shard(q, k, v, p):
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR")
    shown = {
        "positions": " ".join(map(str, p.q_positions.flat)),
        "first": float(q.flat[0]),
        "elements": q.size,
        "environment": [os.environ[name] for name in names],
    }
    with open(f"rank{p.mesh.rank}.json", "w") as file:
        json.dump(shown, file)
    return q


KEPT = []


def divide(by):
    return 1 / by


@attncheck.kernel("numpy", features="strides", options={"do": "", "n": 1, "flag": False})
def unruly(q, k, v, p):
    """Misbehaves when there are 13 queries."""
    print("worker", os.getpid(), p.options, [float(x.sum()) for x in KEPT] and "")
    KEPT.append(q)
    o = attend(q, k, v, p)[0]
    match p.options["do"] if p.sq == 13 else "":
        case "raise":
            divide(0)
        case "raise-long":
            raise ValueError("first line\n" + "é" * 20000 + "\nlast line")
        case "exit":
            sys.exit(0)
        case "crash":
            ctypes.string_at(8)
        case "hang":
            time.sleep(1000)
        case "decline-late":
            raise attncheck.Decline("too late")
        case "change-input":
            k[0, 0, 4, 5] = 9
        case "write-past-row":
            np.lib.stride_tricks.as_strided(v, (17,), (v.itemsize,))[16] = 1
        case "unwritten":
            o = np.empty((8, *o.shape), o.dtype)[3]
        case "wide":
            o = o.astype(np.float64)
        case "transposed":
            o = o.swapaxes(1, 2)
        case "nothing":
            o = None
        case "pair":
            o = o, o
        case "undeclared-lse":
            o = {"o": o, "lse": o[..., 0]}
        case "wrong":
            o = o * o.dtype.type(1.5)
    return o


@unruly.query
def query(p):
    match p.options["do"] if p.sq == 13 else "":
        case "raise-in-query":
            divide(0)
        case "decline":
            raise attncheck.Decline("thirteen is unlucky")
        case "answer-in-query":
            return "no"
    return attncheck.Plan(accuracy="exact", path=f"rows of {p.layouts['q'].shape[3]}")


@attncheck.kernel("numpy", accuracy="eager", options={"set": "accuracy=exact"})
def reopened(q, k, v, p):
    return attend(q, k, v, p)[0]


@reopened.open
def change(kernel):
    kernel.features = "causal gqa"
    setattr(kernel, *kernel.options["set"].split("="))


def undecorated(q, k, v, p):
    return attend(q, k, v, p)[0]
