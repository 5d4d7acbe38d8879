"""Warns of the ways in which Triton's interpreter fails a correct kernel."""

import sys
from functools import cache

import numpy as np


@cache
def warn_once(text: str) -> None:
    print(f"attncheck: Triton's interpreter {text}", file=sys.stderr, flush=True)


def warn_of_interpreter(dtype: str) -> None:
    """Triton imports its interpreter only once it has a function to run there."""
    if "triton.runtime.interpreter" not in sys.modules:
        return
    if dtype == "bf16":
        warn_once(
            "does not compute correctly in bf16, so a failure in bf16 may not be the kernel's. "
            "Give --exclude dtype=bf16, or run on a GPU."
        )
    release = tuple(map(int, sys.modules["triton"].__version__.split(".")[:2]))
    if release <= (3, 6) and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        warn_once(
            "raises TypeError under this NumPy if a `for` loop's bound is not a constant. "
            "If it does, install 'numpy<2.4'."
        )
