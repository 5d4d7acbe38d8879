"""Attention as models write it out: matmuls in the input dtype, around a softmax in fp32."""

import torch
from torch import Tensor

import attncheck
from attncheck import Problem
from attncheck._problem import partials_by_head
from attncheck.adapters import cublas


@attncheck.kernel(
    "torch",
    features="causal window diagonal chunk segments mask bias prebias dbias softcap sinks dropout "
    "gqa dv strides inner-stride negative-window",
    accuracy="eager",
)
def eager(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Tensor:
    k, v = (x.repeat_interleave(p.hq // p.hkv, dim=1) for x in (k, v))
    s = q @ k.mT
    if p.prebias is not None:
        s = s + p.prebias
    s = s * p.scale
    if p.softcap:
        s = torch.tanh(s / p.softcap) * p.softcap
    if p.bias is not None:
        s = s + p.bias
    if (visible := p.visible()) is not None:
        s = s.masked_fill(~visible, -torch.inf)
    if p.sink is not None:
        s = torch.cat([s.float(), p.sink[:, None, None].expand(p.b, -1, p.sq, 1)], dim=-1)
    empty = s.isneginf().all(dim=-1, keepdim=True)
    weights = s.masked_fill(empty, 0).softmax(-1, torch.float32).masked_fill(empty, 0)
    weights = weights[..., : p.skv].to(q.dtype)
    if p.dropout:
        weights = weights * p.keep / (1 - p.dropout)
    return weights @ v


@eager.query
def query(p: Problem) -> attncheck.Plan:
    return attncheck.Plan(partials=partials_by_head(p))


eager.open(lambda _: cublas.keep_to_fp32())
eager.name = "torch:eager"
