"""How a function says that it is a kernel, and what it supports."""

import ctypes
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from . import _abi
from ._problem import Problem

# A list of names, or one string of them with spaces or commas between.
Names = str | Iterable[str]
Sizes = int | str | Iterable[int]
Hook = TypeVar("Hook", bound=Callable[..., Any])
TRUTHS = {"1": True, "true": True, "0": False, "false": False}


class Decline(Exception):
    """Raised by a `query` function, it skips the case. By `open`, it says that nothing can run."""


class Misuse(Decline):
    """The user's choice of kernel or options is at fault, and not the kernel."""


def refusal_of(error: NotImplementedError) -> str:
    return str(error).strip().partition("\n")[0] or "it raised NotImplementedError"


def words_of(given: Names | Sizes) -> Iterable[Any]:
    if isinstance(given, str):
        return given.replace(",", " ").split()
    return given if isinstance(given, Iterable) else [given]


def names_of(given: Names, known: Collection[str], what: str) -> frozenset[str]:
    names = frozenset(str(word).lower().replace("_", "-") for word in words_of(given)) - {"none"}
    if unknown := sorted(names - set(known)):
        raise ValueError(f"unknown {what} '{unknown[0]}'; it must be one of: {', '.join(known)}")
    return names


def bits_of(names: Iterable[str], bits: Mapping[str, int]) -> int:
    return sum(bits[name] for name in names)


def dtype_bits(names: Iterable[str]) -> int:
    return sum(1 << list(_abi.DTYPES).index(name) for name in names)


def habits_of(given: Names) -> frozenset[str]:
    """The names of some habits, among which a preset stands for its own."""
    known = _abi.HABITS | _abi.PRESETS
    bits = [known[name] for name in names_of(given, known, "habit")]
    return frozenset(name for name, bit in _abi.HABITS.items() if any(bit & some for some in bits))


def sizes_of(given: Sizes, what: str) -> tuple[int, ...]:
    words = [str(word) for word in words_of(given)]
    if bad := [word for word in words if not (word.isdecimal() and 0 < int(word) <= 1 << 16)]:
        raise ValueError(f"{what} must be whole numbers from 1 to 65536, not '{bad[0]}'")
    sizes = tuple(sorted(set(map(int, words))))
    if len(sizes) > _abi.MOST_SIZES:
        raise ValueError(f"{what} lists over {_abi.MOST_SIZES} sizes; decline in `query` instead")
    return sizes


def per_pass(value: object) -> tuple[str, str]:
    """One value for both passes, or FORWARD:BACKWARD."""
    text = ":".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    forward, colon, backward = text.partition(":")
    return forward, backward if colon else forward


@dataclass(frozen=True)
class Plan:
    """How a kernel rounds, in the terms of docs/budget.md. None leaves a thing as declared."""

    accuracy: str | tuple[str, str] | None = None  # a class, or one for each pass
    partials: int | str | tuple[int, int] | None = None
    habits: Names | None = None
    path: str | None = None  # for the report: which of its code paths it will take
    quantized: str | None = None  # what it rounds its operands to, such as "kv:e4m3"

    def fields(self) -> dict[str, int]:
        """What it sets in an ac_plan."""
        fields = {}
        for index, name in enumerate(("forward", "backward")):
            if self.accuracy is not None:
                level = per_pass(self.accuracy)[index] or "?"
                (level,) = names_of([level], _abi.CLASSES, "accuracy class")
                fields[f"{name}_class"] = _abi.CLASSES.index(level)
            if self.partials is not None:
                count = per_pass(self.partials)[index]
                if not count.isdecimal() or int(count) > 1 << 20:
                    raise ValueError(f"partials must be a count up to 2^20, not '{count}'")
                fields[f"{name}_partials"] = int(count)
        if self.habits is not None:
            fields["habits"] = bits_of(habits_of(self.habits), _abi.HABITS)
        return fields


