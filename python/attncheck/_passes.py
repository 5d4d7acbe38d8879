"""Runs a kernel function on the worker's problems: its query, forward and backward."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from . import _abi
from ._buffers import Buffer, buffers_of
from ._dynamo import Compilations
from ._frameworks import Arrays, Framework, Graph, Pullback, Result
from ._kernel import Decline, Kernel, Plan, dtype_name
from ._problem import Array, Mesh, Problem
from ._triton import warn_of_dtype

# Problem.visible reads the tensors of these dtypes on the host.
INTEGERS = {name for name, dtype in _abi.DTYPES.items() if dtype.kind == "integer"}
# malloc poisons new host memory, but it and NumPy hand blocks this small back as they were.
RECYCLED = 1032
SCALARS = (
    "b hq hkv sq skv d dv scale diagonal chunk softcap dropout seed prefix block_queries block_keys"
)


class BadResult(Exception):
    """What a kernel returned cannot be an output. No traceback would help."""


def named(result: Any, names: list[str]) -> Arrays:
    """A function's result, be it one array, a tuple in this order, or a dict."""
    hint = "; to return LSE, declare its base with lse='e'" if names == ["o"] else ""
    if isinstance(result, dict):
        unknown = {name for name, x in result.items() if x is not None} - set(names)
        if unknown:
            raise BadResult(f"it gave {min(map(str, unknown))}, which would not be judged{hint}")
        return result
    values = list(result) if isinstance(result, tuple | list) else [result]
    if len(values) != len(names):
        raise BadResult(f"it gave {len(values)} results, not {', '.join(names)}{hint}")
    return dict(zip(names, values, strict=True))


def tables_of(buffers: dict[str, Buffer]) -> dict[str, Any]:
    """Copies of the masks and tables among these, in NumPy."""
    tables = {name: np.array(b.bits()) for name, b in buffers.items() if b.layout.dtype in INTEGERS}
    if "mask" in tables:
        tables["mask"] = tables["mask"] != 0
    return tables


def mesh_of(raw: _abi.Mesh) -> Mesh:
    values = {name: getattr(raw, name) for name in Mesh.__dataclass_fields__}
    values["order"], values["replicated_kv"] = _abi.ORDERS[raw.order], bool(raw.replicated_kv)
    return Mesh(**values)


