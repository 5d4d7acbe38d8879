"""ONNX Runtime's GroupQueryAttention on a CPU, with a cache of floats, int8 or int4."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import helper

import attncheck
from attncheck import Decline, Plan, Problem
from attncheck.adapters.engine_batch import require_requests

# The operator's inputs, in order. It is given no others.
INPUTS = "q k v past_k past_v last total - - - bias sink k_scale v_scale - - queries"
BITS = {"int8": 8, "int4": 4}


def pack(x: Any, p: Problem) -> Any:
    """Two int4 values share a byte, the first in its low half, and each has 8 added."""
    if p.kvdtype != "int4":
        return x
    codes = (x + 8).astype(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4


def unpack(x: Any, p: Problem) -> Any:
    if p.kvdtype != "int4":
        return x
    return np.stack([x & 15, x >> 4], 4).reshape(*x.shape[:3], -1).astype(np.int8) - 8


def feeds_of(q: Any, k: Any, v: Any, p: Problem) -> dict[str, Any]:
    """Each sequence's last keys are new, and the operator appends them to the others."""
    keys = np.full(p.b, p.skv) if p.kv_lengths is None else p.kv_lengths
    queries = np.full(p.b, p.sq) if p.q_lengths is None else p.q_lengths
    feeds = {"q": q.reshape(p.b, p.sq, -1), "last": (keys - 1).astype(np.int32)}
    feeds["total"] = np.array(p.skv, np.int32)
    # Only a step of several tokens for several sequences needs their counts.
    if (queries < p.sq).any() or (p.b > 1 and p.sq > 1 and (keys > p.sq).any()):
        feeds["queries"] = queries.astype(np.int32)
    room = max(p.skv, (keys - queries).max() + p.sq)
    for name, x, given, descale in (("k", k, p.k_new, p.k_descale), ("v", v, p.v_new, p.v_descale)):
        scale = np.ones(1, np.float32) if descale is None else descale.reshape(1)
        new = np.zeros((p.b, p.sq, p.hkv, p.d), q.dtype) if given is None else given
        past = np.pad(x, [(0, 0), (0, room - p.skv), (0, 0), (0, 0)])
        for n, (count, end) in enumerate(zip(queries, keys, strict=True)):
            if given is None:
                new[n, :count] = x[n, end - count : end] * scale
                past[n, end - count : end] = 0
        feeds[name], feeds[f"past_{name}"] = (
            new.reshape(p.b, p.sq, -1),
            pack(past.swapaxes(1, 2), p),
        )
        if descale is not None:
            feeds[f"{name}_scale"] = scale
    if p.bias is not None:
        feeds["bias"] = np.broadcast_to(p.bias, (*p.bias.shape[:2], p.sq, p.skv))
    if p.sink is not None:
        feeds["sink"] = p.sink.astype(q.dtype)
    return {name: np.array(x, order="C") for name, x in feeds.items()}


def session_of(feeds: dict[str, Any], p: Problem) -> Any:
    def value(name: str, x: Any, shape: Any) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    settings: dict[str, Any] = {"num_heads": p.hq, "kv_num_heads": p.hkv, "causal": int(p.causal)}
    settings |= {"scale": p.scale, "softcap": p.softcap}
    settings["local_window_size"] = -1 if p.window[0] < 0 else p.window[0] + 1
    if p.kvdtype in BITS:
        settings |= dict.fromkeys(["k_quant_type", "v_quant_type"], "PER_TENSOR")
        settings["kv_cache_bit_width"] = BITS[p.kvdtype]
    names = " ".join(name if name in feeds else "-" for name in INPUTS.split()).rstrip(" -")
    results = {"o": feeds["q"], "present_k": feeds["past_k"], "present_v": feeds["past_v"]}
    node = helper.make_node(
        "GroupQueryAttention",
        [name.strip("-") for name in names.split()],
        list(results),
        domain="com.microsoft",
        **settings,
    )
    inputs = [value(name, x, x.shape) for name, x in feeds.items()]
    outputs = [value(name, x, None) for name, x in results.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "attention", inputs, outputs)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString(), None, ["CPUExecutionProvider"])


@attncheck.kernel(
    "numpy",
    features="causal window diagonal gqa lengths bias softcap sinks descale append",
    dtypes="fp32 fp16",
    kv_dtypes=BITS,
    axes="bshd",
    habits="sinks16",
    version=f"ONNX Runtime {onnxruntime.__version__}",
)
def gqa(q: Any, k: Any, v: Any, p: Problem) -> Any:
    feeds = feeds_of(q, k, v, p)
    o, *present = session_of(feeds, p).run(None, feeds)
    if p.k_new is not None:
        k[...], v[...] = (unpack(x, p).swapaxes(1, 2)[:, : p.skv] for x in present)
    return o.reshape(q.shape)


@gqa.query
def query(p: Problem) -> Plan:
    require_requests(p)
    if p.d % 8:
        raise Decline("a head must be a multiple of 8")
    if not p.scale:
        raise Decline("a scale of 0 stands for the default")
    if not p.causal and (
        "window" in p.features or (p.sq > 1 and (p.b > 1 or "lengths" in p.features))
    ):
        raise Decline("a window, or a padded step of several tokens, needs a causal mask")
    if p.kv_lengths is not None and not p.kv_lengths.all():
        raise Decline("each sequence has a key")
    if "bias" in p.features and p.layouts["bias"].dtype != p.dtype:
        raise Decline("the bias has the dtype of Q")
    scaled = "k_descale" in p.layouts and max(p.layouts["k_descale"].shape) == 1
    if "kv-dtype" in p.features and not (p.kvdtype == p.vdtype and scaled):
        raise Decline("K and V have one format, and a scale for each tensor")
    return Plan(path="prompt" if p.sq == p.skv else "decode" if p.sq == 1 else "chunk")


gqa.name = "onnxruntime:gqa"
