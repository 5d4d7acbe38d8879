import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("ATTNCHECK_BUILD", ROOT / "build")).resolve()
UNRULY = BUILD / "tests/unruly.so"
# For the tests that build the project again, to see where it is installed.
QUICK_BUILD = {"CFLAGS": "-O0 -g0", "CXXFLAGS": "-O0 -g0"}
sys.path.insert(0, str(BUILD / "python"))


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    results: dict

    @property
    def cases(self):
        return self.results["cases"]

    @property
    def tensors(self):
        return self.cases[0]["tensors"]


class Tool:
    """The command, run in an empty folder."""

    def __init__(self, folder, cache, program=BUILD / "attncheck"):
        self.folder, self.program = folder, program
        self.env = dict(os.environ, ATTNCHECK_CACHE=str(cache), ATTNCHECK_PYTHON=sys.executable)

    def argv(self, *args):
        return [str(self.program), *map(str, args)]

    def __call__(self, *args, status=0):
        done = subprocess.run(
            self.argv(*args),
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
        assert status in (None, done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
        path = self.folder / "out/results.json"
        results = json.loads(path.read_text()) if "--out" in args and path.exists() else None
        return Outcome(done.returncode, done.stdout, done.stderr, results)

    def run(self, kernel, *args, status=0):
        return self("run", "--kernel", kernel, *args, "--out", "out", status=status)

    def unruly(self, what, *args, status=0):
        return self.run(UNRULY, "--opt", f"do={what}", *args, status=status)

    def inputs(self, case):
        self("golden", "--case", case, "--out", "golden.h5")
        with h5py.File(self.folder / "golden.h5") as file:
            return {name: x[()].astype(np.float32) for name, x in file["inputs"].items()}

    def save(self, case, name="capture.h5", options=None, **groups):
        with h5py.File(self.folder / name, "w") as file:
            file.attrs["case"] = case
            for group, tensors in groups.items():
                for tensor, x in tensors.items():
                    file.create_dataset(f"{group}/{tensor}", data=x, **(options or {}))
        return self.folder / name

    def check(self, case, *args, status=0, **groups):
        return self("check", self.save(case, **groups), *args, "--out", "out", status=status)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One for the whole run. Each xdist worker has its own folder inside that of the run."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"


@pytest.fixture
def tool(tmp_path, shared_cache):
    return Tool(tmp_path, shared_cache)


def copy_of_command(home, *bundled):
    """It finds what is bundled beside its real path, so only these parts of the build are there."""
    for name in bundled:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).symlink_to(BUILD / name)
    return Path(shutil.copy(BUILD / "attncheck", home))


@pytest.fixture(scope="session")
def short_program(tmp_path_factory):
    """A copy of the command whose profiles have only the first four cases of each claim."""
    home = tmp_path_factory.mktemp("short")
    program = copy_of_command(home, "attncheck-worker", "attncheck-rank", "kernels")
    (home / "cases/profiles").mkdir(parents=True)
    for path in (BUILD / "cases/profiles").glob("*.yaml"):
        case = r"(?: +- \w{32} .*\n)"
        text = re.sub(rf"({case}{{4}}){case}+", r"\1", path.read_text())
        (home / "cases/profiles" / path.name).write_text(text)
    return program


@pytest.fixture
def short_tool(tmp_path, shared_cache, short_program):
    """For tests of `qualify` and `verify` that do not depend on the length of a profile."""
    return Tool(tmp_path, shared_cache, short_program)
