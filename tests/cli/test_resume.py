"""`--resume` carries on from the results in `--out`."""

import json
import os
import shutil
import signal
import time

import pytest
from conftest import BUILD, UNRULY
from test_interrupts import PATIENCE, await_hang, processes, started, wait_until

CASES = [f"--case=dtype=bf16,sq={sq},d=16" for sq in (12, 13, 14)]
KERNEL = ["--kernel", "./mine.so", "--opt", "do=hang-while-told"]
RUN = ["run", *KERNEL, "--out", "out"]
MERGE = ["merge", "one", "two"]
WAITS = """
import os, time, attncheck

@attncheck.kernel("numpy")
def f(q, k, v, p):
    print("hanging in process", os.getpid())
    time.sleep(100)
"""


def stop(tool, *args, how=signal.SIGKILL):
    """Leaves a run that has judged the cases before the one with 13 queries."""
    shutil.copy(UNRULY, tool.folder / "mine.so")
    (tool.folder / "hang").touch()
    with started(tool, tool.argv(*args)) as process:
        await_hang(process)
        process.send_signal(how)
        process.wait(PATIENCE)
        wait_until(lambda: not processes(tool))
    (tool.folder / "hang").unlink()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def verdicts(outcome):
    return sorted((c["case"], c["status"], json.dumps(c["tensors"])) for c in outcome.cases)


@pytest.mark.parametrize(("how", "jobs"), [(signal.SIGKILL, 1), (signal.SIGTERM, 2)])
def test_a_resumed_run_judges_only_the_rest(tool, how, jobs):
    stop(tool, *RUN, *CASES, how=how)
    resumed = tool(*RUN, *CASES, "--resume", "--jobs", jobs)
    assert "sq=12" not in resumed.err and "sq=13" in resumed.err and "sq=14" in resumed.err
    assert resumed.results["complete"] and "errors" not in resumed.results
    log = [json.loads(line) for line in (tool.folder / "out/results.jsonl").open()]
    assert [record["type"] for record in log] == ["run", "case", "case", "case", "end"]
    assert "called" not in tool(*RUN, *CASES, "--resume").err
    assert verdicts(resumed) == verdicts(tool(*RUN, *CASES))


@pytest.mark.parametrize("cut", [1, 40])
def test_a_torn_last_record_is_judged_again(tool, cut):
    stop(tool, *RUN, *CASES)
    log = tool.folder / "out/results.jsonl"
    log.write_bytes(log.read_bytes()[:-cut])
    assert "sq=12" in tool(*RUN, *CASES, "--resume").err
    assert len([json.loads(line) for line in log.open()]) == 5


def test_an_earlier_failure_still_fails_the_run(tool):
    tool.unruly("one-wrong", *CASES, status=1)
    log = tool.folder / "out/results.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:3]))
    out = tool.unruly("one-wrong", *CASES, "--resume", status=1).out
    assert "FAIL dtype=bf16,sq=13" in out and out.endswith("2 passed, 1 failed, 0 skipped\n")


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (["--opt", "splits=2"], "another set of options"),
        (["--case=dtype=bf16,sq=15,d=16"], "another selection"),
        (["--exclude", "sq=14"], "another selection"),
        (["--reruns", "0"], "another --reruns"),
        (["--known-failures", "known.yaml"], "known failures"),
        ("rebuild", "another build of the kernel"),
        ("no-window", "another set of features"),
        ("remove", "No such file"),
    ],
)
def test_a_run_that_has_changed_is_refused_and_nothing_is_lost(tool, change, text):
    stop(tool, *RUN, *CASES)
    before = contents(tool.folder / "out")
    known = "- {reason: why, fails: [o], cases: ['dtype=bf16,sq=12,d=16']}"
    (tool.folder / "known.yaml").write_text(known)
    if change == "rebuild":
        (tool.folder / "mine.so").write_bytes(UNRULY.read_bytes() + b"\0")
    elif change == "remove":
        (tool.folder / "mine.so").unlink()
    elif change == "no-window":
        (tool.folder / change).touch()
    more = change if isinstance(change, list) else []
    outcome = tool(*RUN, *CASES, *more, "--resume", status=3 if change == "remove" else 2)
    assert text in outcome.err and contents(tool.folder / "out") == before


