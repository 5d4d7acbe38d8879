"""ring-flash-attn's ring, zigzag and striped functions, over a stand-in for flash-attn."""

from importlib import import_module, metadata
from typing import Any

import attncheck
import ranks
from attncheck import Plan, Problem
from imports import stand_in
from torch import Tensor

FUNCTIONS = {"contiguous": "ring", "zigzag": "zigzag_ring", "striped": "stripe"}


def flash_forward(
    q: Tensor, k: Tensor, v: Tensor, softmax_scale: float, causal: bool, **_: Any
) -> Any:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    o, lse = ranks.forward(q, k, v, softmax_scale, causal)
    return o.transpose(1, 2), lse, None, None


def flash_backward(softmax_lse: Tensor, softmax_scale: float, causal: bool, **x: Any) -> None:
    do, q, k, v, o = (x[name].transpose(1, 2) for name in ("dout", "q", "k", "v", "out"))
    gradients = ranks.backward(do, q, k, v, o, softmax_lse, softmax_scale, causal)
    for name, gradient in zip(("dq", "dk", "dv"), gradients, strict=True):
        x[name].copy_(gradient.transpose(1, 2))


stand_in("flash_attn")
stand_in(
    "flash_attn.flash_attn_interface",
    _flash_attn_forward=flash_forward,
    _flash_attn_backward=flash_backward,
    _flash_attn_varlen_forward=None,
    _flash_attn_varlen_backward=None,
)
# This patches Transformers, and imports only with older releases of it.
stand_in("ring_flash_attn.adapters", substitute_hf_flash_attn=None, update_ring_flash_attn_params=0)
library = import_module("ring_flash_attn")


# It has a window_size, which its README says is not supported.
@attncheck.kernel(
    "torch",
    features="per-rank causal gqa",
    dtypes="fp16 bf16",
    axes="bshd",
    square_only=True,
    version=f"ring-flash-attn {metadata.version('ring-flash-attn')}",
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
    order = ranks.mesh_of(p, "zigzag striped").order
    function = getattr(library, f"{FUNCTIONS[order]}_flash_attn_func")
    return function(q, k, v, softmax_scale=p.scale, causal=p.causal)


@attention.query
def query(p: Problem) -> Plan:
    return Plan(partials=ranks.mesh_of(p, "zigzag striped").ring, path=ranks.PATH)


attention.open(ranks.connect)
