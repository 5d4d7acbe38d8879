"""Judges, saves or computes one call to attention, on the caller's own tensors."""

import os
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ._abi import DTYPES, INPUTS, OUTPUTS, TENSORS, TOKENS
from ._bridge import bridge_for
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


class Inconclusive(AssertionError):
    """Some output was not tested: it has no live element, or rounding could explain all zeros."""


class InconclusiveWarning(UserWarning):
    """A gradient was left out of a sample, or in some heads could be 25% wrong and still pass."""


@dataclass(frozen=True)
class Reference:
    """Each output's exact value, and the deviation that rounding alone would leave, by name."""

    case: str
    values: dict[str, NDArray[np.float64]]
    sigmas: dict[str, NDArray[np.float32]]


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
    if axes not in ("bhsd", "bshd"):
        raise ValueError(f"axes must be 'bhsd' or 'bshd', not {axes!r}")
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


def check_appended(name: str, cache: Array, new: Array, axes: Axes, keys: dict[str, Any]) -> None:
    """That each sequence of a cache ends in its new tokens."""
    __tracebackhide__ = True
    if dtype_name(getattr(new, "dtype", None)) != dtype_name(getattr(cache, "dtype", None)):
        raise ValueError(
            f"{name}_new must have the dtype of {name}. To judge a writer that quantizes, "
            "give the keys and values that it was given, and declare quantized="
        )
    held, given = (tensors_of({name: x}, axes)[name] for x in (cache, new))
    if (*given.shape[:2], given.shape[3]) != (*held.shape[:2], held.shape[3]):
        raise ValueError(f"{name}_new must have the shape of {name}, with a row for each query")
    counts, ends = (
        [int(n) for n in keys[key].split(":")] if key in keys else [x.shape[2]] * len(x)
        for key, x in (("qlens", given), ("kvlens", held))
    )
    for b, (count, end) in enumerate(zip(counts, ends, strict=True)):
        if count > min(end, given.shape[2]):
            raise ValueError(
                f"{name}_new must have a row for each query, and no more than the keys"
            )
        if len(wrong := np.argwhere(held[b, :, end - count : end] != given[b, :, :count])):
            h, i, _ = wrong[0]
            raise AssertionError(
                f"new token {i} was not appended: {name} of sequence {b}, head {h}, "
                f"differs from {name}_new at position {end - count + i}"
            )


def assert_attention(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    *,
    axes: Axes = "bhsd",
    sample: bool = False,
    k_new: Array = None,
    v_new: Array = None,
    **arguments: Any,
) -> dict[str, Any]:
    """Raises AssertionError unless rounding explains how `out` differs from attention of q, k, v.

    Tensors may be PyTorch's, JAX's or NumPy's, on any device. The other arguments are:

    - keys of a case: causal, align, window, scale, softcap, chunk, qlens, kvlens, dropout, ...
    - more inputs: do, dlse, mask, bias, prebias, slopes, sink, keep, k_scale, indices, ...
    - more outputs to judge: lse, dq, dk, dv, dbias, dprebias, dsink
    - how the kernel rounds: accuracy, partials, habits, quantized
    - how it writes LSE: lse_base, empty_lse

    With `sample`, some 256 query rows of each head are judged, against every key. That cannot judge
    the gradients that sum over the queries, such as dk and dv, and a warning says so.

    If the call appended `k_new` and `v_new`, give k and v as it left them. They must end in those.

    Returns the case's record, which has each tensor's figures.
    """
    __tracebackhide__ = True
    # A gradient that autograd left as None would otherwise pass unjudged.
    for name, x in {**arguments, "o": out}.items():
        if x is None and name.lower() in OUTPUTS:
            raise ValueError(f"{name} is None; leave it out if it is not to be judged")
    if sample not in (False, True):
        raise ValueError(f"sample must be True or False, not {sample!r}")
    request, tensors = request_of(dict(q=q, k=k, v=v, o=out, **arguments), axes)
    with bridge_for(tensors) as bridge:
        request |= {"action": "judge", "sample": bool(sample)}
        record: dict[str, Any] = bridge.ask(request, tensors)
    if record["status"] not in ("passed", "failed"):
        raise Inconclusive(f"nothing was tested: {record['reason']}. Change the inputs")
    keys = dict(pair.split("=") for pair in record["case"].split(","))
    for name, cache, new in (("k", k, k_new), ("v", v, v_new)):
        if new is not None:
            check_appended(name, cache, new, axes, keys)
    if record["status"] == "failed":
        text = f"{record['text']}case: {record['case']}"
        if "skv" in keys and keys.keys() & {"causal", "window"} and "align" not in arguments:
            text += "\nthe mask starts at the top left; for FlashAttention's, give align='br'"
        if "sq" in keys and int(keys.get("hq", 1)) > int(keys["sq"]) and axes == "bhsd":
            text += "\nif the tensors are [batch, sequence, head, dim], give axes='bshd'"
        if keys["dtype"] == "fp32" and "odtype" in keys:
            text += "\nunder autocast, give q, k and v as it rounded them"
        raise AssertionError(text)
    report_inconclusive(record["tensors"])
    if sums := record.get("sample", {}).get("not_judged"):
        warnings.warn(
            f"summed over every query, so not judged with sample=True: {', '.join(sums)}",
            InconclusiveWarning,
            stacklevel=2,
        )
    return record


