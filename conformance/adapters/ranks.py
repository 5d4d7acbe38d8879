"""What the adapters of context parallelism share: a process group, and a local kernel.

These libraries call a GPU's kernel on each block. The stand-in for it computes in fp32 and rounds
only its outputs, so a failure is the library's own. Its axes are [b, h, s, d].
"""

import torch
import torch.distributed as dist
from attncheck import Decline, Kernel, Mesh, Problem
from torch import Tensor

PATH = "stand-in"


def connect(kernel: Kernel) -> None:
    dist.init_process_group("gloo" if kernel.device == "cpu" else "nccl")


def mesh_of(p: Problem, causal_orders: str = "", ring: bool = True, ulysses: bool = False) -> Mesh:
    """Declines other meshes. The orders that balance a causal mask are only for such a mask."""
    mesh = p.mesh
    if not mesh or mesh.replicated_kv or mesh.dp * mesh.tp > 1:
        raise Decline("it shards the tokens of Q, K and V, and nothing else")
    if (mesh.ring > 1 and not ring) or (mesh.ulysses > 1 and not ulysses):
        raise Decline("it does not shard in that way")
    if mesh.order != "contiguous" and not (p.causal and mesh.order in causal_orders.split()):
        raise Decline("it does not take the tokens in that order")
    if mesh.stripe != 1:
        raise Decline("its stripes are one token wide")
    return mesh


def widened(x: Tensor, like: Tensor) -> Tensor:
    return x.float().repeat_interleave(like.shape[1] // x.shape[1], 1)


def scores(q: Tensor, k: Tensor, scale: float, causal: bool) -> Tensor:
    s = q.float() @ widened(k, q).mT * scale
    return s.where(torch.ones(s.shape[2:], dtype=torch.bool).tril(), -torch.inf) if causal else s


def forward(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> tuple[Tensor, Tensor]:
    s = scores(q, k, scale, causal)
    return (s.softmax(3) @ widened(v, q)).to(q.dtype), s.logsumexp(3)


def backward(
    do: Tensor, q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, scale: float, causal: bool
) -> list[Tensor]:
    """One block's part of the gradients, given the O and LSE of the whole rows."""
    weights, do = (scores(q, k, scale, causal) - lse[..., None]).exp(), do.float()
    ds = weights * (do @ widened(v, q).mT - (do * o).sum(3, keepdim=True)) * scale
    by_head = ds.mT @ q.float(), weights.mT @ do
    dk, dv = (x.unflatten(1, (k.shape[1], -1)).sum(2) for x in by_head)
    return [x.to(q.dtype) for x in (ds @ widened(k, q), dk, dv)]