@dataclass(kw_only=True, slots=True)
class Kernel:
    """A function, and what `kernel` was told about it. Calling it calls the function."""

    function: Callable[..., Any]
    framework: str
    name: str
    version: str
    features: Names
    dtypes: Names
    axes: str
    device: str
    grad: bool
    lse: str | None
    empty_lse: float
    accuracy: str | tuple[str, str]
    partials: int | str | tuple[int, int]
    habits: Names
    deterministic: bool
    batch_invariant: bool
    options: dict[str, Any]
    head_sizes: Sizes = ()
    page_sizes: Sizes = ()
    length_multiple: int = 1
    square_only: bool = False
    decode_only: bool = False
    paged_only: bool = False
    undefined: Names = ()
    kv_dtypes: Names = ()
    quantized: str = ""
    merges_only: bool = False
    inferred: str = ""  # for a function with no decorator: what was taken from its signature
    hooks: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def settle(self) -> None:
        """Checks the declarations, and puts them in one form. Names become frozensets."""
        if self.axes not in ("bhsd", "bshd"):
            raise ValueError(f"axes must be 'bhsd' or 'bshd', not {self.axes!r}")
        self.lse, self.device = None if self.lse is None else str(self.lse), str(self.device)
        if self.lse not in _abi.LSE_BASES:
            raise ValueError(f"lse must be its base, 'e' or '2', not {self.lse!r}")
        floats = [name for name, dtype in _abi.DTYPES.items() if dtype.kind in ("wide", "fp8")]
        codes = [name for name, dtype in _abi.DTYPES.items() if dtype.kind == "code"]
        self.dtypes = names_of(map(dtype_name, words_of(self.dtypes)), floats, "dtype")
        fp8 = ["fp8"] if any(_abi.DTYPES[name].kind == "fp8" for name in self.dtypes) else []
        cached = map(dtype_name, words_of(self.kv_dtypes))
        self.kv_dtypes = names_of(cached, floats + codes, "kv_dtype")
        implied = [*fp8, *(["kv-dtype"] if self.kv_dtypes else [])]
        self.features = names_of([*words_of(self.features), *implied], _abi.FEATURES, "feature")
        if self.framework != "jax":
            # Its arrays carry their own strides, and count as contiguous with any of these.
            self.features |= {"singleton-strides"}
        elif self.features & {"strides", "inner-stride", "singleton-strides"}:
            raise ValueError("JAX arrays have no strides, so a JAX kernel cannot declare them")
        if "backward" in self.hooks and not self.grad:
            raise ValueError("it has a backward function, but declares grad=False")
        self.habits = habits_of(self.habits)
        if not isinstance(self.quantized, str):
            raise ValueError(f"quantized must be text, such as 'kv:e4m3', not {self.quantized!r}")
        self.undefined = names_of(self.undefined, _abi.CORNERS, "corner")
        self.plan().fields()
        self.limits()

    def limits(self) -> _abi.Limits:
        sizes = ctypes.c_int32 * _abi.MOST_SIZES
        (multiple,) = sizes_of([self.length_multiple], "length_multiple")
        return _abi.Limits(
            size=ctypes.sizeof(_abi.Limits),
            # With no dtype at all it takes nothing, where zero would set no limit.
            dtypes=dtype_bits(self.dtypes) or 1 << 31,
            kv_dtypes=dtype_bits(self.kv_dtypes),
            head_sizes=sizes(*sizes_of(self.head_sizes, "head_sizes")),
            page_sizes=sizes(*sizes_of(self.page_sizes, "page_sizes")),
            length_multiple=multiple,
            square_only=bool(self.square_only),
            decode_only=bool(self.decode_only),
            paged_only=bool(self.paged_only),
            undefined=bits_of(self.undefined, _abi.CORNERS),
        )

    def plan(self) -> Plan:
        return Plan(self.accuracy, self.partials, self.habits)

    def declarations(self) -> str:
        """Those that only `query` would otherwise show, in one form however they were given."""
        fields = {
            "dtypes": "+".join(sorted(self.dtypes)),
            "accuracy": ":".join(per_pass(self.accuracy)).lower(),
            "partials": ":".join(per_pass(self.partials)),
            "habits": "+".join(sorted(self.habits)) or "none",
        }
        if self.kv_dtypes:
            fields["kv_dtypes"] = "+".join(sorted(self.kv_dtypes))
        if self.quantized:
            fields["quantized"] = "".join(self.quantized.lower().split())
        return " ".join(f"{name}={value}" for name, value in fields.items())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def backward(self, function: Hook) -> Hook:
        """Decorates function(q, k, v, o, lse, do, p), which takes the place of autograd.

        It returns (dq, dk, dv), or a dict of those and of dbias, dprebias and dsink.
        """
        self.hooks["backward"] = function
        return function

    def query(self, function: Callable[[Problem], Plan | None]) -> Callable[[Problem], Plan | None]:
        """Decorates function(p), which sees each problem with its tables but no other data.

        It may raise Decline, or return a Plan for this problem.
        """
        self.hooks["query"] = function
        return function

    def open(self, function: Callable[["Kernel"], None]) -> Callable[["Kernel"], None]:
        """Decorates function(kernel), which runs once, after the options and device are set.

        It may change the kernel's fields, or raise Decline.
        """
        self.hooks["open"] = function
        return function


