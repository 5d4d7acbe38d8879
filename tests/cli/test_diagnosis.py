"""Diagnoses that need no further call of the kernel, as `run`, `check` and Python give them."""

import json
import re
import subprocess

import attncheck
import h5py
import numpy as np
import pytest
import tomllib
from conftest import ROOT
from simulate import to_e4m3
from test_explain import MISTAKEN

PLANTED = tomllib.loads((ROOT / "tests/diagnoses/planted.toml").read_text())
PLAIN = "dtype=fp16,b=2,hq=3,sq=12,skv=20,d=16,grad=0"


def perfect(tool, case, dtype=np.float16):
    tool("golden", "--case", case, "--out", "other.h5")
    with h5py.File(tool.folder / "other.h5") as file:
        wide = ("lse", "dsink")
        return {
            name: x[()].astype(np.float32 if name in wide else dtype)
            for name, x in file["expected"].items()
        }


def diagnoses(tool, files):
    """Of (case, outputs) pairs, in one run. Each is its sentences joined, or None."""
    paths = [tool.save(case, f"{n}.h5", outputs=x) for n, (case, x) in enumerate(files)]
    records = tool("check", *paths, "--out", "out", status=1).cases
    assert [record["status"] for record in records] == ["failed"] * len(files)
    found = [record.get("diagnosis") for record in records]
    return [x and f"{x['cause']} {x['detail']}".strip() for x in found]


def assert_each(found, expected):
    assert len(found) == len(expected)
    for sentence, words in zip(found, expected, strict=True):
        assert sentence and words in sentence, (sentence, words)


