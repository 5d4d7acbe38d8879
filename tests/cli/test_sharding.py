"""Sharded cases, on real ranks."""

import itertools
import json
import math
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, UNRULY
from guides import shell
from simulate import parse

KERNELS = Path(__file__).with_name("numpy_kernels.py")
# The local kernel sees 13 queries in the second.
THREE = [f"--case=dtype=bf16,sq={sq},d=16,ring=3" for sq in (36, 39, 42)]
EVERYTHING = [
    "hq=8,hkv=2,sq=99,dv=8,causal=1,window=40:0,sinks=1,ring=2,ulysses=2,order=zigzag",
    "hq=12,hkv=3,sq=50,skv=77,causal=1,align=br,softcap=2,bias=1hqk,ring=2,ulysses=2,order=striped",
    "hq=2,sq=70,causal=1,qlens=70:0:1:33,kvlens=9:7:0:70,bias=11qk,batching=gaps,dp=2,ring=2",
    "b=2,hq=4,hkv=1,sq=33,skv=20,mask=b11k,segments=2,tp=2,ulysses=2,kv=replicated",
    "hq=2,sq=64,alibi=1,chunk=20,dropout=0.2,odtype=fp32,ring=4,order=striped,stripe=3",
]


def ranks_of(tool):
    """The processes that a run in this folder has started."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").resolve() == tool.folder:
                found.append((process / "cmdline").read_text())
        except OSError:
            pass
    return found


@pytest.mark.parametrize("strategy", ["ring", "all-gather"])
@pytest.mark.parametrize("merge", ["fp32", "16"])
def test_each_strategy_passes_with_every_feature(tool, strategy, merge):
    cases = [f"--case=dtype=bf16,d=16,{keys}" for keys in EVERYTHING]
    outcome = tool.run("cpu", *cases, "--strategy", strategy, "--merge", merge)
    assert [case["status"] for case in outcome.cases] == ["passed"] * 5
    assert all(case["absent"] == [] for case in outcome.cases)
    assert outcome.cases[0]["path"].startswith(f"{strategy}, merged in {merge}")


@pytest.mark.sweep
def test_merging_in_16_bits_errs_more_and_declares_it(tool):
    def run(merge):
        case = "dtype=bf16,sq=256,d=32,fill=uniform,ring=8"
        (record,) = tool.run("cpu", "--case", case, "--merge", merge, "--reruns", "0").cases
        partials = [each["partials"] for each in record["passes"].values()]
        return record["tensors"]["o"]["relative_error"], partials

    (wide, few), (narrow, many) = run("fp32"), run("16")
    assert 1e-3 < wide < 3e-3 and narrow > 1.5 * wide and (few, many) == ([0, 2], [8, 8])


@pytest.mark.parametrize(
    "keys",
    [
        "dtype=fp32,biasdtype=bf16,bias=111k,fill=halves,ring=2",
        "dtype=fp16,biasdtype=bf16,prebias=11qk,tp=2",
        "dtype=bf16,bias=1h11,sinks=1,fill=halves,ring=2,order=striped",
    ],
)
def test_parts_of_a_bias_gradient_may_cancel(tool, keys):
    tensors = tool.run("cpu", "--case", f"hq=4,sq=50,d=16,{keys}").tensors
    assert all(x["max_z"] < 5 for x in tensors.values())


def test_a_local_kernel_sees_positions_in_query(tool):
    case = "dtype=bf16,sq=16,d=8,causal=1,ring=2,order=striped"
    assert "first key 1, last query 15" in tool.unruly("show-positions", "--case", case).err


def test_sharded_cases_share_the_unsharded_golden(tool, tmp_path):
    case = "dtype=bf16,hq=2,sq=20,d=8"
    for mesh in ("", ",ring=2,order=zigzag", ",ulysses=2,kv=replicated"):
        tool("golden", "--case", case + mesh, "--cache", "goldens")
    assert len(list((tmp_path / "goldens").iterdir())) == 1


@pytest.mark.parametrize(
    ("keys", "shards"),
    [
        ("sq=7,ring=3", ["0 1 2", "3 4 5", "6 -1 -1"]),
        ("sq=8,ring=4,order=zigzag", ["0 7", "1 6", "2 5", "3 4"]),
        ("sq=9,ring=2,order=striped,stripe=2", ["0 1 4 5 8 -1", "2 3 6 7 -1 -1"]),
        ("sq=8,hq=2,ring=2,ulysses=2,order=striped", ["0 4", "1 5", "2 6", "3 7"]),
        ("sq=4,qlens=4:2,ring=2", ["0 1 0 1", "2 3 -1 -1"]),
        ("sq=4,qlens=4:2,ring=2,batching=packed", ["0 1 0 -1", "2 3 1 -1"]),
        ("sq=4,qlens=4:3,dp=2,ring=2", ["0 1", "2 3", "0 1", "2 -1"]),
    ],
)
def test_a_rank_gets_its_positions_and_only_its_shard(tool, keys, shards):
    outcome = tool.run(f"{KERNELS}:shows_shard", "--case", f"dtype=fp32,d=1,{keys}", status=1)
    shown = [json.loads(path.read_text()) for path in sorted(tool.folder.glob("rank*.json"))]
    assert [rank["positions"] for rank in shown] == shards
    whole = tool.inputs(f"dtype=fp32,d=1,{keys}")["q"]
    for rank, seen in enumerate(shown):
        assert seen["environment"] == [str(rank), str(rank), str(len(shards)), "127.0.0.1"]
        first = whole[rank // 2 if "dp" in keys else 0, 0, int(shards[rank].split()[0]), 0]
        assert seen["first"] == first and seen["elements"] < whole.size
    assert outcome.cases[0]["cause"] == "numerics"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("hq=6,ulysses=4", "ulysses=4 does not divide the 6 query heads"),
        ("hq=4,tp=2,ulysses=4", "ulysses=4 does not divide the 2 query heads of a tp shard"),
        ("hq=3,tp=2", "tp=2 does not divide the 3 query heads"),
        ("b=3,dp=2", "dp=2 does not divide the 3 sequences"),
        ("order=zigzag", "need ring or ulysses"),
        ("ring=2,stripe=4", "needs order=striped"),
        ("ring=2,page=16", "paged"),
        ("hq=64,ring=64,ulysses=64", "1024 ranks"),
    ],
)
def test_what_is_impossible_is_refused_by_name(tool, keys, message):
    assert message in tool("list", "--case", f"dtype=bf16,sq=64,d=8,{keys}", status=2).err


def test_what_a_local_kernel_lacks_is_a_skip_by_name(tool):
    keys = ["ring=2", "ring=2,order=striped,causal=1,grad=0", "ring=2,grad=0", "ulysses=2"]
    cases = [f"--case=dtype=bf16,hq=2,sq=20,d=8,{mesh}" for mesh in keys]
    reasons = [case["reason"] for case in tool.unruly("not-supplied", *cases).cases]
    assert "declares supplied" in reasons[0] and "declares positions" in reasons[1]
    assert reasons[2:] == [None, None]
    assert (
        tool.unruly("not-supplied", cases[0], "--strategy", "all-gather").cases[0]["absent"] == []
    )
    assert "returns LSE" in tool.unruly("forward-only", cases[0], status=3).out


def test_a_local_kernels_own_lse_conventions_are_merged(tool):
    case = "dtype=bf16,sq=40,skv=22,d=8,causal=1,align=br,window=3:0,ring=3"
    assert "lse" in tool.unruly("other-lse", "--case", case).tensors


# Python cannot load a strategy that is built with ASan, and heavy tests use the plain build.
@pytest.mark.heavy
def test_a_python_kernel_runs_inside_the_ring(tool):
    # One key gives an LSE of 0, which this kernel also writes for a row with none.
    keys = ["fill=probe,window=0:4,ring=3,order=zigzag", "causal=1,ring=3,order=striped"]
    cases = [f"--case=dtype=fp16,sq=40,d=8,{case}" for case in keys]
    assert "2 passed" in tool.run(f"{KERNELS}:resumable", *cases).out


def test_a_failure_names_the_rank_and_its_position(tool):
    case = "dtype=bf16,sq=26,d=16,grad=0,ring=2,order=striped"
    outcome = tool.unruly("one-wrong", "--case", case, "--strategy", "all-gather", status=1)
    assert "o[0, 0, 15, 3]: got" in outcome.out
    assert (
        "o[0, 0, 7, 3] on rank 1 (ring 1, Ulysses 0); ranks with such elements: 1\n" in outcome.out
    )
    assert "--strategy all-gather" in outcome.cases[0]["repro"]


@pytest.mark.parametrize(
    ("what", "cause", "text"),
    [
        ("crash", "crash", "on rank 1, forward crashed with signal 4"),
        ("crash-in-query", "crash", "on rank 1, query crashed with signal 6"),
        ("crash-in-backward", "crash", "on rank 1, backward crashed with signal 6"),
        ("exit", "crash", "on rank 1, forward exited with status 0"),
        ("error", "error", "on rank 1, forward returned an error: out of registers"),
        ("write-past-end", "error", "on rank 1, forward returned an error: the local kernel wrote"),
        ("change-o-in-backward", "error", "backward returned an error: the local kernel wrote"),
        ("hang-with-child", "hang", "forward did not return in 4 s"),
        ("stop", "hang", "forward did not return in 4 s"),
        ("decline", "declined", "13 is unlucky"),
    ],
)
def test_one_ranks_trouble_costs_one_case_and_leaves_no_process(tool, what, cause, text):
    limit = ("--timeout", "4") if cause == "hang" else ()
    outcome = tool.unruly(what, *THREE, *limit, status=int(what != "decline"))
    assert [case["cause"] for case in outcome.cases] == [None, cause, None]
    assert text in outcome.cases[1]["reason"] and ranks_of(tool) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ranks_end_with_the_judge(tool, how):
    argv = tool.argv("run", "--kernel", UNRULY, "--opt", "do=hang", *THREE)
    with subprocess.Popen(argv, cwd=tool.folder, env=tool.env, stderr=subprocess.PIPE) as judge:
        assert b"hanging" in judge.stderr.readline()
        # The listener, the judge, and each rank's supervisor, worker and reaper.
        assert sum(line.startswith(f"{BUILD}/attncheck") for line in ranks_of(tool)) == 11
        judge.send_signal(how)
    for _ in range(1000):
        time.sleep(0.01 if ranks_of(tool) else 0)
    assert ranks_of(tool) == []


def launcher(tool, *words):
    """mpirun, noting each start."""
    script = tool.folder / "launch"
    script.write_text('#!/bin/sh\necho "$@" >> starts\nexec mpirun "$@"\n')
    script.chmod(0o755)
    local = "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo"
    local += " --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo"
    return "--launcher", " ".join(["./launch", local, *words]), "--listen", "127.0.0.1"


def test_ranks_on_other_hosts_are_started_once_for_each_count(tool):
    # Each "host" is this one, reached as ssh would reach it: with no environment or descriptors.
    agent = tool.folder / "agent"
    agent.write_text(
        f"#!/bin/sh\necho $1 >> {tool.folder}/hosts\nhost=$1; shift\nmkdir -p {tool.folder}/$host\n"
        f'exec env -i PATH="$PATH" HOME={tool.folder} TMPDIR={tool.folder}/$host '
        f'ASAN_OPTIONS="$ASAN_OPTIONS" sh -c "$*"\n'
    )
    agent.chmod(0o755)
    hosts = "--mca plm_rsh_no_tree_spawn 1 --mca if_base_do_not_resolve 1 --host left:2,right:2"
    flags = launcher(tool, f"--mca plm_rsh_agent {agent}", hosts, "--map-by node -np {n}")
    meshes = ["ring=2,ulysses=2", "ring=2", "ring=4,order=zigzag", "ulysses=2"]
    cases = [f"--case=dtype=bf16,hq=2,sq=50,d=8,causal=1,{mesh}" for mesh in meshes]
    assert "4 passed" in tool.run("cpu", *cases, *flags).out
    assert re.findall(r"-np (\d+)", (tool.folder / "starts").read_text()) == ["2", "4"]
    assert set((tool.folder / "hosts").read_text().split()) == {"left", "right"}


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        (["--launcher=false", "--listen=127.0.0.1"], 3, "when the launcher exited with status 1"),
        (["--launcher=absent", "--listen=127.0.0.1"], 3, "cannot start ranks"),
        (["--launcher='"], 2, "--launcher"),
        (["--strategy=star"], 2, "one of: ring, all-gather"),
        (["--merge=8"], 2, "one of: fp32, 16"),
    ],
)
def test_a_launch_that_cannot_work_says_why(tool, flags, status, text):
    assert text in tool.run("cpu", THREE[0], *flags, status=status).err


def test_without_mpi_sharded_cases_are_skipped_with_what_to_install(tool):
    (tool.folder / "kernels").mkdir()
    for name in ("attncheck", "attncheck-worker", "kernels/cpu.so"):
        shutil.copy(BUILD / name, tool.folder / name)
    argv = ["./attncheck", "run", "--kernel", "cpu", THREE[0]]
    done = subprocess.run(argv, cwd=tool.folder, env=tool.env, capture_output=True, text=True)
    assert done.returncode == 3 and "install libopenmpi-dev" in done.stdout


def test_the_mpi_example_builds_as_it_says_and_passes(tool):
    source = ROOT / "kernels/example/example_mpi.c"
    shutil.copy(source, tool.folder)
    done = shell(tool, re.search(r"mpicc .*", source.read_text())[0])
    assert done.returncode == 0, done.stdout
    cases = ("--suite=sharded", "--group=ragged", "--filter=ring=3")
    assert "8 passed" in tool.run("./mine.so", *cases).out
    assert "1 passed" in tool.run("./mine.so", "--case=dtype=bf16,sq=9,d=8").out


AXES = ("dp", "tp", "ring", "ulysses")


def cases_of(tool, suite, *selection):
    return [parse(case) for case in tool("list", "--suite", suite, *selection).out.split()]


def size(case, *keys):
    return math.prod(int(case.get(key, 1)) for key in keys)


def token_shards(case):
    return size(case, "ring", "ulysses")


def split_by(case):
    """Which ways the tokens are split."""
    return "+".join(axis for axis in ("ring", "ulysses") if axis in case)


def test_sharded_splits_every_feature_and_order_in_every_way(tool):
    cases = cases_of(tool, "sharded")
    assert len(cases) >= 200 and {size(case, *AXES) for case in cases} == {2, 3, 4, 8}
    for pair in itertools.combinations(AXES, 2):
        assert any(set(pair) <= set(case) for case in cases), pair

    orders = {(split_by(case), case.get("order"), case.get("causal")) for case in cases}
    ways = ["ring", "ulysses", "ring+ulysses"]
    assert orders >= set(itertools.product(ways, [None, "zigzag", "striped"], [None, "1"]))
    features = "hkv dv align window chunk qlens kvlens batching segments mask bias prebias alibi"
    for key in f"{features} softcap sinks dropout odtype layout stripe kv".split():
        splits = {split_by(case) for case in cases if key in case}
        assert "ring+ulysses" in splits and splits & {"ring", "ulysses"}, key
    for dtype in ("bf16", "fp16", "fp32"):
        assert {split_by(case) for case in cases if case["dtype"] == dtype} >= set(ways), dtype


# What a case must be like to catch what its group says that it catches.
PURPOSES = {
    "ragged": lambda case: size(case, "sq") % token_shards(case) != 0,
    "tiny": lambda case: min(size(case, "sq"), size(case, "skv")) < token_shards(case),
    "heads": lambda case: size(case, "hkv") < size(case, "hq") and {"tp", "ulysses"} & set(case),
    "batches": lambda case: "0" in case["qlens"].split(":") and case["qlens"] != case["kvlens"],
    "cross": lambda case: case.get("kv") == "replicated",
    "merges": lambda case: "fill" in case and "ring" in case,
    "storage": lambda case: "layout" in case,
}


@pytest.mark.parametrize("group", PURPOSES)
def test_a_group_of_sharded_has_the_cases_for_its_purpose(tool, group):
    cases = cases_of(tool, "sharded", "--group", group)
    assert cases and [case for case in cases if not PURPOSES[group](case)] == []


def test_wan_ci_is_short_and_has_each_way_of_splitting_long_ragged_shards(tool):
    cases = cases_of(tool, "wan-ci")
    assert len(cases) <= 12 and all(4096 <= size(case, "sq") <= 8192 for case in cases)
    assert {(case["dtype"], case["d"]) for case in cases} == {("bf16", "128")}
    assert {size(case, *AXES) for case in cases} == {2, 4, 8}
    trained = [case for case in cases if "grad" not in case and "kv" not in case]
    assert {split_by(case) for case in trained} == {"ring", "ulysses", "ring+ulysses"}
    assert all(size(case, "sq") % (128 * token_shards(case)) for case in cases)
    assert any(size(case, "sq") % token_shards(case) for case in trained)
    assert {"kvlens" in case for case in cases if case.get("kv") == "replicated"} == {False, True}


@pytest.mark.nightly
@pytest.mark.parametrize("flags", [(), ("--merge=16", "--strategy=all-gather", "--reruns=0")])
def test_cpu_passes_the_sharded_suite(tool, flags):
    summary = tool.run("cpu", "--suite", "sharded", *flags).results["summary"]
    assert summary["skipped"] == 0


@pytest.mark.heavy
def test_cpu_passes_a_part_of_the_sharded_suite(tool):
    part = ("--suite=sharded", "--part=1/23")
    count = len(tool("list", *part).out.split())
    assert count > 10 and tool.run("cpu", *part).results["summary"]["passed"] == count


@pytest.mark.sweep
def test_every_fault_of_sharding_is_caught(tool):
    names = re.findall(r"^fault:(shard-\S+)", tool("kernels", "--faults").out, re.M)
    out = tool("selftest", *(f"--fault={name}" for name in names)).out
    assert len(names) >= 12 and out.count("outside the error budget") == len(names)
