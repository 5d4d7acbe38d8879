"""The bundled suites: what they cover, that correct kernels pass, and that faults do not."""

import csv
import itertools
import re

import pytest
from conftest import BUILD
from simulate import parse


def has(key, *values):
    return lambda keys: key in keys and (not values or keys[key] in values)


LAYOUTS = ["bhsd", "bshd", "sbhd", "qkv", "kv", "mixed", "inner", "broadcast", "far"]
FP8 = ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
FEATURES = {
    **{key: has(key) for key in ["causal", "window", "chunk", "dv", "scale", "qlens", "page"]},
    **{key: has(key) for key in ["segments", "mask", "prebias", "alibi", "softcap", "sinks"]},
    **{key: has(key) for key in ["dropout", "odtype", "hkv"]},
    **{name: has("layout", name) for name in LAYOUTS},
    **{name: has("dtype", name) for name in FP8},
    **{name: has("batching", name) for name in ["packed", "gaps"]},
    **{name: has("biasfill", name) for name in ["inf", "finite"]},
    "bias": lambda keys: "bias" in keys and "biasfill" not in keys,
    "bottom-right": has("align"),
    "decode": lambda keys: keys["sq"] == "1" and int(keys.get("skv", 0)) > 500,
}
EXCLUSIVE = [LAYOUTS, FP8, ["packed", "gaps"], ["bias", "inf", "finite"]]
EXCLUSIVE += [["qkv", "page"], ["qkv", "decode"]]
PLAIN_KEYS = "dtype b hq hkv sq skv d dv scale causal align window grad fill seed"


def cases_of(tool, suite):
    return [parse(case) for case in tool("list", "--suite", suite).out.split()]


def test_core_covers_every_valid_pair_of_features(tool):
    cases = cases_of(tool, "core")
    present = [{name for name, test in FEATURES.items() if test(keys)} for keys in cases]
    missing = [
        pair
        for pair in map(set, itertools.combinations(FEATURES, 2))
        if not any(pair <= set(names) for names in EXCLUSIVE + present)
    ]
    assert 1000 <= len(cases) <= 2000 and missing == []


def test_cores_plain_cases_span_every_fill_and_tile_edge(tool):
    plain = [
        keys
        for keys in cases_of(tool, "core")
        if set(keys) <= set(PLAIN_KEYS.split()) and keys["dtype"] not in FP8
    ]
    fills = tool("list", "--case", "fill=?", status=2).err.split("one of: ")[1].strip().split(", ")
    assert len(plain) >= 300 and {keys.get("fill", "normal") for keys in plain} == set(fills)
    edges = {edge + side for edge in range(16, 513, 16) for side in (-1, 1)}
    assert edges <= {int(keys["sq"]) for keys in plain if "skv" not in keys}


@pytest.mark.nightly
@pytest.mark.parametrize(("suite", "blurred"), [("core", 4), ("models", 0)])
def test_cpu_passes_every_case_and_each_feature_is_conclusive(tool, suite, blurred):
    """core is frozen. O is inconclusive in three of its fp8 decodes, and where a sink takes all."""
    cases = tool.run("cpu", "--suite", suite).cases
    assert [case["cause"] for case in cases if case["cause"]] == ["inconclusive"] * blurred
    for name, test in FEATURES.items():
        tensors = [case["tensors"] for case in cases if test(parse(case["case"]))]
        conclusive = {name for t in tensors for name in t if not t[name]["inconclusive"]}
        assert conclusive == {name for t in tensors for name in t}, name


@pytest.mark.heavy
def test_cpu_passes_a_part_of_core(tool):
    cases = tool.run("cpu", "--suite=core", "--part=1/13").cases
    assert len(cases) > 100 and {case["status"] for case in cases} == {"passed"}


@pytest.mark.nightly
def test_the_example_passes_core_where_it_has_the_features(tool):
    summary = tool.run("example", "--suite", "core", "--reruns", "0").results["summary"]
    assert summary["passed"] > 400
    assert all("does not declare" in reason for reason in summary["skips"])


def local_faults():
    """All but those of sharding and of serving, which have suites of their own."""
    rows = [line.split("\t") for line in (BUILD / "kernels/faults.tsv").read_text().splitlines()]
    return [f"fault:{row[0]}" for row in rows if row[1] != "sharding" and row[4] != "serving"]


@pytest.mark.sweep
def test_smoke_catches_every_fault(tool):
    faults = local_faults()
    flags = [name.replace("fault:", "--fault=") for name in faults]
    out = tool("selftest", "--suite", "smoke", *flags).out
    assert re.findall(r"^caught +(\S+):", out, re.M) == faults and len(faults) >= 60


@pytest.mark.nightly
def test_smoke_catches_every_fault_and_rejects_no_correct_kernel(tool):
    faults, out = local_faults(), tool("selftest", "--suite", "smoke").out
    assert re.findall(r"^caught +(\S+):", out, re.M) == faults and len(faults) >= 60
    assert "fault:output-truncated" in faults
    assert f"cpu defer=1 fold_scales=1: {len(cases_of(tool, 'smoke'))} cases" in out


@pytest.mark.nightly
def test_core_catches_every_fault(tool):
    flags = [name.replace("fault:", "--fault=") for name in local_faults()]
    assert tool("selftest", *flags).out.endswith(f"\n{len(flags)} passed, 0 failed\n")


def test_selftest_fails_when_a_fault_survives(tool):
    args = ("selftest", "--fault", "window-left-wide", "--fault", "output-truncated")
    assert tool(*args).out.endswith("2 passed, 0 failed\n")
    outcome = tool(*args, "--case", "dtype=bf16,sq=100,d=64", status=1)
    assert "SURVIVED  fault:window-left-wide" in outcome.out
    assert "no fault is called" in tool("selftest", "--fault", "none", status=2).err
    assert "no such fault" in tool.run("fault:none", "--suite", "smoke", status=2).err


@pytest.mark.large
def test_correct_kernels_pass_the_cases_with_features(tool):
    groups = [f"--group={name}" for name in ("batches", "masks", "scores", "storage")]
    assert tool("selftest", "--no-faults", "--suite", "smoke", *groups).out.endswith(" 0 failed\n")


def test_every_correct_kernel_passes_a_small_case(tool):
    out = tool("selftest", "--no-faults", "--case=dtype=bf16,sq=20,d=8,causal=1").out
    passed = re.findall(r"^passed +(.*): 1 cases$", out, re.M)
    assert {"cpu", "example"} <= set(passed) and out.endswith(f"\n{len(passed)} passed, 0 failed\n")


def test_the_full_matrix_scores_the_rival_rules(tool):
    cases = ["dtype=bf16,b=2,hq=2,sq=40,d=16,causal=1", "dtype=fp16,sq=40,d=16,kvlens=33"]
    outcome = tool("selftest", "--full", *(f"--case={c}" for c in cases), "--out", "m", status=1)
    rows = list(csv.DictReader((tool.folder / "m/matrix.csv").open()))
    assert [row["fault:causal-no-diagonal"] for row in rows] == ["numerics", "passed"]
    assert [row["example"] for row in rows] == ["passed", "undeclared"]
    table = re.findall(r"^\| (.*) \| (\d+) of (\d+) \| .* \| (\d+) of \d+ \|$", outcome.out, re.M)
    ours, *rivals = table
    assert ours[0] == "attncheck" and ours[3] == "0" and len(rivals) == 3
    assert all(0 < int(rival[1]) < int(ours[1]) and rival[2] == ours[2] for rival in rivals)
