"""Merging two (O, LSE) states, as a kernel to run or a call to judge."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ._calls import assert_attention
from ._kernel import Kernel, dtype_name, kernel, words_of
from ._problem import Array, Problem
from ._request import to_numpy


def merge_kernel(
    framework: Literal["torch", "jax", "numpy"], **declarations: Any
) -> Callable[[Callable[..., Any]], Kernel]:
    """Decorates function(o_a, lse_a, o_b, lse_b), which returns the merged (O, LSE).

    Each O is [tokens, heads, dim], and each LSE is [tokens, heads]. The declarations are those of
    `kernel`, except that `lse` is "e" and `accuracy` is "exact" by default. With `lse=None`, the
    function is given natural LSEs and returns only O.
    """
    defaults: dict[str, Any] = {"lse": "e", "accuracy": "exact", "grad": False}
    declarations = defaults | declarations
    declarations["features"] = ["merge", *words_of(declarations.get("features", ()))]
    if declarations.get("axes", "bhsd") != "bhsd":
        raise ValueError("a merge has no choice of axes: O is [tokens, heads, dim]")

    def decorate(function: Callable[..., Any]) -> Kernel:
        def merge(q: Array, k: Array, v: Array, p: Problem) -> Any:
            result = function(p.o_a, p.lse_a, p.o_b, p.lse_b)
            return [
                x[:, :, None] for x in (result if isinstance(result, tuple | list) else [result])
            ]

        made = kernel(framework, **declarations)(merge)
        made.name = getattr(function, "__name__", "merge")
        made.merges_only = True
        return made

    return decorate


def assert_merge(
    o_a: Array,
    lse_a: Array,
    o_b: Array,
    lse_b: Array,
    out: Array,
    *,
    lse: Array = None,
    lse_base: Literal["e", "2"] = "e",
    **arguments: Any,
) -> dict[str, Any]:
    """Raises AssertionError unless rounding explains how `out` differs from the two states merged.

    Each LSE has the shape of its O without the last axis, and is infinite where a state is empty.
    The other arguments are dtype, odtype, empty_lse and accuracy, as assert_attention has them.
    """
    __tracebackhide__ = True
    named = {"o_a": o_a, "o_b": o_b, "out": out, "lse_a": lse_a, "lse_b": lse_b, "lse": lse}
    x = {
        name: to_numpy(name, given)
        for name, given in named.items()
        if given is not None or name != "lse"
    }
    *rows, width = x["o_a"].shape
    for name, given in x.items():
        if list(given.shape) != (shape := rows if "lse" in name else [*rows, width]):
            raise ValueError(f"{name} has shape {list(given.shape)}, but o_a makes it {shape}")
    if np.isnan(x["lse_a"]).any() or np.isnan(x["lse_b"]).any():
        raise ValueError("lse_a and lse_b must not hold NaN")
    tokens, heads = math.prod(rows[:-1]), math.prod(rows[-1:])
    v = np.stack([x["o_a"], x["o_b"]], -2).reshape(tokens, heads, 2, width)
    bias = np.stack([x["lse_a"], x["lse_b"]], -1).reshape(tokens, heads, 1, 2).astype(float)
    bias = np.where(np.isinf(bias), -np.inf, bias * (math.log(2) if str(lse_base) == "2" else 1))
    v[np.isinf(bias[:, :, 0])] = 0
    defaults: dict[str, Any] = {"dtype": dtype_name(o_a.dtype), "accuracy": "exact"}
    if dtype_name(out.dtype) in ("fp16", "bf16"):
        defaults["odtype"] = dtype_name(out.dtype)
    if lse is not None:
        defaults["lse"] = x["lse"].reshape(tokens, heads, 1)
    unread = np.zeros(v.shape, np.float32)
    call = unread[:, :, :1], unread, v.astype(np.float32), x["out"].reshape(tokens, heads, 1, width)
    return assert_attention(
        *call,
        merge=True,
        bias=bias.astype(np.float32),
        lse_base=lse_base,
        **defaults | arguments,
    )
