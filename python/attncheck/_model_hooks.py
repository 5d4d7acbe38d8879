"""Follows a Transformers model: the calls that it gets, its caches, and its attention calls."""

import inspect
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import _disable_current_modes
from transformers import AttentionInterface, Cache, PreTrainedModel

from ._model_cache import EDITS, Cached, Histories, Update
from ._model_call import Call, Kernel
from ._model_config import Layer, layers_of
from ._model_masks import Tokens
from ._model_verdicts import CheckedCall, NotUnderstood, Verdicts
from ._torch_recorder import under_compile

COMPILED = "the model is compiled, and a call that is watched would run eagerly instead"


@dataclass
class Step:
    """An outermost call of a Transformers model."""

    number: int
    model: Module
    layers: dict[int, Layer]
    tokens: Tokens
    # Autograd numbers its nodes in order, which says what step a recomputed layer belongs to.
    nodes: range
    seen: dict[int, int] = field(default_factory=dict)  # each layer's number of earlier tokens
    updates: list[Update] = field(default_factory=list)
    cache: Any = None
    error: Exception | None = None


class Thread(threading.local):
    step: Step | None = None
    busy = False  # in a method of a cache or in a kernel, either of which may call others
    prompt_mask: Any = None  # what `generate` was given
    prepared: tuple[Any, Any] | None = None  # its next step's 2-D mask, and what it made of that


