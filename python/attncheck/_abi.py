"""kernel.h in ctypes, and the C code's tables as the build printed them.

A test holds the structs to the header.
"""

import json
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from pathlib import Path
from typing import Any, NamedTuple


class Dtype(NamedTuple):
    name: str
    framework_name: str  # in NumPy, PyTorch and JAX
    bytes: int
    kind: str  # wide, fp8, integer; or, in a cache, code or power

    @property
    def array_name(self) -> str:
        """What a kernel's arrays are. A 4-bit element has a byte to itself, as in kernel.h."""
        bytes_of = {"int4": "int8", "uint4": "uint8", "e2m1": "uint8"}
        return bytes_of.get(self.name, self.framework_name)


class TensorInfo(NamedTuple):
    name: str
    field: str  # in ac_problem, at this offset
    offset: int
    role: str  # input or output, of a case; or call, if only a kernel sees it
    backward: bool
    padded: bool
    axes: list[int]  # those of [batch, head, sequence, dim] that it has


_TABLES = json.loads(Path(__file__).with_name("tables.json").read_text())
DTYPES = {row["name"]: Dtype(**row) for row in _TABLES["dtypes"]}  # in the order of ac_dtype
TENSORS = {row["name"]: TensorInfo(**row) for row in _TABLES["tensors"]}
# Each name has its bit.
FEATURES: dict[str, int] = _TABLES["features"]
HABITS: dict[str, int] = _TABLES["habits"]
PRESETS: dict[str, int] = _TABLES["presets"]  # each has the bits of some habits
CORNERS: dict[str, int] = _TABLES["corners"]
# Each in the order of its values.
CLASSES: list[str] = _TABLES["classes"]
ORDERS = ("contiguous", "zigzag", "striped")
LSE_BASES = (None, "e", "2")

INPUTS = [name for name, t in TENSORS.items() if t.role == "input"]
OUTPUTS = [name for name, t in TENSORS.items() if t.role == "output"]
GRADIENTS = [name for name in OUTPUTS if TENSORS[name].backward]
# Q, K, V and their like, whose axes a kernel may have in another order.
TOKENS = [name for name, t in TENSORS.items() if t.padded and len(t.axes) == 4]


def _each(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Tensor(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("data", c_void_p),
        ("dtype", c_int),
        *_each(c_int64 * 4, "shape strides"),
    ]


class Mesh(Structure):
    _fields_ = [
        ("size", c_size_t),
        *_each(c_int32, "rank dp tp ring ulysses"),
        ("order", c_int),
        *_each(c_int32, "stripe replicated_kv"),
        *_each(c_int64, "sq skv dcp"),
    ]


def _with_tensors(*others: tuple[str, Any]) -> list[tuple[str, Any]]:
    """These fields in order, and each tensor at its offset. No field may need padding before it."""
    pointers = {t.offset: (t.field, POINTER(Tensor)) for t in TENSORS.values()}
    rest, fields, end = list(others), [], 0
    while rest or end in pointers:
        fields.append(pointers[end] if end in pointers else rest.pop(0))
        end += sizeof(fields[-1][1])
    return fields


class Problem(Structure):
    _fields_ = _with_tensors(
        ("size", c_size_t),
        ("features", c_uint64),
        *_each(c_int64, "b hq hkv sq skv d dv"),
        ("scale", c_double),
        *_each(c_int64, "diagonal window_left window_right"),
        *_each(c_int32, "causal grad"),
        ("workspace", c_void_p),
        ("chunk", c_int64),
        *_each(c_double, "softcap dropout"),
        ("seed", c_uint64),
        ("mesh", POINTER(Mesh)),
        *_each(c_int64, "prefix block_queries block_keys replay"),
    )


class Plan(Structure):
    _fields_ = [
        *_each(c_size_t, "size workspace_bytes"),
        *_each(c_int, "forward_class backward_class"),
        *_each(c_int32, "forward_partials backward_partials"),
        ("path", c_void_p),
        ("habits", c_uint32),
        ("quantized", c_void_p),
    ]


class Option(Structure):
    _fields_ = _each(c_char_p, "key value")


MOST_SIZES = 32


class Limits(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("dtypes", c_uint32),
        *_each(c_int32 * MOST_SIZES, "head_sizes page_sizes"),
        *_each(c_int32, "length_multiple square_only decode_only paged_only"),
        *_each(c_uint32, "undefined kv_dtypes"),
    ]


class Kernel(Structure):
    pass


# Each returns the address of a message, or None.
Load = CFUNCTYPE(c_void_p, POINTER(Kernel), c_char_p)
Configure = CFUNCTYPE(c_void_p, POINTER(Kernel), POINTER(Option))
Open = CFUNCTYPE(c_void_p, POINTER(Kernel))
Query = CFUNCTYPE(c_void_p, c_void_p, POINTER(Problem), POINTER(Plan))
Pass = CFUNCTYPE(c_void_p, c_void_p, POINTER(Problem))

Kernel._fields_ = [
    ("size", c_size_t),
    *_each(c_void_p, "name version device"),
    ("features", c_uint64),
    *_each(c_int32, "deterministic batch_invariant"),
    ("lse_base", c_int),
    ("empty_lse", c_float),
    ("state", c_void_p),
    ("configure", Configure),
    ("open", Open),
    ("close", c_void_p),
    ("query", Query),
    *_each(Pass, "forward backward"),
    *_each(c_int32, "recovers emulated"),
    *_each(c_void_p, "runtime seconds"),
    ("limits", POINTER(Limits)),
]
