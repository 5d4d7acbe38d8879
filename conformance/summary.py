"""What is kept of a run: one line of JSON for the whole, and then one for each failure."""

import json
import re
from pathlib import Path
from typing import Any

from rows import Refusal

Record = dict[str, Any]
ALTERS = re.compile(r" --(case|random|soak|group|filter|exclude|part|known-failures|baseline)\b")


def suite_of(run: Record) -> str:
    """The results mark a whole `auto` as fitted, but only the command tells of `auto-few`."""
    suites = re.findall(r" --suite[ =](\S+)", run["command"]) or ["auto"]
    if not run["complete"] or ALTERS.search(run["command"]) or len(suites) > 1:
        raise Refusal("a row needs a complete run of one whole suite, with no known failures")
    if not (run["fitted"] or suites == ["auto-few"]):
        raise Refusal("a row needs a run of a fitted suite, such as auto")
    return str(suites[0])


def declarations(run: Record) -> Record:
    """What the cases were judged as, which a kernel's query may have decided case by case."""
    declared: Record = {"undefined": run["kernel"]["undefined"]}
    passes = [item for case in run["cases"] for item in case.get("passes", {}).items()]
    for name in ("forward", "backward"):
        if plans := [plan for which, plan in passes if which == name]:
            declared[name] = {
                "classes": sorted({plan["class"] for plan in plans}),
                "partials": max(plan["partials"] for plan in plans),
            }
    habits = {plan["habits"] for _, plan in passes if "habits" in plan}
    declared["habits"] = sorted({habit for text in habits for habit in text.split(",")})
    declared["quantized"] = sorted({plan["quantized"] for _, plan in passes if "quantized" in plan})
    return declared


def failure_of(case: Record) -> Record:
    failing = [tensor for tensor in case.get("tensors", {}).values() if tensor.get("failed_gate")]
    failure = {key: case[key] for key in ("case", "fails", "corners")}
    if not failing:
        # A folder's name says nothing about the kernel, and differs between machines.
        return failure | {"reason": re.sub(r"/\S*/", "", case["reason"].splitlines()[0])[:200]}
    return failure | {
        "gates": sorted({tensor["failed_gate"] for tensor in failing}),
        "z": float(f"{min(max(float(tensor['max_z']) for tensor in failing), 1e30):.3g}"),
    }


def summarise(folder: Path) -> list[Record]:
    try:
        run = json.loads((folder / "results.json").read_text())
    except (OSError, ValueError) as error:
        raise Refusal(f"there are no results in {folder}: {error}") from None
    counts, coverage = run["summary"], run["summary"]["coverage"]
    if not coverage["dtypes"]:
        raise Refusal(f"no case in {folder} gave outputs to judge")
    whole = {
        "suite": suite_of(run),
        "date": run["started"][:10],
        "reference": run["source_digest"],
        **{key: run["kernel"][key] for key in ("version", "device", "emulated")},
        **{key: run["machine"][key] for key in ("cpu", "accelerators")},
        "paths": sorted(counts["paths"]),
        **{key: counts[key] for key in ("passed", "failed", "skipped")},
        "coverage": {key: value for key, value in coverage.items() if key != "warnings"},
        "declared": declarations(run),
    }
    return [whole, *(failure_of(case) for case in run["cases"] if case["status"] == "failed")]


def store(records: list[Record], path: Path) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def load(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()]
