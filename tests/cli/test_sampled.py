"""Sampled cases: what is judged, what is only scanned, and what a golden holds."""

import h5py
import numpy as np
import pytest
from simulate import round_to

CASE = "dtype=bf16,hq=12,hkv=6,sq=300,d=8,causal=1,rows=16"


def attend(q, k, v, do):
    """Causal, in float64, for groups of two heads."""
    q, k, v = (x.astype(float) for x in (q, np.repeat(k, 2, 1), np.repeat(v, 2, 1)))
    scale = float(np.float32(8**-0.5))
    weights = np.tril(np.exp(scale * q @ k.swapaxes(2, 3)))
    p = weights / weights.sum(3, keepdims=True)
    ds = p * (do @ v.swapaxes(2, 3) - (do * (p @ v)).sum(3, keepdims=True))
    dk, dv = (
        x.reshape(1, 6, 2, 300, 8).sum(2)
        for x in (scale * ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ do)
    )
    return {"o": p @ v, "lse": np.log(weights.sum(3)), "dq": scale * ds @ k, "dk": dk, "dv": dv}


@pytest.fixture
def problem(tool):
    inputs = tool.inputs(CASE)
    exact = attend(**inputs)
    with h5py.File(tool.folder / "golden.h5") as file:
        rows = file["index/rows"][()]
    outputs = {n: round_to("fp32" if n == "lse" else "bf16", x) for n, x in exact.items()}
    return inputs, exact, outputs, rows


def test_a_golden_holds_the_rows_keys_and_heads_of_its_index(tool, problem):
    inputs, exact, _, rows = problem
    assert list(np.flatnonzero(inputs["do"].any((0, 1, 3)))) == list(rows) and len(rows) == 16
    with h5py.File(tool.folder / "golden.h5") as file:
        index = {name: x[()] for name, x in file["index"].items()}
        assert list(index["kv_heads"]) == [0, 1, 3, 5]
        for name, x in exact.items():
            heads, tokens = ("kv_heads", "keys") if name in ("dk", "dv") else ("heads", "rows")
            part = x[:, index[heads]][:, :, index[tokens]]
            np.testing.assert_allclose(file["expected"][name], part, atol=1e-12)


def test_a_long_golden_has_some_keys_and_a_digest_for_its_inputs(tool):
    case = "dtype=bf16,hq=80,sq=26000,d=4,window=40:0,fill=probe,rows=8"
    tool("golden", "--case", case, "--out", "long.h5")
    with h5py.File(tool.folder / "long.h5") as file:
        keys, rows, dv = file["index/keys"][()], file["index/rows"][()], file["expected/dv"][()]
        assert "inputs" not in file and len(file.attrs["input_digest"]) == 32
    assert keys[0] == 0 and keys[-1] == 25999 and len(keys) <= 4096
    seen = ((keys[:, None] <= rows) & (keys[:, None] >= rows - 40)).any(1)
    assert list(dv.any((0, 1, 3))) == list(seen) and 0 < seen.sum() < len(keys)


@pytest.mark.parametrize(
    ("name", "value", "gate"),
    [("o", np.nan, "non-finite"), ("lse", -np.inf, "non-finite"), ("dq", 2.0**-100, "max")],
)
def test_other_rows_are_scanned(tool, problem, name, value, gate):
    _, _, outputs, rows = problem
    row = next(i for i in range(200, 300) if i not in rows)
    outputs["o"][0, 3, row] += 1024 - outputs["o"][0, 3, row]
    tool.check(CASE, outputs=outputs)
    outputs[name][0, 9, row] = value
    tensor = tool.check(CASE, outputs=outputs, status=1).tensors[name]
    assert tensor["failed_gate"] == gate and tensor["worst"]["index"][:3] == [0, 9, row]


@pytest.mark.parametrize("name", ["o", "lse", "dq", "dk", "dv"])
@pytest.mark.large
def test_a_head_that_no_golden_holds_is_judged(tool, problem, name):
    inputs, _, outputs, rows = problem
    place = [0, 4, 123] if name in ("dk", "dv") else [0, 9, int(rows[11])]
    outputs[name][tuple(place)] = 0.5
    case = tool.check(CASE, inputs=inputs, outputs=outputs, status=1).cases[0]
    assert case["fails"] == [name] and case["tensors"][name]["worst"]["index"][:3] == place


def test_a_do_on_other_rows_is_refused(tool, problem):
    inputs, _, outputs, _ = problem
    inputs["do"][:] = 1
    assert "does not sample" in tool.check(CASE, inputs=inputs, outputs=outputs, status=2).err


def test_cpu_passes_with_features_and_a_failure_names_its_rank(tool):
    rest = "hq=4,hkv=2,sq=700,d=16,rows=24"
    cases = [
        "dtype=fp16,skv=500,causal=1,align=br,qlens=700:90,kvlens=500:0,batching=packed,alibi=1",
        "dtype=bf16,window=30:2,sinks=1,softcap=3,segments=3,mask=11qk",
        "dtype=e4m3,descale=head,bias=1hqk,page=16",
    ]
    outcome = tool.run("cpu", *(f"--case={keys},{rest}" for keys in cases))
    assert outcome.out.endswith("3 passed, 0 failed, 0 skipped\n")
    case = tool.run("fault:one-key-dropped", "--case", f"dtype=bf16,{rest}", status=1).cases[0]
    assert case["tensors"]["dv"]["worst"]["index"][2] == 700 * 7 // 8
    assert "FAIL" in tool("check", case["kept"], status=1).out
    sharded = f"dtype=bf16,ring=2,{rest}"
    worst = tool.run("fault:shard-dkv-not-home", "--case", sharded, status=1).tensors["dv"]["worst"]
    assert worst["owner"]["rank"] == worst["index"][2] // 350


def test_a_case_that_does_not_fit_is_skipped_with_its_need(tool):
    case = "dtype=bf16,hq=4000,sq=75600,d=128,rows=64"
    assert "GB of memory" in tool.run("cpu", "--case", case, status=3).cases[0]["reason"]
    dense = case.replace(",rows=64", "")
    assert "GB of memory" in tool("golden", "--case", dense, "--out", "g.h5", status=3).err


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("one-key-dropped", "fill=normal"),
        ("window-left-wide", "fill=probe"),
        ("accumulator-16-bit", "fill=normal"),
    ],
)
def test_faults_are_caught_at_75600_keys(tool, fault, case):
    args = ("--suite", "long", "--group", "keys", "--filter", case)
    assert "skv=75600" in tool("selftest", *args, "--fault", fault).out


@pytest.mark.nightly
def test_cpu_passes_at_75600_keys(tool):
    out = tool.run("cpu", "--suite", "long", "--group", "keys", "--reruns", "0").out
    assert out.endswith("3 passed, 0 failed, 0 skipped\n")
