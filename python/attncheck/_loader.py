"""Finds the kernel that FILE:NAME or MODULE:NAME means."""

import importlib
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from ._kernel import Decline, Kernel, Misuse
from .signatures.inferred import infer


def distrust_stale_bytecode() -> None:
    """Python dates bytecode to the second, so it misses an edit that a script makes just after."""
    usual = SourceFileLoader.path_stats

    def path_stats(self: SourceFileLoader, path: str) -> Mapping[str, Any]:
        stats, cached = usual(self, path), importlib.util.cache_from_source(path)
        if (
            os.path.exists(cached)
            and int(stats["mtime"]) <= os.stat(cached).st_mtime < stats["mtime"]
        ):
            raise OSError("the import then takes the source")
        return stats

    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign]


def import_file(path: Path) -> ModuleType:
    """Imports it by its dotted name if it is in a package, and otherwise as a script would be."""
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    parts = path.with_suffix("").relative_to(root).parts
    # What lies beside our own package may belong to another interpreter.
    if parts[0] != __package__:
        sys.path.insert(0, str(root))
    if len(parts) > 1:
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module


def kernel_of(thing: object) -> Kernel | None:
    """A test that `suite` made stands for its kernel."""
    thing = getattr(thing, "attncheck_kernel", thing)
    return thing if isinstance(thing, Kernel) else None


def import_module(name: str) -> ModuleType:
    """As under `python -m`, it may be in the current folder."""
    sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    raise Misuse(
        f"no kernel is called that, and {sys.executable} has no module {name}; see `attncheck "
        "kernels`, or give another interpreter with --python"
    )


def find_kernel(source: str) -> tuple[Kernel, str]:
    """The kernel, and its file."""
    place, _, name = source.rpartition(":")
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise Decline(f"there is no file {place}")
    distrust_stale_bytecode()
    module = import_file(Path(place)) if is_file else import_module(place)
    file = place if is_file else getattr(module, "__file__", None) or ""
    thing: object = module
    for part in name.split("."):
        thing = getattr(thing, part, None)
    if kernel := kernel_of(thing):
        return kernel, file
    if callable(thing):
        return infer(thing, module.__name__, name), file
    if thing is not None:
        raise Decline(f"{name} is not a function")
    if not is_file:
        raise Misuse(
            f"no kernel is called that, and the module {place} has no '{name}'; see `attncheck "
            "kernels`"
        )
    others = ", ".join(key for key, value in vars(module).items() if isinstance(value, Kernel))
    raise Decline(f"the file has no '{name}'; its kernels are: {others or 'none'}")


def own_modules() -> bytes:
    """A line for the file of each module that has been imported, unless it is an installed one."""
    installed = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(__file__) + os.sep)
    # A lazy module would import something to answer for its own attributes.
    modules = [module for module in sys.modules.copy().values() if type(module) is ModuleType]
    return b"".join(
        os.fsencode(path) + b"\n"
        for module in modules
        if isinstance(path := vars(module).get("__file__"), str)
        and not path.startswith(installed)
        and not re.search("/(site|dist)-packages/", path)
    )
