"""A pass that says little is a failure, or is inconclusive, or gives its blind spot."""

import re

import attncheck
import h5py
import numpy as np
import pytest
from simulate import Kernel, round_to

LEFT_PADDED = "dtype=bf16,b=2,hq=2,sq=70,d=32,bias=b1qk,biasfill=lowest"


def golden(tool, case, *flags):
    tool("golden", "--case", case, *flags, "--out", "golden.h5")
    with h5py.File(tool.folder / "golden.h5") as file:
        return {group: {n: x[()] for n, x in file[group].items()} for group in file}


def inconclusive(outcome):
    return {name for name, figures in outcome.tensors.items() if figures["inconclusive"]}


@pytest.mark.parametrize("keys", [300, 8193])
def test_flush16_hardly_widens_sigma_on_normal_inputs(tool, keys):
    case = f"dtype=fp16,sq=8,skv={keys},d=64,grad=0"
    plain, flushed = (golden(tool, case, "--habits", h)["budget"]["o"] for h in ("none", "flush16"))
    assert np.median(flushed / plain) < 1.2


def test_flush16_does_not_excuse_a_wrong_element_at_length(tool):
    case = "dtype=fp16,sq=8,skv=8193,d=64,grad=0"
    o = round_to("fp16", golden(tool, case)["expected"]["o"])
    tool.check(case, "--habits", "flush16", outputs={"o": o})
    o[0, 0, 3, 5] = round_to("fp16", o[0, 0, 3] + 0.0002)[5]
    tool.check(case, "--habits", "flush16", outputs={"o": o}, status=1)


def test_gradients_that_flush16_may_lose_are_inconclusive(tool):
    outcome = tool.run("cpu", "--opt=flush16=1", "--case=dtype=fp16,sq=200,d=64,fill=smallgrad")
    assert inconclusive(outcome) == {"dq", "dk", "dv"}


@pytest.mark.parametrize("keys", [32768, 131072])
@pytest.mark.large
def test_a_case_whose_o_is_inconclusive_is_not_passed_by_its_lse(tool, keys):
    case = f"dtype=e4m3,sq=8,skv={keys},d=128,fill=offset"
    outcome = tool.run("sim:fa3-h100", "--case", case, status=3)
    assert inconclusive(outcome) == {"o"} and outcome.cases[0]["cause"] == "inconclusive"
    assert outcome.tensors["o"]["relative_error"] > 0.35
    assert "could explain an O that is 25% too small" in outcome.out


@pytest.mark.parametrize(
    "case", ["dtype=bf16,hq=4,hkv=1,sq=1,skv=777,d=128,grad=0", "dtype=e4m3,sq=256,d=64"]
)
def test_a_truncated_output_fails_when_decoding_and_in_fp8(tool, case):
    assert tool.run("fault:output-truncated", "--case", case, status=1).tensors["o"]["gain"] < -0.6
    tool.run("cpu", "--case", case)


def test_a_truncated_output_fails_in_fp8_of_class_exact(tool):
    case = "dtype=e4m3,sq=32,d=64"
    o = np.float32(golden(tool, case)["expected"]["o"])
    tool.check(case, "--accuracy", "exact", outputs={"o": round_to("bf16", o)})
    cut = (o.view(np.uint32) & 0xFFFF0000).view(np.float32)
    outcome = tool.check(case, "--accuracy", "exact", outputs={"o": cut}, status=1)
    assert outcome.tensors["o"]["failed_gate"] == "gain"


def test_heads_that_left_padding_waives_are_named(tool):
    outcome = tool.run("cpu", "--case", LEFT_PADDED, "--verbose")
    assert outcome.cases[0]["status"] == "passed" and inconclusive(outcome) == {"dq", "dk", "dv"}
    assert re.search(r"^  dv .* inconclusive in 2 of 4 heads$", outcome.out, re.M)


def test_a_left_padded_call_passes_with_a_warning_unless_its_padding_has_no_gradient(tool):
    x = golden(tool, LEFT_PADDED.replace("bf16", "fp32"))["inputs"]
    x = {name: np.float32(value) for name, value in x.items()}

    def check():
        exact = attncheck.reference(**x).values
        outputs = {name: np.float32(exact[name]) for name in ("dq", "dk", "dv")}
        return attncheck.assert_attention(**x, out=np.float32(exact["o"]), **outputs)

    with pytest.warns(attncheck.InconclusiveWarning, match="dv in 2 of 4 heads"):
        check()
    x["do"] *= x["bias"].max(-1, keepdims=True) > -1e30
    assert not any(figures["inconclusive"] for figures in check()["tensors"].values())


@pytest.mark.parametrize("fill", ["overflow", "negative"])
def test_gradients_that_prescaling_blurs_are_inconclusive(tool, fill):
    case = f"dtype=bf16,sq=100,d=128,fill={fill}"
    assert inconclusive(tool.run("cpu", "--opt=prescale=1", "--case", case)) == {"dq", "dk", "dv"}


@pytest.mark.large
def test_many_partials_do_not_excuse_a_gain_of_one_percent(tool):
    case = "dtype=bf16,sq=128,skv=4096,d=64"
    o = Kernel(parts=64)(case, **tool.inputs(case))["o"]
    tool.check(case, "--partials", 64, outputs={"o": o})
    tool.check(case, "--partials", 64, outputs={"o": round_to("bf16", 1.01 * o)}, status=1)


def test_each_pass_gives_its_blind_spot(tool):
    outcome = tool.run("cpu", "--case=dtype=bf16,sq=100,d=64", f"--case={LEFT_PADDED}", "--verbose")
    share = outcome.tensors["o"]["blind_spot"]
    assert outcome.tensors["o"]["relative_error"] < share < 0.01
    percent = f"{np.ceil(share * 1e4) / 100:.2f}%"
    said = "the largest relative error that could have gone unseen is"
    assert f"blind spot: {said} {percent} in o, " in outcome.out
    assert f"blind spot: {said} over 1000% in o, " in outcome.out
    assert re.search(f"^blind spot in O: {said} .* over 1000% in the loosest$", outcome.out, re.M)
    assert "blind spot" not in tool.run("fault:p-fp8", "--case=dtype=bf16,sq=9,d=8", status=1).out


def test_a_profile_that_admits_a_habit_is_met_but_counts_no_inconclusive_case_as_passed(tool):
    claim = ("--profile=inference-2", "--claim=fp32,decode,non-causal,d32,multiples-of-128")
    outcome = tool("qualify", "--kernel=cpu", "--opt=tf32=1", *claim, "--out", "out")
    skips = [case for case in outcome.cases if case["status"] == "skipped"]
    assert skips and all(case["tensors"]["o"]["inconclusive"] for case in skips)
    total = len(outcome.cases)
    counts = f"{total - len(skips)} of {total} cases, and {len(skips)} in which O is inconclusive"
    assert f"base: met, {counts}" in tool("verify", "out").out
    assert counts in (tool.folder / "out/statement.html").read_text()
