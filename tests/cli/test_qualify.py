"""qualify and verify, past what their guide shows."""

import hashlib
import json
import os
import re
import shutil

import h5py
import numpy as np
import pytest
from conftest import ROOT, UNRULY, Tool
from packages import forge

INFERENCE = ("--profile", "inference")


def test_the_profiles_are_frozen():
    digests = {
        path.stem: hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        for path in (ROOT / "cases/profiles").glob("*.yaml")
    }
    assert digests == {
        "context-parallel-1": "74f01d0e555b0809",
        "context-parallel-2": "07e966def6c2b332",
        "inference-1": "e4ed7ed164905bf9",
        "inference-2": "21fdd4f50e7ffe82",
        "training-1": "a19429f6109e146f",
        "training-2": "80788cf649cd0f0b",
    }


@pytest.fixture
def tool(short_tool):
    return short_tool


@pytest.fixture(scope="module")
def package(tmp_path_factory, short_program):
    tool = Tool(tmp_path_factory.mktemp("qualified"), "/nonexistent", short_program)
    tool("qualify", "--kernel", "cpu", *INFERENCE, "--out", "out")
    return tool.folder / "out"


FORGERIES = {
    "the case is missing": lambda r: r["cases"].pop(3),
    "it is there twice": lambda r: r["cases"].append(r["cases"][0]),
    "a skip fails a claim": lambda r: r["cases"][0].update(status="skipped"),
    "its inputs are not the profile's": lambda r: r["cases"][0].update(input_digest="0" * 32),
    "needs o, which was not returned": lambda r: r["cases"][0]["tensors"].pop("o"),
    "over their limits": lambda r: r["cases"][0]["tensors"]["o"].update(max_z=9),
    "is declared eager": lambda r: r["cases"][0]["passes"]["forward"].update({"class": "eager"}),
    "not the published inference-1": lambda r: r["qualification"].update(partials="99"),
}


@pytest.mark.parametrize("problem", FORGERIES)
def test_verify_looks_past_the_checksums(tool, package, problem):
    shutil.copytree(package, tool.folder / "copy")
    forge(tool.folder / "copy", FORGERIES[problem])
    outcome = tool("verify", "copy", status=1)
    assert problem in outcome.out and outcome.out.endswith("NOT VERIFIED: 1 problem\n")


def test_verify_finds_any_edited_or_missing_file(tool, package):
    copy = shutil.copytree(package, tool.folder / "copy")
    assert "self-attested" in (copy / "statement.html").read_text().lower()
    assert json.loads((copy / "device.json").read_text())["kernel"]["device"] == "CPU"
    for name in (copy / "SHA256SUMS").read_text().split()[1::2]:
        (copy / name).write_bytes((package / name).read_bytes() + b" ")
        assert f"{name} does not match" in tool("verify", copy, status=1).out
        (copy / name).unlink()
        assert f"{name} is missing" in tool("verify", copy, status=1).out
        shutil.copy(package / name, copy)
    tool("qualify", "--kernel", "typo", *INFERENCE, "--out", copy, status=2)
    tool("verify", copy)
    (copy / "SHA256SUMS").unlink()
    assert "not a finished package" in tool("verify", copy, status=2).err


@pytest.mark.parametrize(
    ("option", "claim", "reason"),
    [
        ("do=narrow", "base", "a skip fails a claim: declined: d is over 32"),
        ("do=forward-only", "lse", "the claim needs lse, which was not returned"),
        ("eager=1", "base", "forward is declared eager; the profile allows prescaled"),
    ],
)
def test_what_run_would_let_pass_fails_a_claim(tool, option, claim, reason):
    kernel = ("--kernel", UNRULY, "--opt", option)
    outcome = tool("qualify", *kernel, *INFERENCE, "--claim", claim, "--out", "out", status=1)
    assert reason in outcome.out and f"inference-1 {claim}: NOT MET" in outcome.out
    tool("verify", "out", status=1)


