"""Moves tensors between the worker's buffers and NumPy, PyTorch or JAX, and differentiates."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _abi
from ._buffers import Buffer, memory, regions_of
from ._kernel import Decline
from ._problem import Array

Arrays = dict[str, Array]
# From dO to the gradient of each leaf.
Pullback = Callable[[Array], Arrays]


def numpy_dtype(dtype: str) -> Any:
    name = _abi.DTYPES[dtype].framework_name
    if name in ("float32", "float16", "bool", "int32"):
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


class Framework(ABC):
    version: str
    device_name: str
    on_host: bool
    differentiates = False

    @abstractmethod
    def send(self, x: Any) -> Array:
        """A copy of a NumPy array, on the device."""

    def fetch(self, x: Array) -> Any:
        """An array's bits, as NumPy integers."""
        x = np.asarray(x)
        return x.view(f"i{x.itemsize}")

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(numpy_dtype(dtype))

    @abstractmethod
    def load(self, buffers: Mapping[str, Buffer]) -> Arrays: ...

    def reflect(self) -> None:  # noqa: B027
        """Shows the worker any change to what was loaded, for it to find and report."""

    def release(self) -> None:  # noqa: B027
        """Comes after each problem."""

    def linearize(
        self, function: Callable[[Arrays], Arrays], leaves: Arrays
    ) -> tuple[Arrays, Pullback]:
        raise NotImplementedError


class Strided(Framework):
    """Gives a kernel copies with the same strides and guards, which it may keep if it likes."""

    def __init__(self) -> None:
        self.copies: list[tuple[Any, Array]] = []

    @abstractmethod
    def view(self, storage: Array, offset: int, buffer: Buffer) -> Array:
        """The tensor that begins `offset` bytes into an array of bytes."""

    def share(self, x: Any) -> Array:
        """A NumPy array in place."""
        return x

    def load(self, buffers: Mapping[str, Buffer]) -> Arrays:
        arrays = {
            name: self.view(self.share(memory(buffer.address, buffer.end)), 0, buffer)
            for name, buffer in buffers.items()
            if buffer.sparse
        }
        for begin, end in regions_of(buffer for buffer in buffers.values() if not buffer.sparse):
            original = memory(begin, end)
            storage = self.send(original)
            self.copies.append((original, storage))
            for name, buffer in buffers.items():
                if begin <= buffer.address < end:
                    arrays[name] = self.view(storage, buffer.address - begin, buffer)
        return arrays

    def reflect(self) -> None:
        for original, storage in self.copies:
            original[:] = self.fetch(storage).view(np.uint8)

    def release(self) -> None:
        self.copies.clear()


class NumPy(Strided):
    def __init__(self, device: str) -> None:
        super().__init__()
        if device != "cpu":
            raise Decline(f"NumPy has no device '{device}'")
        self.version, self.device_name, self.on_host = f"NumPy {np.__version__}", "cpu", True

    def send(self, x: Any) -> Array:
        return x.copy()

    def view(self, storage: Array, offset: int, buffer: Buffer) -> Array:
        layout = buffer.layout
        strides = [step * buffer.width for step in layout.strides]
        return np.ndarray(layout.shape, numpy_dtype(layout.dtype), storage, offset, strides)


class Torch(Strided):
    differentiates = True

    def __init__(self, device: str) -> None:
        import torch

        super().__init__()
        self.torch, self.device = torch, torch.device("cuda" if device == "gpu" else device)
        self.version, self.device_name = f"PyTorch {torch.__version__}", str(self.device)
        self.on_host = self.device.type == "cpu"
        if self.device.type == "cuda":
            if not torch.cuda.is_available():
                raise Decline(f"{self.version} finds no GPU")
            # Unless the device is numbered, the ranks of a host take its GPUs in turn.
            own = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
            torch.cuda.set_device(own if self.device.index is None else self.device.index)
            self.device_name = torch.cuda.get_device_name()

    def share(self, x: Any) -> Array:
        return self.torch.from_numpy(x)

    def send(self, x: Any) -> Array:
        return self.share(x).to(self.device, copy=True)

    def view(self, storage: Array, offset: int, buffer: Buffer) -> Array:
        layout = buffer.layout
        x = storage.new_empty(
            0, dtype=getattr(self.torch, _abi.DTYPES[layout.dtype].framework_name)
        )
        return x.set_(
            storage.untyped_storage(), offset // buffer.width, layout.shape, layout.strides
        )

    def fetch(self, x: Array) -> Any:
        integers = getattr(self.torch, f"int{8 * x.element_size()}")
        return x.detach().cpu().resolve_neg().view(integers).numpy()

    def cast(self, x: Array, dtype: str) -> Array:
        return x.to(getattr(self.torch, _abi.DTYPES[dtype].framework_name))

    def linearize(
        self, function: Callable[[Arrays], Arrays], leaves: Arrays
    ) -> tuple[Arrays, Pullback]:
        with self.torch.enable_grad():
            outputs = function({name: x.requires_grad_() for name, x in leaves.items()})

        def pullback(do: Array) -> Arrays:
            if not outputs["o"].requires_grad:
                raise RuntimeError(
                    "autograd cannot differentiate O; give the kernel a backward function, or "
                    "declare grad=False"
                )
            grad = self.torch.autograd.grad
            gradients = grad(outputs["o"], list(leaves.values()), do, allow_unused=True)
            return dict(zip(leaves, gradients, strict=True))

        return outputs, pullback


class Jax(Framework):
    differentiates = True

    def __init__(self, device: str) -> None:
        import jax

        platform, _, index = device.partition(":")
        try:
            self.device = jax.devices(platform)[int(index or 0)]
        except (RuntimeError, IndexError) as error:
            raise Decline(f"JAX has no device '{device}': {error}") from None
        jax.config.update("jax_default_device", self.device)
        self.jax, self.problems = jax, 0
        self.version, self.device_name = f"JAX {jax.__version__}", self.device.device_kind
        self.on_host = self.device.platform == "cpu"

    def send(self, x: Any) -> Array:
        # JAX may share a NumPy array's memory. An array that names no device is free to be sharded.
        return self.jax.device_put(x.copy())

    def load(self, buffers: Mapping[str, Buffer]) -> Arrays:
        return {
            name: self.send(buffer.bits().view(numpy_dtype(buffer.layout.dtype)))
            for name, buffer in buffers.items()
        }

    def release(self) -> None:
        # Code that is compiled for each shape would in time use up the process's memory mappings.
        self.problems += 1
        if self.problems % 50 == 0:
            self.jax.clear_caches()

    def linearize(
        self, function: Callable[[Arrays], Arrays], leaves: Arrays
    ) -> tuple[Arrays, Pullback]:
        def split(leaves: Arrays) -> tuple[Array, Arrays]:
            outputs = function(leaves)
            return outputs["o"], outputs

        _, pullback, outputs = self.jax.vjp(split, leaves, has_aux=True)
        return outputs, lambda do: pullback(do)[0]


FRAMEWORKS: dict[str, Callable[[str], Framework]] = {"numpy": NumPy, "torch": Torch, "jax": Jax}
