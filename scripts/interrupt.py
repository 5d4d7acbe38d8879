"""Stops runs with `timeout` at random moments, and measures how they end.

    python3 scripts/interrupt.py build/attncheck [--runs 200] [--seed 0]

It exits 1 if any run leaves no whole report, leaves a process, or has the wrong exit status.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

# None of them ends by itself within LATEST seconds.
COMMANDS = [
    "run --kernel cpu --suite core --no-cache",
    "run --kernel cpu --suite core --jobs 2 --bisect",
    "run --kernel cpu --suite sharded",
    "run --kernel fault:scale-twice-in-dq --suite core",
    "run --kernel cpu --case dtype=bf16,hq=2,sq=16384,d=128 --no-cache",
    "qualify --kernel cpu --profile training --claim all",
]
# Before the first, the dynamic loader may still be at work, and no program can catch a signal.
EARLIEST, LATEST = 0.05, 3.0


def has_process_in(folder: Path) -> bool:
    return any(os.path.realpath(cwd) == str(folder) for cwd in Path("/proc").glob("[0-9]*/cwd"))


def has_reports(out: Path) -> bool:
    try:
        results = json.loads((out / "results.json").read_text())
        log = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
        ElementTree.parse(out / "junit.xml")
        page = (out / "report.html").read_text()
    except (OSError, ValueError, ElementTree.ParseError):
        return False
    return bool(log[1:-1] == results["cases"] and page.endswith("</html>\n"))


def stop_one(program: Path, command: str, name: str, moment: float) -> tuple[float, list[str]]:
    """Returns the seconds from the signal to the exit, and what was wrong."""
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path).resolve()
        stopper = ["timeout", "--preserve-status", "--kill-after=20", f"-s{name}", str(moment)]
        began = time.monotonic()
        status = subprocess.call(
            [*stopper, program, *command.split(), "--out", "out"],
            cwd=folder,
            env=os.environ | {"ATTNCHECK_CACHE": str(folder / "cache")},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        delay = time.monotonic() - began - moment
        faults = {
            "it left a process": has_process_in(folder),
            "it left no whole report": not has_reports(folder / "out"),
            f"it exited {status}": status != (128 if "--bisect" in command else 130),
        }
    return delay, [fault for fault, found in faults.items() if found]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    delays, bad = [], 0
    for number in range(options.runs):
        command, name = COMMANDS[number % len(COMMANDS)], chance.choice(["TERM", "INT"])
        moment = round(chance.uniform(EARLIEST, LATEST), 3)
        delay, faults = stop_one(options.program.resolve(), command, name, moment)
        delays.append(delay)
        bad += bool(faults)
        if faults:
            print(f"{command}, with SIG{name} at {moment} s: {'; '.join(faults)}", flush=True)
    print(
        f"{options.runs - bad} of {options.runs} runs ended in good order, a median of "
        f"{statistics.median(delays):.2f} s after the signal and at most {max(delays):.2f} s"
    )
    return 1 if bad else 0


if __name__ == "__main__":
    sys.exit(main())
