"""The verdicts of one check_model block, and the errors that they lead to."""

import os
import shlex
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ._calls import Inconclusive, InconclusiveWarning, assert_attention, capture


class NotUnderstood(ValueError):
    """check_model cannot tell what a model or a call should compute, or cannot see what it did."""


@dataclass(frozen=True)
class CheckedCall:
    """One pass of one attention call. Steps count the calls of the model in the block, from 0."""

    module: str
    layer: int
    step: int
    backward: bool = False
    record: dict[str, Any] | None = None  # assert_attention's; None if it was inconclusive

    def __str__(self) -> str:
        direction = "backward" if self.backward else "forward"
        return f"layer {self.layer} ({self.module}), step {self.step}, {direction} pass"


class Verdicts:
    def __init__(
        self, folder: str | os.PathLike[str] | None, sample: bool, declarations: dict[str, Any]
    ) -> None:
        self.folder, self.sample = folder, sample
        self.declarations = {name: x for name, x in declarations.items() if x is not None}
        self.calls: list[CheckedCall] = []
        self.doubts: list[str] = []
        # The first is kept, since the block may catch it, or it may end only another thread.
        self.error: Exception | None = None
        self.open = True

    def judge(
        self, call: CheckedCall, arguments: dict[str, Any], notes: list[str], fault: str = ""
    ) -> None:
        """`notes` go with any failure. A `fault` is one even if the outputs are right."""
        __tracebackhide__ = True
        arguments = arguments | self.declarations
        record = None
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always", InconclusiveWarning)
            try:
                record = assert_attention(**arguments, sample=self.sample)
            except Inconclusive as error:
                self.doubts.append(f"{call}: {error}")
            except AssertionError as error:
                # What follows the case is advice on how to call assert_attention.
                verdict, _, rest = str(error).partition("\ncase: ")
                lines = [verdict.rstrip(), f"case: {rest}".splitlines()[0], fault, *notes]
                raise self.failure(call, arguments, lines) from None
            except ValueError as error:
                raise NotUnderstood(f"{call} cannot be judged: {error}") from None
        if fault:
            raise self.failure(call, arguments, [fault, "the call's own outputs are right"])
        self.doubts += [f"{call}: {w.message}" for w in said if w.category is InconclusiveWarning]
        self.calls.append(replace(call, record=record))

    def leave_out(self, call: CheckedCall, reason: str) -> None:
        self.doubts.append(f"{call}: {reason}")
        self.calls.append(call)

    def failure(
        self, call: CheckedCall, arguments: dict[str, Any], lines: list[str]
    ) -> AssertionError:
        name = f"step{call.step}-layer{call.layer}-{'backward' if call.backward else 'forward'}"
        try:
            folder = Path(self.folder or tempfile.mkdtemp(prefix="attncheck-")).absolute()
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{name}.h5"
            capture(path, **arguments, note=str(call))
            saved = [
                f"capture: {path}",
                f"replay it with: attncheck check {shlex.quote(str(path))}",
            ]
        except (OSError, ValueError, RuntimeError) as error:
            saved = [f"the capture could not be saved: {error}"]
        return AssertionError("\n".join([f"{call}:", *filter(None, lines), *saved]))

    def conclude(self) -> None:
        __tracebackhide__ = True
        if self.error:
            raise self.error
        if not self.calls:
            raise NotUnderstood(
                "nothing was judged: the block made no attention call with this model, "
                "or only with padding"
            )
        tested = {call.module for call in self.calls if call.record}
        for call in self.calls:
            if call.module not in tested:
                raise Inconclusive(
                    f"nothing was tested in layer {call.layer} ({call.module}), since rounding "
                    "could explain an error of 25% in each of its calls. Run the model in fp32"
                )
        if self.doubts:
            warnings.warn(
                f"{len(self.doubts)} of {len(self.calls)} verdicts leave something untested. "
                f"The first is {self.doubts[0]}",
                InconclusiveWarning,
                stacklevel=4,
            )