def bf16_bits(x):
    return ((x.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def where(x, condition, value):
    return np.where(condition, x.dtype.type(value), x)


def test_the_output_is_read(tool):
    o = perfect(tool, PLAIN, np.float64)["o"]
    query, channel = np.ogrid[:12, :16]
    wide = np.pad(o, [(0, 0)] * 3 + [(0, 4)]).ravel()[: o.size].reshape(o.shape)
    changes = {
        "O is all zeros.": o * 0,
        "O is zero for the last queries": where(o, query >= 8, 0),
        "O is zero for some heads or sequences": o * np.array([1, 0, 1])[:, None, None],
        "a part of the head size. That is so from channel 8 on.": where(o, channel >= 8, np.nan),
        "O is the right values times a constant. The factor is 0.7": o * 0.7,
        "The factor is 0.3607, which equals the scale times log2(e).": o * 0.25 * np.log2(np.e),
        "O is clamped. No element is larger than 0.5.": o.clip(-0.5, 0.5),
        "O is rounded to bf16 on the way out.": (bf16_bits(o).astype(np.uint32) << 16).view("f4"),
        "The bits are the right answer in bf16, but the tensor is fp16.": bf16_bits(o).view("f2"),
        "another head. Head 0 has the values of head 2": o[:, ::-1],
        "O is the right answer for another sequence.": o[::-1],
        "another query. Query 0 has the values of query 9": np.roll(o, 3, 2),
        "Channel 0 has the values of channel 15": o[..., ::-1],
        "O is written as if contiguous in the order [batch, sequence, head, dim]": (
            o.swapaxes(1, 2).reshape(o.shape)
        ),
        "O has the right values, shifted along its rows": wide,
        "a factor that differs from head to head": o * np.array([1.5, 0.5, 3])[:, None, None],
        "O is divided by the wrong sum": o * (1.2 + np.sin(query) / 8),
    }
    files = [(PLAIN, {"o": x.astype(np.float16)}) for x in changes.values()]
    assert_each(diagnoses(tool, files), changes)


def test_lse_and_gradients_are_read(tool):
    case = "dtype=fp16,hq=2,sq=24,d=16"
    right = perfect(tool, case)
    q, k = (tool.inputs(case)[name] for name in "qk")
    lse, dq, dk, dv = (right[name] for name in ("lse", "dq", "dk", "dv"))
    changes = {
        "LSE is in base 2, though base e is declared.": {"lse": lse / np.float32(np.log(2))},
        "LSE is off by a constant. It is 1.099, which is the log of 3.": {"lse": lse + np.log(3)},
        "The mean key is subtracted from K": {"lse": lse - (q * k.mean(2)[:, :, None]).sum(3) / 4},
        "dQ is NaN for the last queries": {"dq": where(dq, np.arange(24)[:, None] > 9, np.nan)},
        "LSE is the right answer for another head.": {"lse": lse[:, ::-1]},
        "dQ and dK are short of a factor of the scale.": {"dq": dq * 4, "dk": dk * 4},
        "dK and dV are all zeros.": {"dk": dk * 0, "dv": dv * 0},
        "dK and dV are the other of dK and dV.": {"dk": dv, "dv": dk},
        "That accounts for dQ, but not for the error in dV.": {"dq": -dq, "dv": dv**2},
    }
    files = [(case, right | x) for x in changes.values()]
    assert_each(diagnoses(tool, files), changes)


def test_the_right_answer_to_another_problem_is_named(tool):
    problems = [
        ("causal=1", "causal=1,align=br", "The diagonal ends at the bottom right"),
        ("window=9:4", "window=8:4", "left edge is exclusive, so each query loses its oldest key."),
        ("window=9:4", "window=4:9", "The window's two sides are swapped."),
        ("window=9:4", "window=9:7", "It uses a bound of 7, and not 4."),
        ("softcap=8,scale=0.25", "softcap=2,scale=0.25", "softcap is applied before the scale"),
        ("softcap=3", "softcap=5", "The softcap has the wrong value. It uses a cap of 4.99"),
        ("scale=0.25", "scale=0.31", "It uses a scale of 0.31, which is 1.24 times the right one."),
        ("kvlens=20:20", "kvlens=13:13", "The last keys of each sequence are dropped."),
        ("sinks=1,alibi=1", "alibi=1", "The sink is ignored."),
        ("chunk=8,bias=b1qk", "chunk=8", "The bias is ignored."),
    ]
    files = [(f"{PLAIN},{asked}", perfect(tool, f"{PLAIN},{done}")) for asked, done, _ in problems]
    assert_each(diagnoses(tool, files), [words for *_, words in problems])


@pytest.mark.parametrize(
    "case",
    [
        "dtype=fp16,b=2,hq=4,hkv=2,sq=18,skv=34,d=16,causal=1,align=br,window=20:0,chunk=24,"
        "qlens=18:9,kvlens=34:20,mask=b1qk,prebias=1h1k,softcap=3,bias=1hqk,alibi=1,sinks=1,"
        "dropout=0.25,dlse=1,batching=gaps,pad=finite,changed=extras",
        "dtype=fp16,kvdtype=uint8,b=2,hq=4,hkv=2,sq=3,skv=40,d=16,dv=8,vfromk=1,scale=-0.3,causal=1,"
        "align=br,prefix=16,segments=2,spans=1,descale=head,kvscale=block,kvblock=8,page=8",
    ],
)
def test_errors_that_no_mistake_gives_have_no_diagnosis(tool, case):
    right, random = perfect(tool, case), np.random.default_rng(1)

    def noisy(names, size):
        noise = {name: size * random.standard_normal(right[name].shape) for name in names}
        return right | {
            name: (right[name] + x).astype(right[name].dtype) for name, x in noise.items()
        }

    trials = [noisy(["o"], 0.5), noisy(["lse"], 0.5)]
    trials += [noisy(["dq", "dk"], 0.05), noisy(["dv"], 0.01)] if "dq" in right else []
    assert diagnoses(tool, [(case, x) for x in trials]) == [None] * len(trials)


def diagnosis_in_a_run(tool, fault, case):
    argv = tool.argv("run", "--kernel", f"fault:{fault}", "--stream")
    done = subprocess.run(argv, input=f"{case}\n", env=tool.env, capture_output=True, text=True)
    assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
    return json.loads(done.stdout.splitlines()[-1]).get("diagnosis", {"cause": "none"})


SMALL = "dtype=bf16,hq=2,sq=20,d=16"


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("window-backward", f"{SMALL},window=5:0"),
        ("one-key-dropped", f"{SMALL},skv=128,grad=0"),
        ("tail-in-softmax", f"{SMALL},grad=0"),
        ("stride-v-as-k", f"{SMALL},b=2,grad=0,layout=mixed"),
        ("poison-unwritten", f"{SMALL},skv=30,causal=1"),
        ("heads-not-summed", f"{SMALL},hkv=1"),
        ("empty-nan", f"{SMALL},skv=9,causal=1,align=br,grad=0"),
        ("softcap-overflow", f"{SMALL},softcap=30,grad=0,fill=overflow"),
        ("output-truncated", "dtype=bf16,hq=2,sq=64,skv=8,d=16,grad=0"),
        (
            "fp8-output-truncated",
            "dtype=fp16,odtype=e4m3,hq=2,sq=20,skv=200,d=32,scale=0.11,grad=0",
        ),
        ("p-fp8", f"{SMALL},grad=0"),
        ("scale-log2e-bf16", "dtype=fp16,hq=4,hkv=2,sq=100,skv=30,d=16,rows=8"),
        ("replay-pages", f"{SMALL},b=2,kvlens=20:9,page=4,pad=finite,changed=replay"),
    ],
)
def test_a_run_names_a_planted_fault(tool, fault, case):
    assert re.search(PLANTED[fault], diagnosis_in_a_run(tool, fault, case)["cause"])


