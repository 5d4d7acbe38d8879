"""What the adapters of the GPU libraries share."""

import sys
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

import torch

from attncheck import Decline, Kernel, Misuse, Problem
from attncheck._kernel import names_of


def import_first(package: str, *names: str) -> ModuleType:
    """The first of a package's modules that exists, where its releases name it differently."""
    for name in names:
        try:
            return import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    raise Decline(f"{package} is not installed for {sys.executable}")


def sm_major(where: Kernel | Problem) -> int:
    """An NVIDIA GPU's major compute capability, such as 9 for Hopper, or 0 for any other device."""
    if where.device.startswith("cpu") or torch.version.hip:
        return 0
    device = "cuda" if where.device == "gpu" else where.device
    return int(torch.cuda.get_device_capability(device)[0])


def leave_out(features: Iterable[str], unbuilt: str) -> set[str]:
    """Applies `--opt without=`, for a build of a library that lacks some of its features."""
    known = sorted(features)
    try:
        return set(known) - names_of(unbuilt, known, "feature")
    except ValueError as error:
        raise Misuse(f"--opt without: {error}") from None
