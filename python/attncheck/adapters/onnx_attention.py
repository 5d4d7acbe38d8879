"""ONNX Runtime's Attention operator, of opset 23. It has no backward pass."""

import os
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper

import attncheck
from attncheck import Decline, Kernel, Plan, Problem

EXPLICIT = {"window", "diagonal", "chunk", "segments", "mask", "bias"}
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def mask_of(p: Problem) -> Any:
    """One tensor holds the bias and every mask but the top-left causal one."""
    mask = p.visible()
    if p.bias is not None:
        mask = p.bias if mask is None else np.where(mask, p.bias, p.bias.dtype.type(-np.inf))
    # Only its first two axes broadcast.
    return np.ascontiguousarray(np.broadcast_to(mask, (*mask.shape[:2], p.sq, p.skv)))


def session_of(feeds: dict[str, Any], p: Problem) -> Any:
    def value(name: str, x: Any, shape: Any) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    causal = p.causal and "mask" not in feeds
    node = helper.make_node(
        "Attention", list(feeds), ["o"], is_causal=int(causal), scale=p.scale, softcap=p.softcap
    )
    inputs = [value(name, x, x.shape) for name, x in feeds.items()]
    graph = helper.make_graph([node], "attention", inputs, [value("o", feeds["q"], None)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    options = onnxruntime.SessionOptions()
    if p.options["device"] != "cpu":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider = PROVIDERS[p.options["device"]]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, [provider])


@attncheck.kernel(
    "numpy",
    features="causal window negative-window diagonal chunk segments mask bias softcap gqa dv",
    dtypes="fp32 fp16",
    accuracy="eager",
    # ONNX Runtime moves the arrays itself.
    options={"device": "cpu"},
    version=f"ONNX Runtime {onnxruntime.__version__}",
)
def attention(q: Any, k: Any, v: Any, p: Problem) -> Any:
    feeds = {"q": q, "k": k, "v": v} | ({"mask": mask_of(p)} if p.features & EXPLICIT else {})
    return session_of(feeds, p).run(None, feeds)[0]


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
        raise Decline("the operator refuses a scale that is not positive")
    if "bias" in p.features and p.layouts["bias"].dtype != p.dtype:
        raise Decline("the operator's mask has the type of its inputs")
    # The CUDA provider multiplies fp32 as tf32 by default.
    device = p.options["device"]
    return Plan(habits="tf32" if device == "cuda" else (), path=PROVIDERS[device])


attention.name = "onnxruntime"
