"""The eager attention of Transformers' Gemma 2, which is Llama's with a softcap."""

from types import SimpleNamespace
from typing import Any

import attncheck
import torch
import transformers
from attncheck import Plan, Problem
from torch import Tensor
from transformers.models.gemma2.modeling_gemma2 import eager_attention_forward


@attncheck.kernel(
    "torch",
    features="causal window diagonal gqa dv mask softcap",
    accuracy="eager",
    version=f"Transformers {transformers.__version__}",
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
    layer = SimpleNamespace(num_key_value_groups=p.hq // p.hkv, training=False)
    mask = p.visible()
    if mask is not None:
        # As masking_utils.eager_mask makes it.
        mask = torch.where(mask, q.new_zeros(()), torch.finfo(q.dtype).min)
    o, _ = eager_attention_forward(layer, q, k, v, mask, scaling=p.scale, softcap=p.softcap or None)
    return o.transpose(1, 2)


@attention.query
def query(p: Problem) -> Plan:
    return Plan(habits="gqa16")
