"""MLX's fast.scaled_dot_product_attention. On a CPU it runs as matmuls around a softmax."""

from typing import Any

import attncheck
import mlx.core as mx
import numpy as np
from attncheck import Decline, Plan, Problem

DTYPES = {"float32": mx.float32, "float16": mx.float16, "bfloat16": mx.bfloat16, "bool": mx.bool_}


def sent(x: Any) -> Any:
    """NumPy has no bf16 that MLX knows, so values travel as fp32, which holds them all."""
    return None if x is None else mx.array(x.astype(np.float32)).astype(DTYPES[x.dtype.name])


def received(x: Any, like: Any) -> Any:
    return np.array(x.astype(mx.float32)).astype(like.dtype)


def call(q: Any, k: Any, v: Any, p: Problem) -> Any:
    return mx.fast.scaled_dot_product_attention(
        *(q, k, v),
        scale=p.scale,
        window_size=p.window[0] + 1 if "window" in p.features else -1,
        mask="causal" if p.causal else sent(p.bias if p.mask is None else p.mask),
        sinks=None if p.sink is None else sent(p.sink).astype(q.dtype),
    )


@attncheck.kernel(
    "numpy",
    features="causal window diagonal gqa dv mask bias sinks",
    grad=False,
    accuracy="eager",
    habits="scale16 sinks16",
    version=f"MLX {mx.__version__}",
)
def attention(q: Any, k: Any, v: Any, p: Problem) -> Any:
    return received(call(sent(q), sent(k), sent(v), p), q)


@attention.query
def query(p: Problem) -> Plan:
    if len(p.features & {"causal", "mask", "bias"}) > 1:
        raise Decline("it has one mask")
    if p.features & {"causal", "window"} and p.diagonal != p.skv - p.sq:
        raise Decline("its diagonal is at the bottom right")
    left, right = p.window
    if "window" in p.features and (left < 0 or right != (0 if p.causal else left)):
        raise Decline("its window is causal, or as wide on each side")
    if "bias" in p.features and p.layouts["bias"].dtype != p.dtype:
        raise Decline("an additive mask must promote to the inputs' dtype")
    return Plan()
