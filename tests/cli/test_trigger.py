"""The search for what triggers a failure, as `explain` prints it."""

import re
from pathlib import Path

import pytest

KERNEL = f"{Path(__file__).with_name('triggered_kernel.py')}:attention"


def trigger(tool, kernel, *args):
    """The sentence, and the cases that are said to fail and to pass."""
    out = tool("explain", "--kernel", kernel, *args, status=1).out
    section = out.partition("What triggers it:\n")[2]
    failing, passing = (
        re.findall(rf"{word}: +(dtype=\S+)", section) for word in ("fails", "passes")
    )
    return section.partition("\n")[0].strip(), failing, passing


def hidden(when, *more):
    return KERNEL, "--opt", f"when={when}", *more


def test_each_clause_of_a_compound_trigger_has_a_case_that_passes(tool):
    kernel = hidden("p.skv > 128 and group >= 3 and p.b > 1")
    case = "dtype=fp16,b=3,hq=8,hkv=2,sq=2,skv=150,d=8,causal=1,align=br,softcap=30,grad=0"
    sentence, failing, passing = trigger(tool, *kernel, "--case", case)
    assert sentence == (
        "It fails from 129 keys, only with a group of 3 or more and more than one sequence."
    )
    assert failing == ["dtype=fp16,b=2,hq=4,hkv=1,sq=2,skv=150,d=8,grad=0"]
    assert passing == [
        failing[0].replace(*change) for change in [("hq=4", "hq=2"), ("b=2,", ""), ("150", "128")]
    ]
    assert len(tool.run(*kernel, *(f"--case={x}" for x in passing)).cases) == 3


@pytest.mark.parametrize(
    "when, case, sentence",
    [
        (
            "p.skv % 16 and p.causal",
            "dtype=fp16,sq=9,skv=20,d=8,causal=1",
            "It fails only with a causal mask, "
            "only when the number of keys is not a multiple of 16.",
        ),
        (
            "p.sq == 1 and p.d > 16 and dtype == 'float16'",
            "dtype=fp16,sq=1,skv=9,d=32",
            "It fails in fp16 but not in fp32, only with a head size of 17 or more, "
            "only when the number of queries is 1.",
        ),
        (
            "p.sq == p.skv >= 13",
            "dtype=fp16,sq=20,d=8",
            "It fails from 13 tokens, only when there are as many queries as keys.",
        ),
        (
            "group & (group - 1) and p.d != p.dv",
            "dtype=fp16,hq=6,hkv=2,sq=2,skv=8,d=16,dv=8",
            "It fails only when the group size is not a power of two and V's head size differs "
            "from K's.",
        ),
        # No rule that it knows describes this, so it says only what it saw.
        (
            "p.skv % 7 == 2",
            "dtype=fp16,sq=1,skv=9,d=8",
            r"It fails when the number of keys is 9 but not \d+.",
        ),
        (
            "p.b > 1 and p.kv_lengths is not None",
            "dtype=fp16,b=3,sq=2,skv=9,d=8,kvlens=9:4:7",
            "It fails only with a key length for each sequence and more than one sequence.",
        ),
    ],
)
def test_a_hidden_trigger_is_stated(tool, when, case, sentence):
    assert re.fullmatch(sentence, trigger(tool, *hidden(when), f"--case={case},grad=0")[0])


def test_an_exception_has_a_trigger_too(tool):
    kernel = hidden("p.sq < p.skv", "--opt=does=raise")
    sentence, _, _ = trigger(tool, *kernel, "--case=dtype=fp16,sq=3,skv=9,d=8,grad=0")
    assert sentence == "It fails only when there are fewer queries than keys."


def test_a_declined_case_bears_out_no_clause(tool):
    kernel = hidden("True", "--opt=declines=not p.causal or p.sq != p.skv")
    sentence, failing, passing = trigger(
        tool, *kernel, "--case=dtype=fp16,sq=9,d=8,causal=1,grad=0"
    )
    assert sentence.startswith("It fails on every variation that was tried")
    assert "causal=1" in failing[0] and not passing


@pytest.mark.parametrize(
    "fault, case, sentence",
    [
        (
            "tail-lone-key",
            "dtype=fp32,b=2,sq=2,skv=300,d=8,kvlens=300:257",
            "It fails only when the number of keys is 1 more than a multiple of 256.",
        ),
        ("crash", "dtype=bf16,sq=1,skv=8,d=260", "It fails only with a head size of 257 or more."),
        (
            "softmax-no-max",
            "dtype=bf16,sq=8,d=8,fill=overflow",
            "It shows with fill=overflow, and not with the default values, which may only hide "
            "the error.",
        ),
        (
            "replay-lengths",
            "dtype=bf16,sq=1,skv=9,d=8,kvlens=7,changed=replay",
            "It fails only with a key length for each sequence and an earlier call.",
        ),
    ],
)
def test_the_trigger_of_a_planted_fault_is_stated(tool, fault, case, sentence):
    assert trigger(tool, f"fault:{fault}", "--case", case)[0] == sentence


def test_a_large_case_is_cut_down_before_it_is_varied(tool):
    case = "dtype=fp32,sq=769,d=8,grad=0"
    sentence, failing, _ = trigger(tool, "fault:tail-lone-key", "--case", case)
    assert sentence == "It fails only when the number of keys is 1 more than a multiple of 256."
    assert failing == ["dtype=fp32,sq=65,skv=769,d=8,grad=0"]


def test_a_file_may_be_needed_for_its_values(tool):
    case = "dtype=fp32,sq=2,skv=8,d=8,grad=0"
    inputs = tool.inputs(case)
    inputs["q"][..., 0] = 7
    path = tool.save(case, inputs=inputs)
    sentence, _, passing = trigger(tool, *hidden("q.max() == 7"), "--inputs", path)
    assert sentence.startswith("It needs the file's values") and passing == [case]
    sentence, _, _ = trigger(tool, *hidden("p.sq > 1"), "--inputs", path)
    assert sentence == "It fails only with more than one query."