def test_there_are_no_filters_or_overrides(tool):
    def options(command):
        return set(re.findall(r"^  (--[\w-]+)", tool(command, "--help").out, re.M))

    # None of these can leave out a case or loosen its verdict, and a new option must not either.
    allowed = "--profile --claim --out --list --export --outputs --jobs --kernel --opt --python"
    allowed += " --strategy --merge --launcher --listen --timeout --resume --undefined"
    assert options("qualify") == set(allowed.split())
    others = (options("run") | options("check")) - options("qualify")
    assert {"--filter", "--known-failures", "--accuracy", "--reruns", "--cache"} <= others
    for flag in sorted(others):
        # With --bisect anywhere on the line, bad usage exits as `git bisect run` expects.
        status = 128 if flag == "--bisect" else 2
        outcome = tool("qualify", "--kernel=cpu", *INFERENCE, "--out=out", flag, status=status)
        assert f"Unknown option {flag}\n" in outcome.err
    assert not (tool.folder / "out").exists()


def test_only_a_published_profile_and_its_claims_can_be_named(tool):
    kernel = ("qualify", "--kernel=cpu", "--out=out")
    error = tool(*kernel, *INFERENCE, "--claim=lse,wings", status=2).err
    assert "inference-1: 'wings' is not one of: base, lse, " in error
    shutil.copy(ROOT / "cases/profiles/inference-1.yaml", tool.folder / "mine-1.yaml")
    relative = os.path.relpath(tool.folder / "mine", tool.program.parent / "cases/profiles")
    for name in ("mine", "./mine-1.yaml", relative):
        error = tool(*kernel, "--profile", name, status=2).err
        assert f"no profile is called '{name}'" in error and "inference-1, inference-2" in error
    assert not (tool.folder / "out").exists()


def test_returned_files_are_held_to_the_profile(tool):
    tool("qualify", *INFERENCE, "--export", "files")
    assert "exists" in tool("qualify", *INFERENCE, "--export", "files", status=2).err
    returned = ("qualify", *INFERENCE, "--outputs", "files", "--out", "out")
    assert "device.txt must say" in tool(*returned, status=2).err
    (tool.folder / "files/device.txt").write_bytes("\ufeffA <chip>\r\ndriver 2\r\n".encode())

    easy, swapped, missing, bare = sorted((tool.folder / "files").glob("*.h5"))[:4]
    with h5py.File(easy, "r+") as file:
        file["inputs/v"][...] = 1
        file["outputs/o"] = np.ones(file["inputs/q"].shape, np.float32)
    shutil.copy(easy, swapped)
    missing.unlink()
    outcome = tool(*returned, status=1)
    reasons = [case["reason"] for case in sorted(outcome.cases, key=lambda c: c["case"] + ".h5")]
    assert "its inputs are not the profile's" in reasons[0] and "of another case" in reasons[1]
    assert "No such file" in reasons[2] and f"{bare.name}" in reasons[3]
    assert outcome.results["summary"]["passed"] == 0
    unread = [case for case in outcome.cases if "No such file" in case["reason"]]
    assert [case["fails"] for case in unread] == [["profile"]]
    assert "BY FILES" in outcome.out and "BY FILES" in (tool.folder / "out/summary.md").read_text()
    other = ("--profile=context-parallel", "--outputs=files", "--out=other")
    assert "none of the files" in tool("qualify", *other, status=2).err
    assert "A &lt;chip&gt;; driver 2" in (tool.folder / "out/statement.html").read_text()


def test_the_cap_on_partials_leaves_out_those_of_the_harness(tool, package):
    case = "dtype=bf16,hq=3,hkv=1,sq=9,d=4,layout=broadcast"
    backward = tool.run("cpu", "--case", case).cases[0]["passes"]["backward"]
    assert backward["partials"] == backward["harness_partials"] == 3
    for own, status in ((16, 0), (17, 1)):
        copy = shutil.copytree(package, tool.folder / str(own))
        declared = backward | {"partials": own + 3}
        forge(copy, lambda r, x=declared: r["cases"][0]["passes"].update(backward=x))
        tool("verify", copy, status=status)


@pytest.mark.parametrize(
    ("what", "profile", "lack"),
    [
        ("no-features", "inference", "the kernel does not declare causal, so it will fail 2 of"),
        ("forward-only", "training", "the kernel has no backward pass, so it will fail 4 of"),
    ],
)
def test_what_a_kernel_lacks_is_said_once_before_running(short_tool, what, profile, lack):
    args = ("--kernel", UNRULY, "--opt", f"do={what}", "--profile", profile, "--out", "out")
    outcome = short_tool("qualify", *args, status=1)
    assert outcome.err.count(lack) == 1 and "NOT MET" in outcome.out
    assert outcome.out.count("FAIL ") <= 1 < outcome.results["summary"]["failed"]
