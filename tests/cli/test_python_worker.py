"""What a Python kernel's query sees, what its results may be, and how it is timed."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT

HEAD = "import attncheck, json, numpy as np\nfrom numpy_kernels import attend\n"


@pytest.fixture
def run(tool):
    def run(source, cases, *args, status=0):
        shutil.copy(Path(__file__).with_name("numpy_kernels.py"), tool.folder)
        (tool.folder / "mine.py").write_text(HEAD + source)
        return tool.run("mine.py:mine", *(f"--case={case}" for case in cases), *args, status=status)

    return run


def test_query_sees_the_tables_that_a_plugin_does(run):
    source = """
mine = attncheck.kernel("numpy", features="lengths packed paged causal diagonal mask strides")(max)

@mine.query
def show(p):
    seen = {name: x.tolist() for name, x in vars(p).items() if isinstance(x, np.ndarray)}
    print(json.dumps(seen | {"gaps": p.gaps}))
    raise attncheck.Decline("seen")
"""
    case = "dtype=fp16,b=2,sq=9,skv=12,d=8,causal=1,align=br,qlens=9:2,kvlens=5:12,"
    keys = ("mask=11qk", "batching=packed", "batching=gaps", "page=4")
    outcome = run(source, [case + key for key in keys], status=3)
    padded, packed, gaps, paged = map(json.loads, outcome.err.splitlines()[:4])
    lengths = {"q_lengths": [9, 2], "kv_lengths": [5, 12], "diagonals": [-4, 10], "gaps": False}
    assert padded == lengths
    assert packed == lengths | {"q_starts": [0, 9, 11], "kv_starts": [0, 5, 17]}
    assert gaps["gaps"] and gaps["q_starts"][1] > 9
    assert len(paged.pop("page_table")) == 2 and paged == lengths


def test_a_result_of_the_wrong_type_is_named(run):
    source = """
import types

@attncheck.kernel("numpy")
def mine(q, k, v, p):
    o = attend(q, k, v, p)[0]
    foreign = types.SimpleNamespace(dtype=o.dtype, shape=o.shape)
    return [{"o": (o, o)}, ((o,),), foreign, o.dtype.type, iter([o]), o][p.sq - 1]

@mine.query
def query(p):
    return attncheck.Plan(path=1.5)
"""
    outcome = run(source, [f"dtype=fp16,sq={sq},d=8" for sq in range(1, 7)], status=1)
    *wrong, right = outcome.cases
    kinds = ("tuple", "tuple", "SimpleNamespace", "type", "list_iterator")
    for case, kind in zip(wrong, kinds, strict=True):
        assert case["reason"].endswith(f"o is of type {kind}, not a NumPy array")
    assert right["status"] == "passed" and right["path"] == "1.5"


# NumPy, as if on a device with a clock of its own, whose allocator hands freed memory back.
DEVICE = """
from attncheck import _frameworks

FREED = {}

def empty(like):
    return FREED.setdefault(like.nbytes, np.zeros(like.nbytes, np.uint8))

class Device(_frameworks.NumPy):
    def __init__(self, device):
        super().__init__(device)
        self.on_host = False

    def send(self, x):
        if x.dtype == np.uint8 and (x == 0xFF).all():
            empty(x)[:] = x
        return x.copy()

    def timed(self, function):
        return function(), 1000.0

_frameworks.FRAMEWORKS["numpy"] = Device

@attncheck.kernel("numpy", deterministic=True)
def mine(q, k, v, p):
    o = empty(q).view(q.dtype).reshape(q.shape)
    if p.sq != 13 or not o.any():
        o[...] = attend(q, k, v, p)[0]
    return o

"""


def test_an_earlier_answer_in_a_devices_memory_does_not_pass(run):
    outcome = run(DEVICE, ["dtype=fp16,sq=13,d=8,grad=0"], status=1)
    assert "never written" in outcome.out


def test_a_time_is_that_of_the_kernels_own_clock(run):
    (case,) = run(DEVICE, ["dtype=fp16,sq=12,d=8,grad=0"], "--time=2").cases
    assert case["passes"]["forward"]["median_seconds"] == 1000


@pytest.mark.nightly
def test_inside_the_strategy_a_time_is_that_of_the_whole_pass(run):
    (case,) = run(DEVICE, ["dtype=fp16,b=2,sq=12,d=8,grad=0,dp=2"]).cases
    assert case["status"] == "passed" and case["passes"]["forward"]["seconds"] != 1000


def test_an_earlier_answer_in_a_small_block_of_host_memory_does_not_pass(run):
    source = """
CALLS = []

@attncheck.kernel("numpy", deterministic=True)
def mine(q, k, v, p):
    o = np.empty(q.shape, q.dtype)
    if not CALLS:
        o[...] = attend(q, k, v, p)[0]
    CALLS.append(p.sq)
    return o
"""
    assert "o changed on a rerun" in run(source, ["dtype=fp16,sq=13,d=7"], status=1).out


def test_a_device_plugins_jobs_and_ranks_take_the_devices_in_turn(tmp_path):
    source = """
#include <cuda_runtime.h>
#include <stdlib.h>
#define cudaGetDeviceCount(count) (*(count) = 8, cudaSuccess)
#define cudaSetDevice(index) (exit(index), cudaSuccess)
#include "attncheck/device.h"
int main() { ac_device_open(nullptr); }
"""
    folders = (f"-I{ROOT / folder}" for folder in ("include", "kernels/gpu/emulator"))
    # The program ends before it calls anything in the emulator, so that is not linked.
    flags = ["-std=c++17", "-no-pie", "-Wl,--unresolved-symbols=ignore-all", "-xc++", "-"]
    program = tmp_path / "turn"
    subprocess.run(["c++", *folders, *flags, "-o", program], input=source.encode(), check=True)
    job, rank = {"ATTNCHECK_JOB": "3"}, {"ATTNCHECK_RANKS": "4", "LOCAL_RANK": "1"}
    taken = [subprocess.run(program, env=env).returncode for env in ({}, job, rank, job | rank)]
    assert taken == [0, 3, 1, 5]
