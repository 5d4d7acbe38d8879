"""The budget passes production kernels as GPUs compute them, once their habits are declared."""

import re

import attncheck
import h5py
import numpy as np
import pytest
from conftest import ROOT

SIMULATED = ["fa2-a100", "fa3-h100", "fa4-b200", "efficient-a100", "ck-mi200", "ck-mi300"]


def run(tool, kernel, case, status=0):
    """`kernel` is a name, and then any options."""
    name, *options = kernel.split()
    options = [f"--opt={option}" for option in options]
    return tool.run(name, *options, "--case", case, "--reruns", 0, status=status)


def failing(tensors):
    return {name for name, figures in tensors.items() if figures["failed_gate"]}


@pytest.mark.parametrize(
    ("kernel", "keys"),
    [
        pytest.param("sim:fa2-a100", 4001, marks=pytest.mark.large),
        pytest.param("sim:fa2-a100 gpu=h100", 16384, marks=pytest.mark.sweep),
        pytest.param("sim:fa4-b200", 16384, marks=pytest.mark.sweep),
    ],
)
def test_a_unit_that_truncates_each_product_needs_no_declaration(tool, kernel, keys):
    case = f"dtype=fp16,sq=64,skv={keys},d=64,fill=uniform"
    assert 0.2 < run(tool, kernel + " declared=0", case).tensors["dk"]["rms"] < 1


# A kernel, a case on which it needs one habit, and that habit.
NEEDS = [
    ("sim:efficient-a100", "dtype=fp32,sq=4099,skv=64,d=64,grad=0,fill=uniform", "3xtf32"),
    ("sim:efficient-a100 staged=0", "dtype=fp32,sq=64,d=128", "3xtf32"),
    ("sim:ck-mi300", "dtype=bf16,sq=64,d=64", "truncates"),
    ("sim:ck-mi300", "dtype=fp16,sq=64,d=64", "truncates"),
    ("sim:ck-mi200", "dtype=fp16,sq=64,d=64,fill=smallgrad", "truncates,flush16"),
    ("sim:fa3-h100", "dtype=e4m3,sq=64,skv=2001,d=64,fill=longtail", "short-sum"),
    ("sim:fa3-h100", "dtype=bf16,sq=64,d=128,softcap=24,fill=negative", "approx-tanh"),
    ("sim:fa4-b200", "dtype=bf16,sq=64,d=64,softcap=30,fill=overflow", "approx-tanh"),
    ("sim:efficient-a100", "dtype=bf16,sq=128,d=64,dropout=0.1", "dropout16"),
]


@pytest.mark.parametrize(("kernel", "case", "habits"), NEEDS)
@pytest.mark.large
def test_a_real_habit_passes_only_if_it_is_declared(tool, kernel, case, habits):
    assert run(tool, kernel, case).cases[0]["status"] == "passed"
    kept = run(tool, kernel + " declared=0", case, status=1).cases[0]["kept"]
    tool("check", kept, "--habits", habits)
    tool("check", kept, "--habits", kernel.split()[0].removeprefix("sim:"))


def test_heads_whose_gradients_cancel_need_gqa16(tool):
    case = "dtype=bf16,hq=2,hkv=1,sq=256,d=32,fill=uniform"
    inputs = tool.inputs(case)
    inputs["do"][:, 1] *= -1
    path = tool.save(case, inputs=inputs)
    tool.run("sim:fa2-a100", "--inputs", path)
    assert "dv" in failing(
        tool.run("sim:fa2-a100", "--opt=declared=0", "--inputs", path, status=1).tensors
    )


@pytest.mark.parametrize(
    ("options", "case", "habit"),
    [
        ("scale16=1 exp2=1", "dtype=bf16,hq=2,sq=384,d=64,grad=0", "scale16"),
        ("scale16=1", "dtype=bf16,hq=2,sq=384,d=112,grad=0", "scale16"),
        ("sinks16=1", "dtype=fp16,hq=3,sq=154,d=64,causal=1,sinks=1,fill=outliers", "sinks16"),
    ],
)
@pytest.mark.large
def test_a_rounded_constant_passes_only_if_it_is_declared(tool, options, case, habit):
    assert f" + {habit} (1)" in run(tool, f"cpu {options}", case).out
    flags = [f"--opt={option}" for option in options.split()]
    outcome = tool.unruly("hide-habits", *flags, "--case", case, status=1)
    tool("check", outcome.cases[0]["kept"], "--habits", habit)


