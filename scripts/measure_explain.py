"""How often `explain` is right, with its guesses switched off.

python3 scripts/measure_explain.py planted [--auto | --seed N] [--only PATTERN]
python3 scripts/measure_explain.py reported [--only PATTERN]

A planted fault is explained on the case that `selftest` catches it with, from the fixed suites or
from auto; or on the first random case of a seed that it fails. A reported bug is explained on the
case that its file gives. Those need an interpreter with NumPy and ml_dtypes in $ATTNCHECK_PYTHON.
tests/diagnoses/ has the bugs and the labels.
"""

import argparse
import os
import re
import subprocess
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tomllib

ROOT = Path(__file__).parent.parent
COMMAND = Path(os.environ.get("ATTNCHECK_BUILD", ROOT / "build"), "attncheck")
LABELS = ROOT / "tests/diagnoses"


@dataclass
class Bug:
    name: str
    arguments: list[str]
    true: str  # a pattern that its true causes match


def output_of(*arguments: str) -> str:
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True).stdout


def caught_case(fault: str, of_auto: str) -> re.Match[str] | None:
    suites = [f"--suite={name}" for name in ("smoke", "core", "serving", "sharded")]
    caught = of_auto or output_of("selftest", f"--fault={fault}", *suites)
    return re.search(rf"^caught +fault:{fault}: (\S+) \(outside", caught, re.M)


def random_case(fault: str, seed: int) -> re.Match[str] | None:
    if fault.startswith("shard-"):  # no random case is sharded
        return None
    # Each fault has a series of its own, or most would be explained on the same few cases.
    series = zlib.crc32(f"{fault} {seed}".encode()) % 10**6
    text = output_of(
        "run", f"--kernel=fault:{fault}", "--soak=15", f"--seed={series}", "--fail-fast"
    )
    return re.search(r"^FAIL (\S+)\n(  .*\n)*?  outside", text, re.M)


def planted(only: str, auto: bool, seed: int | None) -> Iterator[Bug]:
    of_auto = output_of("selftest", "--like=cpu") if auto else ""
    for name, true in tomllib.loads((LABELS / "planted.toml").read_text()).items():
        if not re.search(only, name):
            continue
        if case := caught_case(name, of_auto) if seed is None else random_case(name, seed):
            yield Bug(name, [f"--kernel=fault:{name}", f"--case={case[1]}"], true)


def reported(only: str) -> Iterator[Bug]:
    for bug in tomllib.loads((LABELS / "reported.toml").read_text())["bug"]:
        arguments = [f"--kernel={LABELS}/reported.py:attention", f"--opt=bug={bug['name']}"]
        if re.search(only, bug["name"]):
            yield Bug(bug["name"], [*arguments, f"--case={bug['case']}"], bug["true"])


def outcome_of(bug: Bug) -> tuple[str, str]:
    text = output_of("explain", "--no-guess", *bug.arguments)
    lines = text.partition("\nDiagnosis:\n")[2].partition("\n\n")[0].splitlines()
    cause = lines[0].strip() if lines else "None."
    if cause.startswith("None."):
        return "none", ""
    return "true" if re.search(bug.true, cause) else "false", cause


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bugs", choices=["planted", "reported"])
    cases = parser.add_mutually_exclusive_group()
    cases.add_argument("--auto", action="store_true", help="take the cases from auto")
    cases.add_argument("--seed", type=int, metavar="N", help="draw the cases at random")
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the bugs' names")
    args = parser.parse_args()

    counts: Counter[str] = Counter()
    slowest = (0.0, "")
    is_planted = args.bugs == "planted"
    for bug in planted(args.only, args.auto, args.seed) if is_planted else reported(args.only):
        start = time.monotonic()
        outcome, cause = outcome_of(bug)
        slowest = max(slowest, (time.monotonic() - start, bug.name))
        counts[outcome] += 1
        print(f"{outcome:5} {bug.name}: {cause}", flush=True)
        if outcome != "true":
            print("      attncheck explain", *bug.arguments, flush=True)
    print(
        f"of {counts.total()}: {counts['true']} true, {counts['false']} false, {counts['none']} "
        f"with no diagnosis; the slowest, {slowest[1]}, took {slowest[0]:.0f} s with the kernel's "
        "own time"
    )


if __name__ == "__main__":
    main()
