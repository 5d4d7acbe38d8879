"""Profiles with choices: which options are claimed, what is said of them, and claims by files."""

import re
import shutil

import h5py
import pytest
from conftest import UNRULY, Tool
from packages import answer, forge

INFERENCE = ("--profile", "inference-2")
HABITS = "flush16,tf32,short-sum,deferred,3xtf32,approx-tanh,sinks16,dropout16,gqa16"
THE_CAP = {"accuracy": "prescaled", "partials": 16, "habits": HABITS}
DECODE = "decode,non-causal,d32"

PAGED_DECODE = """
import attncheck
import numpy as np


@attncheck.kernel("numpy", features="paged lengths", dtypes="fp16", grad=False,
                  options={"keys": 1 << 30, "longest": 1 << 30})
def attention(q, k, v, p):
    o = np.empty_like(q)
    for b, length in enumerate(np.minimum(p.kv_lengths, p.options["keys"])):
        pages = p.page_table[b, : -(-length // 32)]
        keys, values = (np.concatenate(x[pages], 1)[:, :length].astype(float) for x in (k, v))
        s = q[b].astype(float) @ keys.swapaxes(1, 2) * p.scale
        weights = np.exp(s - s.max(2, keepdims=True))
        o[b] = weights @ values / weights.sum(2, keepdims=True)
    return o


@attention.query
def query(p):
    if p.sq != 1 or "paged" not in p.features or p.layouts["k"].shape[2] != 32 or p.d != 32:
        raise attncheck.Decline("it only decodes, with heads and pages of 32")
    if p.skv > p.options["longest"]:
        raise attncheck.Decline("there are too many keys")
    return attncheck.Plan()
"""
ITS_OPTIONS = (
    "dtype fp16; phase decode; masking non-causal; head d32; storage page-32; batching padded; "
    "length any-length"
)


def paged_decode(tool, *args, status=0):
    (tool.folder / "decode.py").write_text(PAGED_DECODE)
    kernel = ("--kernel", "decode.py:attention")
    return tool("qualify", *kernel, *INFERENCE, *args, "--out", "out", status=status)


def listed(tool, profile, claims):
    """Each case, after its claim."""
    text = tool("qualify", "--profile", profile, "--claim", claims, "--list").out
    return [tuple(line.split()) for line in text.splitlines()]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    tool = Tool(tmp_path_factory.mktemp("decode"), "/nonexistent")
    paged_decode(tool)
    return tool.folder / "out"


def test_a_kernel_that_only_decodes_fp16_pages_meets_the_base(tool, package):
    for text in (tool("verify", package).out, (package / "summary.md").read_text()):
        assert f"inference-2 options: {ITS_OPTIONS}\n" in text
        assert "inference-2 base: met, 21 of 21 cases" in text
    assert ITS_OPTIONS in (package / "statement.html").read_text()


def test_the_base_fails_a_kernel_that_stops_at_8192_keys(tool):
    outcome = paged_decode(tool, "--opt", "keys=8192", status=1)
    failed = [case["case"] for case in outcome.cases if case["status"] == "failed"]
    assert failed and all(re.search(r"skv=8\d{3}", case) for case in failed)


def test_a_kernel_that_accepts_no_whole_base_fails_the_nearest(tool):
    outcome = paged_decode(tool, "--opt", "longest=4096", status=1)
    assert ITS_OPTIONS in outcome.out and "base: NOT MET, 18 of 21" in outcome.out
    assert "a skip fails a claim: declined: there are too many keys" in outcome.out


def test_a_named_option_is_never_replaced_by_one_that_the_kernel_takes(tool):
    outcome = paged_decode(tool, "--claim", "fp16,bf16,decode", status=1)
    assert "dtype bf16, fp16; phase decode;" in outcome.out and "base: NOT MET" in outcome.out


def test_an_extension_is_held_to_its_tensors_under_options_that_the_kernel_chose(tool):
    outcome = paged_decode(tool, "--claim", "lse", status=1)
    assert "base: met" in outcome.out and "lse: NOT MET" in outcome.out
    assert "the claim needs lse, which was not returned" in outcome.out


def test_a_kernel_with_no_features_meets_the_base_of_training(tool):
    kernel = ("--kernel", UNRULY, "--opt=do=no-features")
    outcome = tool("qualify", *kernel, "--profile=training-2", "--claim=d32", "--out", "out")
    assert "taking the options bf16, non-causal, padded, any-length;" in outcome.err
    assert all(set(case["tensors"]) >= {"o", "dq", "dk", "dv"} for case in outcome.cases)


def test_a_run_whose_options_the_kernel_chose_resumes(tool):
    paged_decode(tool)
    assert "21 of 21 cases already judged" in paged_decode(tool, "--resume").err
    assert ITS_OPTIONS in tool("verify", "out").out
    error = paged_decode(tool, "--resume", "--claim=page-16", status=2).err
    assert "another profile or set of claims" in error


