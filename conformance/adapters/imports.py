"""Imports one part of a library, without the package's own start-up code and what that needs."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from attncheck import Decline


def bare_package(name: str, folder: Path) -> None:
    """Makes the modules in the folder importable, without running its __init__.py."""
    if not folder.is_dir():
        raise Decline(f"there is no folder {folder}")
    stand_in(name, __path__=[str(folder)])


def stand_in(name: str, **contents: Any) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(contents)
