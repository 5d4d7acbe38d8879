"""Judges, saves or computes one call to attention, on the caller's own tensors."""

import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._abi import OUTPUTS, TOKENS
from ._bridge import bridge_for
from ._kernel import dtype_name
from ._mods import without_mods
from ._problem import Array
from ._ragged import groups_of, padded
from ._request import Axes, request_of, tensors_of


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


def plain(arguments: dict[str, Any], axes: Axes | None) -> tuple[dict[str, Any], Axes]:
    """The same call with a padded batch, and with tensors in place of FlexAttention's functions."""
    arguments, axes = padded(arguments, axes)
    return without_mods(arguments, axes), axes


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
    axes: Axes | None = None,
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
    - a packed or paged batch: cu_seqlens_q, cu_seqlens_k, seqused_k, cache_seqlens, page_table
    - FlexAttention's functions: mask_mod, score_mod

    `axes` is "bhsd", unless it is given as "bshd" or the batch is packed.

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
    call, axes = plain(dict(q=q, k=k, v=v, o=out, k_new=k_new, v_new=v_new, **arguments), axes)
    records = []
    for group, place in groups_of(call):
        records.append(judge(group, axes, bool(sample), place))
        report_inconclusive(records[-1]["tensors"])
    if sums := records[0].get("sample", {}).get("not_judged"):
        warnings.warn(
            f"summed over every query, so not judged with sample=True: {', '.join(sums)}",
            InconclusiveWarning,
            stacklevel=2,
        )
    return records[0] | ({"groups": records} if len(records) > 1 else {})


def judge(call: dict[str, Any], axes: Axes, sample: bool, place: str) -> dict[str, Any]:
    __tracebackhide__ = True
    appended = {name: call.pop(f"{name}_new") for name in "kv"}
    request, tensors = request_of(call, axes)
    with bridge_for(tensors) as bridge:
        request |= {"action": "judge", "sample": sample}
        record: dict[str, Any] = bridge.ask(request, tensors)
    if record["status"] not in ("passed", "failed"):
        raise Inconclusive(f"nothing was tested: {record['reason']}. Change the inputs")
    keys = dict(pair.split("=") for pair in record["case"].split(","))
    for name, new in appended.items():
        if new is not None:
            check_appended(name, call[name], new, axes, keys)
    if record["status"] == "failed":
        text = f"{place}{record['text']}case: {record['case']}"
        uneven = "skv" in keys or keys.get("qlens") != keys.get("kvlens")
        if uneven and keys.keys() & {"causal", "window"} and "align" not in call:
            text += "\nthe mask starts at the top left; for FlashAttention's, give align='br'"
        if "sq" in keys and int(keys.get("hq", 1)) > int(keys["sq"]) and axes == "bhsd":
            text += "\nif the tensors are [batch, sequence, head, dim], give axes='bshd'"
        if keys["dtype"] == "fp32" and "odtype" in keys:
            text += "\nunder autocast, give q, k and v as it rounded them"
        raise AssertionError(text)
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
    axes: Axes | None = None,
    **arguments: Any,
) -> None:
    """Saves a call as an HDF5 file, for `attncheck check` and `attncheck run --inputs`.

    It takes what assert_attention does, but for `sample`, and also a `note`.
    """
    request, tensors = request_of(*plain(dict(q=q, k=k, v=v, o=out, **arguments), axes))
    with bridge_for(tensors, fresh=True) as bridge:
        bridge.ask(request | {"action": "capture", "path": os.fspath(path)}, tensors)


def reference(
    q: Array, k: Array, v: Array, *, axes: Axes | None = None, **arguments: Any
) -> Reference:
    """O and LSE in float64, with their sigmas; and the gradients too, if `do` is given.

    It takes the inputs, keys and rounding that assert_attention does. The results for a packed or
    paged batch are padded.
    """
    call, axes = plain(dict(q=q, k=k, v=v, **arguments), axes)
    request, tensors = request_of(call, axes)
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
