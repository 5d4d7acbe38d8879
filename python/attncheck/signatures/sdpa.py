"""PyTorch's scaled_dot_product_attention."""

from typing import Any

from .._kernel import Decline
from .._problem import Array, Problem
from .base import Arguments, Signature

MASKED = {"causal", "window", "negative-window", "diagonal", "chunk", "segments", "mask", "bias"}


class Sdpa(Signature):
    title = "PyTorch's scaled_dot_product_attention"
    neutral = {
        **dict.fromkeys(("attn_mask", "scale")),
        **{"dropout_p": 0.0, "is_causal": False, "enable_gqa": False},
    }
    axes, align, dtypes = "bhsd", "tl", "fp32 fp16 bf16"

    @classmethod
    def matches(cls, names: list[str]) -> bool:
        operands = names[:3] in (["query", "key", "value"], ["q", "k", "v"])
        # JAX's has `is_causal` too, and nn.MultiheadAttention has both. Their axes differ.
        foreign = {"query_seq_lengths", "key_padding_mask"} & set(names)
        return operands and bool({"attn_mask", "is_causal"} & set(names)) and not foreign

    def features(self) -> set[str]:
        found = {"strides", "inner-stride", "dv"}
        found |= {"causal", "diagonal"} if "is_causal" in self.parameters else set()
        found |= MASKED if "attn_mask" in self.parameters else set()
        return found | ({"gqa"} if "enable_gqa" in self.parameters else set())

    def by_flag(self, p: Problem) -> bool:
        """Whether `is_causal` says all of the problem's mask. It cannot go with `attn_mask`."""
        diagonal = 0 if self.align == "tl" else p.skv - p.sq
        alone = not p.features & MASKED - {"causal", "diagonal"}
        return p.causal and alone and p.diagonal == diagonal and "is_causal" in self.parameters

    def check(self, p: Problem) -> None:
        super().check(p)
        if "attn_mask" not in self.parameters:
            self.check_alignment(p)
        if "bias" in p.features and p.layouts["bias"].dtype != p.dtype:
            raise Decline("an attn_mask of floats has the dtype of Q")

    def arguments(self, q: Array, k: Array, v: Array, p: Problem) -> Arguments:
        given: dict[str, Any] = {"scale": p.scale}
        given |= {"enable_gqa": True} if p.hq != p.hkv else {}
        if self.by_flag(p):
            return [q, k, v], given | {"is_causal": True}
        mask = p.visible()
        if p.bias is not None:
            mask = p.bias if mask is None else p.bias.where(mask, float("-inf"))
        return [q, k, v], given | {"is_causal": False, "attn_mask": mask}
