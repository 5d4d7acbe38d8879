"""Kills, full disks, and caches that are shared or read-only. test_golden.py damages files."""

import json
import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import h5py
import pytest
from conftest import UNRULY

CASES = [f"--case=dtype=bf16,hq=2,sq={sq},d=32" for sq in (30, 70, 65, 90, 129, 40)]
RUN = ("run", "--kernel", "fault:tail-dropped", *CASES, "--cache", "cache", "--out")


def verdicts(cases):
    return {case["case"]: (case["status"], case["tensors"]) for case in cases}


def start(tool, *args, prefix=(), **more):
    """Every process that it starts has the test's folder in its environment."""
    env = tool.env | {"MARK": str(tool.folder)}
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*prefix, *tool.argv(*args)], cwd=tool.folder, env=env, **pipes, **more)


def is_marked(tool, process):
    try:
        return f"MARK={tool.folder}\0".encode() in (process / "environ").read_bytes()
    except OSError:
        return False


def strays(tool):
    for _ in range(1000):
        left = [process for process in Path("/proc").glob("[0-9]*") if is_marked(tool, process)]
        if not left:
            break
        time.sleep(0.01)
    return left


def logged(folder):
    """The whole lines of results.jsonl that are cases."""
    path = folder / "results.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [record for record in map(json.loads, lines) if record["type"] == "case"]


@pytest.mark.parametrize("more", [[], ["--jobs=2"]])
@pytest.mark.large
def test_a_kill_at_any_point_leaves_nothing_wrong(tool, more):
    began = time.monotonic()
    clean = verdicts(tool(*RUN, "out", "--no-cache", *more, status=1).cases)
    length, chance = time.monotonic() - began, random.Random(1)
    for n in range(15):
        with start(tool, *RUN, f"killed{n}", "--cache-size=1", *more) as judge:
            time.sleep(chance.uniform(0, length))
            judge.kill()
        folder = tool.folder / f"killed{n}"
        assert not strays(tool) and verdicts(logged(folder)).items() <= clean.items()
        if (folder / "results.json").exists():
            assert verdicts(json.loads((folder / "results.json").read_text())["cases"]) == clean
        for path in folder.glob("failures/*.h5"):
            with h5py.File(path) as file:
                assert all(x[()].size for x in file["outputs"].values())
    after = tool(*RUN, "out", status=1)
    assert verdicts(after.cases) == clean and after.err == ""


@pytest.mark.parametrize("more", [["--jobs=2"], ["--case=dtype=bf16,sq=26,d=8,ring=2"]])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_jobs_and_ranks_end_with_their_run(tool, more, how):
    cases = [] if "ring" in more[0] else ["--case=dtype=bf16,sq=13,d=8", CASES[0]]
    kernel = ("--kernel", UNRULY, "--opt=do=hang-with-child")
    with start(tool, "run", *kernel, *cases, *more, "--out=out") as judge:
        assert "hanging" in judge.stderr.readline()
        judge.send_signal(how)
        assert judge.wait() == (130 if how == signal.SIGINT else -how)
    assert not strays(tool)


def test_what_a_rank_forked_ends_when_its_supervisor_is_killed(tool):
    """A launcher does that to the other ranks as soon as one has ended."""
    kernel = ("--kernel", UNRULY, "--opt=do=hang-with-child")
    with start(tool, "run", *kernel, "--case=dtype=bf16,sq=26,d=8,ring=2") as judge:
        while not (child := int(judge.stderr.readline().split()[-1])):
            pass
        status = Path(f"/proc/{os.getpgid(child)}/status").read_text()
        os.kill(int(status.partition("PPid:")[2].split()[0]), signal.SIGKILL)
        assert judge.wait() == 1
    assert not strays(tool)


@pytest.mark.large
def test_runs_can_share_a_cache_that_they_evict_from(tool):
    clean = verdicts(tool(*RUN, "out", "--no-cache", status=1).cases)
    judges = [start(tool, *RUN, f"out{n}", "--cache-size=1") for n in range(4)]
    for n, judge in enumerate(judges):
        assert (judge.communicate()[1], judge.returncode) == ("", 1)
        assert verdicts(logged(tool.folder / f"out{n}")) == clean


def test_a_read_only_cache_is_read(tool):
    tool(*RUN[:5], "--cache", "cache", status=1)
    before = {path: path.stat().st_ino for path in (tool.folder / "cache").iterdir()}
    (tool.folder / "cache").chmod(0o555)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    judge = start(tool, *RUN, "again", prefix=unprivileged)
    assert judge.communicate()[1].count("will not be cached") == 1 and judge.returncode == 1
    assert {path: path.stat().st_ino for path in (tool.folder / "cache").iterdir()} == before
    clean = tool(*RUN, "out", "--no-cache", status=1).cases
    assert verdicts(logged(tool.folder / "again")) == verdicts(clean)


def cramped(tool, *args):
    """A limit on the size of files fails a write part of the way through, as a full disk does."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    judge = start(tool, *args, preexec_fn=limit)
    return judge.communicate()[1], judge.returncode


def test_a_full_disk_leaves_no_half_written_golden(tool):
    case = "--case=dtype=bf16,hq=4,sq=129,d=64"
    error, status = cramped(tool, "golden", case, "--no-cache", "--out", "g.h5")
    assert status == 2 and "g.h5" in error and not list(tool.folder.iterdir())
    error, status = cramped(tool, "golden", case, "--cache", "cache")
    assert "will not be cached" in error and not list((tool.folder / "cache").iterdir())


def test_results_that_cannot_be_written_are_never_green(tool):
    small = [f"--case=dtype=bf16,sq=2,d=2,seed={n}" for n in range(200)]
    error, status = cramped(tool, "run", "--kernel=cpu", *small, "--no-cache", "--out=out")
    assert status == 2 and "cannot write results in out" in error
    assert not (tool.folder / "out/results.json").exists()
    assert "did not finish" in tool("merge", "out", status=2).err


def test_a_golden_of_a_newer_format_is_refused_by_name(tool):
    tool("golden", CASES[0], "--out", "g.h5")
    with h5py.File(tool.folder / "g.h5", "r+") as file:
        file.attrs["format_version"] = 2
    error = tool("run", "--kernel", "cpu", "--inputs", "g.h5", status=2).err
    assert "g.h5" in error and "format_version is 2" in error


def test_a_stream_that_is_interrupted_while_idle_is_incomplete(tool):
    argv = tool.argv("run", "--kernel=cpu", "--stream", "--out=out")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=tool.folder, env=tool.env, **pipes) as judge:
        print("dtype=bf16,sq=3,d=4", file=judge.stdin, flush=True)
        assert json.loads(judge.stdout.readline())["status"] == "passed"
        judge.terminate()
    assert judge.returncode == 130
    assert not json.loads((tool.folder / "out/results.json").read_text())["complete"]


def test_the_reports_say_why_a_kernel_did_not_load(tool):
    tool.unruly("no-device", CASES[0], status=3)
    for name in ("summary.md", "junit.xml", "report.html"):
        assert "no device was found" in (tool.folder / "out" / name).read_text()
