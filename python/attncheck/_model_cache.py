"""Keeps what each layer has appended to a cache, so that the cache itself need not be believed."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ._model_verdicts import NotUnderstood
from ._torch_recorder import on_host


def rows(x: Tensor, indices: Any) -> Tensor:
    return x[torch.as_tensor(indices).cpu()]


def cropped(x: Tensor, count: Any) -> Tensor:
    """A negative count is of the tokens to remove, and a positive one is of those to keep."""
    return x[:, :, : int(count) or None]


# What each method of a cache is meant to do to its keys and to its values.
EDITS: dict[str, Callable[..., Tensor]] = {
    "reorder_cache": rows,
    "batch_select_indices": rows,
    "batch_repeat_interleave": lambda x, repeats: x.repeat_interleave(repeats, 0),
    "crop": cropped,
    "reset": lambda x: x[:, :, :0],
}


@dataclass
class Update:
    """A call of a cache's `update`."""

    cache: Any
    k: Tensor
    v: Tensor
    claimed: int  # how many tokens the cache said that it held
    returned: Any = None


@dataclass(frozen=True)
class Cached:
    """What a cache should have returned to a layer, and what it did. Each is K and V."""

    history: tuple[Tensor, Tensor]
    returned: tuple[Tensor, Tensor]


class Histories:
    def __init__(self) -> None:
        self.held: WeakKeyDictionary[Any, dict[str, tuple[Tensor, Tensor]]] = WeakKeyDictionary()

    def note(self, cache: Any, key_states: Tensor, value_states: Tensor, layer_idx: int) -> Update:
        if any("Quantized" in type(x).__name__ for x in (cache, *getattr(cache, "layers", ()))):
            raise NotUnderstood("the cache is quantized, and how it rounds is not known")
        claimed = int(cache.get_seq_length(layer_idx))
        if claimed and cache not in self.held:
            raise NotUnderstood(
                f"the cache already holds {claimed} tokens that this model was not seen to append. "
                "Fill it in the block"
            )
        self.held.setdefault(cache, {})
        return Update(cache, on_host(key_states), on_host(value_states), claimed)

    def append(self, module: str, update: Update) -> tuple[Tensor, Tensor]:
        """Returns all that the module has appended. Its layer_idx may be wrong, so is not used."""
        history, k, v = self.held[update.cache], update.k, update.v
        if module in history and history[module][0].shape[2]:
            old_k, old_v = history[module]
            if len(old_k) != len(k):
                raise NotUnderstood(
                    f"the cache had {len(old_k)} sequences and now gets {len(k)}, so it was "
                    "changed other than by its own methods"
                )
            k, v = torch.cat([old_k, k], 2), torch.cat([old_v, v], 2)
        history[module] = k, v
        return k, v

    def edit(self, cache: Any, method: str, *arguments: Any) -> None:
        history = self.held.get(cache, {})
        for module, (k, v) in history.items():
            history[module] = EDITS[method](k, *arguments), EDITS[method](v, *arguments)

    def deepcopy(self, cache: Any, memo: dict[int, Any]) -> Any:
        """A prompt's cache is reused by copying it."""
        twin = memo[id(cache)] = copy.copy(cache)
        vars(twin).update(copy.deepcopy(vars(cache), memo))
        if cache in self.held:
            self.held[twin] = dict(self.held[cache])
        return twin


def aligned(x: Tensor, skv: int) -> Tensor:
    """Lays out what a cache returned as its history is: a static one has unused slots at its end,
    and a sliding one has forgotten its first tokens."""
    return torch.nn.functional.pad(x[:, :, :skv], (0, 0, max(skv - x.shape[2], 0), 0))
