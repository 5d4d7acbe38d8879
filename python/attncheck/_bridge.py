"""Talks to `attncheck bridge`, which is kept between calls because starting it takes longer than a
small verdict does."""

import io
import json
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

import numpy as np

from . import _native

# After a larger request the process is ended, so that its memory goes back to the system.
MOST_KEPT_BYTES = 1 << 22
LOG_SECONDS = 10


class Progress:
    """A status line on a terminal, and otherwise a line every ten seconds."""

    def __init__(self) -> None:
        self.seconds = 0

    def show(self, seconds: int, share: float) -> None:
        text = f"attncheck: {share:.0%} of the reference"
        if self.on_terminal():
            print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
        elif seconds // LOG_SECONDS > self.seconds // LOG_SECONDS:
            print(text, file=sys.stderr, flush=True)
        self.seconds = seconds

    def erase(self) -> None:
        if self.seconds and self.on_terminal():
            print("\r\033[K", end="", file=sys.stderr, flush=True)

    @staticmethod
    def on_terminal() -> bool:
        # It may be anything that can be written to.
        return bool(getattr(sys.stderr, "isatty", bool)())


def stop(process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> None:
    """In a fork of the process that started it, this only closes the copies of its pipes."""
    with process, errors:
        process.kill()


class Bridge:
    def __init__(self) -> None:
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, a Ctrl-C that Python survives does not end it.
        self.process = subprocess.Popen(
            [_native.COMMAND, "bridge"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            start_new_session=True,
        )
        self.answers = io.BufferedReader(cast(io.RawIOBase, self.process.stdout))
        self.close = weakref.finalize(self, stop, self.process, self.errors)

    def send(self, data: memoryview) -> None:
        assert self.process.stdin
        while data:
            data = data[self.process.stdin.write(data) :]

    def failure(self) -> Exception:
        status = self.process.wait()
        self.errors.seek(0)
        return _native.failure(status, self.errors.read())

    def ask(self, request: dict[str, Any], tensors: Sequence[Any]) -> Any:
        """Returns the answer's line of JSON."""
        with suppress(BrokenPipeError):
            self.send(memoryview(json.dumps(request).encode() + b"\n"))
            for x in tensors:
                self.send(np.ascontiguousarray(x).data.cast("B"))
        progress = Progress()
        try:
            while (line := self.answers.readline()).endswith(b"\n"):
                if "share" not in (answer := json.loads(line)):
                    return answer
                progress.show(**answer)
        finally:
            progress.erase()
        raise self.failure()

    def read_into(self, x: Any) -> None:
        """Fills an array with what follows that line."""
        if self.answers.readinto(x.data) != x.nbytes:
            raise self.failure()


# Each thread has its own, since Linux ends the process when the thread that started it ends.
idle = threading.local()


@contextmanager
def bridge_for(tensors: Sequence[Any], fresh: bool = False) -> Iterator[Bridge]:
    """A process that is ready for a request. A fresh one has the caller's folder and umask."""
    bridge: Bridge | None = None if fresh else vars(idle).pop("bridge", None)
    # To a fork, its parent's process seems to have ended.
    if not bridge or bridge.process.poll() is not None:
        bridge = Bridge()
    try:
        yield bridge
        if not fresh and sum(x.nbytes for x in tensors) <= MOST_KEPT_BYTES:
            idle.bridge, bridge = bridge, None
    finally:
        if bridge:
            bridge.close()
