"""Which keys each query is meant to see, from the arguments that a model was given."""

from typing import Any

import torch
from torch import Tensor

from ._model_config import Layer
from ._model_verdicts import NotUnderstood
from ._torch_recorder import on_host


def padding_of(mask: Any) -> Tensor | None:
    """A 2-D attention mask as booleans."""
    if mask is None:
        return None
    if not isinstance(mask, Tensor) or mask.ndim != 2:
        what = f"{mask.ndim}-D" if isinstance(mask, Tensor) else f"a {type(mask).__name__}"
        raise NotUnderstood(
            f"the attention mask is {what}, which leaves nothing to check it against. "
            "Give the model the 2-D mask, with 1 for a token and 0 for padding"
        )
    mask = on_host(mask)
    if ((mask != 0) & (mask != 1)).any():
        raise NotUnderstood("the 2-D attention mask has values other than 0 and 1")
    return mask.bool()


class Tokens:
    """The padding and the packing of one call of a model."""

    def __init__(self, given: dict[str, Any], generating: bool) -> None:
        if given.get("encoder_hidden_states") is not None:
            raise NotUnderstood("encoder_hidden_states asks for cross-attention: not supported")
        self.mask, self.generating = padding_of(given.get("attention_mask")), generating
        self.positions, self.starts = (
            None if given.get(name) is None else on_host(given[name])
            for name in ("position_ids", "cu_seq_lens_q")
        )

    def live(self, b: int, skv: int) -> Tensor:
        """[b, skv]: the tokens so far that are not padding."""
        mask = self.mask
        if mask is None:
            return torch.ones(b, skv, dtype=torch.bool, device="cpu")
        if self.generating and b % len(mask) == 0:
            # Beams copy their prompt, and a token that is generated is never padding.
            mask = mask.repeat_interleave(b // len(mask), 0)
            mask = torch.nn.functional.pad(mask, (0, max(skv - mask.shape[1], 0)), value=True)
        if len(mask) != b or mask.shape[1] < skv:
            raise NotUnderstood(
                f"the attention mask has shape {list(mask.shape)}, but there are {b} sequences "
                f"of {skv} tokens, with those in the cache"
            )
        return mask[:, :skv]

    def sequences(self, live: Tensor, sq: int, causal: bool) -> Tensor | None:
        """[b, sq]: which sequence of its row each token is in, if position_ids pack several."""
        b, skv = live.shape
        first = torch.zeros_like(live[:, -sq:])
        if self.positions is not None:
            if self.positions.shape not in ((sq,), (1, sq), (b, sq)):
                shape = list(self.positions.shape)
                raise NotUnderstood(f"position_ids has shape {shape}, not [{b}, {sq}]")
            positions = self.positions.expand(b, sq)
            jumps = (positions.diff() != 1) & live[:, -sq:][:, 1:] & live[:, -sq:][:, :-1]
            first[:, 1:] = jumps & (positions[:, 1:] == 0)
            # Transformers' implementations disagree on whether these are packed.
            if causal and self.mask is None and (jumps != first[:, 1:]).any():
                raise NotUnderstood(
                    "position_ids jump without starting again at 0, so it is not clear whether "
                    "sequences are packed. If they are not, give an attention mask"
                )
            if first.any() and (self.mask is not None or skv > sq or not causal):
                raise NotUnderstood(
                    "position_ids start again at 0. Packed sequences are supported only in a "
                    "causal model, with no attention mask and no earlier tokens in a cache"
                )
        if self.starts is not None:
            starts = [n for n in range(b * sq) if n % sq == 0 or first.view(-1)[n]]
            if self.starts.tolist() != [*starts, b * sq]:
                raise NotUnderstood("cu_seq_lens_q does not agree with position_ids")
        return first.cumsum(1) if first.any() else None


def mask_arguments(
    layer: Layer, live: Tensor, sequences: Tensor | None, sq: int, sample: bool
) -> dict[str, Any]:
    """Those of assert_attention. A query that is padding either is not judged or sees no key."""
    skv = live.shape[1]
    arguments: dict[str, Any] = {"causal": layer.causal, "window": layer.window, "align": "br"}
    index = torch.arange(skv, device="cpu").expand_as(live)
    leading = (live.cumsum(1) == 0).sum(1, keepdim=True)
    segments = sequences
    if layer.chunk:
        # Chunks are counted from the first token of each sequence.
        start = leading if sequences is None else torch.searchsorted(sequences, sequences)
        segments = start + (index - start).clamp(min=0) // layer.chunk * layer.chunk
    if segments is not None:
        arguments |= {"q_segments": segments[:, -sq:], "kv_segments": segments}
    if not live.all():
        arguments["mask"] = live[:, None, None, :]
    if not live[:, -sq:].all():
        left = torch.equal(live, index >= leading) and live.any(1).all()
        # A case with leftpad cannot be sampled. Causal queries before the first key see none.
        if left and not sample:
            arguments["leftpad"] = leading[:, 0].tolist()
        elif not (left and layer.causal):
            arguments["mask"] = arguments["mask"] & live[:, None, -sq:, None]
    return arguments