@pytest.mark.parametrize(
    ("habit", "fault", "case"),
    [
        ("3xtf32", "p-tf32", "dtype=fp32,sq=100,d=64"),
        ("3xtf32", "softmax-epsilon", "dtype=fp32,sq=100,d=64,causal=1"),
        ("truncates", "p-bf16", "dtype=fp16,sq=100,d=64"),
        ("truncates", "lse-16-bit", "dtype=bf16,sq=100,d=64"),
        ("truncates", "scores-16-bit", "dtype=bf16,sq=100,d=64,scale=1"),
        ("approx-tanh", "p-truncated", "dtype=bf16,sq=100,d=64,softcap=30"),
        ("scale16", "output-truncated", "dtype=bf16,sq=100,d=64"),
        ("sinks16", "sink-per-split", "dtype=bf16,sq=100,d=64,sinks=1"),
        ("dropout16", "dropout-in-sum", "dtype=bf16,sq=100,d=64,dropout=0.1"),
        ("gqa16", "dv-truncated", "dtype=bf16,hq=4,hkv=1,sq=100,d=64"),
    ],
)
@pytest.mark.large
def test_a_habit_hides_no_other_bug(tool, habit, fault, case):
    kept = run(tool, f"fault:{fault}", case, status=1).cases[0]["kept"]
    tool("check", kept, "--habits", habit, status=1)


# Each is in docs/findings.md.
@pytest.mark.parametrize(
    ("kernel", "case", "tensors"),
    [
        ("fa2-a100", "dtype=fp16,sq=64,d=64,softcap=50,fill=smallgrad", {"dq", "dk"}),
        ("fa4-b200", "dtype=bf16,sq=16,d=64,sinks=1,fill=negative", {"lse"}),
        ("efficient-a100", "dtype=bf16,b=2,sq=70,d=32,bias=b1qk,biasfill=lowest", {"lse"}),
        ("ck-mi300", "dtype=bf16,b=2,sq=70,d=32,bias=b1qk,biasfill=lowest", {"lse"}),
    ],
)
def test_a_finding_goes_away_when_its_cause_is_mended(tool, kernel, case, tensors):
    assert failing(run(tool, f"sim:{kernel}", case, status=1).tensors) == tensors
    mended = run(tool, f"sim:{kernel} mended=1", case, status=None).tensors
    assert tensors <= mended.keys() and not failing(mended)
    assert f"`{case}`" in (ROOT / "docs/findings.md").read_text()


@pytest.mark.parametrize("name", SIMULATED)
@pytest.mark.parametrize(
    "suite",
    [
        pytest.param("smoke", marks=pytest.mark.sweep),
        pytest.param("auto", marks=pytest.mark.nightly),
    ],
)
def test_a_simulated_kernel_passes_but_for_its_findings(tool, suite, name):
    outcome = tool.run(f"sim:{name}", "--suite", suite, "--reruns", 0, status=None)
    failures = [case for case in outcome.cases if case["status"] == "failed"]
    assert len(failures) == name.startswith(("efficient", "ck"))
    assert all(
        "biasfill=lowest" in c["case"] and failing(c["tensors"]) == {"lse"} for c in failures
    )
    assert outcome.results["summary"]["passed"] >= 70 and "EMULATED" in outcome.out


def test_selftest_has_each_simulated_kernel_and_heeds_its_undefined_corners(tool):
    cases = ["dtype=bf16,sq=20,d=8", "dtype=bf16,sq=20,d=8,causal=1,scale=-1"]
    out = tool("selftest", "--no-faults", *(f"--case={case}" for case in cases)).out
    counts = dict(re.findall(r"^passed +sim:([\w-]+).*: (\d) cases$", out, re.M))
    assert counts == dict.fromkeys(SIMULATED, "1") | {"efficient-a100": "2"}


