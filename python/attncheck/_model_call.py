"""Runs one attention call of a model, and has its forward and backward passes judged."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ._model_cache import Cached, aligned
from ._model_config import Layer
from ._model_masks import Tokens, mask_arguments
from ._model_rounding import dtype_of, rounding_of
from ._model_verdicts import CheckedCall, NotUnderstood, Verdicts
from ._torch_recorder import on_host

# Arguments of an attention function that bring arithmetic which no config describes.
UNKNOWN = ("position_bias", "indices", "block_indices", "sinks", "s_aux")


class Relay(torch.autograd.Function):  # type: ignore[misc]
    """Passes on the first `count` tensors, and shows their gradients to `listen`. The others are
    tied to the result, so that a kernel which cuts them off is seen to give them no gradient."""

    @staticmethod
    def forward(ctx: Any, listen: Callable[..., None], count: int, *tensors: Tensor) -> Any:
        ctx.listen, ctx.tied = listen, len(tensors) - count
        ctx.set_materialize_grads(False)
        return tuple(x.detach() for x in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        __tracebackhide__ = True
        ctx.listen(*gradients)
        return None, None, *gradients, *[None] * ctx.tied


@dataclass
class Kernel:
    """An attention function, with all that the layer gave it but Q, K and V."""

    function: Callable[..., Any]
    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, sink: Tensor | None = None) -> Any:
        if sink is None:
            return self.function(self.module, q, k, v, *self.args, **self.kwargs)
        # One implementation takes the sinks as an argument, and another reads the module's.
        kwargs = {name: sink if x is self.module.sinks else x for name, x in self.kwargs.items()}
        with patch.dict(self.module._parameters, sinks=sink):
            return self.function(self.module, q, k, v, *self.args, **kwargs)

    def __str__(self) -> str:
        mask = self.args[0] if self.args else self.kwargs.get("attention_mask")
        shape = getattr(mask, "shape", None)
        words = ["no mask" if shape is None else f"a mask of shape {list(shape)}"]
        for name in ("scaling", "sliding_window", "softcap", "is_causal"):
            if self.kwargs.get(name) is not None:
                words.append(f"{name}={self.kwargs[name]}")
        return f"{getattr(self.function, '__name__', 'the kernel')} was given {', '.join(words)}"


@dataclass
class Call:
    place: CheckedCall
    kernel: Kernel
    verdicts: Verdicts
    busy: Callable[[], AbstractContextManager[None]]  # the kernel runs in this
    guard: Callable[[], AbstractContextManager[None]]  # and our own work in this
    fault: str  # one that the cache has already shown
    do: Tensor | None = None

    def prepare(
        self,
        layer: Layer,
        tokens: Tokens,
        given: dict[str, Tensor],
        cached: Cached | None,
    ) -> None:
        """Works out what is meant, before the kernel can change its inputs."""
        module, kwargs = self.kernel.module, self.kernel.kwargs
        if module.training and kwargs.get("dropout"):
            raise NotUnderstood(
                f"{self.place} has a dropout of {kwargs['dropout']}, whose mask is not known. "
                "Call model.eval(), or set the config's attention dropout to 0"
            )
        if module._parameters.get("sinks") is not None:
            given["sink"] = module.sinks
        for name in UNKNOWN:
            if kwargs.get(name) is not None and not ("sink" in given and name == "s_aux"):
                raise NotUnderstood(f"{self.place} is given {name}, which no config describes")
        self.given = {name: on_host(x) for name, x in given.items()}
        b, _, sq, d = given["q"].shape
        self.live = tokens.live(b, cached.history[0].shape[2] if cached else sq)
        self.queries = self.live[:, None, -sq:, None]
        sequences = tokens.sequences(self.live, sq, layer.causal)
        self.keys = mask_arguments(layer, self.live, sequences, sq, self.verdicts.sample)
        self.keys |= {"scale": layer.scale(module, d), "softcap": layer.softcap}
        self.notes = [f"the config gives a scale of {self.keys['scale']}", str(self.kernel)]
        if sequences is not None:
            self.notes.append("position_ids pack several sequences into a row")
        self.meant, self.in_order = self.given, True
        if cached:
            self.meant = self.given | dict(zip("kv", self.recall(layer, cached), strict=True))

    def recall(self, layer: Layer, cached: Cached) -> Sequence[Tensor]:
        """K and V of every token so far, whatever the cache made of them."""
        module, sq, skv = self.kernel.module, self.queries.shape[2], self.live.shape[1]
        attended = [self.given[name] for name in "kv"]
        latent = layer.family.latent and hasattr(module, "expand_kv")
        got = [on_host(x) for x in cached.returned] if latent else attended
        for name, ours, theirs in zip("KV", cached.history, got, strict=True):
            if ours.shape[:2] + ours.shape[3:] != theirs.shape[:2] + theirs.shape[3:]:
                raise NotUnderstood(
                    f"{self.place} appends a {name} of shape {list(ours.shape)} to the cache, "
                    f"but attends to one of shape {list(theirs.shape)}"
                )
        # A sliding cache need not return the keys that are out of every query's reach.
        reach = layer.window[0] if layer.window else (layer.chunk or skv + 1) - 1
        needed = self.live.clone()
        needed[:, : max(skv - sq - reach, 0)] = False
        self.in_order = all(
            ((aligned(theirs, skv) == ours) | ~needed[:, None, :, None]).all()
            for ours, theirs in zip(cached.history, got, strict=True)
        )
        if not self.in_order:
            self.notes.append("the keys and values from the cache are not those that were appended")
        if not latent:
            return cached.history
        # Expanding them again could round in another way, so it is done only where it must be.
        if self.in_order:
            return [aligned(x, skv) for x in attended]
        with torch.no_grad():
            latents = (x.to(cached.returned[0].device) for x in cached.history)
            return [on_host(x) for x in module.expand_kv(*latents)]

    def run(self, q: Tensor, k: Tensor, v: Tensor) -> Any:
        """Returns what the kernel does."""
        __tracebackhide__ = True
        given = {"q": q, "k": k, "v": v}
        if "sink" in self.given:
            given["sink"] = self.kernel.module.sinks
        self.device = q.device
        self.autocast = None
        if torch.is_autocast_enabled(self.device.type):
            self.autocast = torch.get_autocast_dtype(self.device.type)
        self.wanted = [name for name, x in given.items() if x.requires_grad]
        tracked = [given[name] for name in self.wanted] if torch.is_grad_enabled() else []
        if tracked:
            with self.guard():
                tracked = Relay.apply(self.judge_backward, len(tracked), *tracked)
        with self.busy():
            out, *rest = self.kernel(**given | dict(zip(self.wanted, tracked, strict=False)))
        with self.guard():
            b, hq, sq, _ = q.shape
            if out.shape != (shape := (b, sq, hq, v.shape[3])):
                raise NotUnderstood(
                    f"{self.place} returns shape {list(out.shape)}, where {list(shape)} is usual"
                )
            self.out = on_host(out).transpose(1, 2)
            self.dtype = dtype_of(self.autocast, out, q, k, v)
            self.keys |= rounding_of(self.kernel.function, q, k, self.dtype)
            self.judge(self.place, {"out": self.out}, self.fault)
            if tracked:
                (out,) = Relay.apply(self.keep_do, 1, out, *tracked)
        return out, *rest

    def judge(self, place: CheckedCall, results: dict[str, Tensor], fault: str = "") -> None:
        __tracebackhide__ = True
        if not self.queries.any():
            return
        x = self.meant | results
        # Padding may hold NaN, which a case's inputs may not.
        for name in "qkv":
            live = self.queries if name == "q" else self.live[:, None, :, None]
            x[name] = x[name].where(live | x[name].to(self.dtype).isfinite(), 0)
        x |= {name: x[name].where(self.queries, 0) for name in ("out", "do", "dq") if name in x}
        x |= {name: x[name].to(self.dtype) for name in x if "sink" not in name}
        self.verdicts.judge(place, x | self.keys, self.notes, fault)

    def keep_do(self, do: Tensor | None) -> None:
        if do is not None and self.verdicts.open:
            with self.guard():
                self.do = on_host(do)

    def judge_backward(self, *gradients: Tensor | None) -> None:
        __tracebackhide__ = True
        do, self.do = self.do, None
        if do is None:
            return
        place, out = replace(self.place, backward=True), self.out
        with self.guard():
            if not self.in_order:
                raise NotUnderstood(f"{place}: the cache has moved its keys, and their gradients")
            if not do.to(self.dtype).isfinite()[self.queries[:, 0, :, 0]].all():
                # A loss scaler makes such steps on purpose, and then discards them.
                return self.verdicts.leave_out(place, "its dO is not finite")
            if do.masked_fill(self.queries.transpose(1, 2), 0).any():
                do.masked_fill_(~self.queries.transpose(1, 2), 0)
                out, gradients = self.repeat(do)
            results = {"out": out, "do": do.transpose(1, 2)}
            for name, x in zip(self.wanted, gradients, strict=True):
                x = torch.zeros_like(self.given[name]) if x is None else on_host(x)
                results[f"d{name}"] = aligned(x, self.live.shape[1]) if name in ("k", "v") else x
            self.judge(place, results)

    def repeat(self, do: Tensor) -> tuple[Tensor, tuple[Tensor | None, ...]]:
        """A loss that reads padding adds to dK and dV what no definition gives. So the kernel runs
        again on copies, with a dO that is zero there, and the model keeps its own gradients."""
        leaves = {name: x.to(self.device, copy=True) for name, x in self.given.items()}
        wanted = [leaves[name].requires_grad_() for name in self.wanted]
        autocast = torch.autocast(self.device.type, self.autocast, self.autocast is not None)
        with self.busy(), torch.enable_grad(), autocast:
            out = self.kernel(**{name: x.clone() for name, x in leaves.items()})[0]
        gradients = (None,) * len(wanted)
        if out.requires_grad:
            do = do.to(self.device, copy=True)
            gradients = torch.autograd.grad(out, wanted, do, allow_unused=True)
        return on_host(out).transpose(1, 2), gradients
