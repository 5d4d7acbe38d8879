"""assert_attention, capture and reference, on NumPy arrays."""

import attncheck
import h5py
import numpy as np
import pytest
from attncheck import _bridge, _calls

ONES = np.ones((1, 1, 2, 4), np.float16)


@pytest.fixture
def golden(tool):
    def load(case):
        tool("golden", "--case", case, "--out", "golden.h5")
        with h5py.File(tool.folder / "golden.h5") as file:
            return [
                {name: x[()] for name, x in file[group].items()}
                for group in ("inputs", "expected", "budget")
            ]

    return load


def call(golden, case, dtype=np.float16):
    """The arguments of assert_attention for a kernel that only rounds its outputs."""
    inputs, expected, _ = golden(case)
    wide = ("lse", "dsink")
    outputs = {n: x.astype(np.float32 if n in wide else dtype) for n, x in expected.items()}
    return inputs | {"out": outputs.pop("o")} | outputs


PLAIN = "dtype=fp16,b=2,hq=4,hkv=2,sq=30,skv=50,d=16"


@pytest.mark.parametrize(
    ("keys", "arguments"),
    [
        ("causal=1,align=br", {"causal": True, "align": "br"}),
        ("window=7:-1,scale=0.5", {"window": (7, None), "scale": np.float32(0.5)}),
        ("qlens=30:3,kvlens=9:50", {"qlens": [30, 3], "kvlens": np.array([9, 50])}),
        ("bias=1hqk,mask=b11k,sinks=1,softcap=2", {"softcap": 2}),
        ("alibi=1,segments=3,dropout=0.25,chunk=20", {"dropout": 0.25, "chunk": 20}),
    ],
)
def test_a_right_call_passes_and_one_with_a_key_left_out_does_not(golden, keys, arguments):
    tensors = call(golden, f"{PLAIN},{keys}")
    record = attncheck.assert_attention(**tensors, **arguments, accuracy="exact")
    assert record["absent"] == [] and record["passes"]["backward"]["class"] == "exact"
    del arguments[list(arguments)[-1]]
    with pytest.raises(AssertionError, match=r"outside the error budget: o, .*\no\[\d"):
        attncheck.assert_attention(**tensors, **arguments)


def test_zero_or_missing_gradients_do_not_pass(golden):
    tensors = call(golden, PLAIN)
    with pytest.raises(AssertionError, match="budget: dk\n"):
        attncheck.assert_attention(**tensors | {"dk": tensors["dk"] * 0})
    with pytest.raises(ValueError, match="dk is None"):
        attncheck.assert_attention(**tensors | {"dk": None})


def test_inputs_that_prove_nothing_do_not_pass():
    q = np.full((1, 1, 4, 8), 0.0, np.float16)
    v = np.array([1, -1, 1, -1 + 2**-11], np.float16).reshape(1, 1, 4, 1)
    with pytest.raises(attncheck.Inconclusive):
        attncheck.assert_attention(q, q, v, np.zeros_like(v))


def test_one_gradient_that_proves_nothing_does_not_pass(golden):
    tensors = call(golden, "dtype=fp32,sq=40,d=8,bias=11qk,biasfill=lowest", np.float32)
    with pytest.raises(attncheck.Inconclusive, match="any dk, dv here"):
        attncheck.assert_attention(**tensors | {"dk": -tensors["dk"]})


def test_a_bias_keeps_its_own_dtype(golden):
    tensors = call(golden, "dtype=fp32,sq=20,d=8,bias=11qk,biasdtype=fp16", np.float32)
    attncheck.assert_attention(**tensors | {"dbias": tensors["dbias"].astype(np.float16)})