class Passes:
    def __init__(self, kernel: Kernel, framework: Framework, compilations: Compilations) -> None:
        self.kernel, self.framework, self.compilations = kernel, framework, compilations
        self.pullback: Pullback | None = None
        self.graph: Graph | None = None  # from one problem's capture to the next one's replay
        self.obstacle = framework.obstacle()
        self.seconds = ctypes.c_double()  # of the last pass

    def describe(self, raw: _abi.Problem, buffers: dict[str, Buffer]) -> Problem:
        return Problem(
            **{name: getattr(raw, name) for name in SCALARS.split()},
            dtype=buffers["q"].layout.dtype,
            kvdtype=buffers["k"].layout.dtype,
            vdtype=buffers["v"].layout.dtype,
            odtype=buffers["o"].layout.dtype,
            causal=bool(raw.causal),
            grad=bool(raw.grad),
            replay=(None, "capture", "replay")[raw.replay],
            window=(raw.window_left, raw.window_right),
            features=frozenset(name for name, bit in _abi.FEATURES.items() if raw.features & bit),
            axes=self.kernel.axes,
            device=self.kernel.device,
            options=self.kernel.options,
            mesh=mesh_of(raw.mesh.contents) if raw.mesh else None,
            layouts={name: buffer.layout for name, buffer in buffers.items()},
        )

    def query(self, raw: _abi.Problem) -> Plan:
        self.release()
        if self.obstacle:
            raise Decline(self.obstacle)
        buffers = buffers_of(raw, self.kernel.axes)
        problem = self.describe(raw, buffers)
        if self.kernel.merges_only and "merge" not in problem.features:
            raise Decline("it only merges")
        if not self.framework.on_host and any(buffer.sparse for buffer in buffers.values()):
            raise Decline("a tensor that spans 2^32 elements is not copied to a device")
        tables = tables_of({name: buffer for name, buffer in buffers.items() if buffer.address})
        self.compilations.begin((problem, [x.tobytes() for x in tables.values()]))
        if "query" not in self.kernel.hooks:
            return Plan()
        arrays = {name: self.framework.send(x) for name, x in tables.items()}
        problem = replace(problem, **arrays, _tables=tables, _send=self.framework.send)
        plan = self.kernel.hooks["query"](problem)
        if plan is not None and not isinstance(plan, Plan):
            raise BadResult(f"query returned {plan!r}; return a Plan or None, or raise Decline")
        if "rehearse" in self.kernel.hooks:
            with self.compilations.suspended():
                self.kernel.hooks["rehearse"](problem)
        return plan or Plan()

    def release(self) -> None:
        self.pullback = None
        self.framework.release()

    def load(
        self, raw: _abi.Problem, buffers: dict[str, Buffer], outputs: list[str]
    ) -> tuple[Arrays, Problem]:
        """The arguments of a pass: those passed by position, and the problem with the rest."""
        inputs = {name: b for name, b in buffers.items() if b.address and name not in outputs}
        arrays = self.framework.load(inputs)
        extras = {name: x for name, x in arrays.items() if name in Problem.__dataclass_fields__}
        extras |= {"_tables": tables_of(inputs), "_send": self.framework.send}
        return arrays, replace(self.describe(raw, buffers), **extras)

    def run(self, function: Callable[[], Result], outputs: dict[str, Buffer]) -> Result:
        """Times the kernel's own part of a pass."""
        sizes = [math.prod(buffer.layout.shape) * buffer.width for buffer in outputs.values()]
        self.framework.poison([n for n in sizes if n <= RECYCLED or not self.framework.on_host])
        result, self.seconds.value = self.framework.timed(function)
        return result

    def arrays_of(self, results: Arrays, names: list[str]) -> Arrays:
        arrays = {name: self.framework.adopt(results.get(name)) for name in names}
        for name, x in arrays.items():
            if results.get(name) is None:
                raise BadResult(f"{name} is missing")
            if x is None:
                kind = type(results[name]).__name__
                raise BadResult(f"{name} is of type {kind}, not a {self.framework.array_name}")
        return arrays

    def forward(self, raw: _abi.Problem) -> None:
        kernel, buffers = self.kernel, buffers_of(raw, self.kernel.axes)
        drawn = ["keep"] if "keep" in buffers and "own-dropout" in kernel.features else []
        # JAX's arrays cannot be changed, so the function returns the cache.
        cache = ["k", "v"] if "k_new" in buffers and kernel.framework == "jax" else []
        wanted = ["o", *(["lse"] if kernel.lse else []), *drawn, *cache]
        arrays, problem = self.load(raw, buffers, ["o", "lse", *drawn])
        warn_of_dtype(problem.dtype)

        def call(leaves: Arrays) -> Arrays:
            extras = {name: x for name, x in leaves.items() if name not in ("q", "k", "v")}
            q, k, v = (leaves[name] for name in "qkv")
            result = kernel.function(q, k, v, replace(problem, **extras))
            outputs = self.arrays_of(named(result, wanted), wanted)
            if "dlse" in buffers:
                outputs["lse"] = self.framework.cast(outputs["lse"], "fp32")
            return outputs

        written = {name: buffers[name] for name in wanted}
        if problem.grad and "backward" not in kernel.hooks:
            leaves = {name[1:]: arrays[name[1:]] for name in _abi.GRADIENTS if name in buffers}
            linearize, roots = self.framework.linearize, ["o", *(["lse"] * ("dlse" in buffers))]
            outputs, self.pullback = self.run(lambda: linearize(call, leaves, roots), written)
        elif problem.replay:
            if problem.replay == "capture":
                self.graph = self.framework.capture(call, arrays)
            graph = self.graph or call
            outputs = self.run(lambda: graph(arrays), written)
        else:
            outputs = self.run(lambda: call({name: arrays[name] for name in "qkv"}), written)
        self.store(outputs, written)

    def backward(self, raw: _abi.Problem) -> None:
        buffers = buffers_of(raw, self.kernel.axes)
        wanted = [name for name in _abi.GRADIENTS if name in buffers]
        written = {name: buffers[name] for name in wanted}
        if pullback := self.pullback:
            x = self.framework.load({n: buffers[n] for n in ("do", "dlse") if n in buffers})
            given = {"o": x["do"]}
            if buffers["o"].layout.dtype != buffers["do"].layout.dtype:
                given["o"] = self.framework.cast(x["do"], buffers["o"].layout.dtype)
            if "dlse" in x:
                given["lse"] = x["dlse"] * (math.log(2) if self.kernel.lse == "2" else 1)
            by_leaf = self.run(lambda: pullback(given), written)
            gradients = {f"d{name}": x for name, x in by_leaf.items()}
        else:
            self.framework.release()
            x, problem = self.load(raw, buffers, wanted if self.kernel.lse else [*wanted, "lse"])
            arguments = [x.get(name) for name in ("q", "k", "v", "o", "lse", "do")]
            hook = self.kernel.hooks["backward"]
            gradients = named(self.run(lambda: hook(*arguments, problem), written), wanted)
        self.store(self.arrays_of(gradients, wanted), written)

    def store(self, results: Arrays, buffers: dict[str, Buffer]) -> None:
        if trouble := self.compilations.trouble():
            raise BadResult(trouble)
        bits = {name: self.bits_of(name, results[name], b) for name, b in buffers.items()}
        self.framework.reflect()
        for name, buffer in buffers.items():
            buffer.bits()[...] = bits[name]

    def bits_of(self, name: str, x: Array, buffer: Buffer) -> Any:
        layout = buffer.layout
        if tuple(x.shape) != layout.shape:
            raise BadResult(f"{name} has shape {list(x.shape)}, not {list(layout.shape)}")
        # These have no dtype that all kernels agree on. The verdict finds what a narrow one loses.
        if name in ("lse", "dsink"):
            x = self.framework.cast(x, "fp32")
        if dtype_name(x.dtype) != layout.dtype:
            raise BadResult(f"{name} is {dtype_name(x.dtype)}, not {layout.dtype}")
        return self.framework.fetch(x)
