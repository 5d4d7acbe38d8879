"""A cache's scales and zero points, from the forms that engines keep them in to a capture's."""

import math
from typing import Any

import numpy as np

from ._abi import DTYPES

# Engines call a scale k_scale whatever it is for. A capture has these names for a whole head's.
SCALES = {
    "k_scale": "k_descale",
    "v_scale": "v_descale",
    "k_zero": "k_head_zero",
    "v_zero": "v_head_zero",
}


def four_axes(name: str, x: Any, cache: Any, axes: str) -> Any:
    """As [b, hkv, skv, blocks], where each of the first three may have size 1."""
    given = list(x.shape)
    if x.ndim > 2 and axes == "bshd":
        x = x.swapaxes(1, 2)
    x = x[(None,) * (2 - x.ndim)]
    x = x[(..., *(None,) * (4 - x.ndim))]
    fits = x.ndim == 4 and all(n in (1, m) for n, m in zip(x.shape[:3], cache.shape, strict=False))
    if not fits or not x.size or cache.shape[3] % x.shape[3]:
        raise ValueError(
            f"{name} has shape {given}. Give a number, [hkv] or [b, hkv]; or the first three axes "
            f"of {name[0]}, and perhaps a fourth for its blocks of channels"
        )
    return x


def complete(scales: dict[str, Any], tensors: dict[str, Any], keys: dict[str, Any]) -> None:
    """Where one of K and V has a zero point, the other's is 0. A scale is never guessed."""
    for side, key in (("k", "kvdtype"), ("v", "vdtype")):
        dtype = DTYPES.get(keys.get(key, keys["dtype"]))
        if not dtype or dtype.bytes > 1:
            continue
        if "int" in dtype.name and {"k_zero", "v_zero"} & set(scales):
            scales.setdefault(f"{side}_zero", np.zeros((1, 1, 1, 1)))
        name = f"{side}_scale"
        if {"k_scale", "v_scale"} & set(scales) and not {name, SCALES[name]} & {*scales, *tensors}:
            raise ValueError(f"{side} is {dtype.name}, so give {name} too, even if it is 1")


def laid_out(
    given: dict[str, Any], tensors: dict[str, Any], keys: dict[str, Any], axes: str
) -> dict[str, Any]:
    """A capture has them all in one form, so each is expanded to the finest among them."""
    scales = {name: four_axes(name, x, tensors[name[0]], axes) for name, x in given.items()}
    complete(scales, tensors, keys)
    if all(x.ndim <= 2 for x in given.values()):
        for name in scales:
            if SCALES[name] in tensors:
                raise ValueError(f"{name} and {SCALES[name]} are both for whole heads; give one")
        shape = (1, 1) if all(x.size == 1 for x in scales.values()) else tensors["k"].shape[:2]
        return {SCALES[name]: np.broadcast_to(x[:, :, 0, 0], shape) for name, x in scales.items()}
    block = math.gcd(*(tensors[name[0]].shape[3] // x.shape[3] for name, x in scales.items()))
    by_token = all(x.shape[3] == 1 for x in scales.values())
    for name, x in scales.items():
        *rows, width = tensors[name[0]].shape
        x = x if by_token else x.repeat(width // block // x.shape[3], 3)
        scales[name] = np.broadcast_to(x, (*rows, x.shape[3]))
    return scales