def test_axes_widened_outputs_short_masks_and_lse_styles(golden):
    x = call(golden, f"{PLAIN},mask=11qk")
    q, k, v, out = (x[name].swapaxes(1, 2) for name in ("q", "k", "v", "out"))
    lse = np.nan_to_num(x["lse"] / np.log(2), neginf=7)
    more = {"mask": x["mask"][0, 0], "lse": lse, "lse_base": 2, "empty_lse": 7}
    attncheck.assert_attention(q, k, v, out.astype(np.float32), axes="bshd", **more)
    with pytest.raises(ValueError, match="hq=30 is not a multiple of hkv=50"):
        attncheck.assert_attention(q, k, v, out, **more)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"is_causal": True}, "unknown key: 'is_causal' is not one of"),
        ({"accuracy": "good"}, "exact, flash"),
        ({"bias": np.ones((30, 50), bool)}, "as mask"),
        ({"dQ": None}, "dQ is None"),
        ({"do": None}, "has no do"),
        ({"q": np.zeros((4, 30, 16), np.float16)}, r"q has shape \[4, 30, 16\]"),
        ({"q": np.zeros((2, 4, 30, 16))}, "'float64' is not one of"),
        ({"q": np.full((2, 4, 30, 16), np.nan, np.float16)}, r"^q\[0, 0, 0, 0\] is nan"),
        ({"out": np.full((2, 4, 30, 16), 0.1, np.float32)}, "odtype"),
        ({"out": np.zeros((2, 30, 4, 16), np.float16)}, "axes='bshd'"),
        ({"mask": np.full((30, 50), -1e4)}, "as bias"),
    ],
)
def test_a_mistake_in_the_call_is_not_a_verdict(golden, change, message):
    with pytest.raises(ValueError, match=message):
        attncheck.assert_attention(**call(golden, PLAIN) | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"out": (ONES, ONES[..., 0])}, "out is of type tuple, not an array; give only O"),
        ({"out": [ONES]}, "out is of type list"),
        ({"q": None}, "q is None"),
        ({"v": None}, "v is None"),
        ({"q": ONES.tolist()}, "q is of type list"),
        ({"k": "k.npy"}, "k is of type str"),
        ({"lse": (ONES, ONES[..., 0])}, "lse is of type tuple"),
        ({"dq": {"dq": ONES}}, "dq is of type dict"),
        ({"mask": lambda b, h, i, j: i >= j}, "mask is of type function"),
        ({"v": ONES.astype(np.complex64)}, "v holds complex64"),
        ({"habits": 5}, "habits: '5' is not one of"),
        ({"window": {"left": 1, "right": 2}}, "window is of type dict"),
        ({"attn_mask": ONES}, "attn_mask is an array, but .* mask, bias"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        attncheck.assert_attention(**dict.fromkeys(("q", "k", "v", "out"), ONES) | change)


@pytest.mark.parametrize(
    ("mask", "whole"),
    [
        (np.array([False, False]), True),
        ([0, 0], True),
        (np.array([0, -np.inf], np.float16), False),
        (np.array([1 + 2**-40, 0]), False),
    ],
)
def test_a_mask_is_sent_with_its_own_values_and_kind(mask, whole):
    request, tensors = _calls.request_of({"q": ONES, "mask": mask}, "bhsd")
    assert request["datasets"][1]["whole"] == whole and (tensors[1] == mask).all()


def test_no_record_but_a_pass_is_taken_for_one(monkeypatch):
    record = {"status": "skipped", "reason": "no element is live", "tensors": {}}
    monkeypatch.setattr(_bridge.Bridge, "ask", lambda *_: record)
    with pytest.raises(attncheck.Inconclusive, match="no element is live"):
        attncheck.assert_attention(ONES, ONES, ONES, ONES)


def test_reference_gives_the_goldens_values_and_sigmas(golden):
    inputs, expected, sigmas = golden(f"{PLAIN},causal=1,bias=b11k")
    result = attncheck.reference(**inputs, causal=True)
    assert result.case == f"{PLAIN},causal=1,bias=b11k" and result.values.keys() == expected.keys()
    for name, x in expected.items():
        np.testing.assert_allclose(result.values[name], x, rtol=1e-11, atol=1e-13)
        np.testing.assert_allclose(result.sigmas[name], sigmas[name], rtol=1e-4)
    forward = attncheck.reference(*(inputs[name].swapaxes(1, 2) for name in "qkv"), axes="bshd")
    assert {name: x.shape for name, x in forward.sigmas.items()} == {
        "o": (2, 30, 4, 16),
        "lse": (2, 4, 30),
    }


def test_a_capture_carries_its_declarations_to_check_and_replays(tool, golden):
    tensors = call(golden, f"{PLAIN},causal=1")
    tensors["lse"] /= np.float32(np.log(2))
    declared = {"accuracy": ("exact", "eager"), "partials": 2, "habits": ["flush16"], "lse_base": 2}
    attncheck.capture(tool.folder / "call.h5", **tensors, causal=True, note="é", **declared)
    assert (
        "backward: judged as eager with 2 partials, habits flush16" in tool("check", "call.h5").out
    )
    tool("check", "call.h5", "--lse-base", "e", status=1)
    with h5py.File(tool.folder / "call.h5") as file:
        assert file.attrs["note"] == "é" and (file["outputs/dk"][()] == tensors["dk"]).all()
    attncheck.capture(tool.folder / "in.h5", *(tensors[name] for name in "qkv"), causal=True)
    tool.run("cpu", "--inputs", "call.h5", "in.h5")
    tool.run("fault:causal-no-diagonal", "--inputs", "in.h5", status=1)
    with pytest.raises(ValueError, match="No such file"):
        attncheck.capture(tool.folder / "absent/call.h5", **tensors)


def test_bridge_is_not_for_users(tool):
    assert "bridge" not in tool("--help").out and "Python" in tool("bridge", status=2).err
