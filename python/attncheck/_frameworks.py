"""Moves tensors between the worker's buffers and NumPy, PyTorch or JAX, and differentiates."""

import os
import socket
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from . import _abi, _devices
from ._buffers import Buffer, memory, regions_of
from ._kernel import Decline
from ._problem import Array

Arrays = dict[str, Array]
# From the gradients of some outputs, by the outputs' names, to the gradient of each leaf.
Pullback = Callable[[Arrays], Arrays]
# From the inputs to the outputs.
Graph = Callable[[Arrays], Arrays]
Result = TypeVar("Result")


def numpy_dtype(dtype: str) -> Any:
    name = _abi.DTYPES[dtype].array_name
    if name in ("float32", "float16", "bool", "int32", "int8", "uint8"):
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


class Framework(ABC):
    version: str
    array_name: str
    device_name: str
    on_host: bool
    differentiates = False

    @abstractmethod
    def send(self, x: Any) -> Array:
        """A copy of a NumPy array, on the device."""

    def adopt(self, x: Any) -> Array:
        """What a kernel returned, as an array that `cast` and `fetch` take; or else None."""
        with suppress(TypeError, RuntimeError):
            return np.asarray(x) if hasattr(type(x), "__array__") else None
        return None

    def obstacle(self) -> str | None:
        """Why no problem can run here, if none can. It is asked once, after `open`."""
        return None

    def wait(self, result: object) -> None:  # noqa: B027
        """Until the device has finished the work that a result comes from."""

    def timed(self, function: Callable[[], Result]) -> tuple[Result, float]:
        self.wait(None)
        start = time.perf_counter()
        result = function()
        self.wait(result)
        return result, time.perf_counter() - start

    def poison(self, sizes: list[int]) -> None:
        """Leaves NaN in the memory that outputs of so many bytes are likely to be given."""
        self.wait([self.send(np.full(size, 0xFF, np.uint8)) for size in sizes * 2])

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

    def begin(self, holds: bool) -> None:  # noqa: B027
        """Comes before each problem. With `holds`, the next is to have the same addresses."""

    def release(self) -> None:  # noqa: B027
        """Comes after each problem."""

    def linearize(
        self, function: Callable[[Arrays], Arrays], leaves: Arrays, roots: list[str]
    ) -> tuple[Arrays, Pullback]:
        raise NotImplementedError

    def capture(self, function: Graph, inputs: Arrays) -> Graph | None:
        """Records the function's work, to be run again with none of its Python; or gives None."""
        return None


