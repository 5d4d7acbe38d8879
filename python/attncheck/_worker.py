"""Presents a kernel function as a kernel.h table, to the same worker that runs plugins."""

import ctypes
import faulthandler
import io
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

from . import _abi, _native, _suite
from ._dynamo import Compilations
from ._frameworks import FRAMEWORKS
from ._kernel import TRUTHS, Decline, Kernel, Misuse, Plan, bits_of, refusal_of
from ._loader import find_kernel, own_modules
from ._passes import BadResult, Passes
from ._triton import warn_of_error

# The worker has room for 8 KB.
LONGEST_HEADLINE, LONGEST_TRACEBACK = 500, 6000
M_PERTURB = -6


def explain(error: BaseException) -> bytes:
    """A headline, then the end of the traceback without our own frames."""
    if isinstance(error, Decline | BadResult):
        return (str(error) or type(error).__name__).encode(errors="replace")
    report = traceback.TracebackException.from_exception(error)
    ours = (os.path.join(os.path.dirname(__file__), "_"), "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    headline = f"{type(error).__name__}: {error}".splitlines()[0].encode(errors="replace")
    body = "".join(report.format()).rstrip().encode(errors="replace")
    if len(body) > LONGEST_TRACEBACK:
        body = body[: LONGEST_TRACEBACK // 3] + b"\n...\n" + body[-LONGEST_TRACEBACK * 2 // 3 :]
    return headline[:LONGEST_HEADLINE] + b"\n" + body


class Interpreted(ctypes.Structure):
    """The ac_interpreted of serve.h."""

    _fields_ = (
        ("modules", ctypes.c_char_p),
        ("declarations", ctypes.c_char_p),
        ("inferred", ctypes.c_char_p),
        ("file", ctypes.c_char_p),
        ("holds", ctypes.c_int32),
        ("misused", ctypes.c_int32),
        ("declined", ctypes.c_int32),
    )


class Table:
    """The functions of the table. Each raises where one in C would return a message."""

    kernel: Kernel
    passes: Passes

    def __init__(self) -> None:
        self.compilations = Compilations()
        self.overrides: dict[str, int] = {}
        self.quantized: str | None = None  # as --opt gives it
        self.held: BaseException | None = None
        # C has only the addresses of these.
        self.callbacks: list[Any] = []
        self.texts: dict[str, Any] = {}
        self.interpreted = Interpreted(b"", b"", b"", b"")

    def text(self, role: str, text: str | bytes) -> int:
        data = text.encode(errors="replace") if isinstance(text, str) else text
        self.texts[role] = ctypes.create_string_buffer(data)
        return ctypes.addressof(self.texts[role])

    def callback(self, prototype: Any, function: Callable[..., None]) -> Any:
        def guarded(*arguments: Any) -> int | None:
            try:
                function(*arguments)
            except BaseException as error:
                self.interpreted.misused = isinstance(error, Misuse)
                return self.text("message", explain(error))
            return None

        self.callbacks.append(prototype(guarded))
        return self.callbacks[-1]

    def load(self, table: Any, source: bytes) -> None:
        self.kernel, file = find_kernel(os.fsdecode(source))
        self.interpreted.file = os.fsencode(file)
        table.contents.size = ctypes.sizeof(_abi.Kernel)
        table.contents.configure = self.callback(_abi.Configure, self.configure)
        table.contents.open = self.callback(_abi.Open, self.open)

    def configure(self, _: Any, option: Any) -> None:
        key, value = os.fsdecode(option.contents.key), os.fsdecode(option.contents.value)
        options, declarations = self.kernel.options, ("accuracy", "partials", "habits", "quantized")
        try:
            if isinstance(options.get(key), bool):
                options[key] = TRUTHS[value.lower()]
            elif key in options:
                options[key] = value if options[key] is None else type(options[key])(value)
            elif key == "device":
                self.kernel.device = value
            elif key == "quantized":
                self.quantized = value
            elif key in declarations:
                self.overrides |= Plan(**{key: value}).fields()
            else:
                raise Decline(
                    f"it must be one of: {', '.join([*options, 'device', *declarations])}"
                )
        except KeyError:
            raise Decline("it must be 0 or 1") from None
        except ValueError as error:
            raise Decline(error) from None

    def open(self, pointer: Any) -> None:
        kernel, table = self.kernel, pointer.contents
        is_rank = "ATTNCHECK_RANKS" in os.environ
        # JAX cannot be told of other processes, or of more devices, once it has listed its own.
        distributed = {"per-rank", "self-sharding"} & set(kernel.features)
        device, framework = kernel.device, None
        if kernel.framework != "jax" or not distributed:
            framework = FRAMEWORKS[kernel.framework](device)
        if "open" in kernel.hooks and (is_rank or "per-rank" not in kernel.features):
            kernel.hooks["open"](kernel)
        kernel.settle()
        self.interpreted.modules = own_modules()
        self.interpreted.declarations = kernel.declarations().encode()
        self.interpreted.inferred = kernel.inferred.encode(errors="replace")
        if not framework or kernel.device != device:
            framework = FRAMEWORKS[kernel.framework](kernel.device)
        self.passes = Passes(kernel, framework, self.compilations)
        if "supplied" in kernel.features and not (kernel.lse and "backward" in kernel.hooks):
            raise Decline("to declare supplied, it must return LSE and have a backward function")
        if "dlse" in kernel.features and not kernel.lse:
            raise Decline("to declare dlse, it must return LSE")
        table.name = self.text("name", kernel.name)
        versions = filter(None, (kernel.version, framework.version))
        table.version = self.text("version", ", ".join(versions))
        table.device = self.text("device", framework.device_name)
        table.features = bits_of(kernel.features, _abi.FEATURES)
        table.deterministic, table.batch_invariant = kernel.deterministic, kernel.batch_invariant
        table.lse_base, table.empty_lse = _abi.LSE_BASES.index(kernel.lse), kernel.empty_lse
        # After an error on a device, every later call may fail too.
        table.recovers = framework.on_host
        self.limits = kernel.limits()
        table.limits = ctypes.pointer(self.limits)
        table.seconds = ctypes.addressof(self.passes.seconds)
        table.query = self.callback(_abi.Query, self.query)
        table.forward = self.callback(_abi.Pass, self.forward)
        if kernel.grad and (framework.differentiates or "backward" in kernel.hooks):
            table.backward = self.callback(_abi.Pass, self.backward)
        # From here on, new host memory is all ones, which is NaN. An output that comes from
        # `empty` and is never written would otherwise often be zero, and pass where zero is right.
        ctypes.CDLL(None).mallopt(M_PERTURB, 0x100)

    def query(self, _: Any, problem: Any, answer: Any) -> None:
        self.held = None
        self.passes.framework.begin(bool(self.interpreted.holds))
        try:
            plan = self.passes.query(problem.contents)
            fields = self.kernel.plan().fields() | plan.fields() | self.overrides
        except Decline:
            raise
        except BaseException as error:
            # To raise it here would skip the case.
            self.held = error
            return
        for name, value in fields.items():
            setattr(answer.contents, name, value)
        answer.contents.path = self.text("path", str(plan.path or ""))
        choices = (self.quantized, plan.quantized, self.kernel.quantized)
        quantized = next(text for text in choices if text is not None)
        answer.contents.quantized = self.text("quantized", str(quantized))

    def run(self, one_pass: Callable[[Any], None], problem: Any) -> None:
        self.interpreted.declined = False
        if self.held:
            raise self.held
        try:
            one_pass(problem.contents)
        except Decline as error:
            raise BadResult(f"it declined too late, which only `query` may: {error}") from None
        except NotImplementedError as error:
            if not self.kernel.inferred:
                raise
            self.interpreted.declined = True
            raise Decline(refusal_of(error)) from None
        except Exception as error:
            warn_of_error(error)
            raise

    def forward(self, _: Any, problem: Any) -> None:
        self.run(self.passes.forward, problem)

    def backward(self, _: Any, problem: Any) -> None:
        self.run(self.passes.backward, problem)


def serve(source: str, options: list[str]) -> int:
    faulthandler.enable()
    # KeyboardInterrupt would pass for the kernel's own error.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # A file that parses its arguments when it is imported should find none.
    sys.argv[:] = [source.rpartition(":")[0]]
    # JAX would take three quarters of each GPU, which other jobs and ranks may need.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _suite.IN_WORKER.set(True)
    table = Table()
    words = [ctypes.create_string_buffer(os.fsencode(option)) for option in options]
    argv = (ctypes.c_void_p * (len(words) + 1))(*map(ctypes.addressof, words))
    library = ctypes.CDLL(str(_native.WORKER))
    load = table.callback(_abi.Load, table.load)
    return int(
        library.ac_worker_serve(load, os.fsencode(source), argv, ctypes.byref(table.interpreted))
    )
