"""The main step of action.yml: runs attncheck, and writes annotations and the job's summary.

It needs only the standard library, since the kernel may belong to another interpreter.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

# GitHub shows ten annotations of each level for a step, and drops the rest.
MOST_ANNOTATIONS = 10
MESSAGE_ESCAPES = {ord(c): f"%{ord(c):02X}" for c in "%\r\n"}
PROPERTY_ESCAPES = MESSAGE_ESCAPES | {ord(c): f"%{ord(c):02X}" for c in ":,"}


def given(name: str) -> str:
    return os.environ.get(f"INPUT_{name}", "").strip()


def annotate(level: str, message: str, **properties: object) -> None:
    pairs = (f"{key}={str(x).translate(PROPERTY_ESCAPES)}" for key, x in properties.items())
    print(f"::{level} {','.join(pairs)}::{message.translate(MESSAGE_ESCAPES)}")


def append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


def place_of_kernel() -> dict[str, object]:
    """Its file, and the line that defines it if it is a Python function."""
    file, _, function = given("KERNEL").rpartition(":")
    path = Path(given("SOURCE") or file)
    if not path.is_file():
        return {}
    definition = re.compile(rb"(def )?%s\b" % re.escape(function.encode()))
    lines = enumerate(path.read_bytes().splitlines(), 1)
    return {
        "file": os.path.relpath(path, os.environ["GITHUB_WORKSPACE"]),
        "line": next((number for number, text in lines if definition.match(text)), 1),
    }


def kinds_of_failure(results: dict[str, Any]) -> list[tuple[str, list[int]]]:
    """Each diagnosis, and then each reason of the other failures, with the indices of its cases."""
    kinds = [(group["cause"], group["cases"]) for group in results["summary"]["diagnoses"]]
    diagnosed = {index for _, indices in kinds for index in indices}
    others: dict[str, list[int]] = {}
    for index, case in enumerate(results["cases"]):
        if case["status"] == "failed" and index not in diagnosed:
            others.setdefault(case["reason"].partition("\n")[0], []).append(index)
    return kinds + sorted(others.items(), key=lambda kind: -len(kind[1]))


def annotate_results(results: dict[str, Any], out: Path) -> None:
    place, kinds = place_of_kernel(), kinds_of_failure(results)
    texts = [
        case.findtext("failure") for case in ElementTree.parse(out / "junit.xml").iter("testcase")
    ]
    for title, indices in kinds[:MOST_ANNOTATIONS]:
        count = (
            f"{len(indices)} cases fail in this way. The first is" if indices[1:] else "It fails"
        )
        first = results["cases"][indices[0]]["case"]
        annotate("error", f"{count} {first}\n{texts[indices[0]]}", title=title, **place)
    if more := len(kinds[MOST_ANNOTATIONS:]):
        annotate("notice", f"report.html has {more} more kinds of failure.", title="attncheck")
    for warning in results["summary"]["coverage"]["warnings"][:MOST_ANNOTATIONS]:
        annotate("warning", warning, title="attncheck left something untested")


def main() -> int:
    out = Path(given("OUT"))
    try:
        arguments = shlex.split(given("ARGUMENTS"), comments=True)
    except ValueError as error:
        annotate("error", f"The input `arguments` cannot be read: {error}", title="attncheck")
        return 2
    for flag in ("kernel", "suite", "known-failures", "out"):
        if value := given(flag.upper().replace("-", "_")):
            arguments.append(f"--{flag}={value}")
    # A run that is refused writes nothing, and an earlier step's results must not pass for its own.
    report = out / "results.json"
    before = report.stat().st_mtime_ns if report.exists() else None
    status = subprocess.run(["attncheck", "run", *arguments], stdin=subprocess.DEVNULL).returncode

    reasons = ["The step's log has the cause."]
    if report.exists() and report.stat().st_mtime_ns != before:
        results = json.loads(report.read_bytes())
        reasons = results.get("errors") or reasons
        append("GITHUB_STEP_SUMMARY", (out / "summary.md").read_text(encoding="utf-8"))
        for count in ("passed", "failed", "skipped"):
            append("GITHUB_OUTPUT", f"{count}={results['summary'][count]}\n")
        annotate_results(results, out)
    if status not in (0, 1):
        annotate(
            "error", "\n".join(reasons), title=f"attncheck gave no verdict (exit status {status})"
        )
    return status


if __name__ == "__main__":
    sys.exit(main())
