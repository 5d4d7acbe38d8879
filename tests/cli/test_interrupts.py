"""A run that is stopped at any moment leaves whole reports, and no process."""

import json
import os
import pty
import re
import resource
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import BUILD, UNRULY

FIRST = ("--case", "dtype=bf16,sq=12,d=16")
UNLUCKY = ("--case", "dtype=bf16,sq=13,d=16")
# Judging it takes many minutes, so a test that ends has not waited for that.
LONG = "dtype=fp32,sq=1000000,d=1,grad=0"
# Only a bound on a test that would otherwise hang. scripts/interrupt.py measures the real delay.
PATIENCE = 30


def processes(tool):
    """Those that run in the tool's folder, with their command lines."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").resolve(strict=True) == tool.folder:
                found[int(process.name)] = (process / "cmdline").read_text().split("\0")
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_computing(tool):
    """Whether some process has used more time than starting up takes."""
    stats = [Path(f"/proc/{pid}/stat").read_text().split() for pid in processes(tool)]
    return any(int(stat[13]) > 70 for stat in stats)


@contextmanager
def started(tool, argv, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    with subprocess.Popen(
        argv, cwd=tool.folder, env=tool.env, text=True, start_new_session=True, **pipes | options
    ) as process:
        try:
            yield process
        finally:
            for pid in processes(tool):
                os.kill(pid, signal.SIGKILL)


def await_hang(process):
    while "hanging" not in (line := process.stderr.readline()):
        assert line
    return int(line.split()[-1])


def assert_stopped(tool, process, cases, status=130):
    assert process.wait(PATIENCE) == status and not processes(tool)
    out = tool.folder / "out"
    results = json.loads((out / "results.json").read_text())
    assert results["complete"] is False and len(results["cases"]) == cases
    assert json.loads((out / "results.jsonl").read_text().splitlines()[-1])["type"] == "end"
    assert ElementTree.parse(out / "junit.xml").find(".//error") is not None
    assert (out / "report.html").read_text().endswith("</html>\n")
    assert "INCOMPLETE" in process.stdout.read()


def test_a_signal_is_heard_while_a_case_is_judged(tool):
    tool.save(FIRST[1], "first.h5", outputs={"o": np.zeros((1, 1, 12, 16), np.float32)})
    tool.save(LONG, "long.h5", outputs={"o": np.zeros((1, 1, 1000000, 1), np.float32)})
    with started(tool, tool.argv("check", "first.h5", "long.h5", "--out", "out")) as process:
        wait_until(lambda: is_computing(tool))
        process.terminate()
        assert_stopped(tool, process, cases=1)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("more", [[], ["--bisect"], ["--jobs", "2"]])
def test_signals_without_end_to_the_whole_group_leave_a_report(tool, how, more):
    args = ("--kernel", UNRULY, "--opt", "do=hang-with-daemon", *FIRST, *UNLUCKY, *more)
    with started(tool, tool.argv("run", *args, "--out", "out")) as process:
        await_hang(process)
        wait_until(lambda: '"case"' in (tool.folder / "out/results.jsonl").read_text())
        deadline = time.monotonic() + PATIENCE
        while process.poll() is None and time.monotonic() < deadline:
            os.killpg(process.pid, how)
        assert_stopped(tool, process, cases=1, status=128 if "--bisect" in more else 130)


@pytest.mark.parametrize("command", [["run", *FIRST], ["qualify", "--profile", "inference"]])
def test_a_signal_while_the_kernel_loads_replaces_an_earlier_report(tool, command):
    tool.run("cpu", *FIRST)
    args = ("--kernel", UNRULY, "--opt", "do=hang-on-load", "--out", "out")
    with started(tool, tool.argv(*command, *args)) as process:
        await_hang(process)
        process.terminate()
        assert_stopped(tool, process, cases=0)


def test_a_signal_stops_ranks(tool):
    args = ("--kernel", UNRULY, "--opt", "do=hang", "--case", "dtype=bf16,sq=26,d=16,ring=2")
    with started(tool, tool.argv("run", *args, "--out", "out")) as process:
        await_hang(process)
        process.terminate()
        assert_stopped(tool, process, cases=0)


def test_a_judge_that_is_killed_for_its_memory_leaves_a_report(tool):
    args = ("--kernel", UNRULY, "--opt", "do=hang", *FIRST, *UNLUCKY, "--out", "out")
    with started(tool, tool.argv("run", *args)) as process:
        await_hang(process)
        judge = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        os.kill(int(judge), signal.SIGKILL)
        assert_stopped(tool, process, cases=1, status=4)
        assert "perhaps for want of memory" in process.stderr.read()


@pytest.mark.parametrize("command", ["explain", "shrink", "kernels"])
def test_other_commands_stop_in_the_same_way(tool, command):
    args = ["do=hang-on-load"] if command == "kernels" else ["do=hang-with-daemon", *UNLUCKY]
    with started(tool, tool.argv(command, "--kernel", UNRULY, "--opt", *args)) as process:
        await_hang(process)
        process.terminate()
        assert process.wait(PATIENCE) == 130 and not processes(tool)


def test_a_stream_stops_while_it_waits_for_an_id(tool):
    with started(tool, tool.argv("run", "--kernel", "cpu", "--stream")) as process:
        print(FIRST[1], file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["status"] == "passed"
        process.terminate()
        assert process.wait(PATIENCE) == 130 and not processes(tool)


def test_a_stream_stops_when_its_reader_has_gone(tool):
    argv = tool.argv("run", "--kernel", UNRULY, "--opt", "do=hang", "--stream")
    with started(tool, argv) as process:
        print(UNLUCKY[1], file=process.stdin, flush=True)
        await_hang(process)
        process.stdout.close()
        assert process.wait(PATIENCE) == 130 and not processes(tool)


def test_a_shells_own_children_are_left_to_finish(tool):
    argv = tool.argv("run", "--kernel", UNRULY, "--opt", "do=hang", *UNLUCKY)
    with started(tool, ["bash", "-c", 'exec "$@" > >(cat)', "-", *argv]) as process:
        await_hang(process)
        process.terminate()
        assert process.wait(PATIENCE) == 130 and "INCOMPLETE" in process.stdout.read()


def test_a_run_under_nohup_outlives_its_terminal(tool):
    args = ("--kernel", UNRULY, "--opt", "do=hang", *UNLUCKY, "--timeout", "1")
    with started(tool, ["nohup", *tool.argv("run", *args)]) as process:
        await_hang(process)
        os.killpg(process.pid, signal.SIGHUP)
        assert process.wait(PATIENCE) == 1


LONG_ASSERTION = (
    f"import sys; sys.path.insert(0, {str(BUILD / 'python')!r}); import attncheck, numpy;"
    "x = numpy.ones((1, 1, 1000000, 1), 'f4'); attncheck.assert_attention(x, x, x, x)"
)


@pytest.mark.large
@pytest.mark.parametrize("how", ["check", "golden", "python"])
def test_long_work_shows_its_progress(tool, how):
    argv = {
        "check": tool.argv("check", tool.save(LONG, outputs={"o": np.ones((1, 1, 10**6, 1))})),
        "golden": tool.argv("golden", "--case", LONG, "--out", "golden.h5"),
        "python": [sys.executable, "-c", LONG_ASSERTION],
    }[how]
    ours, theirs = pty.openpty()
    with started(tool, argv, stderr=theirs):
        shown = ""
        while not re.search(r"\d% of the reference", shown):
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown += os.read(ours, 4096).decode()


def test_the_bridge_dies_with_python(tool):
    with started(tool, [sys.executable, "-c", LONG_ASSERTION]) as python:
        wait_until(lambda: len(processes(tool)) > 1 and is_computing(tool))
        python.terminate()
        wait_until(lambda: not processes(tool))


def test_two_runs_cannot_share_a_folder(tool):
    args = ("--kernel", UNRULY, "--opt", "do=hang", *FIRST, *UNLUCKY, "--out", "out")
    tool("run", "--kernel", "cpu", *FIRST, "--out", "part")
    with started(tool, tool.argv("run", *args)) as process:
        await_hang(process)
        log = (tool.folder / "out/results.jsonl").read_text()
        for second in (["run", "--kernel", "cpu", *UNLUCKY], ["merge", "part"]):
            assert "another run is writing" in tool(*second, "--out", "out", status=2).err
        assert (tool.folder / "out/results.jsonl").read_text() == log


def test_the_verdicts_go_on_when_a_failure_cannot_be_kept(tool):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    cases = ("--case", "dtype=fp32,sq=13,skv=1000,d=64", *FIRST, "--no-cache")
    argv = tool.argv("run", "--kernel", UNRULY, "--opt", "do=one-wrong", *cases, "--out", "out")
    with started(tool, argv, preexec_fn=fill_disk) as process:
        out = process.communicate()[0]
    assert process.returncode == 1 and out.endswith("1 passed, 1 failed, 0 skipped\n")
    assert "its outputs were not kept" in out and not os.listdir(tool.folder / "out/failures")
    assert json.loads((tool.folder / "out/results.json").read_text())["complete"]