@pytest.mark.parametrize(
    ("kernel", "case"),
    [
        (
            "sim:fa4-b200",
            "dtype=fp16,hq=3,hkv=1,sq=127,d=1,qlens=117,kvlens=92,fill=overflow,seed=526",
        ),
        (
            "sim:efficient-a100",
            "dtype=fp16,hq=2,hkv=1,sq=226,skv=119,d=1,scale=0.0001,fill=longtail,seed=709",
        ),
    ],
)
def test_rows_that_are_copies_count_once_towards_a_gain(tool, kernel, case):
    assert abs(run(tool, kernel, case).tensors["dv"]["gain"]) > 4


def test_a_short_sum_flattens_large_scores(tool):
    case = "dtype=e4m3,b=2,sq=33,d=128,fill=negative,seed=60"
    assert run(tool, "sim:fa3-h100", case).tensors["o"]["gain"] < -4


@pytest.mark.large
def test_an_fp8_kernel_may_leave_the_sink_out_of_the_max(tool):
    case = "dtype=e4m3,b=3,sq=365,d=113,sinks=1,descale=head,fill=runs,seed=963"
    assert run(tool, "sim:fa4-b200", case).tensors["o"]["gain"] > 1


def test_each_merge_in_fp32_rounds_lse(tool):
    case = "dtype=fp32,b=2,sq=15,skv=67,d=128,dv=1,bias=bh1k,fill=longtail,seed=111"
    assert 0.3 < run(tool, "cpu splits=32", case).tensors["o"]["rms"] < 1


def test_a_preset_is_one_word_in_python(tool):
    case = "dtype=fp16,sq=64,d=64,grad=0"
    q, k, v = (np.float16(tool.inputs(case)[name]) for name in "qkv")
    kept = run(tool, "sim:ck-mi300 declared=0", case, status=1).cases[0]["kept"]
    with h5py.File(tool.folder / kept) as file:
        o = np.float16(file["outputs/o"])
    with pytest.raises(AssertionError, match="too small"):
        attncheck.assert_attention(q, k, v, o)
    record = attncheck.assert_attention(q, k, v, o, habits="ck-mi300")
    assert "truncates" in record["passes"]["forward"]["habits"]


# Each is rejected if the budget lacks the step that its id names.
@pytest.mark.parametrize(
    ("kernel", "case"),
    [
        pytest.param(
            "cpu prescale=1 exp2=1 scale16=1",
            "dtype=fp16,b=2,hq=4,hkv=2,sq=272,skv=259,d=64,grad=0,fill=offset,seed=794",
            id="q-times-a-rounded-constant",
        ),
        pytest.param(
            "cpu prescale=1 splits=5 round_partials=1",
            "dtype=bf16,hq=2,sq=239,skv=387,d=64,align=br,chunk=369,grad=0,fill=dominant,seed=340",
            id="parts-lost-under-a-heavy-key",
        ),
        pytest.param(
            "cpu splits=32",
            "dtype=fp32,b=2,hq=6,hkv=2,sq=97,skv=33,d=1,causal=1,align=br,dropout=0.9,fill=dominant,seed=889",
            id="light-merges-that-round-lse-alike",
        ),
        pytest.param(
            "sim:efficient-a100 gpu=h100",
            "dtype=bf16,hq=3,hkv=1,sq=272,d=128,causal=1,dropout=0.9,grad=0,fill=runs,seed=412",
            id="p-rounded-twice",
        ),
        pytest.param(
            "sim:fa2-a100",
            "dtype=fp16,hq=6,hkv=2,sq=361,d=128,fill=overflow,seed=479",
            id="a-large-lse-in-base-2",
        ),
        pytest.param(
            "sim:fa4-b200",
            "dtype=bf16,b=2,sq=159,skv=144,d=1,scale=0.3,align=br,sinks=1,fill=sumloss,seed=805",
            id="one-number-in-every-row",
        ),
        pytest.param(
            "sim:ck-mi300",
            "dtype=bf16,hq=4,hkv=2,sq=118,d=32,scale=1,causal=1,bias=bh11,biasfill=finite,fill=halves,seed=763",
            id="a-truncated-o-shrinks-every-delta",
        ),
    ],
)
@pytest.mark.large
def test_a_rare_rounding_step_is_allowed_for(tool, kernel, case):
    assert run(tool, kernel, case).cases[0]["status"] == "passed"
