"""--jobs, --part and merge."""

import json
import os

import pytest
from conftest import UNRULY

SOME = ("--suite", "smoke", "--group", "tails", "--group", "basics")
FAULT = "fault:tail-dropped"


def verdicts(cases):
    return {
        case["case"]: (case["status"], {n: t["digest"] for n, t in case["tensors"].items()})
        for case in cases
    }


def run_parts(tool, *args, count=3):
    for n in range(1, count + 1):
        tool("run", *args, "--part", f"{n}/{count}", "--out", f"part{n}", status=None)


@pytest.mark.large
def test_jobs_and_merged_parts_give_the_verdicts_of_one_run(tool):
    whole = tool.run(FAULT, *SOME, status=1)
    assert verdicts(tool.run(FAULT, *SOME, "--jobs", 3, status=1).cases) == verdicts(whole.cases)
    run_parts(tool, "--kernel", FAULT, *SOME)
    merged = tool("merge", "part3", "part1", "part2", "--out", "out", status=1)
    assert verdicts(merged.cases) == verdicts(whole.cases) and merged.results["complete"]
    assert merged.out.splitlines()[-1] == whole.out.splitlines()[-1]


def test_a_crash_in_one_job_costs_one_case(tool):
    cases = [f"--case=dtype=bf16,sq=9,d={d}" for d in (8, 300, 16, 24)]
    outcome = tool.run("fault:crash", *cases, "--jobs", 2, status=1)
    assert outcome.out.endswith("3 passed, 1 failed, 0 skipped\n")


def test_a_merge_with_a_gap_is_never_green(tool):
    run_parts(tool, "--kernel", "cpu", *SOME)
    tool("merge", "part1", "part2", "part3")
    outcome = tool("merge", "part1", "part3", "--out", "out", status=2)
    assert "part 2 is missing" in outcome.err and not outcome.results["complete"]
    assert "is in both" in tool("merge", "part1", "part1", status=2).err

    (tool.folder / "part2/results.json").unlink()
    log = tool.folder / "part2/results.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:2]) + lines[2][:50])
    outcome = tool("merge", "part1", "part2", "part3", "--out", "out", status=2)
    assert "did not finish" in outcome.err
    assert json.loads(lines[1])["case"] in verdicts(outcome.cases)


@pytest.mark.parametrize(
    ("change", "what"),
    [
        (("--opt", "exp2=1"), "options"),
        (("--strategy", "all-gather"), "--strategy"),
        (("--reruns", "0"), "--reruns"),
        (("--exclude", "dtype=fp32"), "selection"),
    ],
)
@pytest.mark.large
def test_parts_of_different_runs_do_not_merge(tool, change, what):
    tool("run", "--kernel", "cpu", *SOME, "--part", "1/2", "--out", "a")
    tool("run", "--kernel", "cpu", *SOME, *change, "--part", "2/2", "--out", "b")
    assert what in tool("merge", "a", "b", status=2).err


@pytest.mark.parametrize("part", ["0/2", "3/2", "1", "a/b", ""])
def test_a_bad_part_is_refused(tool, part):
    assert "is not I/N" in tool("list", *SOME, "--part", part, status=2).err


@pytest.mark.sweep
def test_more_jobs_never_skip_a_case_for_memory(tool):
    cases = [f"--case=dtype=bf16,sq=2,d=2,seed={n}" for n in range(40)]
    # It needs over a fortieth of the memory, but the kernel declines it rather than run it.
    tokens = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 40 // 256
    large = f"--case=dtype=bf16,sq=1,skv={tokens},d=33,dv=1,grad=0"
    outcome = tool.unruly("narrow", large, *cases, "--jobs", 41)
    assert outcome.cases[-1]["cause"] == "declined"


def test_a_group_narrows_the_suite_and_keeps_a_named_case(tool):
    assert "dtype=bf16,sq=3,d=4" in tool("list", *SOME, "--case", "dtype=bf16,sq=3,d=4").out.split()
    assert "goes with --suite" in tool("list", "--random=3", "--group=a", status=2).err


def test_a_merge_cannot_replace_one_of_its_parts(tool):
    tool.run("cpu", "--case", "dtype=bf16,sq=8,d=8")
    before = (tool.folder / "out/results.json").read_text()
    for part in ("out", "./out/", "out/results.json"):
        assert "would replace" in tool("merge", part, "--out", "out", status=2).err
    assert (tool.folder / "out/results.json").read_text() == before


def test_parts_that_declared_different_features_are_refused(tool):
    args = ("run", "--kernel", UNRULY, "--opt", "do=hang-while-told", "--part")
    cases = ("--case", "dtype=bf16,sq=8,d=8", "--case", "dtype=bf16,sq=8,d=8,window=2:0")
    tool(*args, "1/2", *cases, "--out", "a")
    (tool.folder / "no-window").touch()
    tool(*args, "2/2", *cases, "--out", "b", status=3)
    assert "another set of features" in tool("merge", "a", "b", status=2).err
