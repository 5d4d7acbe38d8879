"""Turns a suite into a pytest test for each case."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

from . import _native
from ._kernel import Kernel
from ._request import text_of

# A worker imports the test's file only to find the kernel, and may not have pytest.
IN_WORKER = ContextVar("IN_WORKER", default=False)

MODULE = re.compile(r"[\w.]+(?<!\.py):[\w.]+(?<!\.so)")
FITTED = ("auto", "auto-full", "auto-few")

Texts = str | Iterable[str]
FileName = str | os.PathLike[str]


class Stream:
    """One `attncheck run`, whose worker lasts from test to test."""

    def __init__(self, arguments: list[str], environment: dict[str, str]) -> None:
        self.trouble = ""
        self.judged: set[str] = set()
        self.errors = open(os.memfd_create("stderr"), "a+b", buffering=0)  # noqa: SIM115
        self.read = 0
        self.process = subprocess.Popen(
            [_native.program(), "run", "--stream", *arguments],
            executable=_native.COMMAND,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
        )

    def printed(self) -> str:
        """What the kernel and the command have printed since the last call."""
        size = os.fstat(self.errors.fileno()).st_size
        text = os.pread(self.errors.fileno(), size - self.read, self.read)
        self.read = size
        return text.decode(errors="replace")

    def judge(self, case: str) -> dict[str, Any] | None:
        """The case's record; or None, and `trouble`, if the run has ended."""
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), f"{case}\n".encode())
        if line := self.process.stdout.readline():
            sys.stderr.write(self.printed())
            self.judged.add(case)
            record: dict[str, Any] = json.loads(line)
            return record
        status = self.process.wait()
        self.trouble = self.trouble or self.printed() or f"attncheck ended with status {status}"
        return None

    def finish(self) -> tuple[int, str]:
        """Lets the run end. Returns its exit status, and what it printed last."""
        try:
            self.process.communicate()
            return self.process.returncode, self.printed()
        finally:
            self.process.terminate()
            self.process.wait()
            self.errors.close()


class Suite:
    """The tests of one `suite` that pytest has selected, in the order that it runs them."""

    def __init__(self, request: Any, arguments: list[str], environment: dict[str, str]) -> None:
        self.arguments, self.environment = arguments, environment
        # Each xdist worker has collected all of them, though it runs only some.
        self.items = [
            item
            for item in request.session.items
            if suite_of(item) == suite_of(request.node) and not item.get_closest_marker("skip")
        ]
        self.cases = [item.callspec.params["case"] for item in self.items]


def suite_of(item: Any) -> str:
    return f"{item.parent.nodeid}::{getattr(item, 'originalname', item.name)}"


def was_tested(record: dict[str, Any]) -> bool:
    return record["status"] in ("passed", "failed") or record["cause"] == "known-failure"


class Streams:
    """Keeps one stream at a time, since each worker may hold a device's memory."""

    def __init__(self) -> None:
        self.suites: dict[str, Suite] = {}
        self.owner: Suite | None = None
        self.current: Stream | None = None
        self.unjudged: Counter[str] = Counter()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for what, count in self.unjudged.items():
            terminalreporter.write_line(f"attncheck did not judge, in {count} passes of {what}")

    def pytest_unconfigure(self) -> None:
        self.finish()

    def finish(self) -> tuple[int, str]:
        stream, self.current = self.current, None
        return stream.finish() if stream else (0, "")

    def judge(self, suite: Suite, case: str) -> dict[str, Any]:
        """Fails the test if the run ends without a record."""
        import pytest

        if not self.current or self.owner is not suite:
            self.finish()
            self.current, self.owner = Stream(suite.arguments, suite.environment), suite
        stream = self.current
        try:
            record = stream.judge(case)
        except BaseException:
            # After a timeout or Ctrl-C, this case's answer must not pass for the next one's.
            stream.process.terminate()
            self.finish()
            raise
        if record is None:
            # A kernel that will not load fails every test, but another ending costs only this one.
            if stream.process.returncode not in (2, 3):
                self.finish()
            raise pytest.fail.Exception(stream.trouble, pytrace=False)
        return record

    def conclude(self, suite: Suite) -> tuple[int, str]:
        """Ends the run, and gives the exit status and last words of one over the whole suite.

        This run may have had only some of the cases, as under xdist. If they leave it with nothing
        tested, or nothing to hold to a baseline, the others may not. So it is run again: first as
        far as one case that is tested, and if that is not enough, to the end.
        """
        for to_the_end in (False, True):
            whole = self.current and self.current.judged.issuperset(suite.cases)
            status, said = self.finish()
            if status in (0, 1) or whole:
                return status, said
            for case in suite.cases:
                if was_tested(self.judge(suite, case)) and not to_the_end:
                    break
        return self.finish()


class Fitted(Sequence[str]):
    """The ids of a suite that is fitted to a kernel. They are listed when pytest first asks, since
    a worker finds a decorated kernel by its name in the file, which it does not have until then."""

    def __init__(self, lister: Callable[[], list[str]]) -> None:
        self.lister, self.trouble = lister, ""

    @cached_property
    def ids(self) -> list[str]:
        try:
            return self.lister()
        except RuntimeError as error:
            # One test fails for it, where an error in collection would stop every test.
            self.trouble = str(error)
            return ["no-cases"]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        return self.ids[index]


def name_in(namespace: Mapping[str, Any], test: object) -> str:
    """Its name in a module, or in one of the module's classes."""
    for name, value in namespace.items():
        if value is test:
            return name
        own_class = isinstance(value, type) and value.__module__ == namespace.get("__name__")
        if own_class and (inner := name_in(vars(value), test)):
            return f"{name}.{inner}"
    return ""


