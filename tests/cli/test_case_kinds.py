"""Ranges, NaN inputs, second calls, left padding, new windows and the strides of frameworks."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import BUILD

PICKY = f"{Path(__file__).with_name('picky.py')}:picky"
SMALL = "dtype=fp32,b=2,hq=4,hkv=2,sq=9,skv=21,d=8"


def picky(tool, bug, *keys, status=0):
    cases = [f"--case={SMALL},{more}" for more in keys]
    return tool.run(PICKY, "--opt", f"bug={bug}", *cases, status=status)


@pytest.mark.parametrize(
    ("bug", "missed_by", "caught_by"),
    [
        ("caches-k", "changed=v", "changed=k"),
        ("caches-k", "changed=q", "changed=kv"),
        ("caches-scale", "changed=k", "changed=scale"),
        ("caches-mask", "kvlens=21:5", "kvlens=21:5,changed=lengths"),
        ("caches-mask", "mask=b1qk", "mask=b1qk,changed=extras"),
        ("caches-pages", "page=4", "page=4,changed=pages"),
        ("caches-strides", "layout=bshd", "layout=bshd,changed=strides"),
        ("hides-nan", "seed=0", "nan=q"),
        ("hides-nan", "seed=0", "nan=k"),
        ("hides-nan", "seed=0", "nan=v"),
        ("spreads-nan", "seed=0", "nan=q"),
        ("strides", "bias=b11k", "bias=b11k,layout=framework"),
        ("first-row", "leftpad=13:14,mask=b11k", "leftpad=12:14,mask=b11k"),
    ],
)
def test_each_kind_catches_what_a_plain_case_cannot(tool, bug, missed_by, caught_by):
    assert picky(tool, "", caught_by).cases[0]["status"] == "passed"
    assert picky(tool, bug, missed_by).cases[0]["status"] == "passed"
    assert picky(tool, bug, caught_by, status=1).cases[0]["cause"] == "numerics"


def test_a_large_v_shows_a_detour_through_fp16(tool):
    options = ("--opt", "bug=fp16-v", "--opt", "habits=tf32")
    outcome = tool.run(PICKY, *options, "--case", SMALL, "--case", f"{SMALL},vexp=17", status=1)
    assert [case["status"] for case in outcome.cases] == ["passed", "failed"]


def test_an_exponent_scales_only_its_own_tensor(tool):
    plain = tool.inputs(SMALL)
    for name, exponent in (("q", 20), ("k", -20), ("v", 7), ("do", -3)):
        scaled = tool.inputs(f"{SMALL},{name}exp={exponent}")
        for other, x in plain.items():
            assert (scaled[other] == x * 2.0 ** (exponent * (other == name))).all()


def attend_with_nan(x, keep):
    """Each query in turn, over just the keys that it keeps, so that NaN goes only where it must."""
    q, k, v, do = (x[name].astype(float) for name in ("q", "k", "v", "do"))
    out = {"o": do * 0, "lse": do[..., 0] * 0}
    out |= {f"d{name}": np.zeros(x[name].shape) for name in "qkv"}
    for b, h, i in np.ndindex(q.shape[:3]):
        own, scale = (b, h // 2, keep[i]), np.float32(8**-0.5)
        weights = np.exp(k[own] @ q[b, h, i] * scale)
        p = weights / weights.sum()
        out["o"][b, h, i], out["lse"][b, h, i] = p @ v[own], np.log(weights.sum())
        ds = p * (v[own] @ do[b, h, i] - out["o"][b, h, i] @ do[b, h, i]) * scale
        out["dq"][b, h, i] = ds @ k[own]
        out["dk"][own] += np.outer(ds, q[b, h, i])
        out["dv"][own] += np.outer(p, do[b, h, i])
    return out


@pytest.mark.parametrize("tensor", "qkv")
@pytest.mark.parametrize("window", [(3, 0), (7, -3), (-2, 5)])
def test_a_golden_has_nan_just_where_arithmetic_puts_it(tool, tensor, window):
    case = f"{SMALL},nan={tensor},window={window[0]}:{window[1]}" + ",align=br" * (window[0] > 0)
    inputs = tool.inputs(case)
    assert {name: np.isnan(x).sum() for name, x in inputs.items() if np.isnan(x).any()} == {
        tensor: 1
    }
    ahead = np.arange(21) - np.arange(9)[:, None] - 12 * (window[0] > 0)
    expected = attend_with_nan(inputs, (ahead >= -window[0]) & (ahead <= window[1]))
    assert np.isnan(expected["o"]).any()
    with h5py.File(tool.folder / "golden.h5") as file:
        for name, x in expected.items():
            np.testing.assert_allclose(file["expected"][name][()], x, atol=1e-9, err_msg=name)
    outputs = {name: x.astype(np.float32) for name, x in expected.items()}
    tool.check(case, inputs=inputs, outputs=outputs)
    hidden = tool.check(case, inputs=inputs, outputs={"o": np.nan_to_num(outputs["o"])}, status=1)
    assert "the NaN in the input is hidden" in hidden.out
    inputs[tensor] = np.nan_to_num(inputs[tensor])
    assert "says that it is NaN" in tool.check(case, inputs=inputs, outputs=outputs, status=2).err


def test_cpu_passes_each_kind_in_each_width_with_its_reruns(tool):
    kinds = [
        "nan=q",
        "nan=k,causal=1",
        "nan=v,kvlens=21:1,qlens=9:1,page=4",
        "leftpad=0:15,bias=b1qk,biasfill=lowest,causal=1,align=br",
        "window=-2:-1",
        "window=-1:-4,causal=1,align=br",
        "changed=lengths,qlens=9:2,kvlens=3:21,batching=gaps",
        "bias=1h1k,mask=b11k,prebias=11q1,layout=framework",
    ]
    dtypes = ("fp32", "bf16", "e4m3", "e5m2fnuz")
    cases = [f"--case={SMALL.replace('fp32', dtype)},{kind}" for dtype in dtypes for kind in kinds]
    assert tool.run("cpu", *cases).out.endswith("32 passed, 0 failed, 0 skipped\n")


def test_a_kernel_that_predates_them_skips_the_new_windows_and_strides(tool):
    cases = [f"--case={SMALL},window=7:-3,align=br", f"--case={SMALL},layout=framework"]
    reasons = [case["reason"] for case in tool.run("example", *cases, status=3).cases]
    assert [reason.split()[-1] for reason in reasons] == ["negative-window", "singleton-strides"]


def test_no_row_of_a_nonempty_mask_is_empty(tool):
    for shape in ("b1qk", "bhqk", "11qk"):
        mask = tool.inputs(f"{SMALL},mask={shape},maskfill=nonempty,causal=1,align=br")["mask"]
        assert (mask * np.tri(9, 21, 12)).any(3).all() and 0.3 < mask.mean() < 0.9


def test_a_device_kernel_gets_the_same_addresses_again(tool):
    case = "dtype=fp32,sq=20,d=16,grad=0,changed=k"
    plugin = BUILD / "tests/unruly-device.so"
    told = tool.run(plugin, "--opt", "do=tell-address", "--reruns", "0", "--case", case).err
    first, second = re.findall(r"k is at (\w+)", told)
    assert first == second


def test_a_crash_on_the_first_call_is_named(tool):
    case = "dtype=bf16,sq=4,d=320,changed=q"
    outcome = tool.run("fault:crash", "--case", case, status=1)
    assert outcome.cases[0]["reason"].startswith("on the first of its two calls, backward")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("window=-2:-2", "only one side"),
        ("leftpad=1:2", "leftpad needs a mask"),
        ("leftpad=1:2,mask=11qk", "leftpad needs a mask"),
        ("leftpad=1:22,mask=b11k", "padded length is 21"),
        ("maskfill=nonempty", "maskfill needs"),
        ("nan=q,dropout=0.1", "nan cannot go with"),
        ("nan=q,kvlens=0:0", "nan needs a sequence"),
        ("nan=q,rows=4", "rows cannot go with"),
        ("qexp=31", "qexp"),
        ("changed=do,grad=0", "needs grad=1"),
        ("changed=extras", "needs a mask"),
        ("changed=strides", "needs layout"),
        ("changed=lengths,kvlens=3:3", "differ between"),
        ("changed=pages", "needs page"),
    ],
)
def test_keys_that_make_no_sense_are_refused(tool, keys, complaint):
    assert complaint in tool("list", "--case", f"{SMALL},{keys}", status=2).err


def test_left_padding_in_a_capture_must_be_hidden_and_unread(tool):
    case = f"{SMALL},leftpad=15:0,mask=b11k"
    inputs = tool.inputs(case)
    outputs = {"o": inputs["q"]}
    tool.check(case, inputs=inputs, outputs=outputs, status=1)
    for name, complaint in (("mask", "does not hide key 0"), ("do", "is not zero at query 0")):
        wrong = inputs | {name: np.ones_like(inputs[name])}
        assert complaint in tool.check(case, inputs=wrong, outputs=outputs, status=2).err


@pytest.mark.large
def test_shrink_keeps_the_second_call(tool):
    case = "dtype=fp32,sq=2,d=1,grad=0,changed=scale"
    said = tool("shrink", "--kernel", PICKY, "--opt", "bug=caches-scale", "--case", case)
    assert "changed=scale" in said.out.splitlines()[0]