FORGERIES = {
    "its inputs are not the profile's": lambda r: r["cases"][0].update(input_digest="0" * 32),
    "the case is missing": lambda r: r["qualification"]["options"]["dtype"].append("bf16"),
    "not among the claimed cases": lambda r: r["qualification"]["options"].update(head=["d64"]),
    "not the published inference-2": lambda r: r["qualification"]["options"].pop("batching"),
}


@pytest.mark.parametrize("problem", FORGERIES)
def test_verify_holds_a_package_to_its_options(tool, package, problem):
    forge(shutil.copytree(package, tool.folder / "copy"), FORGERIES[problem])
    assert problem in tool("verify", "copy", status=1).out


def test_the_claims_are_crossed_with_every_claimed_option(tool):
    apart = [
        listed(tool, "inference-2", f"{dtype},{phase},window")
        for dtype in ("bf16", "fp16")
        for phase in ("prefill", "decode")
    ]
    together = listed(tool, "inference-2", "window,decode,fp16,prefill,bf16")
    assert sorted(together) == sorted(case for cases in apart for case in cases)
    assert all({claim for claim, _ in cases} == {"base", "window"} for cases in apart)


def test_an_extension_needs_a_case_under_the_options(tool):
    args = ("qualify", *INFERENCE, "--list", "--claim")
    error = tool(*args, "decode,segments", status=2).err
    assert "inference-2 has no case of segments with the options decode;" in error
    assert "no case of multi-token" in tool(*args, "segments,multi-token", status=2).err
    claims = {claim for claim, _ in listed(tool, "inference-2", "decode,all")}
    assert "multi-token" in claims and "segments" not in claims
    assert all("dtype=e4m3," in case for _, case in listed(tool, "inference-2", "descale"))


def test_outputs_are_judged_for_what_was_exported(tool):
    claims = f"{DECODE},fp16,page-16,window,strides"
    tool("qualify", *INFERENCE, "--claim", claims, "--export", "files")
    answer(tool, "files", listed(tool, "inference-2", claims))
    returned = ("qualify", *INFERENCE, "--outputs", "files", "--out", "out")

    assert re.findall(r"(\S+): met", tool(*returned).out) == ["base", "window", "strides"]
    verified = tool("verify", "out").out
    assert "dtype fp16; phase decode;" in verified
    assert "claimed, but not observed: page-16, strides\n" in verified
    statement = (tool.folder / "out/statement.html").read_text()
    assert "Files cannot show <b>page-16, strides</b>" in statement
    forge(tool.folder / "out", lambda r: r["qualification"].update(not_observed=[]))
    tool("verify", "out", status=1)

    assert re.findall(r"(\S+): met", tool(*returned, "--claim=window").out) == ["base", "window"]
    assert "and not for bf16, alibi" in tool(*returned, "--claim=bf16,alibi", status=2).err
    other = ("qualify", "--profile=training-2", *returned[3:])
    assert "claims.txt is not of training-2" in tool(*other, status=2).err

    with h5py.File(next((tool.folder / "files").glob("*.h5")), "r+") as file:
        file["inputs/v"][...] = file["outputs/o"][...] = 1
    assert "its inputs are not the profile's" in tool(*returned, status=1).out
    (tool.folder / "files/claims.txt").unlink()
    assert "cannot read files/claims.txt" in tool(*returned, status=2).err


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("profile", "options"),
    [
        ("inference-2", "decode,d32,page-16,packed"),
        *(
            pytest.param(*pair, marks=pytest.mark.nightly)
            for pair in (
                ("inference-1", "base"),
                ("training-1", "base"),
                ("context-parallel-1", "base"),
                ("inference-2", "prefill,decode,causal,non-causal,d32"),
                ("inference-2", "prefill,decode,non-causal,e5m2,d32"),
                ("training-2", "causal,non-causal,padded,packed,fp16,d32"),
                ("context-parallel-2", "causal,non-causal,ring-3,zigzag,d32"),
            )
        ),
    ],
)
def test_every_claim_can_be_met_by_files(tool, profile, options):
    chosen = ("qualify", "--profile", profile, "--claim", f"{options},all")
    cases = listed(tool, profile, chosen[-1])
    tool(*chosen, "--export", "files")
    # Under the widest budget that is allowed, each case must still tell the truth from zeros.
    widest = THE_CAP | ({"accuracy": "flash"} if "e5m2" in options else {})
    answer(tool, "files", cases, **(widest if profile.endswith("-2") else {}))
    outcome = tool(*chosen, "--outputs", "files", "--out", "out")
    assert set(re.findall(r"(\S+): met, ", outcome.out)) == {claim for claim, _ in cases}
    tool("verify", "out")
    shutil.rmtree(tool.folder / "files")