def test_a_factor_of_two_in_fp8_may_be_a_descale_or_the_other_form(tool):
    case = "dtype=e5m2,odtype=e4m3,sq=20,d=16,descale=tensor,grad=0,seed=1521399"
    assert diagnosis_in_a_run(tool, "fp8-descale-ignored", case)["cause"] == (
        "V's descale is ignored."
    )
    twice = to_e4m3(2 * perfect(tool, case, np.float32)["o"], np.rint).astype(np.float32)
    assert_each(diagnoses(tool, [(case, {"o": twice})]), ["O is written in the fnuz form"])


def test_one_row_that_is_scaled_is_too_little_to_name_a_mistake(tool):
    o = perfect(tool, PLAIN)["o"]
    rows = np.arange(72).reshape(2, 3, 12, 1)
    one, several = diagnoses(tool, [(PLAIN, {"o": np.where(rows < n, o / 4, o)}) for n in (1, 6)])
    assert "the scale" not in (one or "")
    assert several.startswith("O is multiplied by the scale once too often.")


def test_one_round_value_is_too_little_to_name_a_narrower_format(tool):
    """The weights are 1/512 in place of 1/511, which e5m2 happens to hold."""
    case = "--case=dtype=fp16,sq=33,skv=511,d=64,fill=probe,grad=0"
    out = tool("explain", "--kernel=fault:tail-in-softmax", case, "--no-guess", status=1).out
    assert "Diagnosis:\n  Keys past the end of the sequence" in out and "e5m2" not in out


def test_a_mistake_is_named_beside_a_loss_of_precision(tool):
    o = perfect(tool, f"{PLAIN},causal=1,align=br")["o"]
    noise = 1e-3 * np.random.default_rng(2).standard_normal(o.shape)
    (found,) = diagnoses(tool, [(f"{PLAIN},causal=1", {"o": (o + noise).astype(o.dtype)})])
    assert re.match("The diagonal ends at the bottom right.* a smaller one remains", found)


def test_a_sum_in_16_bits_is_recognised_in_any_order(tool):
    case = "dtype=fp16,sq=32,skv=300,d=32,grad=0"
    q, k, v = (tool.inputs(case)[name][0, 0] for name in "qkv")
    weights = np.exp(q @ k.T * np.float32(32**-0.5))
    o = np.zeros((32, 32), np.float16)
    for j in range(297, -1, -3):
        o = (o + weights[:, j : j + 3] @ v[j : j + 3]).astype(np.float16)
    o = (o / weights.sum(1, keepdims=True)).astype(np.float16)
    words = "O is accumulated in fp16. Its errors follow the size of each element's running sum."
    assert diagnoses(tool, [(case, {"o": o[None, None]})]) == [words]


def test_an_empty_rows_lse_in_the_wrong_place_is_named(tool):
    case = f"{PLAIN},kvlens=0:20"
    right = perfect(tool, case)
    lse = np.stack([np.zeros((3, 12)), np.full((3, 12), -np.inf)]).astype(np.float32)
    assert_each(diagnoses(tool, [(case, right | {"lse": lse})]), ["is written in the wrong place"])


def test_nan_is_blamed_on_empty_rows_only_if_every_head_that_has_one_gives_it(tool):
    case = "dtype=fp16,b=3,hq=2,sq=8,skv=6,d=16,causal=1,align=br,qlens=8:8:4"
    right = perfect(tool, case)
    heads = np.arange(6).reshape(3, 2, 1, 1)
    files = [(case, right | {"dv": where(right["dv"], heads < n, np.nan)}) for n in (1, 4)]
    words = "dV is not finite in just the heads that have a query with no keys."
    assert diagnoses(tool, files) == [None, words]


