"""yunchang's Ulysses within a ring, round PyTorch's flash operator. It is forward only."""

from functools import cache
from importlib import metadata
from typing import Any

import attncheck
import ranks
import torch.distributed as dist
import yunchang
from attncheck import Plan, Problem
from torch import Tensor
from yunchang.kernels import AttnType
from yunchang.kernels import attention as operators

RINGS = {"contiguous": "basic", "zigzag": "zigzag", "striped": "strip"}


def block(q: Tensor, k: Tensor, v: Tensor, dropout_p: float, is_causal: bool, scale: float) -> Any:
    return ranks.forward(q, k, v, scale, is_causal)


operators._scaled_dot_product_flash_attention = block


@cache
def layers(ring: int, ulysses: int) -> dict[str, Any]:
    yunchang.set_seq_parallel_pg(ulysses, ring, dist.get_rank(), dist.get_world_size())
    return {
        order: yunchang.LongContextAttention(ring_impl_type=name, attn_type=AttnType.TORCH_FLASH)
        for order, name in RINGS.items()
    }


@attncheck.kernel(
    "torch",
    features="per-rank causal",
    dtypes="fp16 bf16",
    axes="bshd",
    grad=False,
    square_only=True,
    version=f"yunchang {metadata.version('yunchang')}",
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
    mesh = ranks.mesh_of(p, "zigzag striped", ulysses=True)
    layer = layers(mesh.ring, mesh.ulysses)[mesh.order]
    return layer(q, k, v, softmax_scale=p.scale, causal=p.causal)


@attention.query
def query(p: Problem) -> Plan:
    ring = ranks.mesh_of(p, "zigzag striped", ulysses=True).ring
    return Plan(partials=ring if ring > 1 else 0, path=ranks.PATH)


attention.open(ranks.connect)
