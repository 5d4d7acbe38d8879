"""Finds out whether a function would refuse a problem, without running the problem.

`auto` asks about thousands of problems, to spend its cases on what a kernel takes. A function that
has no `query` can answer only by raising NotImplementedError, which it mostly does from the shapes
and arguments alone. So it is called with objects that have a shape and nothing else.
"""

import sys
from typing import Any

import torch

from .._abi import DTYPES
from .._kernel import Decline, refusal_of
from .._problem import MASKS, Array, Problem
from .base import Signature

METADATA = "shape dtype ndim size dim stride numel element_size is_contiguous requires_grad"


class Reached(BaseException):
    """The function has got as far as the data. No `except Exception` of its own stops this."""


class Outline:
    """It is no tensor, so compiled code refuses it and cannot read a pointer that it lacks."""

    def __init__(self, x: Array, device: Any) -> None:
        vars(self).update({name: getattr(x, name) for name in METADATA.split()})
        self.device, self.is_cuda, self.is_cpu = device, device.type == "cuda", device.type == "cpu"
        self.unmasked = False

    def __getattr__(self, name: str) -> Any:
        raise Reached

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance` asks for this. PyTorch's own checks lead to no refusal."""
        self.unmasked |= not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        return Outline


class Outlined(Problem):
    def visible(self) -> Array:
        mask = torch.empty(self.b, 1, self.sq, self.skv, dtype=torch.bool, device="meta")
        return mask if self.features & MASKS else None


def rehearse(signature: Signature, p: Problem) -> None:
    tensors = {
        name: torch.empty_strided(
            x.shape, x.strides, dtype=getattr(torch, DTYPES[x.dtype].array_name), device="meta"
        )
        for name, x in p.layouts.items()
    }
    extras = {name: x for name, x in tensors.items() if name in Problem.__dataclass_fields__}
    extras.pop("dv", None)
    extras["_send"] = lambda x: torch.from_numpy(x).to("meta")
    q, k, v = (tensors[name].requires_grad_(p.grad) for name in "qkv")
    operands, given = signature.arguments(q, k, v, Outlined(**vars(p) | extras))
    device = torch.device("cuda" if p.device == "gpu" else p.device)

    outlines: list[Outline] = []

    def outlined(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        outlines.append(Outline(x, device))
        return outlines[-1]

    # Whatever may be the outlines' doing is left for the real call to show.
    try:
        signature.invoke(list(map(outlined, operands)), {n: outlined(x) for n, x in given.items()})
    except NotImplementedError as error:
        if not error.__context__ and not any(x.unmasked for x in outlines):
            raise Decline(refusal_of(error)) from None
    except (Reached, Exception):
        return
