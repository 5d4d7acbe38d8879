"""Runs in which nothing, or the wrong thing, would be tested. None of them may pass."""

import attncheck
import h5py
import numpy as np
import pytest

SMALL = "dtype=fp32,sq=6,d=4,grad=0"
VAST = "dtype=bf16,hq=64,sq=4000000,d=128"


@pytest.mark.parametrize("args", [["--no-faults"], ["--fault", "scale-twice-in-dq"]])
def test_a_selftest_that_runs_no_case_exits_3(tool, args):
    out = tool("selftest", *args, "--case", VAST, status=3).out
    assert "UNTESTED" in out and "SURVIVED" not in out and "\n0 passed, 0 failed, " in out


def test_a_selftest_counts_only_the_kernels_that_it_tested(tool):
    out = tool("selftest", "--no-faults", "--case", SMALL + ",softcap=2").out
    assert "UNTESTED  example" in out and out.endswith("13 passed, 0 failed, 7 untested\n")


def test_a_full_selftest_of_an_inconclusive_case_exits_3(tool):
    args = ("--full", "--fault", "scale-twice-in-dq", "--case", SMALL + ",qlens=0")
    assert "\n0 passed, 0 failed, 21 untested" in tool("selftest", *args, status=3).out


@pytest.mark.parametrize("empty", ["qlens=0", "qlens=0:0", "kvlens=0"])
def test_a_case_with_no_live_element_is_inconclusive(tool, empty):
    case = f"dtype=bf16,sq=16,d=16,{empty}"
    record = tool.run("fault:scale-twice-in-dq", "--case", case, status=3).cases[0]
    assert record["cause"] == "inconclusive" and "no query sees any key" in record["reason"]


def test_an_assertion_on_no_live_element_is_inconclusive():
    x = np.ones((2, 1, 4, 4), np.float32)
    with pytest.raises(attncheck.Inconclusive, match="no query sees any key"):
        attncheck.assert_attention(x, x, x, x * np.nan, qlens=[0, 0])


def test_a_case_with_no_live_element_can_still_fail(tool):
    tool.unruly("write-nothing", "--case", "dtype=bf16,sq=13,d=16,kvlens=0", status=1)


def test_one_live_element_is_enough(tool):
    tool.run("cpu", "--case", "dtype=bf16,sq=16,d=16,qlens=0:1,kvlens=0:1")


@pytest.fixture
def call(tool):
    inputs = tool.inputs(SMALL)
    o = attncheck.reference(**inputs).values["o"].astype(np.float32)
    return {"inputs": inputs, "outputs": {"o": o}}


def with_mask(call, mask):
    return {**call, "inputs": {**call["inputs"], "mask": mask}}


@pytest.mark.parametrize("hidden", [0, -np.inf, -1e9, 0.5])
def test_an_additive_mask_is_refused(tool, call, hidden):
    mask = np.where(np.tri(6, dtype=bool), 0, hidden).astype(np.float32)[None, None]
    assert "additive mask as bias" in tool.check(SMALL, **with_mask(call, mask), status=2).err
    with pytest.raises(ValueError, match="additive mask as bias"):
        attncheck.assert_attention(**call["inputs"], out=call["outputs"]["o"], mask=mask)


def test_a_float_mask_of_zeros_and_ones_is_a_mask(tool, call):
    tool.check(SMALL, **with_mask(call, np.ones((1, 1, 6, 6), np.float32)))
    tool.check(SMALL, **with_mask(call, np.tri(6, dtype=np.float32)[None, None]), status=1)


def test_a_boolean_mask_may_hide_every_key(tool, call):
    mask = np.zeros((1, 1, 6, 6), bool)
    tool.check(SMALL, **with_mask(call, mask), status=1)
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(**call["inputs"], out=call["outputs"]["o"], mask=mask)


def test_a_workspace_that_no_machine_has_is_a_failure(tool):
    args = ("--case", "dtype=bf16,sq=13,d=16", "--bisect")
    record = tool.unruly("negative-workspace", *args, status=1).cases[0]
    assert record["cause"] == "error" and f"{2**64 - 4096} bytes" in record["reason"]
    assert "-4096" in record["reason"]
    assert f"{2**50} bytes" in tool.unruly("huge-workspace", *args, status=125).out


@pytest.mark.parametrize(
    ("group", "name", "value", "advice"),
    [
        ("/", "causal", True, "as causal="),
        ("/", "Causal", "yes", "as causal="),
        ("/", "is_causal", 1, "as causal="),
        ("/", "softmax_scale", 0.25, "as scale="),
        ("/", "window", [2, 0], "as window="),
        ("inputs", "scale", 1.0, "as scale="),
        ("outputs", "dtype", "bf16", "as dtype="),
        ("outputs/o", "causal", True, "as causal="),
        ("outputs/o", "accuracy", "exact", "as accuracy on /"),
        ("inputs/q", "sm_scale", 1.0, "as scale="),
        ("inputs/q", "descale", 0.5, "as descale="),
        ("outputs", "lse_base", "2", "as lse_base on /"),
        ("/", "Accuracy", "exact", "as accuracy on /"),
    ],
)
def test_an_attribute_that_would_change_the_problem_is_refused(
    tool, call, group, name, value, advice
):
    with h5py.File(path := tool.save(SMALL, **call), "r+") as file:
        file[group].attrs[name] = value
    for command in (["check"], ["explain"]) + (["run", "--kernel", "cpu", "--inputs"],) * (
        "outputs" not in group
    ):
        error = tool(*command, path, status=2).err
        assert f"attribute {name} " in error and advice in error


def test_other_attributes_are_named_and_change_nothing(tool, call):
    with h5py.File(path := tool.save(SMALL, **call), "r+") as file:
        file.attrs.update(author="me", seed=7, causal=False, dtype="fp32", scale=0.5)
        file.attrs["window_size"] = (-1, -1)
        file["inputs/q"].attrs.update(device="cuda:0", dtype="torch.float32")
    assert "were not read: author, seed, device, dtype\n" in tool("check", path).out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("dq", "/outputs/dq"),
        ("mask", "/inputs/mask"),
        ("grads/dq", "/grads"),
        ("grad_q", "/grad_q"),
    ],
)
def test_a_dataset_outside_the_groups_is_refused(tool, call, name, text):
    with h5py.File(path := tool.save(SMALL, **call), "r+") as file:
        file[name] = call["inputs"]["q"]
    assert text in tool("check", path, status=2).err


@pytest.mark.parametrize("case", [SMALL, SMALL + ",ring=2"])
def test_a_worker_is_not_told_where_the_cache_is(tool, shared_cache, case):
    shown = tool.unruly("show-environment", "--case", case).err
    assert "PATH=" in shown and str(shared_cache) not in shown
