"""diff, --baseline and --time."""

import csv
import json

import pytest
from conftest import UNRULY
from guides import shell

CASES = ["dtype=bf16,sq=13,d=16", "dtype=bf16,hq=2,sq=150,d=128,causal=1"]


def run(tool, out, *options, cases=CASES, more=(), status=None):
    args = [f"--opt={option}" for option in options] + [f"--case={case}" for case in cases]
    return tool("run", "--kernel", UNRULY, *args, *more, "--out", out, status=status)


@pytest.mark.parametrize(
    ("option", "status", "heading"),
    [
        ("do=nothing", 0, "2 cases in both, 0 regressed"),
        ("do=one-wrong", 1, "new failures (1):\n  dtype=bf16,sq=13,d=16: outside"),
        ("do=decline", 1, "new skips (1):\n  dtype=bf16,sq=13,d=16: declined"),
        ("do=forward-only", 1, "no longer returned (2):\n  dtype=bf16,sq=13,d=16: lse, dq, dk, dv"),
        ("prescale=1", 1, "error grew, within the budget (2)"),
        ("splits=2", 0, "changed backend (2):\n  dtype=bf16,sq=13,d=16: one pass -> split KV"),
        ("tile_k=48", 0, "changed bits (1):\n  dtype=bf16,hq=2,sq=150"),
    ],
)
def test_each_change_is_named_and_only_some_are_regressions(tool, option, status, heading):
    cases = [CASES[0].replace("d=16", "d=32") if "prescale" in option else CASES[0], CASES[1]]
    run(tool, "a", cases=cases)
    run(tool, "b", option, cases=cases)
    outcome = tool("diff", "a", "b", status=status)
    assert heading in outcome.out and f'kernel options: [] -> ["{option}"]' in outcome.out


def test_bits_and_missing_cases(tool):
    run(tool, "a")
    run(tool, "b", "tile_k=48")
    tool("diff", "a", "b", "--bits", status=1)
    run(tool, "fewer", cases=CASES[:1])
    assert "no longer run (1)" in tool("diff", "a", "fewer", status=1).out
    assert "new cases (1)" in tool("diff", "fewer", "a").out
    run(tool, "other", cases=["dtype=bf16,sq=3,d=4"])
    assert "judged no case in common" in tool("diff", "a", "other", status=3).err
    assert "nowhere" in tool("diff", "a", "nowhere", status=2).err


def test_the_first_call_that_changed_is_called_rounding_only_if_it_is(tool):
    for name, case in zip("abc", [CASES[1], CASES[0], CASES[0] + ",seed=1"], strict=True):
        tool("golden", "--case", case, "--out", f"{name}.h5")
    replay = {"cases": [], "more": ["--inputs", "a.h5", "b.h5", "c.h5"]}
    run(tool, "old", **replay)
    run(tool, "tiles", "tile_k=48", **replay)
    run(tool, "wrong", "do=one-wrong", **replay)
    last = tool("diff", "old", "tiles").out.splitlines()[-2]
    assert "changed is a.h5" in last and "that is rounding" in last
    last = tool("diff", "old", "wrong", status=1).out.splitlines()[-2]
    assert "changed is b.h5, in o" in last and "that is NOT rounding: only the second" in last


def test_a_baseline_fails_drift_and_with_bits_any_change(tool):
    run(tool, "base")

    def cause(option, *more, status):
        more = ["--baseline", "base", *more]
        return run(tool, "out", option, more=more, status=status).cases[1].get("cause")

    assert cause("tile_k=48", status=0) is None
    assert cause("tile_k=48", "--bits", status=1) == "changed-bits"
    assert cause("prescale=1", status=1) == "drift"
    elsewhere = run(tool, "out", cases=["dtype=bf16,sq=3,d=4"], more=["--baseline=base"], status=2)
    assert "none of these cases passed in the baseline" in elsewhere.err
    summary = (tool.folder / "out/summary.md").read_text()
    assert not elsewhere.results["complete"] and "error: none of these cases" in summary


def test_a_baseline_fails_a_new_skip_and_is_never_replaced(tool):
    run(tool, "base")
    more = ["--baseline", "base", "--case", "dtype=bf16,sq=3,d=4"]
    outcome = run(tool, "out", "do=decline", more=more, status=1)
    assert outcome.cases[0]["cause"] == "drift" and "baseline: 2 of 3 cases" in outcome.out
    assert shell(tool, outcome.cases[0]["repro"]).returncode == 1
    assert "would replace" in run(tool, "./base/", "prescale=1", more=more, status=2).err
    run(tool, "out", "prescale=1", more=more, status=1)


def test_an_old_failure_does_not_hide_a_new_one(tool):
    run(tool, "a", "do=zero-dq")
    run(tool, "b", "do=mask-off-by-one")
    assert "fail in a new way (1)" in tool("diff", "a", "b", status=1).out
    tool("diff", "a", "a")


def test_runs_that_are_unfinished_or_judged_nothing_are_not_green(tool):
    run(tool, "a")
    (tool.folder / "cut").mkdir()
    lines = (tool.folder / "a/results.jsonl").read_text().splitlines(keepends=True)
    (tool.folder / "cut/results.jsonl").write_text("".join(lines[:2]))
    assert "INCOMPLETE" in tool("diff", "cut", "a", status=2).out
    run(tool, "skips", "do=decline", cases=CASES[:1], status=3)
    tool("diff", "skips", "skips", status=3)


def test_files_are_paired_one_to_one_by_the_ends_of_their_paths(tool):
    paths = [f"{side}/{layer}/call.h5" for side in "ab" for layer in ("l0", "l1")]
    for n, path in enumerate(paths):
        (tool.folder / path).parent.mkdir(parents=True)
        tool("golden", "--case", f"dtype=bf16,sq={5 + n % 2},d=4", "--out", path)
    for out, files in {"old": paths[:2], "new": paths[:1:-1], "half": paths[:1]}.items():
        run(tool, out, cases=[], more=["--inputs", *files])
    assert tool("diff", "old", "new").out == "2 cases in both, 0 regressed\n"
    assert "no longer run (1):\n  a/l1/call.h5" in tool("diff", "old", "half", status=1).out


def test_sampling_does_not_make_noise_into_growth(tool):
    cases = ["dtype=fp32,hq=24,sq=150,d=16,rows=16"]
    run(tool, "a", cases=cases)
    run(tool, "b", "splits=3", "exp2=1", cases=cases)
    assert "changed bits" in tool("diff", "a", "b").out


def test_times_are_given_for_passes_alone_and_decide_nothing(tool):
    outcome = run(tool, "out", "do=one-wrong", more=["--time", "3"], status=1)
    (row,) = csv.DictReader((tool.folder / "out/times.csv").open())
    passes = outcome.cases[1]["passes"]
    assert row["case"] == CASES[1] and "median_seconds" not in outcome.cases[0]["passes"]["forward"]
    for name in ("forward", "backward"):
        assert float(row[f"{name}_ms"]) == pytest.approx(1e3 * passes[name]["median_seconds"], 1e-3)

    passes["forward"]["median_seconds"] *= 10
    (tool.folder / "slow").mkdir()
    (tool.folder / "slow/results.json").write_text(json.dumps(outcome.results))
    assert "changed time (1):" in tool("diff", "out", "slow").out
