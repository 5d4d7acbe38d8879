"""ONNX Runtime's Attention operator, of opsets 23 and 24. It has no backward pass."""

import os
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper

import attncheck
from attncheck import Batch, Decline, Kernel, Plan, Problem

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
# The operator's inputs, in order.
INPUTS = ("q", "k", "v", "mask", "past_k", "past_v", "keys")


def operands_of(q: Any, k: Any, v: Any, p: Problem) -> tuple[dict[str, Any], bool]:
    """Its inputs, and whether `is_causal` is set. The mask holds only what they cannot say."""
    batch, feeds = Batch(p), {"q": q, "k": k, "v": v}
    rest = p.without("lengths")
    # The diagonal that the operator gives each sequence.
    offsets = [0] * p.b
    if "lengths" in p.features:
        feeds["keys"] = np.array(batch.kv.lengths, np.int64)
        offsets = [keys - p.sq for keys in batch.kv.lengths]
    elif p.causal and 0 < p.diagonal < p.skv:
        offsets = [p.diagonal] * p.b
        for name in "kv":
            feeds[f"past_{name}"], feeds[name] = np.split(feeds[name], [p.diagonal], axis=2)
    causal = p.causal and offsets == [sequence.diagonal for sequence in batch.sequences]
    mask = (rest.without("causal") if causal else rest).visible()
    if p.bias is not None:
        mask = p.bias if mask is None else np.where(mask, p.bias, p.bias.dtype.type(-np.inf))
    if mask is not None:
        # A last axis that is short is padded, and not broadcast.
        feeds["mask"] = np.broadcast_to(mask, (*mask.shape[:2], p.sq, p.skv))
    return {name: np.ascontiguousarray(x) for name, x in feeds.items()}, causal


def session_of(feeds: dict[str, Any], causal: bool, p: Problem) -> Any:
    def value(name: str, x: Any, shape: Any) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    names = [name if name in feeds else "" for name in INPUTS[: max(map(INPUTS.index, feeds)) + 1]]
    results = ["o", "present_k", "present_v"] if "past_k" in feeds else ["o"]
    node = helper.make_node(
        "Attention", names, results, is_causal=int(causal), scale=p.scale, softcap=p.softcap
    )
    inputs = [value(name, x, x.shape) for name, x in feeds.items()]
    outputs = [value(name, feeds["q"], None) for name in results]
    graph = helper.make_graph([node], "attention", inputs, outputs)
    opset = helper.make_opsetid("", 24 if "keys" in feeds else 23)
    model = helper.make_model(graph, opset_imports=[opset], ir_version=11)
    options = onnxruntime.SessionOptions()
    if p.options["device"] != "cpu":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider = PROVIDERS[p.options["device"]]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, [provider])


@attncheck.kernel(
    "numpy",
    features="causal window negative-window diagonal chunk segments mask bias softcap gqa dv "
    "lengths",
    dtypes="fp32 fp16",
    accuracy="eager",
    # ONNX defines its lengths as a mask, and a weight of zero does not hide a NaN.
    undefined="nan-padding",
    # ONNX Runtime moves the arrays itself.
    options={"device": "cpu"},
    version=f"ONNX Runtime {onnxruntime.__version__}",
)
def attention(q: Any, k: Any, v: Any, p: Problem) -> Any:
    feeds, causal = operands_of(q, k, v, p)
    return session_of(feeds, causal, p).run(None, feeds)[0]


@attention.open
def check_provider(kernel: Kernel) -> None:
    if PROVIDERS.get(kernel.options["device"]) not in onnxruntime.get_available_providers():
        raise Decline(f"this ONNX Runtime has no device '{kernel.options['device']}'")
    if kernel.options["device"] == "cuda":
        # Otherwise cuBLAS may hold parts of a sum in fp16, and it does not say how many.
        os.environ["ORT_CUDA_GEMM_OPTIONS"] = "2"


@attention.query
def query(p: Problem) -> Plan:
    if p.scale <= 0:
        raise Decline("ONNX defines the operator with the square root of the scale")
    if "bias" in p.features and p.layouts["bias"].dtype != p.dtype:
        raise Decline("the operator's mask has the type of its inputs")
    # The CUDA provider multiplies fp32 as tf32 by default.
    device = p.options["device"]
    return Plan(habits="tf32" if device == "cuda" else (), path=PROVIDERS[device])


attention.name = "onnxruntime"
