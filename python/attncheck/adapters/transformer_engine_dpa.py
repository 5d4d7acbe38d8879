"""Transformer Engine's DotProductAttention for PyTorch, pinned to one of its backends."""

import dataclasses
import os
from functools import cache
from importlib import import_module, metadata
from typing import Any

import torch
from torch import Tensor

import attncheck
from attncheck import Batch, Decline, Kernel, Plan, Problem
from attncheck._problem import partials_by_head
from attncheck.adapters import cublas
from attncheck.adapters.libraries import import_first

FEATURES = "causal window diagonal gqa dv strides lengths packed bias dbias prebias alibi sinks"
BACKENDS = ("fused", "flash", "unfused")
BIASES = {"bias": "post_scale_bias", "prebias": "pre_scale_bias", "alibi": "alibi"}


@cache
def library() -> Any:
    return import_first("transformer-engine", "transformer_engine.pytorch")


def selection() -> Any:
    """The module in which the library chooses a backend."""
    return import_module(f"{library().__name__}.attention.dot_product_attention.utils")


def settings_of(p: Problem) -> dict[str, Any]:
    """Those that the forward pass and the choice of a backend share."""
    causal, at_bottom = p.causal or p.window == (-1, 0), not Batch(p).top_left
    words = ["padding"] * ("lengths" in p.features) + ["causal"] * causal
    left, right = p.window
    if causal:
        right = 0
    elif "window" in p.features:
        # Without a causal mask, it takes both sides of a window or neither.
        left, right = (p.sq + p.skv if n < 0 else n for n in p.window)
    bias = next((name for feature, name in BIASES.items() if feature in p.features), "no_bias")
    return {
        "attn_mask_type": "_".join(words + ["bottom_right"] * (causal and at_bottom)) or "no_mask",
        "window_size": (left, right),
        "bottom_right_diagonal": at_bottom,
        "core_attention_bias_type": bias,
        **({"softcap": p.softcap} if p.softcap else {}),
        **({"pad_between_seqs": p.gaps} if "packed" in p.features else {}),
    }


def softmax_type(p: Problem) -> str:
    return "learnable" if "sinks" in p.features else "vanilla"


@attncheck.kernel(
    "torch",
    features=FEATURES,
    axes="bshd",
    device="cuda",
    options={"backend": "fused", "deterministic": False},
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Tensor:
    batch, is_packed = Batch(p), "packed" in p.features
    module = library().DotProductAttention(
        p.hq,
        (p.d, p.dv),
        num_gqa_groups=p.hkv,
        qkv_format="thd" if is_packed else "bshd",
        attn_mask_type="no_mask",
        attention_type="cross",
        softmax_scale=p.scale,
        softmax_type=softmax_type(p),
    )
    given = settings_of(p) | {
        "core_attention_bias": p.prebias if p.bias is None else p.bias,
        "alibi_slopes": p.slopes,
    }
    if "lengths" in p.features:
        given |= {"cu_seqlens_q": batch.q.cu_seqlens, "cu_seqlens_kv": batch.kv.cu_seqlens}
    if is_packed:
        q, k, v = q[0], k[0], v[0]
        given |= {"max_seqlen_q": p.sq, "max_seqlen_kv": p.skv}
        if p.gaps:
            given |= {"cu_seqlens_q_padded": p.q_starts, "cu_seqlens_kv_padded": p.kv_starts}
    sinks = {} if p.sink is None else {"softmax_offset": p.sink}
    o = torch.func.functional_call(module.train(p.grad), sinks, (q, k, v), given)
    o = o.unflatten(-1, (p.hq, p.dv))
    return o[None] if is_packed else o


def is_available(p: Problem) -> bool:
    """Asks the library whether the one backend that is enabled takes the case."""
    bias, layout = p.layouts.get("bias", p.layouts.get("prebias")), p.layouts["q"]
    is_packed = "packed" in p.features
    known = settings_of(p) | {
        "qkv_dtype": {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}[
            p.dtype
        ],
        "qkv_layout": "thd_thd_thd" if is_packed else "bshd_bshd_bshd",
        "batch_size": p.b,
        "num_heads": p.hq,
        "num_gqa_groups": p.hkv,
        "max_seqlen_q": p.sq,
        "max_seqlen_kv": p.skv,
        "num_tokens_q": layout.shape[1] * is_packed,
        "num_tokens_kv": p.layouts["k"].shape[1] * is_packed,
        "head_dim_qk": p.d,
        "head_dim_v": p.dv,
        "alibi_slopes_shape": [p.hq] if "alibi" in p.features else None,
        "core_attention_bias_shape": bias and bias.shape,
        "core_attention_bias_requires_grad": "dbias" in p.features,
        "deterministic": p.options["deterministic"],
        "is_training": p.grad,
        "requires_backward": p.grad,
        "softmax_type": softmax_type(p),
        "softmax_scale": p.scale,
    }
    question = selection().AttentionParams
    # Each release adds a few.
    names = {field.name for field in dataclasses.fields(question)} & known.keys()
    answer = selection().get_attention_backend(question(**{name: known[name] for name in names}))
    flash, _, fused, _, unfused, _ = answer
    return bool(flash or fused or unfused)


@attention.query
def query(p: Problem) -> Plan:
    backend = p.options["backend"]
    if not (Batch(p).top_left or Batch(p).bottom_right):
        raise Decline("its diagonal is at the top left or the bottom right")
    if len(p.features & BIASES.keys()) > 1:
        raise Decline("it takes one of a bias, a bias before the scale, and ALiBi")
    if any(p.layouts[name].dtype != p.dtype for name in {"bias", "prebias"} & p.features):
        raise Decline("a bias has the dtype of Q")
    if not is_available(p):
        raise Decline(f"Transformer Engine will not use its {backend} backend")
    if backend == "unfused":
        return Plan("eager", partials_by_head(p), "sinks16", path=backend)
    return Plan("flash", partials_by_head(p), path=backend)


@attention.open
def load(kernel: Kernel) -> None:
    if kernel.options["backend"] not in BACKENDS:
        raise attncheck.Misuse(f"--opt backend must be one of: {', '.join(BACKENDS)}")
    for name in BACKENDS:
        os.environ[f"NVTE_{name.upper()}_ATTN"] = str(int(name == kernel.options["backend"]))
    kernel.deterministic = kernel.options["deterministic"]
    os.environ["NVTE_ALLOW_NONDETERMINISTIC_ALGO"] = str(int(not kernel.deterministic))
    if hasattr(selection().AttentionParams, "softcap"):
        kernel.features = [*kernel.features, "softcap"]
    kernel.version = f"transformer-engine {metadata.version('transformer-engine')}"
    cublas.keep_to_fp32()


attention.name = "transformer-engine"
