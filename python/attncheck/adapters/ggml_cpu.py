"""ggml_flash_attn_ext on ggml's CPU backend, as llama.cpp calls it."""

import ctypes
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

import attncheck
from attncheck import Decline, Kernel, Plan, Problem

# Values of ggml_type. The last three are blocks of 32 with a scale in the dtype that is given.
PLAIN = {"fp32": 0, "fp16": 1, "bf16": 30}
BLOCKS = {"int4": (2, "fp16"), "int8": (8, "fp16"), "e2m1": (39, "e8m0")}
PRECISION_FP32 = 10
# For its graph, its tensors' headers and its threads' scratch.
SPARE_BYTES = 1 << 26


class Setup(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("no_data", c_bool))


# Each function's result, and then its arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_version": (c_char_p,),
    "ggml_init": (c_void_p, Setup),
    "ggml_free": (None, c_void_p),
    "ggml_new_tensor_4d": (c_void_p, c_void_p, c_int, *[c_int64] * 4),
    "ggml_get_data": (c_void_p, c_void_p),
    "ggml_flash_attn_ext": (c_void_p, *[c_void_p] * 5, *[c_float] * 3),
    "ggml_flash_attn_ext_set_prec": (None, c_void_p, c_int),
    "ggml_flash_attn_ext_add_sinks": (None, c_void_p, c_void_p),
    "ggml_new_graph": (c_void_p, c_void_p),
    "ggml_build_forward_expand": (None, c_void_p, c_void_p),
    "ggml_graph_compute_with_ctx": (c_int, c_void_p, c_void_p, c_int),
}


@cache
def load(path: str) -> Any:
    library = ctypes.CDLL(path)
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def stored(x: Any, scale: Any, dtype: str) -> tuple[int, Any]:
    """The type and bytes of a K or V. A block has its scale, and then its elements. Those of 4 bits
    have the first 16 in the low halves of the bytes, and an int4 has 8 added."""
    if scale is None:
        return PLAIN[dtype], x
    codes = (x + 8 * (dtype == "int4")).astype(np.uint8).reshape(*scale.shape, 32)
    if dtype != "int8":
        codes = codes[..., :16] | codes[..., 16:] << 4
    return BLOCKS[dtype][0], np.concatenate([np.array(scale[..., None]).view(np.uint8), codes], 4)


def mask_of(p: Problem) -> Any:
    """One additive mask in fp16 holds every other, and the bias. It is optional."""
    visible, bias = p.visible(), 0 if p.bias is None else p.bias
    if visible is None and p.bias is None:
        return None
    mask = np.where(True if visible is None else visible, bias, -np.inf).astype(np.float16)
    return np.broadcast_to(mask, (p.b, *(1, 1, 1, *mask.shape)[-3:-2], p.sq, p.skv))


@attncheck.kernel(
    "numpy",
    features="causal window negative-window diagonal chunk segments mask bias softcap sinks gqa dv "
    "lengths output-dtype kv-scale v-from-k topk blocks tree spans",
    kv_dtypes=[*PLAIN, *BLOCKS],
    # llama.cpp clears its cache.
    undefined="nan-padding",
    options={"library": "libggml-cpu.so", "threads": 1, "sums": False},
)
def attention(q: Any, k: Any, v: Any, p: Problem) -> Any:
    ggml, mask = load(p.options["library"]), mask_of(p)
    out = np.empty((p.b, p.sq, p.hq, p.dv), np.float32)
    needed = 4 * (q.size + k.size + v.size + np.size(mask) + out.size)
    context = ggml.ggml_init(Setup(needed + SPARE_BYTES, None, False))

    def tensor(shape: tuple[int, ...], kind: int, x: Any) -> Any:
        made = ggml.ggml_new_tensor_4d(context, kind, *reversed(shape))
        ctypes.memmove(ggml.ggml_get_data(made), x.tobytes(), x.nbytes)
        return made

    o = ggml.ggml_flash_attn_ext(
        context,
        tensor(q.shape, PLAIN["fp32"], q.astype(np.float32)),
        tensor(k.shape, *stored(k, p.k_scale, p.kvdtype)),
        tensor(v.shape, *stored(v, p.v_scale, p.vdtype)),
        None if mask is None else tensor(mask.shape, PLAIN["fp16"], mask),
        *(p.scale, 0, p.softcap),
    )
    ggml.ggml_flash_attn_ext_set_prec(o, PRECISION_FP32)
    if p.sink is not None:
        ggml.ggml_flash_attn_ext_add_sinks(o, tensor((1, 1, 1, p.hq), PLAIN["fp32"], p.sink))
    graph = ggml.ggml_new_graph(context)
    ggml.ggml_build_forward_expand(graph, o)
    status = ggml.ggml_graph_compute_with_ctx(context, graph, p.options["threads"])
    ctypes.memmove(out.ctypes.data, ggml.ggml_get_data(o), out.nbytes)
    ggml.ggml_free(context)
    if status:
        raise RuntimeError(f"ggml's graph ended with status {status}")
    return out.swapaxes(1, 2).astype(q.dtype if p.odtype == p.dtype else np.float32)


@attention.open
def find_library(kernel: Kernel) -> None:
    try:
        kernel.version = f"ggml {load(kernel.options['library']).ggml_version().decode()}"
    except OSError as error:
        raise Decline(f"{error}; give the path of libggml-cpu.so as --opt library=") from None


@attention.query
def query(p: Problem) -> Plan:
    if p.odtype not in (p.dtype, "fp32"):
        raise Decline("its output is fp32, which the adapter rounds only to the dtype of Q")
    if "bias" in p.features and p.layouts["bias"].dtype != "fp16":
        raise Decline("its mask is fp16")
    for name, dtype in (("k", p.kvdtype), ("v", p.vdtype)):
        scale, width = p.layouts.get(f"{name}_scale"), p.layouts[name].shape[3]
        if dtype in BLOCKS and not (
            scale and (scale.dtype, 32 * scale.shape[3]) == (BLOCKS[dtype][1], width)
        ):
            raise Decline("a block has 32 channels, and a scale in fp16, or in e8m0 for e2m1")
    # It converts Q to what its dot product with K takes.
    format = "int8/32" if p.kvdtype in BLOCKS else p.kvdtype
    quantized = "" if format in ("fp32", p.dtype) else f"q:{format}"
    if p.options["sums"] and p.vdtype == "fp16":
        # Outside its tiled path, it adds each key's V to a sum in fp16.
        rounded = filter(None, [quantized, "p:fp16" * (p.dtype != "fp16")])
        return Plan("flash", (p.skv, 0), quantized=",".join(rounded))
    return Plan("exact", quantized=quantized)


attention.name = "ggml"
