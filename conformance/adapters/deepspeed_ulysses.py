"""DeepSpeed's Ulysses layer, which trades tokens for heads around a kernel that it is given."""

from typing import Any

import attncheck
import deepspeed
import ranks
import torch.distributed as dist
from attncheck import Decline, Kernel, Plan, Problem
from deepspeed.sequence.layer import DistributedAttention
from torch import Tensor


@attncheck.kernel(
    "torch",
    features="per-rank causal gqa dv",
    axes="bshd",
    accuracy="exact",
    version=f"DeepSpeed {deepspeed.__version__}",
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
    def local(*tensors: Tensor) -> Tensor:
        q, k, v = (x.transpose(1, 2) for x in tensors)
        return ranks.forward(q, k, v, p.scale, p.causal)[0].transpose(1, 2)

    layer = DistributedAttention(local, dist.group.WORLD, scatter_idx=2, gather_idx=1)
    return layer(q, k, v, batch_dim_idx=0)


@attention.open
def connect(kernel: Kernel) -> None:
    ranks.connect(kernel)
    deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)


@attention.query
def query(p: Problem) -> Plan:
    if p.hkv < ranks.mesh_of(p, ring=False, ulysses=True).ulysses:
        raise Decline("each rank needs a KV head")
    return Plan(path=ranks.PATH)
