"""ring-attention-pytorch's ring_flash_attn, which is plain PyTorch. It raises on 16-bit inputs."""

import math
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import attncheck
import ranks
from attncheck import Decline, Problem
from imports import bare_package
from torch import Tensor

PACKAGE = metadata.distribution("ring-attention-pytorch")
# The package itself imports its Triton kernels, which need a GPU.
bare_package("ring_attention_pytorch", Path(str(PACKAGE.locate_file("ring_attention_pytorch"))))
library = import_module("ring_attention_pytorch.ring_flash_attention")


def regrouped(x: Tensor, outer: int) -> Tensor:
    """Its query head h uses KV head h % hkv, where ours uses h // (hq / hkv)."""
    return x.unflatten(2, (outer, -1)).transpose(2, 3).flatten(2, 3)


@attncheck.kernel(
    "torch",
    features="per-rank causal gqa softcap",
    dtypes="fp32",
    axes="bshd",
    accuracy="exact",
    square_only=True,
    version=f"ring-attention-pytorch {PACKAGE.version}",
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
    o = library.ring_flash_attn(
        *(regrouped(q, p.hkv), k, v),
        causal=p.causal,
        bucket_size=q.shape[1],
        ring_reduce_col=True,
        striped_ring_attn=ranks.mesh_of(p, "striped").order == "striped",
        softclamp_qk_sim=bool(p.softcap),
        softclamp_value=p.softcap,
    )
    return regrouped(o, p.hq // p.hkv)


@attention.query
def query(p: Problem) -> None:
    ranks.mesh_of(p, "striped")
    if not math.isclose(p.scale, p.d**-0.5, rel_tol=1e-6):
        raise Decline("its scale is always 1 / sqrt(d)")


attention.open(ranks.connect)
