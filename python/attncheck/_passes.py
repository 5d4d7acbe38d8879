"""Runs a kernel function on the worker's problems: its query, forward and backward."""

from dataclasses import replace
from typing import Any

import numpy as np

from . import _abi
from ._buffers import Buffer, buffers_of
from ._dynamo import Compilations
from ._frameworks import Arrays, Framework, Pullback
from ._kernel import Decline, Kernel, Plan, dtype_name
from ._problem import Array, Mesh, Problem

# Problem.visible reads the tensors of these dtypes on the host.
INTEGERS = {name for name, dtype in _abi.DTYPES.items() if dtype.kind == "integer"}
SCALARS = "b hq hkv sq skv d dv scale diagonal chunk softcap dropout seed"


class BadResult(Exception):
    """What a kernel returned cannot be an output. No traceback would help."""


def named(result: Any, names: list[str]) -> Arrays:
    """A function's result, be it one array, a tuple in this order, or a dict."""
    hint = "; to return LSE, declare its base with lse='e'" if names == ["o"] else ""
    if isinstance(result, dict):
        unknown = {name for name, x in result.items() if x is not None} - set(names)
        if unknown:
            raise BadResult(f"it gave {min(unknown)}, which would not be judged{hint}")
        return result
    values = list(result) if isinstance(result, tuple | list) else [result]
    if len(values) != len(names):
        raise BadResult(f"it gave {len(values)} results, not {', '.join(names)}{hint}")
    return dict(zip(names, values, strict=True))


def mesh_of(raw: _abi.Mesh) -> Mesh:
    values = {name: getattr(raw, name) for name in Mesh.__dataclass_fields__}
    values["order"], values["replicated_kv"] = _abi.ORDERS[raw.order], bool(raw.replicated_kv)
    return Mesh(**values)


class Passes:
    def __init__(self, kernel: Kernel, framework: Framework, compilations: Compilations) -> None:
        self.kernel, self.framework, self.compilations = kernel, framework, compilations
        self.pullback: Pullback | None = None

    def describe(self, raw: _abi.Problem, buffers: dict[str, Buffer]) -> Problem:
        return Problem(
            **{name: getattr(raw, name) for name in SCALARS.split()},
            dtype=buffers["q"].layout.dtype,
            odtype=buffers["o"].layout.dtype,
            causal=bool(raw.causal),
            grad=bool(raw.grad),
            window=(raw.window_left, raw.window_right),
            features=frozenset(name for name, bit in _abi.FEATURES.items() if raw.features & bit),
            device=self.kernel.device,
            options=self.kernel.options,
            mesh=mesh_of(raw.mesh.contents) if raw.mesh else None,
            layouts={name: buffer.layout for name, buffer in buffers.items()},
        )

    def query(self, raw: _abi.Problem) -> Plan:
        self.release()
        buffers = buffers_of(raw, self.kernel.axes)
        problem = self.describe(raw, buffers)
        if problem.dtype not in self.kernel.dtypes:
            raise Decline(f"{problem.dtype} is not among its dtypes")
        if not self.framework.on_host and any(buffer.sparse for buffer in buffers.values()):
            raise Decline("a tensor that spans 2^32 elements is not copied to a device")
        self.compilations.begin(problem)
        hook = self.kernel.hooks.get("query")
        plan = hook(problem) if hook else None
        if plan is not None and not isinstance(plan, Plan):
            raise BadResult(f"query returned {plan!r}; return a Plan or None, or raise Decline")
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
        tables = {
            name: np.array(inputs[name].bits())
            for name in inputs
            if inputs[name].layout.dtype in INTEGERS
        }
        if "mask" in tables:
            tables["mask"] = tables["mask"] != 0
        problem = self.describe(raw, buffers)
        return arrays, replace(problem, **extras, _tables=tables, _send=self.framework.send)

    def forward(self, raw: _abi.Problem) -> None:
        kernel, buffers = self.kernel, buffers_of(raw, self.kernel.axes)
        drawn = ["keep"] if "keep" in buffers and "own-dropout" in kernel.features else []
        wanted = ["o", *(["lse"] if kernel.lse else []), *drawn]
        arrays, problem = self.load(raw, buffers, ["o", "lse", *drawn])

        def call(leaves: Arrays) -> Arrays:
            extras = {name: x for name, x in leaves.items() if name not in ("q", "k", "v")}
            q, k, v = (leaves[name] for name in "qkv")
            return named(kernel.function(q, k, v, replace(problem, **extras)), wanted)

        if problem.grad and "backward" not in kernel.hooks:
            leaves = {name[1:]: arrays[name[1:]] for name in _abi.GRADIENTS if name in buffers}
            outputs, self.pullback = self.framework.linearize(call, leaves)
        else:
            outputs = call({name: arrays[name] for name in "qkv"})
        self.store(outputs, {name: buffers[name] for name in wanted})

    def backward(self, raw: _abi.Problem) -> None:
        buffers = buffers_of(raw, self.kernel.axes)
        wanted = [name for name in _abi.GRADIENTS if name in buffers]
        if self.pullback:
            do = self.framework.load({"do": buffers["do"]})["do"]
            if buffers["o"].layout.dtype != buffers["do"].layout.dtype:
                do = self.framework.cast(do, buffers["o"].layout.dtype)
            gradients = {f"d{name}": x for name, x in self.pullback(do).items()}
        else:
            self.framework.release()
            x, problem = self.load(raw, buffers, wanted if self.kernel.lse else [*wanted, "lse"])
            arguments = (x.get(name) for name in ("q", "k", "v", "o", "lse", "do"))
            gradients = named(self.kernel.hooks["backward"](*arguments, problem), wanted)
        self.store(gradients, {name: buffers[name] for name in wanted})

    def store(self, results: Arrays, buffers: dict[str, Buffer]) -> None:
        if trouble := self.compilations.trouble():
            raise BadResult(trouble)
        bits = {name: self.bits_of(name, results.get(name), b) for name, b in buffers.items()}
        self.framework.reflect()
        for name, buffer in buffers.items():
            buffer.bits()[...] = bits[name]

    def bits_of(self, name: str, x: Array, buffer: Buffer) -> Any:
        layout = buffer.layout
        if not hasattr(x, "dtype"):
            raise BadResult(f"{name} is {'missing' if x is None else type(x).__name__}")
        if tuple(x.shape) != layout.shape:
            raise BadResult(f"{name} has shape {list(x.shape)}, not {list(layout.shape)}")
        # These have no dtype that all kernels agree on. The verdict finds what a narrow one loses.
        if name in ("lse", "dsink"):
            x = self.framework.cast(x, "fp32")
        if dtype_name(x.dtype) != layout.dtype:
            raise BadResult(f"{name} is {dtype_name(x.dtype)}, not {layout.dtype}")
        return self.framework.fetch(x)
