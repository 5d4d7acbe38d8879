"""`run`, with a Python function as the kernel."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from attncheck import _abi
from conftest import ROOT

KERNELS = Path(__file__).with_name("numpy_kernels.py")
UNLUCKY = "dtype=fp16,sq=13,d=16"
THREE = ("--case", "dtype=fp16,sq=12,d=16", "--case", UNLUCKY, "--case", "dtype=fp32,sq=14,d=16")


def unruly(tool, what, *args, status=0):
    return tool.run(f"{KERNELS}:unruly", "--opt", f"do={what}", *THREE, *args, status=status)


def test_the_ctypes_structs_are_those_of_kernel_h(tmp_path):
    checks = [f"AC_{name.upper()} == {n}" for n, name in enumerate(_abi.DTYPES)]
    checks += [f"AC_CLASS_{name.upper()} == {n}" for n, name in enumerate(_abi.CLASSES)]
    for prefix, names in (("FEATURE", _abi.FEATURES), ("HABIT", _abi.HABITS)):
        words = [name.upper().replace("-", "_") for name in names]
        header = (ROOT / "include/attncheck/kernel.h").read_text()
        assert re.findall(rf"#define AC_{prefix}_(\w+)", header) == words
    for title in ("Tensor", "Mesh", "Problem", "Plan", "Option", "Limits", "Kernel"):
        struct, name = getattr(_abi, title), f"ac_{title.lower()}"
        checks.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        for field, _ in struct._fields_:
            checks.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
    source = "".join(f'_Static_assert({check}, "{check}");\n' for check in checks)
    compiler = ["cc", "-fsyntax-only", "-include", ROOT / "include/attncheck/kernel.h", "-xc", "-"]
    subprocess.run(compiler, input=source.encode(), check=True)


@pytest.mark.large
def test_a_function_with_its_own_backward_passes_what_it_declares(tool):
    outcome = tool.run(f"{KERNELS}:plain", "--suite", "smoke")
    passed = [case for case in outcome.cases if case["status"] == "passed"]
    assert len(passed) > 35 and all(case["absent"] == [] for case in passed)
    assert "declined: bf16 is not among its dtypes" in outcome.out
    kernel = outcome.results["kernel"]
    assert kernel["name"] == "plain" and "NumPy" in kernel["version"] and kernel["sha256"]


def test_visible_joins_every_mask(tool):
    case = "dtype=fp16,b=2,hq=2,sq=40,skv=70,d=8,"
    masks = ["causal=1,align=br,qlens=40:9,kvlens=13:70", "window=5:3,align=br", "chunk=9,align=br"]
    masks += ["segments=3,causal=1", "mask=1h1k,window=-1:7", "mask=b1q1,kvlens=70:1"]
    outcome = tool.run(f"{KERNELS}:tokens_first", *(f"--case={case}{mask}" for mask in masks))
    assert outcome.out.endswith("6 passed, 0 failed, 0 skipped\n")
    assert "absent, so not judged: lse (6), dq (6)" in outcome.out


@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("bshd", "120 24 8 1 False"),
        ("sbhd", "24 48 8 1 False"),
        ("qkv", "360 72 8 1 True"),
        ("inner", "120 24 1 3 False"),
        ("any", "360 24 120 1 False"),
        ("far", "24 1073742128 8 1 False"),
    ],
)
def test_arrays_have_the_cases_strides(tool, layout, strides):
    case = f"dtype=fp16,b=2,hq=3,sq=5,d=8,layout={layout}"
    assert f"strides {strides}\n" in tool.run(f"{KERNELS}:tokens_first", "--case", case).err


@pytest.mark.parametrize(
    ("what", "cause", "text"),
    [
        ("raise", "error", "forward returned an error: ZeroDivisionError: division by zero\n"),
        ("raise-in-query", "error", "in query\n"),
        ("raise-long", "error", "éé\n  last line\n"),
        ("answer-in-query", "error", "raise Decline"),
        ("decline-late", "error", "only `query` may: too late"),
        ("exit", "error", "SystemExit"),
        ("crash", "crash", "forward crashed with signal 11"),
        ("hang", "hang", "forward did not return in 3 s"),
        ("change-input", "changed-input", "changed its input k[0, 0, 4, 5]"),
        ("write-past-row", "out-of-bounds", "+1 from v[0, 0, 0, 15]"),
        ("unwritten", "numerics", "208 of 208 are NaN, infinite or never written"),
        ("wide", "error", "o is float64, not fp16"),
        ("transposed", "error", "o has shape [1, 13, 1, 16], not [1, 1, 13, 16]"),
        ("nothing", "error", "o is missing"),
        ("undeclared-lse", "error", "lse='e'"),
        ("pair", "error", "lse='e'"),
    ],
)
def test_misconduct_fails_one_case(tool, what, cause, text):
    outcome = unruly(tool, what, *(("--timeout", "3") if what == "hang" else ()), status=1)
    assert [case["status"] for case in outcome.cases] == ["passed", "failed", "passed"]
    assert outcome.cases[1]["cause"] == cause and text in outcome.out


def test_an_exception_shows_the_users_frames_and_keeps_the_worker(tool):
    outcome = unruly(tool, "raise", status=1)
    assert re.findall(r'File ".*/(.*)", line \d+, in (\w+)', outcome.out) == [
        ("numpy_kernels.py", "unruly"),
        ("numpy_kernels.py", "divide"),
    ]
    assert len(set(re.findall(r"^worker (\d+)", outcome.err, re.M))) == 1


def test_query_declines_or_plans_and_options_override_it(tool):
    outcome = unruly(tool, "decline", "--opt", "n=7", "--opt", "flag=True")
    assert "skipped 1: declined: thirteen is unlucky" in outcome.out
    assert "'n': 7, 'flag': True" in outcome.err
    assert "paths taken: rows of 16 (2)\njudged as: forward exact (2)" in outcome.out
    declared = ("--opt=accuracy=eager:exact", "--opt=partials=3", "--opt=habits=flush16")
    assert "forward eager with partials + flush16 (3)" in unruly(tool, "", *declared).out


@pytest.mark.parametrize(
    ("option", "status", "text"),
    [
        ("size=3", 2, "one of: do, n, flag, device, accuracy"),
        ("n=many", 2, "'many'"),
        ("flag=perhaps", 2, "0 or 1"),
        ("accuracy=good", 2, "exact, flash"),
        ("partials=-1", 2, "count"),
        ("device=cuda", 3, "no device 'cuda'"),
    ],
)
def test_a_bad_option_is_named(tool, option, status, text):
    assert text in unruly(tool, "", "--opt", option, status=status).err


@pytest.mark.parametrize(
    ("spec", "status", "text"),
    [
        (f"{KERNELS}", 2, "numpy_kernels.py:name"),
        (f"{KERNELS}:absent", 3, "its kernels are: plain, tokens_first, resumable"),
        (f"{KERNELS}:undecorated", 2, "So it needs an adapter"),
        ("absent_package.module:f", 2, "has no module absent_package.module"),
        ("json:absent", 2, "the module json has no 'absent'"),
        ("json:__name__", 3, "is not a function"),
        ("absent.py:f", 3, "there is no file"),
        ("broken.py:f", 3, "unknown feature 'casual'"),
        ("torch:math", 3, "No module named 'torch'"),
    ],
)
def test_a_kernel_that_cannot_load_says_why(tool, spec, status, text):
    (tool.folder / "broken.py").write_text(
        "import attncheck\nf = attncheck.kernel('numpy', features='casual')(max)\n"
    )
    assert text in tool.run(spec, "--case", UNLUCKY, status=status).err


def test_what_open_changes_takes_effect_or_is_refused(tool):
    run = (f"{KERNELS}:reopened", "--case", UNLUCKY + ",causal=1")
    assert "judged as exact" in tool.run(*run).out
    assert "no device 'cuda'" in tool.run(*run, "--opt=set=device=cuda", status=3).err
    assert "'acuracy'" in tool.run(*run, "--opt=set=acuracy=exact", status=3).err


def test_a_kernel_can_be_in_a_package_or_import_its_neighbours(tool):
    package = tool.folder / "a b/pkg"
    package.mkdir(parents=True)
    shutil.copy(KERNELS, package)
    (package / "__init__.py").touch()
    (package / "mine.py").write_text("from .numpy_kernels import plain\n")
    (package.parent / "my-kernel.py").write_text("from pkg.mine import plain\n")
    for spec in ("a b/pkg/mine.py:plain", "a b/my-kernel.py:plain"):
        assert tool.run(spec, "--case", UNLUCKY).out.endswith("1 passed, 0 failed, 0 skipped\n")


def test_python_picks_the_interpreter_and_is_in_the_line_to_paste(tool):
    python = tool.folder / "other python"
    python.write_text(f'#!/bin/sh\necho the other one >&2\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    outcome = unruly(tool, "wrong", "--python", python, status=1)
    assert "the other one" in outcome.err
    again = subprocess.run(outcome.cases[1]["repro"], shell=True, env=tool.env, capture_output=True)
    assert again.returncode == 1 and b"the other one" in again.stderr
    assert "no program" in unruly(tool, "", "--python", "absent", status=2).err


def test_an_edit_within_a_second_is_what_gets_judged(tool):
    tool.env.pop("PYTHONDONTWRITEBYTECODE", None)
    tool.env["PYTHONPYCACHEPREFIX"] = str(tool.folder / "bytecode")
    (tool.folder / "one_key.py").write_text(
        "import attncheck, helper\n"
        "@attncheck.kernel('numpy')\n"
        "def attention(q, k, v, p):\n"
        "    return v * helper.FACTOR\n"
    )
    for factor, status, moment in (("1.0", 0, 0.1), ("1.5", 1, 0.3)):
        helper = tool.folder / "helper.py"
        helper.write_text(f"FACTOR = {factor}")
        os.utime(helper, (1000 + moment,) * 2)
        tool.run("one_key.py:attention", "--case", "dtype=fp32,sq=1,d=4,grad=0", status=status)
        (bytecode,) = (tool.folder / "bytecode").rglob(f"{tool.folder.name}/helper.*.pyc")
        os.utime(bytecode, (1000.2,) * 2)


UNKNOWN = """
import numpy as np

def fused(query, key, value, is_causal_mask, sm_scale, block=64):
    s = query.astype("d") @ key.astype("d").swapaxes(2, 3) * sm_scale
    s = np.where(np.tri(*s.shape[2:], dtype=bool) | (not is_causal_mask), s, -np.inf)
    e = np.exp(s - s.max(3, keepdims=True))
    return (e / e.sum(3, keepdims=True) @ value.astype("d")).astype(query.dtype)
"""


def test_the_adapter_that_is_printed_for_an_unknown_signature_runs(tool):
    (tool.folder / "library").mkdir()
    (tool.folder / "library/ops.py").write_text(UNKNOWN)
    text = tool.run("library.ops:fused", status=2).err
    (tool.folder / "adapter.py").write_text(text[text.index("import attncheck") :])
    case = "dtype=fp16,sq=40,d=16,scale=0.1,causal=1,grad=0"
    assert "1 passed" in tool.run("adapter:attention", "--case", case).out
