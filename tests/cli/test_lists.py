"""Masks in a compact form: lists of keys and of blocks, trees and spans."""

import attncheck
import numpy as np
import pytest
from conftest import ROOT
from serving_kernels import attend

KERNEL = f"{ROOT}/tests/cli/serving_kernels.py:listing"
SHAPE = "hq=4,hkv=2,sq=40,skv=90,d=16,qlens=40:7,kvlens=90:33"
CAUSAL = "causal=1,align=br"
LISTS = [
    "topk=16",
    f"topk=64,{CAUSAL},maskfill=nonempty",
    "blocks=3,blockk=16",
    f"blocks=2,blockk=8,blockq=1,{CAUSAL}",
    f"tree=1,{CAUSAL}",
    f"tree=1,topk=48,{CAUSAL}",
    f"spans=2,{CAUSAL}",
    "spans=1,causal=1,window=4:0",
]


def test_a_kernel_that_follows_the_header_is_exact(tool):
    cases = tool.run(KERNEL, *(f"--case=dtype=fp32,{SHAPE},{keys}" for keys in LISTS)).cases
    assert [case["status"] for case in cases] == ["passed"] * len(LISTS)


@pytest.mark.parametrize("keys", LISTS)
def test_a_golden_replays_as_its_case_does(tool, keys):
    case = f"dtype=bf16,{SHAPE},{keys}"
    tool("golden", "--case", case, "--out", "golden.h5")
    generated = tool.run("cpu", "--case", case).cases[0]
    replayed = tool.run("cpu", "--inputs", "golden.h5").cases[0]
    assert replayed["case"] == generated["case"]
    assert replayed["tensors"]["dk"]["digest"] == generated["tensors"]["dk"]["digest"]


@pytest.mark.parametrize(
    "other", ["rows=16", "changed=extras", "nan=k", "batching=gaps,page=16", "layout=framework"]
)
def test_lists_go_with_the_other_keys(tool, other):
    cases = tool.run("cpu", *(f"--case=dtype=bf16,{SHAPE},{keys},{other}" for keys in LISTS)).cases
    assert {case["status"] for case in cases} == {"passed"}


def test_lists_have_holes_and_empty_rows_and_full_ones(tool):
    indices = tool.inputs("dtype=bf16,sq=64,skv=500,d=8,topk=32")["indices"][0]
    used = indices >= 0
    assert used.all(1).any() and (~used).all(1).any() and (used[:, 1:] > used[:, :-1]).any()
    blocks = tool.inputs("dtype=bf16,sq=512,d=8,blocks=4,blockk=16")["block_indices"][0, 0]
    assert {0, 1, 4} <= set((blocks >= 0).sum(1))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("blockk=16", "blockk blocks"),
        ("topk=4,blocks=2", "topk blocks"),
        ("tree=1", "tree causal"),
        (f"tree=1,skv=9,{CAUSAL}", "tree queries"),
        (f"tree=1,alibi=1,{CAUSAL}", "tree alibi"),
        ("spans=1", "spans causal"),
        ("spans=1,causal=1,chunk=8", "spans chunk"),
        ("topk=4,ring=2", "topk sharded"),
    ],
)
def test_keys_that_conflict_are_named(tool, keys, words):
    message = tool("list", "--case", f"dtype=bf16,sq=64,d=64,{keys}", status=2).err
    assert all(word in message.split("': ", 1)[1] for word in words.split()), message


def call(rows):
    """Three queries and six keys, with the keys that each query keeps."""
    random = np.random.default_rng(3)
    q, k, v = (random.standard_normal((1, 1, n, 8)).astype(np.float16) for n in (3, 6, 6))
    visible = np.array([[str(j) in row for j in range(6)] for row in rows.split()])
    return q, k, v, attend(q.astype(float), k, v, visible, 8**-0.5).astype(np.float16)


BOTTOM_RIGHT = {"causal": True, "align": "br"}


@pytest.mark.parametrize(
    ("right", "wrong", "arguments"),
    [
        ("25 - 01", "25 5 01", {"indices": [[[5, 2], [-1, -1], [0, 1]]]}),
        ("01 01 45", "01 45 45", {"block_indices": [[[[0], [2]]]], "blockk": 2}),
        ("0123 0124 01235", "0123 01234 01235", {"parents": [[-1, -1, 0]], **BOTTOM_RIGHT}),
        ("01234 01234 012345", "0123 01234 012345", {"spans": [[[2, 4]]], **BOTTOM_RIGHT}),
    ],
)
def test_assert_attention_takes_each_compact_form(right, wrong, arguments):
    attncheck.assert_attention(*call(right), **arguments)
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(*call(wrong), **arguments)


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("list 1 of sequence 0 in indices has 2 twice", {"indices": [[[0, 1], [2, 2], [0, 1]]]}),
        ("has -2; give -1", {"indices": [[[0, 1], [-2, 2], [0, 1]]]}),
        ("must be an earlier query", {"parents": [[-1, 1, 0]], **BOTTOM_RIGHT}),
        ("block_indices", {"block_indices": [[[[0], [2]]]]}),
    ],
)
def test_a_bad_list_is_refused(words, arguments):
    with pytest.raises(ValueError, match=words):
        attncheck.assert_attention(*call("0 0 0"), **arguments)
