"""`check --sample` and `assert_attention(sample=True)`, on cases without `rows`."""

import attncheck
import h5py
import numpy as np
import pytest
from simulate import Kernel, round_to

CASE = "dtype=bf16,hq=4,hkv=2,sq=400,d=8,causal=1"
NOT_JUDGED = "summed over every query, so not judged: dk, dv"


@pytest.fixture
def data(tool):
    """The inputs, a right kernel's outputs, and the rows that are sampled and that are not."""
    tool("golden", "--case", f"{CASE},rows=256", "--out", "rows.h5")
    with h5py.File(tool.folder / "rows.h5") as file:
        rows = file["index/rows"][()]
    inputs = tool.inputs(CASE)
    return inputs, Kernel()(CASE, **inputs), rows, np.setdiff1d(np.arange(400), rows)


def test_a_full_do_leaves_dk_and_dv_unjudged_and_says_so(tool, data):
    inputs, outputs, *_ = data
    outputs["dk"][:] = 0
    outcome = tool.check(CASE, "--sample", inputs=inputs, outputs=outputs)
    assert list(outcome.tensors) == ["o", "lse", "dq"] and outcome.cases[0]["absent"] == []
    assert outcome.cases[0]["sample"] == {"rows": 256, "not_judged": ["dk", "dv"]}
    assert f"  {NOT_JUDGED}\n" in outcome.out and "not judged: dk (1), dv (1)" in outcome.out
    assert outcome.cases[0]["case"] == CASE and outcome.cases[0]["repro"].endswith(" --sample")
    alone = tool.check(CASE, "--sample", inputs=inputs, outputs={"dk": outputs["dk"]}, status=3)
    assert "can judge none of these outputs" in alone.out


def test_a_do_on_only_a_few_rows_has_every_gradient_judged(tool, data):
    inputs, _, _, others = data
    inputs["do"][:, :, np.arange(400) != others[7]] = 0
    outputs = Kernel()(CASE, **inputs)
    assert len(tool.check(CASE, "--sample", inputs=inputs, outputs=outputs).tensors) == 5
    outputs["dk"][0, 1, 5] = outputs["dq"][0, 1, others[7]] = 0
    outcome = tool.check(CASE, "--sample", inputs=inputs, outputs=outputs, status=1)
    assert outcome.cases[0]["fails"] == ["dq", "dk"]


@pytest.mark.parametrize(("name", "value"), [("dk", np.nan), ("dv", np.inf), ("dq", -np.inf)])
def test_what_is_not_judged_must_still_be_finite(tool, data, name, value):
    _, outputs, _, others = data
    outputs[name][0, 1, others[0], 2] = value
    outcome = tool.check(CASE, "--sample", outputs=outputs, status=1)
    assert outcome.cases[0]["fails"] == [name, "non-finite"]
    assert outcome.cases[0]["passes"]["backward"]["tightest"] == "none"


def rounded(inputs, **keys):
    """O in fp16, from a kernel that only rounds it."""
    with np.errstate(over="ignore"):
        return attncheck.reference(*inputs, **keys).values["o"].astype("f2")


def test_an_o_that_rightly_overflows_passes():
    q, k, v = round_to("bf16", np.random.default_rng(0).normal(size=(3, 1, 1, 400, 8)))
    inputs, keys = (q, k, v * 2**15), {"dtype": "bf16", "window": (1, 0)}
    o = rounded(inputs, **keys)
    assert np.isinf(o).sum() > 20
    assert attncheck.assert_attention(*inputs, o, **keys, sample=True)["sample"]["rows"] == 256


def test_a_short_sequence_beside_a_long_one_has_rows_of_its_own():
    random = np.random.default_rng(0)
    inputs = [random.normal(size=(2, 1, n, 4)).astype("f2") for n in (30000, 16, 16)]
    o = rounded(inputs, qlens=[30000, 30])
    attncheck.assert_attention(*inputs, o, qlens=[30000, 30], sample=True)
    o[1, 0, 17] = 0
    with pytest.raises(AssertionError, match="at query 17"):
        attncheck.assert_attention(*inputs, o, qlens=[30000, 30], sample=True)


@pytest.mark.parametrize("name", ["o", "dq"])
def test_a_wrong_sampled_row_fails_and_so_does_a_nan_anywhere(tool, data, name):
    _, outputs, rows, others = data
    outputs[name][0, 3, others[-1], 1] = 5
    tool.check(CASE, "--sample", outputs=outputs)
    for row, value in [(rows[100], 5), (others[0], np.nan)]:
        wrong = outputs | {name: outputs[name].copy()}
        wrong[name][0, 3, row, 1] = value
        outcome = tool.check(CASE, "--sample", outputs=wrong, status=1)
        assert outcome.tensors[name]["worst"]["index"] == [0, 3, row, 1]
        assert "256 queries are sampled" in outcome.out and "class met: none" in outcome.out


@pytest.mark.parametrize(
    ("keys", "not_judged"),
    [
        ("bias=1hqk,mask=b11k,sinks=1,softcap=2", ["dk", "dv", "dbias", "dsink"]),
        ("alibi=1,segments=3,dropout=0.25,chunk=90", ["dk", "dv"]),
        ("qlens=300:7,kvlens=40:300,causal=1,align=br", ["dk", "dv"]),
    ],
)
def test_any_feature_can_be_sampled(tool, keys, not_judged):
    case = f"dtype=bf16,b=2,hq=2,hkv=1,sq=300,d=8,{keys}"
    tool("golden", "--case", case, "--out", "golden.h5")
    with h5py.File(tool.folder / "golden.h5") as file:
        outputs = {name: x[()].astype("f4") for name, x in file["expected"].items()}
    outputs |= {n: round_to("bf16", x) for n, x in outputs.items() if n not in ("lse", "dsink")}
    outcome = tool.check(case, "--sample", "--accuracy=exact", outputs=outputs)
    assert outcome.cases[0]["sample"]["not_judged"] == not_judged


def test_a_short_case_is_judged_whole_and_left_padding_is_refused(tool):
    case = CASE.replace("sq=400", "sq=256")
    outcome = tool.check(case, "--sample", outputs=Kernel()(case, **tool.inputs(case)))
    assert len(outcome.tensors) == 5 and "sample" not in outcome.cases[0]
    outputs = {"o": np.zeros((1, 4, 400, 8), "f4")}
    refused = tool.check(f"{CASE},leftpad=3,mask=111k", "--sample", outputs=outputs, status=2)
    assert "leftpad or nan cannot be sampled" in refused.err


def test_an_assertion_warns_of_what_it_did_not_judge(data):
    inputs, outputs, rows, _ = data
    call = inputs | {"out": outputs.pop("o"), "dtype": "bf16", "causal": True} | outputs
    with pytest.warns(attncheck.InconclusiveWarning, match="sample=True: dk, dv"):
        assert NOT_JUDGED in attncheck.assert_attention(**call, sample=True)["text"]
    call["out"][0, 0, rows[9]] = 0
    with pytest.raises(AssertionError, match=f"at query {rows[9]}"):
        attncheck.assert_attention(**call, sample=True)
    with pytest.raises(ValueError, match="sample must be True or False, not 64"):
        attncheck.assert_attention(**call, sample=64)
