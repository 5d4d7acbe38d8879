"""ONNX Runtime's contrib operator MultiHeadAttention, which is forward only."""

from typing import Any

import attncheck
import numpy as np
import onnxruntime
from attncheck import Decline, Problem
from onnx import helper

INPUTS = ("q", "k", "v", "projection_bias", "mask", "bias", "past_k", "past_v")


def tokens_first(x: Any) -> Any:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


@attncheck.kernel(
    "numpy",
    features="causal diagonal dv mask bias",
    dtypes="fp32",
    grad=False,
    accuracy="exact",
    version=f"ONNX Runtime {onnxruntime.__version__}",
)
def attention(q: Any, k: Any, v: Any, p: Problem) -> Any:
    # The causal diagonal is at the end of the past.
    past = p.diagonal if p.causal else 0
    feeds = {"q": q, "k": k[:, :, past:], "v": v[:, :, past:]}
    feeds = {name: tokens_first(x) for name, x in feeds.items()}
    if past:
        feeds |= {"past_k": k[:, :, :past], "past_v": v[:, :, :past]}
    if p.mask is not None:
        rows = p.mask[:, 0].astype(np.int32)
        feeds["mask"] = np.broadcast_to(rows, (p.b, *rows.shape[1:2], p.skv))
        feeds["mask"] = feeds["mask"][:, 0] if rows.shape[1] == 1 else feeds["mask"]
    if p.bias is not None:
        feeds["bias"] = np.broadcast_to(p.bias, (*p.bias.shape[:2], p.sq, p.skv))

    def described(name: str, like: Any) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(like.dtype)
        return helper.make_tensor_value_info(name, kind, None)

    outputs = ["o", "present_k", "present_v"] if past else ["o"]
    node = helper.make_node(
        "MultiHeadAttention",
        [name if name in feeds else "" for name in INPUTS],
        outputs,
        domain="com.microsoft",
        num_heads=p.hq,
        scale=p.scale,
        unidirectional=int(p.causal),
    )
    inputs = [described(name, x) for name, x in feeds.items()]
    graph = helper.make_graph([node], "mha", inputs, [described(name, q) for name in outputs])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    o = session.run(["o"], {name: np.ascontiguousarray(x) for name, x in feeds.items()})[0]
    return o.reshape(p.b, p.sq, p.hq, p.dv).swapaxes(1, 2)


@attention.query
def query(p: Problem) -> None:
    if p.scale == 0:
        raise Decline("a scale of 0 stands for the default")
    if p.causal and p.diagonal < 0:
        raise Decline("its diagonal is the length of the past, which cannot be negative")
    if p.causal and p.diagonal and p.d != p.dv:
        raise Decline("the past of K and of V have one head size")
    if "mask" in p.features and p.layouts["mask"].shape[1] != 1:
        raise Decline("its mask has no axis for heads")
