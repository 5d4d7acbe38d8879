"""Records the calls that a PyTorch model makes to scaled_dot_product_attention."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ._calls import capture
from ._kernel import Plan


def check_declarations(function: str, declarations: dict[str, Any]) -> None:
    if unknown := declarations.keys() - {"accuracy", "partials", "habits"}:
        raise TypeError(f"{function} takes no argument '{min(unknown)}'")
    Plan(**declarations).fields()


@contextmanager
def record_sdpa(folder: str | os.PathLike[str], **declarations: Any) -> Iterator[list[Path]]:
    """Saves each SDPA call that this thread makes in the block, as sdpa-0000.h5 and so on.

    A call's file has dO and the gradients if the backward pass also runs in the block. The files
    are written at the end, and their paths are then in the list that this yields. `declarations`
    may be accuracy, partials and habits, which `attncheck check` takes as its defaults.
    """
    from ._torch_recorder import Recorder

    check_declarations("record_sdpa", declarations)
    # Files of an earlier step would pass for calls of this one.
    if any(Path(folder).glob("sdpa-*.h5")):
        raise FileExistsError(f"{folder} already has a recording; remove it, or choose another")
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths: list[Path] = []
    recorder = Recorder()
    try:
        with recorder:
            yield paths
    finally:
        for order, call in enumerate(recorder.finish()):
            path = Path(folder) / f"sdpa-{order:04}.h5"
            try:
                capture(path, order=order, **call.arguments(), **declarations)
                paths.append(path)
            except ValueError as error:
                warnings.warn(f"SDPA call {order} is not saved: {error}", stacklevel=3)
    if not recorder.calls:
        warnings.warn("nothing called scaled_dot_product_attention", stacklevel=3)
