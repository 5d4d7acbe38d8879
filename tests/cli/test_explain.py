"""explain and shrink."""

import re

import h5py
import numpy as np
import pytest
from conftest import UNRULY


def named(outcome):
    return re.findall(r"^  \d\. (.*)", outcome.out, re.M)


def outputs_of(tool, case):
    """Those of a perfect fp16 kernel."""
    tool("golden", "--case", case, "--out", "other.h5")
    with h5py.File(tool.folder / "other.h5") as file:
        outputs = {name: x[()] for name, x in file["expected"].items()}
    return {"o": outputs["o"].astype(np.float16), "lse": outputs["lse"].astype(np.float32)}


PLAIN = "dtype=fp16,sq=40,skv=50,d=32,grad=0"


@pytest.mark.parametrize(
    ("asked", "computed", "finding"),
    [
        ("causal=1", "causal=1,align=br", "the diagonal ends at the bottom right"),
        ("window=9:4", "window=8:4", "the window's size counts the query's own position"),
        ("window=9:4", "window=4:9", "the window's sides are swapped"),
        ("softcap=8,scale=0.25", "softcap=2,scale=0.25", "the softcap comes before the scale"),
        ("scale=0.177", "scale=0.1767578125", "(-0.14%): it is rounded to bf16"),
        ("scale=0.25", "scale=0.31", "a fitted scale of 0.31"),
    ],
)
@pytest.mark.sweep
def test_a_rival_convention_is_named(tool, asked, computed, finding):
    path = tool.save(f"{PLAIN},{asked}", outputs=outputs_of(tool, f"{PLAIN},{computed}"))
    assert any(finding in line for line in named(tool("explain", path, status=1)))


def test_lse_in_base_2_is_named_and_passes_once_declared(tool):
    outputs = outputs_of(tool, PLAIN)
    path = tool.save(PLAIN, outputs=outputs | {"lse": outputs["lse"] / np.float32(np.log(2))})
    assert "another convention: LSE is in base 2" in named(tool("explain", path, status=1))
    assert "nothing to explain" in tool("explain", path, "--lse-base", "2").out


def test_a_fault_is_named_in_a_kernel_that_rounds_otherwise(tool):
    kernel = ("--kernel", "fault:scale-twice-in-dq", "--opt", "tile_k=24", "--opt", "exp2=1")
    outcome = tool("explain", *kernel, "--case", "dtype=bf16,sq=50,d=16", status=1)
    assert named(outcome) == ["fault:scale-twice-in-dq: dQ is scaled twice"]
    assert "the backward pass is wrong, and the forward pass is right" in outcome.out


def test_an_error_that_nothing_accounts_for_is_only_located(tool):
    kernel = ("--kernel", UNRULY, "--opt", "do=one-wrong")
    outcome = tool("explain", *kernel, "--case", "dtype=bf16,sq=13,d=16,grad=0", status=1)
    assert "in 1 of 13 rows, at query 7; only channel 3" in outcome.out
    assert not named(outcome) and "Nothing that was tried accounts for it" in outcome.out


@pytest.mark.parametrize(
    ("options", "case", "finding"),
    [
        pytest.param(
            ["do=claim-exact"],
            "dtype=bf16,sq=200,d=32",
            "it passes with class flash",
            marks=pytest.mark.large,
        ),
        (["do=hide-habits", "tf32=1"], "dtype=fp32,sq=30,d=16", "it passes with habits tf32"),
    ],
)
def test_a_looser_declaration_is_offered(tool, options, case, finding):
    options = [f"--opt={option}" for option in options]
    assert finding in tool("explain", "--kernel", UNRULY, *options, "--case", case, status=1).out


def test_a_sharded_failure_names_its_rank(tool):
    kernel = ("--kernel", UNRULY, "--opt", "do=crash")
    outcome = tool("explain", *kernel, "--case", "dtype=bf16,sq=26,d=8,ring=2", status=1)
    assert "rank 1" in outcome.out and "crashed" in outcome.out


def test_a_sampled_case_gets_all_but_the_faults(tool):
    case = "dtype=fp16,sq=300,d=32,rows=8"
    outcome = tool("explain", "--kernel", "fault:scale-log2e-bf16", "--case", case, status=1)
    assert "log2(e) is rounded to bf16" in named(outcome)[0] and "sampled case" in outcome.out
    assert "8 queries are sampled" in outcome.out


@pytest.mark.parametrize(
    ("fault", "case", "smallest"),
    [
        (
            "window-left-wide",
            "dtype=bf16,b=2,hq=4,hkv=2,sq=90,d=32,causal=1,window=31:0,softcap=30,layout=bshd",
            "dtype=bf16,sq=2,skv=1,d=1,window=0:0,grad=0",
        ),
        (
            "scale-twice-in-dq",
            "dtype=fp16,b=2,hq=2,sq=40,d=32,alibi=1,qlens=40:7",
            "dtype=fp16,sq=1,skv=2,d=2,dv=1",
        ),
        ("crash", "dtype=bf16,hq=2,sq=30,d=300,causal=1", "dtype=bf16,sq=1,d=257,dv=1"),
    ],
)
def test_shrink_prints_a_small_case_that_still_fails(tool, fault, case, smallest):
    assert tool("shrink", "--kernel", f"fault:{fault}", "--case", case).out == smallest + "\n"
    tool.run(f"fault:{fault}", "--case", smallest, status=1)


def test_bad_usage(tool):
    assert "nothing to shrink" in tool("shrink", "--kernel=cpu", "--case", PLAIN, status=3).err
    assert "give the --case" in tool("shrink", "--kernel=cpu", status=2).err
    assert "give one file" in tool("explain", status=2).err
    assert "it is a folder" in tool("explain", ".", status=2).err
    declared = ("--kernel=cpu", "--case", PLAIN, "--accuracy=eager")
    assert "leave out --accuracy eager" in tool("explain", *declared, status=2).err
    assert "none.h5" in tool("explain", "none.h5", status=2).err