def test_a_resumed_run_that_is_stopped_as_it_loads_loses_nothing(tool):
    stop(tool, *RUN, *CASES)
    stop(tool, *RUN, *CASES, "--opt", "do=hang-on-load", "--resume", how=signal.SIGTERM)
    assert len(json.loads((tool.folder / "out/results.json").read_text())["cases"]) == 1
    assert "sq=12" not in tool(*RUN, *CASES, "--resume").err


def test_with_nothing_to_resume_it_starts_from_the_beginning(tool):
    stop(tool, *RUN, *CASES, "--opt", "do=hang-on-load", how=signal.SIGTERM)
    assert len(tool(*RUN, *CASES, "--resume").cases) == 3
    shutil.rmtree(tool.folder / "out")
    assert len(tool(*RUN, *CASES, "--resume").cases) == 3


def test_resume_needs_a_folder_and_a_list_of_cases(tool):
    assert "--out" in tool("run", "--kernel", "cpu", *CASES, "--resume", status=2).err
    assert "--stream" in tool.run("cpu", "--stream", "--resume", status=2).err


def test_files_are_resumed_unless_one_has_changed(tool):
    files = [tool.save(case.removeprefix("--case="), f"{n}.h5") for n, case in enumerate(CASES)]
    stop(tool, *RUN, "--inputs", *files, files[0])
    outcome = tool(*RUN, "--resume", "--inputs", *files, files[0])
    assert len(outcome.cases) == 4 and outcome.results["complete"]
    assert outcome.err.count("sq=12") == 1
    tool.save("dtype=fp16,sq=12,d=16", "0.h5")
    assert "selection" in tool(*RUN, "--resume", "--inputs", *files, files[0], status=2).err


def test_a_baseline_counts_the_cases_from_before(tool):
    tool("run", "--kernel", "cpu", CASES[0], "--out", "base")
    stop(tool, *RUN, *CASES, "--baseline", "base")
    assert "baseline: 1 of 3" in tool(*RUN, *CASES, "--baseline", "base", "--resume").out


def test_a_resumed_qualification_makes_a_package_that_verifies(short_tool):
    tool, args = short_tool, ("qualify", "--profile", "inference", "--out", "out")
    first = tool(*args, "--kernel", "cpu")
    log = tool.folder / "out/results.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:3]))
    assert "claims" in tool(*args, "--kernel", "cpu", "--claim", "lse", "--resume", status=2).err
    resumed = tool(*args, "--kernel", "cpu", "--resume")
    assert resumed.cases[:2] == first.cases[:2] and verdicts(resumed) == verdicts(first)
    assert "verified" in tool("verify", "out").out
    assert "resumed" in (tool.folder / "out/statement.html").read_text()


ADAPTER = """
import ctypes, json, os, attncheck, numpy as np, mine
library = ctypes.CDLL(os.environ["LIBRARY"])

@attncheck.kernel("numpy", grad=False, **json.loads(os.environ.get("DECLARED", "{}")))
def f(q, k, v, p):
    e = np.exp(q.astype(float) @ k.swapaxes(2, 3) * p.scale)
    return (mine.FACTOR * e @ v / e.sum(3, keepdims=True)).astype(q.dtype)
"""


def checkout(tool, name="."):
    """Writes a kernel with a module and a library of its own, and gives the arguments to run it."""
    (folder := tool.folder / name).mkdir(exist_ok=True)
    (folder / "adapter.py").write_text(ADAPTER)
    (folder / "mine.py").write_text("FACTOR = 1")
    tool.env["LIBRARY"] = str(shutil.copy(BUILD / "attncheck-worker.so", folder / "libmine.so"))
    return (f"{name}/adapter.py:f", "--case=dtype=fp32,sq=8,d=8", "--case=dtype=fp32,sq=9,d=8")


@pytest.mark.parametrize("changed", ["mine.py", "libmine.so"])
def test_a_change_to_what_the_kernel_loads_is_refused(tool, changed):
    args = checkout(tool)
    tool.run(*args)
    (tool.folder / changed).touch()
    tool.run(*args, "--resume")
    with open(tool.folder / changed, "ab") as file:
        file.write(b" + 1")
    assert f"/{changed}. Leave out --resume" in tool.run(*args, "--resume", status=2).err


