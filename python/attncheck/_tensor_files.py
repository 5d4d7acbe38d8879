"""Reads a call that was saved as safetensors, npz or pt. No code in a file is run."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ._abi import INPUTS, OUTPUTS
from ._calls import plain
from ._ragged import TABLE_NAMES
from ._request import request_of

# Our name, and those that libraries have for the same thing.
SYNONYMS = {
    "q": "query",
    "k": "key k_cache key_cache",
    "v": "value v_cache value_cache",
    "out": "o output attn_output",
    "lse": "softmax_lse logsumexp",
    "do": "dout grad_out grad_output",
    "dq": "grad_q grad_query",
    "dk": "grad_k grad_key",
    "dv": "grad_v grad_value",
    "scale": "softmax_scale sm_scale",
    "causal": "is_causal",
    "window": "window_size",
    "slopes": "alibi_slopes",
    "dropout": "dropout_p",
}
NAMES = {other: name for name, others in SYNONYMS.items() for other in others.split()}
ARRAYS = {*INPUTS, *OUTPUTS, *TABLE_NAMES, "out", "attn_mask", "k_new", "v_new"}
LISTS = {"window", "qlens", "kvlens", "leftpad", "partials"}
# The shapes say whether there are groups, and safetensors' writers record their framework.
IDLE = {"enable_gqa", "format"}
SAFETENSORS_DTYPES = {
    **{f"{kind}{n}": f"<{kind.lower()}{n // 8}" for kind in "FIU" for n in (8, 16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def read_safetensors(path: Path) -> dict[str, Any]:
    import ml_dtypes  # noqa: F401 (it gives NumPy the narrow floats)
    import safetensors

    with safetensors.safe_open(path, "numpy") as file:
        entries = dict(file.metadata() or {})
    for name, x in safetensors.deserialize(path.read_bytes()):
        dtype = SAFETENSORS_DTYPES.get(x["dtype"], x["dtype"])
        entries[name] = np.frombuffer(x["data"], dtype).reshape(x["shape"])
    return entries


def read_npz(path: Path) -> dict[str, Any]:
    with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
        entries = {name: np.asarray(x) for name, x in file.items()}
    # NumPy saves JAX's narrow floats as bare bytes. Only bfloat16 has two.
    for name, x in entries.items():
        if x.dtype == "V2":
            import ml_dtypes

            entries[name] = x.view(ml_dtypes.bfloat16)
        elif x.dtype.kind == "V":
            raise ValueError(f"{name} was saved without its dtype; save it as float32")
    return entries


def read_pt(path: Path) -> dict[str, Any]:
    from pickle import UnpicklingError

    import torch

    if torch.__version__ < "2.6":
        raise ValueError("before 2.6, PyTorch cannot read a file without the risk of running it")
    try:
        entries = torch.load(path, "cpu", weights_only=True)
    except UnpicklingError:
        raise ValueError(
            "it is damaged, or holds objects that could run code as they load; save a dict of "
            "tensors and numbers"
        ) from None
    if not isinstance(entries, Mapping):
        raise ValueError(f"it holds a {type(entries).__name__}; save a dict with q, k, v and out")
    return {str(name): x for name, x in entries.items()}


READERS = {".safetensors": read_safetensors, ".npz": read_npz, ".pt": read_pt, ".pth": read_pt}


def read(path: Path) -> dict[str, Any]:
    if not (reader := READERS.get(path.suffix.lower())):
        raise ValueError(f"its name does not end in one of {', '.join(READERS)}")
    # Each library has its own words for a missing file, and its own errors for a damaged one.
    path.open("rb").close()
    try:
        return reader(path)
    except ModuleNotFoundError as error:
        raise ValueError(f"reading it needs {error.name}, which {sys.executable} lacks") from None
    except Exception as error:
        raise ValueError(f"it cannot be read as {path.suffix}: {error}") from None


def our_name(name: str) -> str:
    name = name.strip().lower().removeprefix("inputs/").removeprefix("outputs/")
    return NAMES.get(name, name)


def pairs_of(text: str) -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for pair in filter(str.strip, text.split(",")):
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals or key in pairs:
            raise ValueError(f"'{pair}' is {'given twice' if equals else 'not key=value'}")
        pairs[key] = value
    return pairs


def setting_of(name: str, x: Any) -> Any:
    """A key's value, which a file may hold as an array, or as the text that Python prints."""
    if hasattr(x, "tolist"):
        if x.ndim > 1 or (x.ndim and len(x) > 1 and name not in LISTS):
            raise ValueError(
                f"{name} is not the name of a tensor of attention. Say which it is, as in "
                f"q={name}, or leave it out with ignore={name}"
            )
        x = x.tolist() if name in LISTS else x.item()
    if isinstance(x, str) and name in LISTS and x.startswith(("(", "[")):
        return json.loads(f"[{x[1:-1].rstrip(',').replace('None', 'null')}]")
    return None if x == "None" else x


def arguments_of(entries: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
    keys, arguments = {our_name(key): x for key, x in keys.items()}, {}
    origins: dict[str, str] = {}
    ignored = keys.pop("ignore", ())
    ignored = ignored.split(":") if isinstance(ignored, str) else ignored
    picked = {key: x for key, x in keys.items() if key in ARRAYS and isinstance(x, str)}
    if absent := [name for name in (*ignored, *picked.values()) if name not in entries]:
        raise ValueError(f"it has nothing called {absent[0]}, but only: {', '.join(entries)}")
    keys |= {key: entries[name] for key, name in picked.items()}
    for name, x in entries.items():
        ours = our_name(name)
        if name in (*ignored, *picked.values()) or ours in IDLE:
            continue
        if origins.setdefault(ours, name) != name:
            raise ValueError(f"{origins[ours]} and {name} both mean {ours}; ignore one of them")
        arguments[ours] = x if ours in ARRAYS else setting_of(ours, x)
    case = pairs_of(str(arguments.pop("case", "")))
    # There it is V's head size, which V gives.
    case.pop("dv", None)
    arguments = case | arguments | keys
    if (mask := arguments.pop("attn_mask", None)) is not None:
        name = "mask" if "bool" in str(getattr(mask, "dtype", "")) else "bias"
        if arguments.setdefault(name, mask) is not mask:
            raise ValueError(f"attn_mask and {name} both mean {name}; ignore one of them")
    if missing := [name for name in "qkv" if name not in arguments]:
        raise ValueError(f"it has no {missing[0]}, but only: {', '.join(entries) or 'nothing'}")
    return arguments


def load(path: str | os.PathLike[str], **keys: Any) -> dict[str, Any]:
    """The call in a .safetensors, .npz or .pt file, as arguments for assert_attention.

    `keys` add to what the file says, or override it. `q="arg_0"` names the entry that holds a
    tensor, and `ignore=["step"]` leaves entries out.
    """
    try:
        return arguments_of(read(Path(path)), keys)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def send(path: str, keys: str) -> int:
    """Gives the command a file's call as a request of the bridge, or {"error": why not}."""
    with os.fdopen(os.dup(1), "wb") as pipe:
        # A library may print as it is imported.
        os.dup2(2, 1)
        try:
            call = arguments_of(read(Path(path)), pairs_of(keys))
            call["o"], axes = call.pop("out", None), call.pop("axes", None)
            request, tensors = request_of(*plain(call, axes))
        except (ValueError, OSError) as error:
            request, tensors = {"error": getattr(error, "strerror", None) or str(error)}, []
        pipe.write(json.dumps(request).encode() + b"\n")
        for x in tensors:
            pipe.write(np.ascontiguousarray(x).data.cast("B"))
    return 0
