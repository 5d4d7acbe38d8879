"""The part of record_sdpa that needs PyTorch: it sees each call, and what autograd sends back."""

import warnings
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

SDPA = torch._C._nn.scaled_dot_product_attention
PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
NAMES = {"query": "q", "key": "k", "value": "v", "attn_mask": "bias"}


def four_axes(x: Tensor, batch: tuple[int, ...]) -> Tensor:
    """SDPA takes any number of batch axes, and broadcasts them."""
    x = x[(None,) * max(len(batch) + 3 - x.ndim, 0)]
    return x.expand(*batch, *x.shape[-3:]).reshape(-1, *x.shape[-3:])


def under_compile() -> bool:
    """Whether the caller is in a torch.compile'd function. Older releases cannot say."""
    callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)
    # Dynamo warns of a builtin that it cannot trace.
    return bool(torch.compiler.is_dynamo_compiling() or callback() is not None)


def on_host(x: Tensor) -> Tensor:
    """A copy, which the model cannot change."""
    # Checkpointing counts the operators that it sees.
    with _disable_current_modes():
        return x.detach().to("cpu", copy=True)


class Call:
    def __init__(self, given: dict[str, Any]) -> None:
        self.keys: dict[str, Any] = {"causal": bool(given.get("is_causal"))}
        self.keys["scale"] = given.get("scale")
        self.dropout, self.compiled = given.get("dropout_p", 0), under_compile()
        self.autocast = torch.is_autocast_enabled(given["query"].device.type)
        self.tensors: dict[str, Tensor] = {}
        self.backward_pass: int | None = None
        self.hooks: list[Any] = []
        self.trouble = "it raised an exception"

    def keep(self, name: str, x: Tensor) -> None:
        self.tensors[name] = on_host(x)

    def keep_gradient(self, name: str, x: Tensor | None) -> None:
        """Only those of the first backward pass that brings a dO belong together."""
        if name == "do" and self.backward_pass is None:
            self.backward_pass = torch._C._current_graph_task_id()
        if x is not None and self.backward_pass == torch._C._current_graph_task_id():
            self.keep(name, x)

    def watch(self, name: str, x: Tensor) -> Tensor:
        """Keeps a tensor, and later its gradient. Returns what the model must use in its place."""
        self.keep(name, x)
        if x.requires_grad and torch.is_grad_enabled():
            # The gradient of a view is what this call alone gives it.
            with _disable_current_modes():
                x = x if name == "out" else x.view_as(x)
            gradient = "do" if name == "out" else f"d{name}"
            self.hooks.append(x.register_hook(partial(self.keep_gradient, gradient)))
        return x

    def arguments(self) -> dict[str, Any]:
        """Those of `capture`."""
        if self.trouble:
            raise ValueError(self.trouble)
        x = dict(self.tensors)
        out = x["out"][(None,) * max(4 - x["out"].ndim, 0)]
        batch = tuple(out.shape[:-3])
        # Under autocast, SDPA first rounds its arguments to the dtype of its result.
        if self.autocast:
            x |= {name: x[name].to(out.dtype) for name in NAMES.values() if name in x}
        for name in list(x):
            shared = name.endswith(("bias", "mask")) and x[name].shape[:-3].numel() == 1
            shaped = four_axes(x[name], (1,) if shared else batch)
            # The gradient of a tensor that was broadcast over the batch is a sum of ours.
            if name.startswith("d") and name != "do" and shaped.numel() != x[name].numel():
                del x[name]
            else:
                x[name] = shaped
        if self.dropout or self.compiled:
            why = "dropout's mask is not known"
            if self.compiled:
                why = "under torch.compile, a call that is recorded runs eagerly"
            warnings.warn(f"{why}, so only the inputs of such calls are saved", stacklevel=4)
            x = {name: x[name] for name in ("q", "k", "v", "do", "mask", "bias") if name in x}
        return x | self.keys | {"note": f"SDPA of PyTorch {torch.__version__}"}


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is SDPA:
            return self.record(*args, **(kwargs or {}))
        if function is F.multi_head_attention_forward:
            # A mode is off inside the functions that it sees, and this one calls SDPA. A copy of
            # it calls us instead, and other threads are left the original.
            names = function.__globals__ | {"scaled_dot_product_attention": self.record}
            function = FunctionType(function.__code__, names, argdefs=function.__defaults__)
        return function(*args, **(kwargs or {}))

    def record(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(PARAMETERS, args, strict=False)) | kwargs
        call = Call(given)
        self.calls.append(call)
        if given["query"].is_nested or torch._C._are_functorch_transforms_active():
            call.trouble = "its tensors are nested, or under a transform such as vmap"
            return SDPA(*args, **kwargs)
        for parameter, name in NAMES.items():
            x = given.get(parameter)
            if variant := getattr(x, "variant", None):  # torch.nn.attention.bias.CausalBias
                call.keys |= {"causal": True, "align": "br" if "LOWER" in variant.name else "tl"}
            elif x is not None:
                given[parameter] = call.watch("mask" if x.dtype == torch.bool else name, x)
        positional = [given.pop(name) for name in PARAMETERS[:3]]
        out = SDPA(*positional, **given)
        call.trouble = ""
        return call.watch("out", out)

    def finish(self) -> list[Call]:
        for call in self.calls:
            for hook in call.hooks:
                hook.remove()
        return self.calls