def kernel(
    framework: Literal["torch", "jax", "numpy"],
    *,
    features: Names = (),
    dtypes: Names = "fp32 fp16 bf16",
    axes: Literal["bhsd", "bshd"] = "bhsd",
    device: str = "cpu",
    grad: bool = True,
    lse: Literal["e", "2"] | None = None,
    empty_lse: float = -math.inf,
    accuracy: str | tuple[str, str] = "flash",
    partials: int | str | tuple[int, int] = 0,
    habits: Names = (),
    deterministic: bool = False,
    batch_invariant: bool = False,
    options: Mapping[str, bool | int | float | str] | None = None,
    version: str = "",
    head_sizes: Sizes = (),
    page_sizes: Sizes = (),
    length_multiple: int = 1,
    square_only: bool = False,
    decode_only: bool = False,
    paged_only: bool = False,
    undefined: Names = (),
    kv_dtypes: Names = (),
    quantized: str = "",
) -> Callable[[Callable[..., Any]], Kernel]:
    """Decorates function(q, k, v, p), which returns O, or (O, LSE) if `lse` gives its base.

    A case that needs a feature or a dtype which is not listed is skipped, as is one that is outside
    the limits from `head_sizes` to `paged_only`, or in a corner that is `undefined`. `options` are
    the names that `--opt` takes, with their defaults. docs/python.md describes the rest.
    """
    if framework not in ("torch", "jax", "numpy"):
        raise ValueError('name the framework first: @attncheck.kernel("torch"), "jax" or "numpy"')

    def decorate(function: Callable[..., Any]) -> Kernel:
        result = Kernel(
            function=function,
            framework=framework,
            name=getattr(function, "__name__", "kernel"),
            version=version,
            features=features,
            dtypes=dtypes,
            axes=axes,
            device=device,
            grad=grad,
            lse=lse,
            empty_lse=empty_lse,
            accuracy=accuracy,
            partials=partials,
            habits=habits,
            deterministic=deterministic,
            batch_invariant=batch_invariant,
            options=dict(options or {}),
            head_sizes=head_sizes,
            page_sizes=page_sizes,
            length_multiple=length_multiple,
            square_only=square_only,
            decode_only=decode_only,
            paged_only=paged_only,
            undefined=undefined,
            kv_dtypes=kv_dtypes,
            quantized=quantized,
        )
        result.settle()
        return result

    return decorate


def dtype_name(dtype: object) -> str:
    """Our name for a framework's dtype, or for its name there. Any other keeps its own."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    return next((ours.name for ours in _abi.DTYPES.values() if ours.framework_name == name), name)
