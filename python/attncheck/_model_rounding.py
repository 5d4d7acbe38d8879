"""How each of Transformers' attention implementations rounds, in the terms of docs/budget.md."""

from typing import Any

import torch
from torch import Tensor


def dtype_of(autocast: torch.dtype | None, *tensors: Tensor) -> torch.dtype:
    """That of the products. A norm or a rotation in fp32 may have left some of the inputs wider."""
    narrowest = min((x.dtype for x in tensors), key=lambda dtype: dtype.itemsize)
    return autocast if autocast and narrowest != torch.float64 else narrowest


def cpu_blocks(sq: int, skv: int, group: int) -> int:
    """How many partial sums the backward pass of PyTorch's CPU flash kernel holds in 16 bits."""
    queries = 256 if sq >= 768 else 64 if sq >= 192 else 32
    return max(-(-sq // queries) * group, -(-skv // 512))


def rounding_of(function: Any, q: Tensor, k: Tensor, dtype: torch.dtype) -> dict[str, Any]:
    """An implementation that is not Transformers' own may round as any of those does."""
    module = getattr(function, "__module__", None) or ""
    name = getattr(function, "__name__", "") if module.startswith("transformers.") else ""
    kind = name.removesuffix("_attention_forward")
    cpu, group = q.device.type == "cpu", q.shape[1] // k.shape[1]
    # K and V are repeated for the query heads, and each copy's gradient is rounded.
    partials = group if group > 1 else 0
    if cpu and kind not in ("eager", "flash", "flex") and dtype != torch.float32:
        partials = cpu_blocks(q.shape[2], k.shape[2], group)
    habits = []
    if dtype != torch.float32:
        habits.append("sinks16")
    elif not cpu and torch.backends.cuda.matmul.fp32_precision == "tf32":
        habits.append("tf32")
    elif not cpu and kind != "eager":
        habits.append("3xtf32")
    if not cpu and kind != "eager":
        habits.append("approx-tanh")
    # Where FlexAttention is not compiled, it is matrix products around a softmax.
    fused = kind in ("sdpa", "flash") or (kind == "flex" and not cpu)
    return {"accuracy": "flash" if fused else "eager", "partials": (0, partials), "habits": habits}
