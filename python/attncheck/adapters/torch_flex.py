"""FlexAttention: unfused by default, or compiled with `--opt compile=1`."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

import attncheck
from attncheck import Decline, Kernel, Plan, Problem
from attncheck.adapters import cublas

POSITIONAL = {"causal", "window", "chunk", "segments", "mask", "topk", "blocks", "tree"}


def full(x: Tensor | None, p: Problem) -> Any:
    return None if x is None else x.expand(p.b, p.hq, p.sq, p.skv)


def has(lists: Tensor, row: tuple[Tensor, ...], x: Tensor) -> Tensor:
    """Whether a sorted list has x. It bisects, since a compiled mask_mod may not reduce."""
    last, at = lists.shape[-1] - 1, torch.zeros_like(x)
    for bit in reversed(range(last.bit_length())):
        further = (at + 2**bit).clamp(max=last)
        at = torch.where(lists[(*row, further)] <= x, further, at)
    return lists[(*row, at)] == x


def ancestors_of(parents: Tensor) -> Tensor:
    """[b, sq, sq]: whether the second draft token is the first, or one of its ancestors."""
    b, sq = parents.shape
    # The last row is empty, and stands for the parent of a root.
    rows = torch.eye(sq + 1, sq, dtype=torch.bool, device=parents.device).repeat(b, 1, 1)
    for i in range(sq):
        rows[:, i] |= rows[range(b), parents[:, i]]
    return rows[:, :sq]


def block_mask_of(p: Problem, device: Any) -> Any:
    mask, (left, right) = full(p.mask, p), p.window
    causal, diagonal, chunk = p.causal, p.diagonal, p.chunk
    q_segments, kv_segments = p.q_segments, p.kv_segments
    keys, blocks = (None if x is None else x.sort().values for x in (p.indices, p.block_indices))
    group, block_queries, block_keys = p.hq // p.hkv, p.block_queries, p.block_keys
    ancestors = None if p.parents is None else ancestors_of(p.parents)
    # Compiled for a CPU, a mask_mod cannot capture these as views.
    spans = (
        [] if p.spans is None else [(x[:, 0].clone(), x[:, 1].clone()) for x in p.spans.unbind(1)]
    )

    def mask_mod(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        keep = j <= i + diagonal if causal else j >= 0
        if left != -1:
            keep = keep & (j >= i + diagonal - left)
        if right != -1:
            keep = keep & (j <= i + diagonal + right)
        for first, last in spans:
            ends = torch.minimum(i + diagonal, j), torch.maximum(i + diagonal, j)
            keep = keep | (first[b] <= ends[0]) & (ends[1] <= last[b])
        if keys is not None:
            keep = keep & has(keys, (b, i), j)
        if blocks is not None:
            keep = keep & has(blocks, (b, h // group, i // block_queries), j // block_keys)
        if ancestors is not None:
            keep = keep & ((j < diagonal) | ancestors[b, i, (j - diagonal).clamp(min=0)])
        if chunk:
            keep = keep & (j // chunk == (i + diagonal) // chunk)
        if q_segments is not None:
            keep = keep & (q_segments[b, i] == kv_segments[b, j])
        return keep if mask is None else keep & mask[b, h, i, j]

    return create_block_mask(mask_mod, p.b, p.hq, p.sq, p.skv, device)


def score_mod_of(p: Problem) -> Any:
    bias, prebias, slopes = full(p.bias, p), full(p.prebias, p), p.slopes
    scale, softcap, diagonal = p.scale, p.softcap, p.diagonal

    def score_mod(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        if prebias is not None:
            s = s + prebias[b, h, i, j].float() * scale
        if softcap:
            s = torch.tanh(s / softcap) * softcap
        if bias is not None:
            s = s + bias[b, h, i, j]
        return s if slopes is None else s - slopes[h] * (i + diagonal - j).abs()

    return score_mod


@attncheck.kernel(
    "torch",
    features="causal window diagonal chunk segments mask bias prebias alibi softcap gqa dv strides "
    "inner-stride negative-window topk blocks tree spans dlse",
    lse="e",
    options={"compile": False},
)
def flex(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
    # Each case is compiled afresh, so that none depends on the cases before it.
    torch._dynamo.reset()
    function = (
        torch.compile(flex_attention, fullgraph=True) if p.options["compile"] else flex_attention
    )
    block_mask = block_mask_of(p, q.device) if p.features & POSITIONAL else None
    aux = AuxRequest(lse=True) if flex.lse else None
    result = function(q, k, v, score_mod_of(p), block_mask, p.scale, p.hq != p.hkv, return_aux=aux)
    return (result[0], result[1].lse) if flex.lse else result


def differentiates_on_cpu() -> bool:
    """PyTorch 2.11 refuses inputs that need a gradient there, which 2.10 takes."""
    x = torch.zeros(1, 1, 1, 16, requires_grad=True)
    try:
        flex_attention(x, x.clone(), x.clone())
    except NotImplementedError:
        return False
    return True


@flex.open
def settle(kernel: Kernel) -> None:
    warnings.filterwarnings("ignore", "flex_attention called without torch.compile")
    cublas.keep_to_fp32()
    if not kernel.device.startswith("cpu"):
        return
    if kernel.options["compile"]:
        kernel.grad, kernel.lse = False, None
        kernel.features = set(kernel.features) - {"dlse"}
    else:
        kernel.grad = differentiates_on_cpu()


@flex.query
def query(p: Problem) -> Plan:
    if p.options["compile"]:
        if not p.device.startswith("cpu") and min(p.d, p.dv) < 16:
            raise Decline("compiled for a GPU, it refuses a head of fewer than 16 channels")
        return Plan(path="compiled")
    # Unfused, it is matmuls in the input dtype, with K and V repeated for each query head.
    return Plan("eager", (0, 0 if p.hq == p.hkv else p.hq // p.hkv), path="unfused")


flex.name = "torch:flex"
