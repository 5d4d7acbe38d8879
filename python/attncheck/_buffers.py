"""The worker's guarded buffers, as a kernel function is shown them."""

import ctypes
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _abi
from ._problem import Layout

# How much of the poison at each end of a tensor is copied with it: half of AC_GUARD_BYTES.
GUARD = 1 << 14


def memory(begin: int, end: int) -> Any:
    return np.frombuffer(memoryview((ctypes.c_uint8 * (end - begin)).from_address(begin)), np.uint8)


@dataclass(frozen=True)
class Buffer:
    layout: Layout
    address: int  # 0 if the tensor has no data now

    @property
    def width(self) -> int:
        return _abi.DTYPES[self.layout.dtype].bytes

    @property
    def span(self) -> int:
        """In elements, from the first to the last."""
        layout = self.layout
        return 1 + sum((n - 1) * step for n, step in zip(layout.shape, layout.strides, strict=True))

    @property
    def end(self) -> int:
        return self.address + self.span * self.width

    @property
    def sparse(self) -> bool:
        """Whether most of the memory between its rows is not mapped, as under layout=far."""
        return self.span > max(1 << 31, 64 * math.prod(self.layout.shape))

    def bits(self) -> Any:
        """Its elements in place, as integers."""
        strides = [step * self.width for step in self.layout.strides]
        data = memory(self.address, self.end)
        return np.ndarray(self.layout.shape, f"i{self.width}", data, strides=strides)


def buffers_of(problem: _abi.Problem, axes: str) -> dict[str, Buffer]:
    found = {}
    for name, info in _abi.TENSORS.items():
        if pointer := getattr(problem, info.field):
            tensor = pointer.contents
            kept = ["bhsd".index(axis) for axis in axes] if name in _abi.TOKENS else info.axes
            shape, strides = (tuple(n[a] for a in kept) for n in (tensor.shape, tensor.strides))
            layout = Layout(list(_abi.DTYPES)[tensor.dtype], shape, strides)
            found[name] = Buffer(layout, tensor.data or 0)
    return found


def regions_of(buffers: Iterable[Buffer]) -> list[tuple[int, int]]:
    """Stretches of memory that hold the tensors and their guards. Fused tensors share one."""
    regions: list[tuple[int, int]] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.address):
        begin, end = (buffer.address - GUARD) // 256 * 256, (buffer.end + GUARD) // 256 * 256
        if regions and begin < regions[-1][1]:
            begin, end = regions[-1][0], max(end, regions.pop()[1])
        regions.append((begin, end))
    return regions