@pytest.mark.parametrize("changed", ["mine.py", "libmine.so"])
def test_a_checkout_in_another_folder_is_resumed_only_if_it_is_the_same(tool, changed):
    tool.run(*checkout(tool, "first"))
    args = checkout(tool, "second")
    tool.run(*args, "--resume")
    with open(tool.folder / "second" / changed, "ab") as file:
        file.write(b" + 1")
    assert f"/{changed}. Leave out --resume" in tool.run(*args, "--resume", status=2).err


def test_no_module_of_a_large_project_goes_unseen(tool):
    args, folder = checkout(tool, "my-packages"), tool.folder / "my-packages"
    names = [f"module_{n}_{'x' * 200}" for n in range(200)]
    for name in names:
        (folder / f"{name}.py").touch()
    (folder / "mine.py").write_text(f"import {', '.join(names)}\nFACTOR = 1")
    tool.run(*args)
    (folder / f"{names[-1]}.py").write_text("changed = True")
    assert names[-1] in tool.run(*args, "--resume", status=2).err


@pytest.mark.parametrize("change", [{"accuracy": "exact"}, {"habits": "tf32"}, {"dtypes": "fp32"}])
def test_other_declarations_are_neither_resumed_nor_merged(tool, change):
    args = checkout(tool)
    tool("run", "--kernel", *args, "--part=1/2", "--out=one")
    tool.env["DECLARED"] = json.dumps(change)
    tool("run", "--kernel", *args, "--part=2/2", "--out=two")
    for command in ("run", "--kernel", *args, "--part=1/2", "--out=one", "--resume"), MERGE:
        assert "another declaration" in tool(*command, status=2).err


def test_parts_that_imported_different_modules_are_not_merged(tool):
    args = checkout(tool)
    tool("run", "--kernel", *args, "--part=1/2", "--out=one")
    (tool.folder / "mine.py").write_text("FACTOR = 1.0")
    tool("run", "--kernel", *args, "--part=2/2", "--out=two")
    assert "/mine.py" in tool(*MERGE, status=2).err


@pytest.mark.parametrize("python", [False, True])
def test_a_signal_that_reaches_the_worker_first_is_not_the_kernels_failure(tool, python):
    shutil.copy(UNRULY, tool.folder / "mine.so")
    (tool.folder / "waits.py").write_text(WAITS)
    (tool.folder / "hang").touch()
    run = ["run", "--kernel", "waits.py:f", "--out", "out"] if python else RUN
    with started(tool, tool.argv(*run, "--case=dtype=fp32,sq=13,d=16")) as process:
        os.kill(await_hang(process), signal.SIGINT if python else signal.SIGTERM)
        time.sleep(0.1)
        process.terminate()
        assert process.wait(PATIENCE) == 130
    assert json.loads((tool.folder / "out/results.json").read_text())["cases"] == []


def test_a_resumed_run_that_is_stopped_as_it_loads_leaves_reports_as_they_were(tool):
    tool("run", "--kernel", "cpu", *CASES, "--out", "out")
    before = contents(tool.folder / "out")
    stop(tool, *RUN, *CASES, "--opt", "do=hang-on-load", "--resume", how=signal.SIGTERM)
    assert contents(tool.folder / "out") == before


@pytest.mark.parametrize("damage", ["missing", "damaged"])
def test_results_whose_log_cannot_be_read_are_not_replaced(tool, damage):
    tool.run("cpu", *CASES)
    log = tool.folder / "out/results.jsonl"
    log.unlink() if damage == "missing" else log.write_bytes(log.read_bytes()[1:])
    before = contents(tool.folder / "out")
    assert f"results.jsonl is {damage}" in tool.run("cpu", *CASES, "--resume", status=2).err
    assert contents(tool.folder / "out") == before


def test_a_kernel_that_crashes_as_it_loads_gets_a_report(tool):
    tool("run", "--kernel", UNRULY, *CASES, "--opt", "do=crash-on-load", "--out=out", status=3)
    assert (
        "while loading" in json.loads((tool.folder / "out/results.json").read_text())["errors"][0]
    )