def report_inconclusive(tensors: dict[str, Any]) -> None:
    __tracebackhide__ = True
    advice = "If a finite mask hides whole rows, make their dO zero"
    waived = {name: t for name, t in tensors.items() if "waived_heads" in t}
    if untested := [
        name for name, t in tensors.items() if t["inconclusive"] and name not in waived
    ]:
        raise Inconclusive(
            f"rounding could explain any {', '.join(untested)} here, even all zeros. Change the "
            f"inputs, or leave that out. {advice}"
        )
    if waived:
        heads = (
            f"{name} in {t['waived_heads']} of {t['heads']} heads" for name, t in waived.items()
        )
        warnings.warn(
            f"inconclusive, since rounding could explain an error of 25%: {', '.join(heads)}. "
            + advice,
            InconclusiveWarning,
            stacklevel=3,
        )


def capture(
    path: str | os.PathLike[str],
    q: Array,
    k: Array,
    v: Array,
    out: Array = None,
    *,
    axes: Axes = "bhsd",
    **arguments: Any,
) -> None:
    """Saves a call as an HDF5 file, for `attncheck check` and `attncheck run --inputs`.

    It takes what assert_attention does, but for `sample`, and also a `note`.
    """
    request, tensors = request_of(dict(q=q, k=k, v=v, o=out, **arguments), axes)
    with bridge_for(tensors, fresh=True) as bridge:
        bridge.ask(request | {"action": "capture", "path": os.fspath(path)}, tensors)


def reference(q: Array, k: Array, v: Array, *, axes: Axes = "bhsd", **arguments: Any) -> Reference:
    """O and LSE in float64, with their sigmas; and the gradients too, if `do` is given.

    It takes the inputs, keys and rounding that assert_attention does.
    """
    request, tensors = request_of(dict(q=q, k=k, v=v, **arguments), axes)
    with bridge_for(tensors) as bridge:
        header = bridge.ask(request | {"action": "reference"}, tensors)
        result = Reference(header["case"], {}, {})
        for name, shape in header["shapes"].items():
            values, sigmas = np.empty(shape, np.float64), np.empty(shape, np.float32)
            bridge.read_into(values)
            bridge.read_into(sigmas)
            if name in TOKENS and axes == "bshd":
                values, sigmas = values.swapaxes(1, 2), sigmas.swapaxes(1, 2)
            result.values[name], result.sigmas[name] = values, sigmas
    return result