class Strided(Framework):
    """Gives a kernel copies with the same strides and guards, which it may keep if it likes."""

    def __init__(self) -> None:
        self.copies: list[tuple[Any, Array]] = []
        self.holds = False
        self.held: dict[tuple[int, int], Array] = {}  # by the worker's memory that each stands for

    def begin(self, holds: bool) -> None:
        if not self.holds:
            self.held.clear()
        self.holds = holds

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
            if (storage := self.held.get((begin, end))) is None:
                storage = self.send(original)
            else:
                storage[:] = self.share(original)
            if self.holds:
                self.held[begin, end] = storage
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
    array_name = "NumPy array"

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
    array_name = "PyTorch tensor"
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
            count, index = torch.cuda.device_count(), self.device.index
            if index is not None and index >= count:
                raise Decline(f"{self.version} has no device '{device}'; it finds {count}")
            torch.cuda.set_device(_devices.turn() % count if index is None else index)
            self.device_name = torch.cuda.get_device_name()

    def adopt(self, x: Any) -> Array:
        return x if isinstance(x, self.torch.Tensor) else None

    def obstacle(self) -> str | None:
        cuda, dist = self.torch.cuda, self.torch.distributed
        if self.device.type != "cuda" or not (dist.is_available() and dist.is_initialized()):
            return None
        if "nccl" not in dist.get_backend_config():
            return None
        # A launcher may show each rank only its own GPU, so their numbers do not tell them apart.
        index = cuda.current_device()
        place = f"{socket.gethostname()}/{os.environ.get('CUDA_VISIBLE_DEVICES')}/{index}"
        gpu = getattr(cuda.get_device_properties(index), "uuid", place)
        users = dist.distributed_c10d._get_default_store().add(f"attncheck/{gpu}", 1)
        return _devices.TOO_FEW if users > 1 else None

    def wait(self, result: object) -> None:
        if not self.on_host:
            module = getattr(self.torch, self.device.type, None)
            getattr(module, "synchronize", lambda: None)()

    def timed(self, function: Callable[[], Result]) -> tuple[Result, float]:
        if self.device.type != "cuda":
            return super().timed(function)
        start, stop = (self.torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.wait(None)
        start.record()
        result = function()
        stop.record()
        self.wait(result)
        return result, start.elapsed_time(stop) / 1000

    def poison(self, sizes: list[int]) -> None:
        torch, cuda = self.torch, self.torch.cuda

        def fill(sizes: list[int]) -> None:
            # Each is held until the last is made, so that no block is handed out twice.
            with suppress(cuda.OutOfMemoryError):
                _ = [torch.full((n,), 0xFF, dtype=torch.uint8, device=self.device) for n in sizes]

        fill(sizes * 2)
        if self.device.type == "cuda" and cuda.get_allocator_backend() == "native":
            stream = cuda.current_stream().cuda_stream
            fill(_devices.free_blocks(cuda.memory_snapshot(), cuda.current_device(), stream))

    def share(self, x: Any) -> Array:
        return self.torch.from_numpy(x)

    def send(self, x: Any) -> Array:
        return self.share(x).to(self.device, copy=True)

    def view(self, storage: Array, offset: int, buffer: Buffer) -> Array:
        layout = buffer.layout
        x = storage.new_empty(0, dtype=getattr(self.torch, _abi.DTYPES[layout.dtype].array_name))
        return x.set_(
            storage.untyped_storage(), offset // buffer.width, layout.shape, layout.strides
        )

    def fetch(self, x: Array) -> Any:
        integers = getattr(self.torch, f"int{8 * x.element_size()}")
        return x.detach().cpu().resolve_neg().view(integers).numpy()

    def cast(self, x: Array, dtype: str) -> Array:
        return x.to(getattr(self.torch, _abi.DTYPES[dtype].array_name))

    def linearize(
        self, function: Callable[[Arrays], Arrays], leaves: Arrays, roots: list[str]
    ) -> tuple[Arrays, Pullback]:
        with self.torch.enable_grad():
            outputs = function({name: x.requires_grad_() for name, x in leaves.items()})

        def pullback(given: Arrays) -> Arrays:
            if not outputs["o"].requires_grad:
                raise RuntimeError(
                    "autograd cannot differentiate O; give the kernel a backward function, or "
                    "declare grad=False"
                )
            if "lse" in roots and not outputs["lse"].requires_grad:
                raise RuntimeError("autograd cannot differentiate LSE, though it declares dlse")
            ends, seeds = ([x[name] for name in roots] for x in (outputs, given))
            grad = self.torch.autograd.grad
            gradients = grad(ends, list(leaves.values()), seeds, allow_unused=True)
            return dict(zip(leaves, gradients, strict=True))

        return outputs, pullback

    def capture(self, function: Graph, inputs: Arrays) -> Graph | None:
        torch = self.torch
        # Compiling and tuning cannot be captured, so an engine makes one plain call first.
        outputs = function(inputs)
        if self.device.type != "cuda":

            def flat(*tensors: Array) -> tuple[Array, ...]:
                results = function(dict(zip(inputs, tensors, strict=True)))
                return tuple(results[name] for name in outputs)

            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                traced = torch.jit.trace(flat, tuple(inputs.values()), check_trace=False)
            return lambda x: dict(zip(outputs, traced(*(x[name] for name in inputs)), strict=True))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = function(inputs)

        def replay(_: Arrays) -> Arrays:
            graph.replay()
            return outputs

        return replay


class Jax(Framework):
    array_name = "JAX array"
    differentiates = True

    def __init__(self, device: str) -> None:
        import jax

        platform, _, index = device.partition(":")
        try:
            own = jax.local_devices(backend=platform)
            self.device = own[int(index) if index else _devices.turn() % len(own)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise Decline(f"JAX has no device '{device}': {error}") from None
        jax.config.update("jax_default_device", self.device)
        self.jax, self.problems = jax, 0
        self.version, self.device_name = f"JAX {jax.__version__}", self.device.device_kind
        self.on_host = self.device.platform == "cpu"

    def adopt(self, x: Any) -> Array:
        return x if isinstance(x, self.jax.Array) else super().adopt(x)

    def obstacle(self) -> str | None:
        jax = self.jax
        if self.device.platform != "gpu" or jax.process_count() == 1:
            return None
        # `initialize` sets this where it gives each process GPUs of its own.
        if jax.config.read("jax_cuda_visible_devices") != "all":
            return None
        count = len(jax.local_devices(backend=self.device.platform))
        return _devices.TOO_FEW if _devices.local_rank() >= count else None

    def wait(self, result: object) -> None:
        self.jax.block_until_ready(result)

    def send(self, x: Any) -> Array:
        # JAX may share a NumPy array's memory. An array that names no device is free to be sharded.
        return self.jax.device_put(x.copy())

    def load(self, buffers: Mapping[str, Buffer]) -> Arrays:
        arrays = {
            name: self.send(buffer.bits().view(numpy_dtype(buffer.layout.dtype)))
            for name, buffer in buffers.items()
        }
        self.wait(arrays)
        return arrays

    def release(self) -> None:
        # Code that is compiled for each shape would in time use up the process's memory mappings.
        self.problems += 1
        if self.problems % 50 == 0:
            self.jax.clear_caches()

    def linearize(
        self, function: Callable[[Arrays], Arrays], leaves: Arrays, roots: list[str]
    ) -> tuple[Arrays, Pullback]:
        def split(leaves: Arrays) -> tuple[Arrays, Arrays]:
            outputs = function(leaves)
            return {name: outputs[name] for name in roots}, outputs

        _, pullback, outputs = self.jax.vjp(split, leaves, has_aux=True)
        # As a Partial it shows the arrays that it keeps, so that `wait` waits for those too.
        return outputs, self.jax.tree_util.Partial(lambda f, given: f(given)[0], pullback)

    def capture(self, function: Graph, inputs: Arrays) -> Graph | None:
        compiled: Graph = self.jax.jit(function)
        return compiled


FRAMEWORKS: dict[str, Callable[[str], Framework]] = {"numpy": NumPy, "torch": Torch, "jax": Jax}
