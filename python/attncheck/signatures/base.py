"""What every known signature has: a function's parameters, and how to give it a problem."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, ClassVar

from .._batch import Batch
from .._kernel import Decline
from .._problem import Array, Problem

Parameters = Mapping[str, Parameter]
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Q, K and V, and the other arguments by name.
Arguments = tuple[list[Array], dict[str, Any]]
ALIGNMENTS = {"tl": "top left", "br": "bottom right"}


def pytorch_sdpa(  # type: ignore[no-untyped-def]
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False
) -> None:
    """The parameters of PyTorch's own, which is compiled and does not list them."""


def parameters_of(function: Callable[..., Any]) -> Parameters:
    """Those that have a name. Nothing is assumed of **kwargs, which may ignore what it is given."""
    if inspect.isbuiltin(function) and function.__name__ == "scaled_dot_product_attention":
        function = pytorch_sdpa
    try:
        found = inspect.signature(getattr(function, "forward", function)).parameters
    except ValueError:
        return {}
    return {name: x for name, x in found.items() if x.kind not in VARIADIC}


class Signature(ABC):
    title: ClassVar[str]
    # What to pass for a parameter that has no default, when the problem has no use for it.
    neutral: ClassVar[dict[str, Any]]
    axes = "bshd"
    align = "br"
    dtypes = "fp16 bf16"
    differentiable = True
    returns_lse = False
    empty_lse: float | None = None  # None takes either infinity
    shifted_lse = False
    # The user has stated these, in place of the library's own limits.
    any_head = any_page = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.parameters = function, parameters_of(function)
        self.constants: dict[str, Any] = {}

    @classmethod
    @abstractmethod
    def matches(cls, names: list[str]) -> bool: ...

    @abstractmethod
    def features(self) -> set[str]: ...

    @abstractmethod
    def arguments(self, q: Array, k: Array, v: Array, p: Problem) -> Arguments: ...

    def limits(self) -> list[str]:
        """What `check` holds a problem to, in words."""
        return []

    def name_for(self, *names: str) -> str | None:
        return next((name for name in names if name in self.parameters), None)

    def others(self) -> list[str]:
        """The parameters that no problem sets."""
        known = self.neutral.keys() - {"dropout_p"}
        return [name for name in list(self.parameters)[3:] if name not in known]

    def check(self, p: Problem) -> None:
        """Declines a problem that the signature cannot express."""
        default = math.isclose(p.scale, p.d**-0.5, rel_tol=1e-7)
        if not default and not self.name_for("softmax_scale", "scale"):
            raise Decline("it has no parameter for the scale")

    def check_alignment(self, p: Problem) -> None:
        batch = Batch(p)
        if not (batch.bottom_right if self.align == "br" else batch.top_left):
            raise Decline(f"its diagonal is always at the {ALIGNMENTS[self.align]}")

    def invoke(self, operands: list[Array], given: dict[str, Any]) -> Any:
        values = dict(zip(self.parameters, operands, strict=False)) | given | self.constants
        by_position, by_name = [], {}
        for place, (name, parameter) in enumerate(self.parameters.items()):
            required = parameter.default is Parameter.empty
            value = values.get(name, self.neutral.get(name) if required else parameter.default)
            if parameter.kind == Parameter.POSITIONAL_ONLY or (
                place < 3 and parameter.kind != Parameter.KEYWORD_ONLY
            ):
                by_position.append(value)
            elif required or name in values:
                by_name[name] = value
        return self.function(*by_position, **by_name)

    def results(self, o: Array, lse: Array, p: Problem) -> tuple[Array, Array]:
        """O and any LSE, from the function's shapes to the problem's."""
        return o, lse

    def lse_shape(self, p: Problem) -> tuple[int, ...]:
        return p.b, p.hq, p.sq

    def __call__(self, q: Array, k: Array, v: Array, p: Problem) -> Any:
        result = self.invoke(*self.arguments(q, k, v, p))
        o, lse = (*result, None)[:2] if isinstance(result, tuple | list) else (result, None)
        o, lse = self.results(o, lse if self.returns_lse else None, p)
        if not self.returns_lse:
            return o
        if lse is not None and self.empty_lse is None:
            lse = lse.masked_fill(lse.isposinf(), -math.inf)
        return o, lse