def test_nan_where_the_last_keys_are_masked_may_be_a_split_with_no_keys(tool):
    case = "dtype=fp16,sq=300,d=16,causal=1"
    right = perfect(tool, case)
    broken = where(right["o"], np.arange(300)[:, None] < 256, np.nan)
    (words,) = diagnoses(tool, [(case, {"o": broken})])
    assert "whose last tile or split of keys is wholly masked" in words and "sum of 0" in words


def test_a_hidden_nan_is_named(tool):
    case = "dtype=fp16,sq=9,d=16,grad=0,nan=k"
    zeros = {"o": np.nan_to_num(perfect(tool, case)["o"])}
    assert_each(diagnoses(tool, [(case, zeros)]), ["A NaN in K is hidden"])


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (
            "inputs=k = kept.setdefault('k', k)",
            "K is stale: the kernel uses that of the call before.",
        ),
        ("output=o = kept['o'] = o + kept.get('o', 0)", "O is added to what the call before left"),
    ],
)
def test_what_is_kept_from_the_call_before_is_named(tool, step, cause):
    case = "--case=dtype=fp32,sq=9,d=16,grad=0,changed=k"
    (record,) = tool.run(MISTAKEN, f"--opt={step}", case, status=1).cases
    assert record["diagnosis"]["cause"].startswith(cause)


@pytest.mark.parametrize(
    ("keys", "step", "detail"),
    [
        (
            "b=4,bias=b11k",
            "scores=bias = bias[[0, 3, 2, 3]]",
            "Sequence 1 gets that of sequence 3.",
        ),
        ("hq=6,hkv=2", "inputs=k[:, 3], v[:, 3] = k[:, 0], v[:, 0]", "Head 3 reads KV head 0."),
        (
            "hq=4",
            "inputs=k, v = (x[:, [0, 1, 0, 3]] for x in (k, v))",
            "Head 2 gets that of head 0.",
        ),
        (
            "b=2,sq=9",
            "inputs=q[1, :, :6] = q[1, :, 3:]; q[1, :, 6:] = 0",
            "is read 3 tokens too late",
        ),
    ],
)
def test_where_an_input_was_read_from_is_found(tool, keys, step, detail):
    case = f"--case=dtype=fp32,skv=20,d=16,grad=0,{keys}" + ",sq=3" * ("sq" not in keys)
    (record,) = tool.run(MISTAKEN, f"--opt={step}", case, status=1).cases
    assert detail in record["diagnosis"]["detail"]


def test_a_run_groups_its_failures_by_cause(tool):
    cases = [f"--case=dtype=bf16,sq={n},d=8,window={n // 3}:0,grad=0" for n in (12, 20, 30)]
    outcome = tool.run("fault:window-left-wide", *cases, status=1)
    cause = "The window reaches one key too far to the left."
    assert f"  diagnosis: {cause} It is right for window=5:0.\n" in outcome.out
    assert f"failures by diagnosis:\n     3  {cause}\n" in outcome.out
    assert cause in (tool.folder / "out/report.html").read_text()


def attention(q, k, v, scale):
    scores = q.astype(np.float32) @ k.astype(np.float32).swapaxes(2, 3) * scale
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return (weights / weights.sum(3, keepdims=True) @ v).astype(q.dtype)


def tensors(*shape):
    return np.random.default_rng(0).standard_normal((3, *shape), np.float32).astype(np.float16)


def test_assert_attention_puts_the_diagnosis_first():
    q, k, v = tensors(1, 2, 20, 16)
    with pytest.raises(AssertionError, match=r"^diagnosis: The scores are not scaled\."):
        attncheck.assert_attention(q, k, v, attention(q, k, v, 1))


@pytest.mark.large
def test_a_large_call_is_diagnosed_on_its_worst_head():
    q, k, v = tensors(2, 9, 1024, 128)
    out = attention(q, k, v, 128**-0.5)
    out[1, 7] = attention(*(x[1:, 7:8] for x in (q, k, v)), 1)
    with pytest.raises(AssertionError, match=r"not scaled\..* only KV head 7 of sequence 1 was"):
        attncheck.assert_attention(q, k, v, out)
