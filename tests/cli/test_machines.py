"""What differs from one machine to the next: the MPI and where it is, and the build of OpenBLAS.

scripts/portability runs these on other toolchains too.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest
from conftest import BUILD, copy_of_command

RING = "--case=dtype=fp32,sq=16,d=8,ring=2"
EXAMPLE = BUILD / "kernels/example-mpi.so"
# A per-rank kernel that needs no MPI. It leaves a file for each rank, and its outputs are wrong.
SHOWS_SHARD = f"{Path(__file__).with_name('numpy_kernels.py')}:shows_shard"

# Numbers its ranks and tells MPI nothing, as the launcher of another MPI does.
FOREIGN_LAUNCHER = """#!/bin/sh
touch "$0.ran"
while [ "$1" != -n ]; do shift; done
count=$2
shift 2
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self OMPI_MCA_ess_singleton_isolated=1 UCX_TLS=self
export ASAN_OPTIONS=detect_leaks=0
for rank in $(seq 0 $((count - 1))); do
  mkdir -p "rank-$rank"
  TMPDIR=$PWD/rank-$rank RANK=$rank "$@" &
done
wait
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def venv(tool):
    """An environment that is not activated, with an interpreter and an mpirun of its own."""
    script(tool.folder / "venv/bin/python", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    script(tool.folder / "venv/bin/mpirun", FOREIGN_LAUNCHER)
    return tool.folder / "venv"


def test_a_silent_caller_does_not_hold_up_the_ranks(tool):
    foreign = script(tool.folder / "foreign", FOREIGN_LAUNCHER)
    launcher = f"""#!{sys.executable}
import os, select, socket, sys
judge = tuple(sys.argv[4:6])
silent, halting, wrong = (socket.create_connection(judge) for _ in range(3))
halting.send(b"half")
wrong.send(bytes(24))
assert wrong.recv(1) == b""
assert not select.select([silent, halting], [], [], 0)[0], "the judge waited for an earlier caller"
crowd = [socket.create_connection(judge) for _ in range(100)]
for line in crowd:
    line.set_inheritable(True)
os.execv("{foreign}", sys.argv)
"""
    flags = ("--launcher", script(tool.folder / "launch", launcher), "--listen=127.0.0.1")
    assert tool.run(SHOWS_SHARD, RING, *flags, status=1).cases[0]["cause"] == "numerics"


def test_too_few_descriptors_for_the_ranks_is_said(tool):
    limited = f'#!/bin/sh\nulimit -Sn 80\nexec {tool.program} "$@"\n'
    tool.program = script(tool.folder / "limited", limited)
    launcher = script(tool.folder / "foreign", FOREIGN_LAUNCHER)
    flags = ("--case=dtype=fp32,sq=48,d=8,ring=48", "--launcher", launcher, "--listen=127.0.0.1")
    assert "raise `ulimit -n`" in tool.run("cpu", *flags, status=3).err


@pytest.mark.parametrize("how", ["option", "variable", "named launcher"])
def test_the_mpirun_beside_the_interpreter_is_found(tool, venv, how):
    flags = ["--python", venv / "bin/python"]
    if how == "variable":
        tool.env["ATTNCHECK_PYTHON"], flags = str(flags[1]), []
    if how == "named launcher":
        (venv / "bin/mpirun").rename(venv / "bin/own-launcher")
        flags += ["--launcher=own-launcher", "--listen=127.0.0.1"]
    tool.run(SHOWS_SHARD, RING, *flags, status=1)
    assert list(venv.glob("bin/*.ran"))


def test_the_mpirun_of_the_environment_that_holds_attncheck_is_found(tool, venv):
    home = venv / "lib/python3/site-packages/attncheck/native"
    tool.program = copy_of_command(home, "attncheck-rank", "python")
    elsewhere = shutil.copy(venv / "bin/python", tool.folder)
    tool.run(SHOWS_SHARD, RING, "--python", elsewhere, status=1)
    assert (venv / "bin/mpirun.ran").exists()


def test_the_path_decides_between_its_own_folders(tool, venv):
    first = script(tool.folder / "module/mpirun", FOREIGN_LAUNCHER).parent
    tool.env["PATH"] = f"{first}:{venv}/bin:{os.environ['PATH']}"
    tool.run(SHOWS_SHARD, RING, "--python", venv / "bin/python", status=1)
    assert (first / "mpirun.ran").exists()


@pytest.mark.parametrize("kernel", ["cpu", EXAMPLE], ids=["strategy", "per-rank"])
def test_a_plugin_is_started_by_the_mpi_that_it_is_linked_to(tool, venv, kernel):
    tool.env["PATH"] = f"{venv}/bin:{os.environ['PATH']}"
    assert "1 passed" in tool.run(kernel, RING, "--python", venv / "bin/python").out


@pytest.mark.parametrize("kernel", ["cpu", EXAMPLE], ids=["strategy", "per-rank"])
def test_the_launcher_of_another_mpi_is_an_error_and_no_verdict(tool, venv, kernel):
    flags = ("--launcher", venv / "bin/mpirun", "--listen=127.0.0.1")
    outcome = tool.run(kernel, RING, *flags, status=3)
    assert "the launcher started 2 ranks, but MPI sees 1" in outcome.err
    assert not outcome.results or not outcome.cases


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("sq=7,skv=9,ring=3", "sq=7 does not divide evenly among 3 ranks, so the shards are"),
        ("sq=9,skv=7,ring=3", "skv=7 does not divide evenly among 3 ranks"),
        ("sq=6,ring=2,order=zigzag", "sq=6 does not divide evenly among 2 ranks in this order"),
        ("sq=7,ring=2,softcap=2", "needs the lengths feature; the kernel does not declare: "),
        ("sq=7,qlens=5,ring=2", None),
    ],
)
def test_a_length_that_does_not_divide_is_said_to_need_lengths(tool, keys, reason):
    (tool.folder / "even.py").write_text(
        "import attncheck\n\n@attncheck.kernel('numpy', features='per-rank')\n"
        "def even(q, k, v, p): ...\n"
    )
    (case,) = tool.run("even.py:even", f"--case=dtype=fp32,d=8,{keys}", status=3).cases
    assert case["cause"] == "undeclared"
    assert reason in case["reason"] if reason else "divide" not in case["reason"]


def test_openblas_starts_no_team_of_threads(tool):
    """An OpenMP runtime announces each team. Only scripts/portability has a build that uses one."""
    tool.env |= {"OMP_NUM_THREADS": "2", "OMP_DISPLAY_AFFINITY": "1", "OMP_AFFINITY_FORMAT": "team"}
    tool.env.pop("OPENBLAS_NUM_THREADS", None)
    case = "--case=dtype=fp32,hq=2,sq=256,d=128"
    outcome = tool.run("cpu", case, "--opt=tile_q=128", "--opt=tile_k=128", "--cache=cold")
    assert "team" not in outcome.out + outcome.err


def test_a_strategy_that_will_not_load_gives_the_loaders_reason(tool):
    """So it is with the wheel, where there is an mpirun but no libmpi.so.40."""
    home = tool.folder / "home"
    tool.program = copy_of_command(home, "attncheck-worker", "attncheck-rank", "kernels/cpu.so")
    (home / "kernels/sharded.so").write_text("text")
    launcher = (
        "--launcher",
        script(tool.folder / "foreign", FOREIGN_LAUNCHER),
        "--listen=127.0.0.1",
    )
    assert "sharded.so: file too short" in tool.run("cpu", RING, *launcher, status=3).err
