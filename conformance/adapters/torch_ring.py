"""PyTorch's ring attention: the templates behind its context_parallel."""

from typing import Any

import attncheck
import ranks
import torch.distributed as dist
from attncheck import Plan, Problem
from torch import Tensor
from torch.distributed.tensor.experimental._context_parallel import _attention as templates


@attncheck.kernel("torch", features="per-rank causal gqa", lse="e", square_only=True)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
    def block(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> Any:
        return ranks.forward(q, k, v, p.scale, is_causal)

    templates._cp_options.enable_load_balance = ranks.mesh_of(p, "zigzag").order == "zigzag"
    return templates._templated_ring_attention(dist.group.WORLD, 2, block, q, k, v, p.causal)[:2]


@attention.backward
def backward(
    q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor, p: Problem
) -> Any:
    def block(**x: Any) -> Any:
        tensors = (x[name] for name in ("do", "query", "key", "value", "out", "logsumexp"))
        do, q, k, v, o, lse = tensors
        return ranks.backward(do, q, k, v, o, lse, p.scale, x["is_causal"])

    return templates._templated_ring_attention_backward(
        dist.group.WORLD, 2, block, do, "do", q, k, v, o, lse, p.causal
    )[:3]


@attention.query
def query(p: Problem) -> Plan:
    return Plan(partials=ranks.mesh_of(p, "zigzag").ring, path=ranks.PATH)


attention.open(ranks.connect)
