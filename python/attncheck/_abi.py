"""kernel.h, in ctypes. A test holds the two together."""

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
)
from typing import Any

# By ac_dtype: our name for it, its name in NumPy, PyTorch and JAX, and its size in bytes.
DTYPES = {
    "fp32": ("float32", 4),
    "fp16": ("float16", 2),
    "bf16": ("bfloat16", 2),
    "e4m3": ("float8_e4m3fn", 1),
    "e5m2": ("float8_e5m2", 1),
    "e4m3fnuz": ("float8_e4m3fnuz", 1),
    "e5m2fnuz": ("float8_e5m2fnuz", 1),
    "bool": ("bool", 1),
    "int32": ("int32", 4),
}
# Each in the order of its values or bits.
CLASSES = ("exact", "flash", "prescaled", "eager")
HABITS = ("flush16", "tf32", "bf16-products", "short-sum", "deferred")
ORDERS = ("contiguous", "zigzag", "striped")
LSE_BASES = (None, "e", "2")
FEATURES = (
    *("causal", "window", "diagonal", "gqa", "dv", "strides", "inner-stride", "fp8"),
    *("output-dtype", "lengths", "packed", "paged", "segments", "chunk", "mask", "bias"),
    *("prebias", "dbias", "alibi", "softcap", "sinks", "dropout", "own-dropout", "descale"),
    *("positions", "supplied", "per-rank", "self-sharding"),
)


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
        *_each(c_int64, "sq skv"),
    ]


class Problem(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("features", c_uint64),
        *_each(c_int64, "b hq hkv sq skv d dv"),
        ("scale", c_double),
        *_each(c_int64, "diagonal window_left window_right"),
        *_each(c_int32, "causal grad"),
        *_each(POINTER(Tensor), "q k v o lse dout dq dk dvalue"),
        ("workspace", c_void_p),
        *_each(POINTER(Tensor), "q_lengths kv_lengths diagonals q_starts kv_starts page_table"),
        *_each(POINTER(Tensor), "q_segments kv_segments"),
        ("chunk", c_int64),
        *_each(POINTER(Tensor), "mask bias prebias dbias dprebias slopes"),
        ("softcap", c_double),
        *_each(POINTER(Tensor), "sink dsink"),
        ("dropout", c_double),
        ("keep", POINTER(Tensor)),
        ("seed", c_uint64),
        *_each(POINTER(Tensor), "q_descale k_descale v_descale q_positions kv_positions"),
        ("mesh", POINTER(Mesh)),
    ]


class Plan(Structure):
    _fields_ = [
        *_each(c_size_t, "size workspace_bytes"),
        *_each(c_int, "forward_class backward_class"),
        *_each(c_int32, "forward_partials backward_partials"),
        ("path", c_void_p),
        ("habits", c_uint32),
    ]


class Option(Structure):
    _fields_ = _each(c_char_p, "key value")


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
    ("runtime", c_void_p),
]
