"""Installs what a row needs under build/conformance, and runs its suite."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from rows import FOLDER, ROOT, Refusal, Row

BUILD = Path(os.environ.get("ATTNCHECK_BUILD", ROOT / "build")).resolve()
WORK = BUILD / "conformance"
# Most cases of auto-few repeat a shape, which JAX then need not compile again.
JAX_CACHE = {
    "JAX_COMPILATION_CACHE_DIR": str(WORK / "jax-cache"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


def output_of(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        raise Refusal(f"{command[0]} is not on the PATH") from None
    if done.returncode:
        raise Refusal(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout.strip()


@cache
def interpreter(requirements: str) -> Path:
    python = WORK / requirements / "bin/python"
    output_of(sys.executable, "-m", "venv", "--without-pip", WORK / requirements)
    # A mirror can be silent for minutes over a large wheel, and uv would give up in 30 seconds.
    os.environ.setdefault("UV_HTTP_TIMEOUT", "300")
    pins = FOLDER / "requirements" / f"{requirements}.txt"
    output_of(ROOT / "build/uv/bin/uv", "pip", "sync", "--system-certs", "--python", python, pins)
    return python


def conda_prefix(package: str) -> Path:
    prefix = WORK / "conda" / "".join(c if c.isalnum() else "-" for c in package)
    if not (prefix / "lib").exists():
        output_of(
            *(
                "micromamba",
                "create",
                "--yes",
                "--root-prefix",
                BUILD / "conda",
                "--prefix",
                prefix,
            ),
            *("--override-channels", "--channel", "conda-forge", "--no-deps", package),
        )
    return prefix


def require_commit(row: Row, checkout: Path) -> None:
    if (commit := output_of("git", "-C", checkout, "rev-parse", "HEAD")) != row.commit:
        raise Refusal(f"{checkout} is at {commit}, and rows.toml has {row.commit}")
    if output_of("git", "-C", checkout, "status", "--porcelain", "--untracked-files=no"):
        raise Refusal(f"{checkout} has changes that are not committed")


def run(row: Row, checkout: Path | None, jobs: int) -> Path:
    """Returns the folder of its results."""
    places = {"adapters": FOLDER / "adapters"}
    if checkout:
        require_commit(row, checkout)
        places["checkout"] = checkout
    if row.conda:
        places["conda"] = conda_prefix(row.conda)
    python, out = interpreter(row.requirements), WORK / "results" / row.name
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    command = [BUILD / "attncheck", "run", "--kernel", row.kernel.format_map(places)]
    command += [f"--opt={option.format_map(places)}" for option in row.options]
    command += ["--suite", row.suite, "--python", python, "--jobs", str(jobs), "--out", out]
    with (out / "log.txt").open("w") as log:
        argv, variables = [*map(str, command)], JAX_CACHE | os.environ
        status = subprocess.run(argv, stdout=log, stderr=log, env=variables).returncode
    # Status 1 is a kernel that failed, which is a result.
    if status not in (0, 1):
        raise Refusal(f"attncheck exited with status {status}; see {log.name}")
    return out
