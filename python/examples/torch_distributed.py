"""A per-rank kernel with torch.distributed: Ulysses within a group, and an all-gather across them.

    attncheck run --kernel torch_distributed.py:attention --suite sharded

attncheck sets the variables that torchrun would. For GPUs, add --opt device=cuda.
"""

from functools import cache
from typing import Any

import attncheck
import torch
import torch.distributed as dist
from attncheck import Problem
from torch import Tensor
from torch.distributed.nn.functional import all_to_all_single
from torch.nn.attention import SDPBackend, sdpa_kernel


@cache
def groups(ring: int, ulysses: int) -> tuple[Any, Any]:
    """This rank's ring group and Ulysses group. Every rank makes every group."""
    ranks = torch.arange(dist.get_world_size()).view(-1, ring, ulysses)
    rings, _ = dist.new_subgroups_by_enumeration(ranks.mT.flatten(0, 1).tolist())
    return rings, dist.new_subgroups_by_enumeration(ranks.flatten(0, 1).tolist())[0]


def trade(x: Tensor, group: Any, cut: int, join: int) -> Tensor:
    """Deals one axis out to the group, and joins what comes back along another."""
    parts = torch.stack(x.chunk(group.size(), cut)).contiguous()
    return torch.cat(all_to_all_single(torch.empty_like(parts), parts, group=group).unbind(), join)


def gather(x: Tensor, group: Any) -> Tensor:
    """Every rank's tokens. Its gradient is a reduce-scatter."""
    return trade(torch.cat([x] * group.size(), 2), group, 2, 2)


@attncheck.kernel(
    "torch", features="per-rank causal diagonal gqa dv lengths strides", accuracy="exact"
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Tensor:
    assert p.mesh
    dtype, (ring, ulysses) = q.dtype, groups(p.mesh.ring, p.mesh.ulysses)
    i, j = p.q_positions[:, None, :, None], p.kv_positions[:, None, :, None]
    # Padding holds NaN, which a weight of zero would not hide.
    q, k, v = (x.float().where(at >= 0, 0) for x, at in ((q, i), (k, j), (v, j)))
    k, v = (x.repeat_interleave(p.hq // p.hkv, 1) for x in (k, v))
    q, k, v = (trade(x, ulysses, 1, 2) for x in (q, k, v))
    k, v = gather(k, ring), gather(v, ring)
    rows, columns = gather(i, ulysses), gather(gather(j, ulysses), ring).mT
    keep = (rows >= 0) & (columns >= 0)
    if p.causal:
        diagonal = p.diagonal if p.diagonals is None else p.diagonals.view(-1, 1, 1, 1)
        keep &= columns <= rows + diagonal
    # On a GPU, SDPA would choose a backend that multiplies fp32 as sums of tf32 products.
    with sdpa_kernel(SDPBackend.MATH):
        o = torch.nn.functional.scaled_dot_product_attention(q, k, v, keep, scale=p.scale)
    return trade(o, ulysses, 2, 1).where(i >= 0, 0).to(dtype)


@attention.open
def connect(kernel: attncheck.Kernel) -> None:
    dist.init_process_group("gloo" if kernel.device == "cpu" else "nccl")


@attention.query
def query(p: Problem) -> None:
    if p.mesh and p.mesh.replicated_kv:
        raise attncheck.Decline("KV must be sharded")
