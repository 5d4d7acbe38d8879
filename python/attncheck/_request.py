"""Sorts the arguments of one call to attention into a capture's tensors and keys."""

from typing import Any, Literal

import numpy as np

from ._abi import DTYPES, INPUTS, OUTPUTS, TENSORS, TOKENS
from ._kernel import dtype_name, per_pass, words_of
from ._problem import Array
from ._scales import SCALES, laid_out

# Their leading axes may be left out. The other two are never broadcast.
SCORE_SHAPED = {name for name, t in TENSORS.items() if len(t.axes) == 4} - {
    *TOKENS,
    "keep",
    "block_indices",
}
ATTRIBUTES = (
    "accuracy",
    "partials",
    "habits",
    "quantized",
    "lse_base",
    "empty_lse",
    "note",
    "order",
)
FP8 = [name for name, dtype in DTYPES.items() if dtype.kind == "fp8"]
Axes = Literal["bhsd", "bshd"]


def to_numpy(name: str, x: Array) -> Any:
    """The same values, as NumPy has them; in float32, if PyTorch's are narrower floats."""
    wrong = f"{'out' if name == 'o' else name} is of type {type(x).__name__}, not an array"
    # The case takes its dtypes from these two. Other tensors may be lists, or plain numbers.
    if name in ("q", "o") and not hasattr(x, "dtype"):
        hint = "; give only O, and any LSE as lse" if name == "o" and isinstance(x, tuple) else ""
        raise ValueError(wrong + hint)
    try:
        if hasattr(x, "detach"):
            x = x.detach().cpu()
            narrow = x.is_floating_point() and x.element_size() < 8
            x = (x.float() if narrow else x).numpy(force=True)
        values = np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{wrong} that can be read: {error}") from None
    if values.dtype.kind in "OSUcmM":
        real = f"{name} holds {values.dtype}, not real numbers"
        raise ValueError(real if hasattr(x, "dtype") else wrong)
    return values


def text_of(value: Any) -> str:
    """A key's value as an id has it. None in a window is no bound."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, tuple | list):
        return ":".join("-1" if item is None else text_of(item) for item in value)
    return str(value)


def pair_of(key: str, value: Any) -> str:
    if getattr(value, "ndim", 0) > 1:
        raise ValueError(f"{key} is an array, but none of these: {', '.join(INPUTS + OUTPUTS)}")
    if isinstance(value, dict | set) or callable(value):
        raise ValueError(f"{key} is of type {type(value).__name__}, not a number, word or list")
    return f"{key}={text_of(value)}"


def tensors_of(given: dict[str, Any], axes: Axes) -> dict[str, Any]:
    tensors = {}
    for name in [name for name in given if name in INPUTS + OUTPUTS]:
        x = to_numpy(name, given.pop(name))
        if x.ndim > 4 or not x.size or (name in TOKENS and x.ndim < 4):
            raise ValueError(f"{name} has shape {list(x.shape)}; give it as [{', '.join(axes)}]")
        if name in TOKENS and axes == "bshd":
            x = x.swapaxes(1, 2)
        tensors[name] = x[(None,) * ((4 if name in SCORE_SHAPED else 1) - x.ndim)]
    return tensors


def cache_dtypes(given: dict[str, Any], dtypes: dict[str, str]) -> dict[str, str]:
    """The keys kvdtype and vdtype, as the arrays show them. One in float32 may have been widened,
    as may any beside an fp8 Q, and a backward pass has only one dtype."""

    def of(name: str) -> str:
        own, q = DTYPES.get(dtypes.get(name, "")), DTYPES.get(given["dtype"])
        if not own or not q or "do" in given or own.kind in ("integer", "power"):
            return str(given["dtype"])
        return own.name if own.bytes <= min(q.bytes, 2) else q.name

    k = dtype_name(given.get("kvdtype", of("k")))
    v = dtype_name(given.get("vdtype", k if dtypes.get("k") == dtypes.get("v") else of("v")))
    return {} if k == v == given["dtype"] else {"kvdtype": k, "vdtype": v}


def request_of(arguments: dict[str, Any], axes: Axes) -> tuple[dict[str, Any], list[Any]]:
    """Sorts arguments into a capture's tensors, its attributes and the keys of its case."""
    if missing := [name for name in "qkv" if arguments.get(name, 0) is None]:
        raise ValueError(f"{missing[0]} is None, not an array")
    given = {name: value for name, value in arguments.items() if value is not None}
    dtypes = {name: dtype_name(getattr(x, "dtype", None)) for name, x in given.items()}
    given["dtype"] = dtype_name(given.get("dtype", dtypes["q"]))
    given |= cache_dtypes(given, dtypes)
    # A float32 output may be a 16-bit one that was widened for a comparison.
    odtype = dtypes.get("o")
    if "odtype" in given or odtype in ("fp16", "bf16", *FP8):
        given["odtype"] = dtype_name(given.get("odtype", odtype))
    if given.get("odtype") in FP8:
        given.setdefault("o_descale", 1.0)
    scales = {name: to_numpy(name, given.pop(name)) for name in SCALES if name in given}
    tensors = tensors_of(given, axes)
    tensors |= laid_out(scales, tensors, given, axes)
    for name in ("bias", "prebias"):
        biasdtype = dtypes.get(name)
        if biasdtype == "bool":
            raise ValueError(f"{name} is added to the scores; give a boolean one as mask")
        if biasdtype in ("fp16", "bf16"):
            given.setdefault("biasdtype", biasdtype)
    attributes = {name: given.pop(name) for name in ATTRIBUTES if name in given}
    for name, value in attributes.items():
        if name in ("accuracy", "partials"):
            value = ":".join(per_pass(value))
        elif name == "habits":
            value = ",".join(map(str, words_of(value)))
        attributes[name] = str(value) or "none"
    attributes["case"] = ",".join(pair_of(key, value) for key, value in given.items())
    # A mask of floats may be an additive one, so the command must know which it was given.
    whole = "mask" in tensors and tensors["mask"].dtype.kind in "biu"
    for name, x in tensors.items():
        narrow = x.itemsize < 4 or x.dtype == np.float32
        tensors[name] = x.astype(np.float32 if narrow else np.float64, copy=False)
    datasets = [
        {"path": f"/{'in' if name in INPUTS else 'out'}puts/{name}", "shape": x.shape}
        | {"bytes": x.itemsize, "whole": whole and name == "mask"}
        for name, x in tensors.items()
    ]
    outputs = any(name in OUTPUTS for name in tensors)
    request = {"outputs": outputs, "attributes": attributes, "datasets": datasets}
    return request, list(tensors.values())
