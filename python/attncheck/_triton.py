"""Warns of the ways in which Triton's interpreter fails a correct kernel."""

import sys
from functools import cache


@cache
def warn_once(text: str) -> None:
    print(f"attncheck: Triton's interpreter {text}", file=sys.stderr, flush=True)


def warn_of_dtype(dtype: str) -> None:
    """Triton imports its interpreter only once it has a function to run there."""
    if dtype == "bf16" and "triton.runtime.interpreter" in sys.modules:
        warn_once(
            "does not compute correctly in bf16, so a failure in bf16 may not be the kernel's. "
            "Give --exclude dtype=bf16, or run on a GPU."
        )


def warn_of_error(error: Exception) -> None:
    if type(error).__name__ == "InterpreterError" and "only 0-dimensional arrays" in str(error):
        warn_once("cannot run a `for` loop like this one under this NumPy. Install 'numpy<2.4'.")