def kernel_flags(arguments: Iterable[str]) -> list[str]:
    """Those of `run`'s flags that can change what a kernel takes."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("opt", "python", "launcher", "listen"):
        parser.add_argument(f"--{name}", action="append", default=[])
    found = vars(parser.parse_known_args(list(arguments))[0])
    return [word for name, values in found.items() for word in flags(name, values)]


def flags(flag: str, values: Texts) -> list[str]:
    return [f"--{flag}={value}" for value in ([values] if isinstance(values, str) else values)]


def suite(
    name: FileName | None = None,
    *,
    cases: Texts = (),
    groups: Texts = (),
    filter: Texts = (),
    exclude: Texts = (),
    options: Mapping[str, object] | None = None,
    known_failures: FileName | None = None,
    timeout: float | None = None,
    python: FileName | None = None,
    arguments: Iterable[str] = (),
) -> Callable[[Kernel | FileName], Any]:
    """Decorates a kernel, making it a pytest test for each case of a suite.

    With no suite and no cases, the suite is `auto`. The result must have a name that begins with
    `test`. In place of a kernel it takes whatever `--kernel` does. The other parameters are flags
    of `attncheck run`, and `arguments` is for the rest, as in ["--merge=16"]. The paths of suites,
    kernels and known failures are relative to the file that calls this.
    """
    namespace = sys._getframe(1).f_globals
    file = Path(namespace.get("__file__", "-")).absolute()
    caller = file.parent
    name = name or (None if cases else FITTED[0])

    def located(spec: FileName) -> str:
        is_name = isinstance(spec, str) and (not {"/", "."} & set(spec) or MODULE.fullmatch(spec))
        return str(spec if is_name else caller / spec)

    selection = flags("suite", [located(name)] if name else []) + flags("case", cases)
    selection += flags("group", groups) + flags("filter", filter) + flags("exclude", exclude)
    settings = flags("opt", [f"{key}={text_of(value)}" for key, value in (options or {}).items()])
    settings += flags("known-failures", [str(caller / known_failures)] if known_failures else [])
    settings += flags("timeout", [str(timeout)] if timeout else [])
    settings += flags("python", [os.path.expanduser(python)] if python else [])
    settings += arguments

    def environment_of_tests() -> dict[str, str]:
        environment = _native.environment()
        if not python and environment["ATTNCHECK_PYTHON"] == sys.executable:
            # pytest's own additions let the test's file import what it does.
            environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        # xdist's workers take the devices in turn, as the jobs of `--jobs` do.
        if job := re.fullmatch(r"gw(\d+)", environment.get("PYTEST_XDIST_WORKER", "")):
            environment.setdefault("ATTNCHECK_JOB", job[1])
        return environment

    def decorate(kernel: Kernel | FileName) -> Any:
        if not isinstance(kernel, Kernel | str | os.PathLike):
            raise TypeError("@attncheck.suite(...) goes above @attncheck.kernel(...)")

        # In a class, the first parameter becomes `self`.
        def test(pytestconfig: object, request: Any, case: str) -> None:
            if fitted.trouble:
                import pytest

                pytest.fail(fitted.trouble, pytrace=False)
            if isinstance(kernel, Kernel):
                owner = f"{request.cls.__qualname__}." if request.cls else ""
                spec = f"{request.path}:{owner}{request.node.originalname}"
            else:
                spec = located(kernel)
            run_test(request, [f"--kernel={spec}", *settings], environment_of_tests(), case)

        def fitted_ids() -> list[str]:
            if isinstance(kernel, Kernel):
                spec = f"{file}:{name_in(namespace, test)}"
            else:
                spec = located(kernel)
            words = ["list", f"--kernel={spec}", *kernel_flags(settings), *selection]
            return _native.output_of(*words, env=environment_of_tests()).split()

        fitted = Fitted(fitted_ids)
        vars(test)["attncheck_kernel"] = kernel
        if isinstance(kernel, Kernel):
            vars(test).update(backward=kernel.backward, query=kernel.query, open=kernel.open)
        if IN_WORKER.get():
            return test
        import pytest

        ids = fitted if name in FITTED else _native.output_of("list", *selection).split()
        return pytest.mark.parametrize("case", ids)(test)

    return decorate


def run_test(request: Any, arguments: list[str], environment: dict[str, str], case: str) -> None:
    import pytest

    plugins = request.config.pluginmanager
    if not plugins.has_plugin("attncheck-streams"):
        plugins.register(Streams(), "attncheck-streams")
    streams: Streams = plugins.get_plugin("attncheck-streams")
    if (name := suite_of(request.node)) not in streams.suites:
        streams.suites[name] = Suite(request, arguments, environment)
    tests = streams.suites[name]
    record = streams.judge(tests, case)
    if record["status"] == "failed":
        pytest.fail(record["text"], pytrace=False)
    # The last test answers for what the command says only of a whole run.
    status, said = streams.conclude(tests) if request.node in tests.items[-1:] else (0, "")
    if status not in (0, 1):
        if status == 3 and not was_tested(record):
            said += f"every case is skipped, this one as: {record['reason']}"
        pytest.fail(said or f"attncheck ended with status {status}", pytrace=False)
    sys.stderr.write(said)
    if record["cause"] == "known-failure":
        pytest.xfail(record["known"]["reason"])
    if record["status"] != "passed":
        pytest.skip(record["reason"])
    inconclusive = [name for name, figures in record["tensors"].items() if figures["inconclusive"]]
    for heading, names in (("absent", record["absent"]), ("inconclusive", inconclusive)):
        if names:
            request.node.user_properties.append((heading, ", ".join(names)))
            streams.unjudged[f"{request.node.originalname}: {heading}: {', '.join(names)}"] += 1