def named(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return dict(zip(names, args, strict=False)) | kwargs


def is_compiled(module: Module) -> bool:
    return (
        isinstance(module, torch._dynamo.OptimizedModule)
        or module._compiled_call_impl is not None
        or hasattr(module.forward, "_torchdynamo_orig_callable")
        and not getattr(module.forward, "_torchdynamo_disable", False)
    )


class Watcher:
    def __init__(self, model: Any, like: str | None, verdicts: Verdicts) -> None:
        modules = list(model.modules()) if isinstance(model, Module) else []
        self.models = [module for module in modules if isinstance(module, PreTrainedModel)]
        if not self.models:
            raise NotUnderstood(f"a {type(model).__name__} is not a model of Transformers")
        if any(map(is_compiled, modules)):
            raise NotUnderstood(f"{COMPILED}. Check the model before compiling it")
        if not hasattr(AttentionInterface, "get_interface"):
            raise NotUnderstood("this release of Transformers is too old: it needs version 5")
        for each in self.models:
            layers_of(each.config, like)
        self.model, self.like, self.verdicts = model, like, verdicts
        self.names = {module: name for name, module in model.named_modules()}
        self.histories, self.thread, self.undo = Histories(), Thread(), ExitStack()
        self.steps: list[Step] = []
        self.cache_classes: set[type] = set()

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        """A copy of the model would keep our hooks, and its `generate` would run the original."""
        raise NotUnderstood(
            "a model cannot be copied while it is checked. Copy it before the block"
        )

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self.undo:
            self.undo.callback(setattr, self.verdicts, "open", False)
            self.wrap(AttentionInterface, "get_interface", self.get_interface)
            copier = lambda cache, memo: self.histories.deepcopy(cache, memo)  # noqa: E731
            self.undo.enter_context(patch.object(Cache, "__deepcopy__", copier, create=True))
            for model in self.models:
                for hook in (
                    model.register_forward_pre_hook(self.begin, with_kwargs=True, prepend=True),
                    model.register_forward_hook(self.conclude),
                    model.register_forward_hook(self.end, always_call=True),
                ):
                    self.undo.enter_context(hook)
                if hasattr(model, "generate"):
                    self.wrap(model, "generate", self.generate)
                    self.wrap(model, "prepare_inputs_for_generation", self.prepare_inputs)
                    self.wrap(model, "get_compiled_call", self.get_compiled_call)
            yield

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            # A patch that the block made over this one may put it back after the block has ended.
            if self.thread.busy or not self.verdicts.open:
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        self.undo.enter_context(patch.object(owner, name, wrapper))

    @contextmanager
    def busy(self) -> Iterator[None]:
        before, self.thread.busy = self.thread.busy, True
        try:
            yield
        finally:
            self.thread.busy = before

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Around our own work. An error waits for the end of its step: if it passed through a
        checkpointed layer, PyTorch would leave that layer's saved-tensor hooks in force."""
        __tracebackhide__ = True
        try:
            # Selective checkpointing counts the operators that it sees.
            with _disable_current_modes():
                yield
        except (AssertionError, NotUnderstood) as error:
            self.verdicts.error = self.verdicts.error or error
            if not self.thread.step:
                raise
            self.thread.step.error = self.thread.step.error or error

    def generate(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        before, self.thread.prompt_mask = self.thread.prompt_mask, kwargs.get("attention_mask")
        try:
            return original(*args, **kwargs)
        finally:
            self.thread.prompt_mask, self.thread.prepared = before, None

    def prepare_inputs(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """For a static cache, this makes the 4-D masks, so the model never gets the 2-D one."""
        inputs = original(*args, **kwargs)
        mask = self.thread.prompt_mask
        if mask is None:
            mask = named(original, args, kwargs).get("attention_mask")
        self.thread.prepared = mask, inputs.get("attention_mask")
        return inputs

    def get_compiled_call(self, original: Any, /, *args: Any, **kwargs: Any) -> None:
        with self.guard():
            raise NotUnderstood(f"{COMPILED}. Give generate disable_compile=True")

    def begin(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        __tracebackhide__ = True
        if self.thread.step or model not in self.names:
            return
        with self.guard():
            if under_compile():
                raise NotUnderstood(COMPILED)
            given = named(model.forward, args, kwargs)
            prepared, self.thread.prepared = self.thread.prepared, None
            generating = prepared is not None and prepared[1] is given.get("attention_mask")
            if prepared and generating:
                given["attention_mask"] = prepared[0]
            layers = layers_of(model.config, self.like, given.get("is_causal"))
            first = torch.autograd._get_sequence_nr()
            step = Step(len(self.steps), model, layers, Tokens(given, generating), range(first, 0))
            step.cache = given.get("cache", given.get("past_key_values"))
            if step.cache is not None and not isinstance(step.cache, Cache):
                raise NotUnderstood(f"a {type(step.cache).__name__} is not a known kind of cache")
        # The block may have brought new modules, and new kinds of cache.
        self.names = {module: name for name, module in self.model.named_modules()}
        self.follow_caches(Cache)
        self.steps.append(step)
        self.thread.step = step

    def conclude(self, model: Any, args: Any, output: Any) -> None:
        __tracebackhide__ = True
        step = self.thread.step
        if not step or step.model is not model:
            return
        with self.guard():
            if missing := step.layers.keys() - step.seen.keys():
                raise NotUnderstood(
                    f"the attention of layer {min(missing)} was never seen in step {step.number}: "
                    "the layer was skipped, or it does not go through AttentionInterface"
                )
        if step.error:
            raise step.error

    def end(self, model: Any, args: Any, output: Any) -> None:
        step = self.thread.step
        if step and step.model is model:
            step.nodes = range(step.nodes.start, torch.autograd._get_sequence_nr())
            step.cache, step.updates, self.thread.step = None, [], None

    def follow_caches(self, kind: type) -> None:
        if kind not in self.cache_classes:
            self.cache_classes.add(kind)
            for method in vars(kind).keys() & {"update", *EDITS}:
                self.wrap(kind, method, partial(self.cache_method, method))
        subclasses: list[type] = kind.__subclasses__()
        for subclass in subclasses:
            self.follow_caches(subclass)

    def cache_method(self, method: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        cache, step, update = args[0], self.thread.step, None
        if method == "update" and step:
            names = ("self", "key_states", "value_states", "layer_idx")
            with self.guard():
                given = [*args[:4], *(kwargs[name] for name in names[len(args) :])]
                update = self.histories.note(*given)
                step.updates.append(update)
        elif method == "update":
            self.histories.held.pop(cache, None)
        with self.busy():
            result = original(*args, **kwargs)
        if update:
            update.returned = result
        elif method != "update":
            # An encoder-decoder cache, which BERT also uses, holds the one that is appended to.
            cache = getattr(cache, "self_attention_cache", cache)
            self.histories.edit(cache, method, *args[1:], *kwargs.values())
        return result

    def get_interface(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        return partial(self.attend, original(*args, **kwargs))

    def recomputed_step(self, name: str) -> Step:
        node = torch._C._current_autograd_node()
        # Reentrant checkpointing makes its node before it runs the layer, but within the step.
        steps = [step for step in self.steps if node and node._sequence_nr() in step.nodes]
        if len(steps) != 1:
            raise NotUnderstood(
                f"{name} ran outside a call of the model in the block, so its mask is not known. "
                "Call the model itself, as model(...), and not its forward method or a layer"
            )
        return steps[0]

    def attend(self, function: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if module not in self.names or self.thread.busy or not self.verdicts.open:
            return function(module, *args, **kwargs)
        call, step = None, self.thread.step
        if not (step and step.error):
            with self.guard():
                call = self.call_of(Kernel(function, module, args[3:], kwargs), args[:3])
        return call.run(*args[:3]) if call else function(module, *args, **kwargs)

    def call_of(self, kernel: Kernel, qkv: tuple[Tensor, ...]) -> Call:
        if under_compile():
            raise NotUnderstood(COMPILED)
        if torch._C._are_functorch_transforms_active():
            raise NotUnderstood("the model runs under a transform such as vmap")
        name = self.names[kernel.module]
        step = self.thread.step or self.recomputed_step(name)
        index = re.search(r"\.(\d+)\.", f".{name.removeprefix(self.names[step.model])}.")
        layer = step.layers.get(int(index[1])) if index else None
        if not layer:
            raise NotUnderstood(f"{name} has attention, but is none of the config's layers")
        place = CheckedCall(name, layer.index, step.number)
        if len(qkv) < 3 or any(x.ndim != 4 for x in qkv):
            raise NotUnderstood(f"{place} does not pass Q, K and V in the usual way")
        given = dict(zip("qkv", qkv, strict=True))
        cached, fault = self.history_of(step, place, given)
        call = Call(place, kernel, self.verdicts, self.busy, self.guard, fault)
        call.prepare(layer, step.tokens, given, cached)
        if self.like:
            call.notes.append(
                f"a model also fails if its attention is not meant to be like {self.like}'s"
            )
        return call

    def history_of(
        self, step: Step, place: CheckedCall, given: dict[str, Tensor]
    ) -> tuple[Cached | None, str]:
        """The keys and values of a call that has a cache, and any fault in the cache's count."""
        sq, updates, step.updates = given["q"].shape[2], step.updates, []
        if step is self.thread.step and place.layer in step.seen:
            raise NotUnderstood(f"{place} makes a second attention call")
        if not updates:
            earlier = step.seen.get(place.layer) or step.cache and step.cache.get_seq_length()
            if earlier or given["k"].shape[2] != sq:
                raise NotUnderstood(
                    f"{place} has keys of other tokens, but was not seen to update a cache"
                )
            step.seen[place.layer] = 0
            return None, ""
        if len(updates) > 1 or updates[0].k.ndim != 4 or updates[0].k.shape[2] != sq:
            raise NotUnderstood(f"{place} does not append one key to the cache for each query")
        history = self.histories.append(place.module, updates[0])
        past = step.seen[place.layer] = history[0].shape[2] - sq
        cached = Cached(history, updates[0].returned)
        if (claimed := updates[0].claimed) != past:
            return cached, f"the cache counts {claimed} tokens, and it should hold {past}"
        return cached, ""
