"""attncheck.suite, under a pytest of its own."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import BUILD

CASES = [f"dtype=fp16,sq={sq},d=16" for sq in (12, 13, 14)]
HEAD = f"import attncheck\nfrom numpy_kernels import attend, unruly\nCASES = {CASES}\n"


def run_pytest(tool, source, *args):
    folder = tool.folder / "tests"
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("numpy_kernels.py"), folder)
    (folder / "test_it.py").write_text(HEAD + source)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--junitxml=report.xml", "tests", *args],
        cwd=tool.folder,
        env=tool.env | {"PYTHONPATH": str(BUILD / "python")},
        capture_output=True,
        text=True,
    )
    tests = ElementTree.parse(tool.folder / "report.xml").iter("testcase")
    ends = {t.get("name"): [x for x in t if x.tag != "properties"] for t in tests}
    kinds = {name: x[0].get("type", x[0].tag) if x else "passed" for name, x in ends.items()}
    return kinds, done.stdout


@pytest.mark.parametrize("args", [(), ("-n", "2")])
def test_each_case_is_a_test_with_its_id(tool, args):
    source = """
@attncheck.suite("smoke", groups="windows")
@attncheck.kernel("numpy", features="causal window", dtypes="fp32 fp16")
def test_mine(q, k, v, p):
    return attend(q, k, v, p)[0]
"""
    kinds, _ = run_pytest(tool, source, *args)
    ids = tool("list", "--suite", "smoke", "--group", "windows").out.split()
    assert kinds == {
        f"test_mine[{case}]": "pytest.skip" if re.search("bf16|br", case) else "passed"
        for case in ids
    }


def test_failures_crashes_and_known_failures(tool):
    (tool.folder / "tests").mkdir()
    (tool.folder / "tests/known.yaml").write_text(f"- reason: old\n  fails: o\n  cases: {CASES[1]}")
    source = """
def tests(do, **more):
    return attncheck.suite(cases=CASES, options={"do": do}, **more)(unruly)
test_wrong, test_crash = tests("wrong"), tests("crash")
test_known = tests("wrong", known_failures="known.yaml")
test_fixed = tests("", known_failures="known.yaml")
test_absent = attncheck.suite(cases=CASES)("absent.so")
class TestBundled:
    test_cpu = attncheck.suite(cases=CASES, options={"splits": 2})("cpu")
    test_python = attncheck.suite(cases=CASES)(unruly)
"""
    kinds, out = run_pytest(tool, source)
    middle = {"wrong": "failure", "crash": "failure", "known": "pytest.xfail", "fixed": "failure"}
    for name, kind in (middle | {"cpu": "passed", "python": "passed"}).items():
        assert [kinds[f"test_{name}[{case}]"] for case in CASES] == ["passed", kind, "passed"]
    assert {kinds[f"test_absent[{case}]"] for case in CASES} == {"failure"}
    assert out.count("\nattncheck: ") == 3 and "Captured stderr" in out and "o[0, 0, " in out
    repro = re.search("reproduce: (.*test_wrong.*)", out)[1]
    assert subprocess.run(repro, shell=True, env=tool.env, capture_output=True).returncode == 1


def test_what_was_not_judged_shows(tool):
    source = """
@attncheck.suite(cases=CASES, options={"partials": (0, 2)})
@attncheck.kernel("numpy")
def test_nothing(q, k, v, p):
    return attend(q, k, v, p)[0]

@test_nothing.query
def decline(p):
    raise attncheck.Decline("no")

test_forward = attncheck.suite(cases=CASES)(unruly)
"""
    kinds, out = run_pytest(tool, source)
    assert list(kinds.values()) == ["pytest.skip", "pytest.skip", "failure"] + ["passed"] * 3
    assert "every case is skipped" in out
    assert "in 3 passes of test_forward: absent: lse, dq, dk, dv" in out


def test_a_suite_that_does_not_exist_stops_collection(tool):
    kinds, out = run_pytest(tool, "test_it = attncheck.suite('smok')('cpu')")
    assert list(kinds.values()) == ["error"] and "no suite is called 'smok'" in out


@pytest.mark.parametrize("args", [(), pytest.param(("-n", "2"), marks=pytest.mark.nightly)])
def test_a_suite_fails_where_the_command_would_not_exit_0(tool, args):
    tool("run", "--kernel=cpu", f"--case={CASES[0]}", "--out=base")
    source = """
@attncheck.kernel("numpy")
def short(q, k, v, p):
    return attend(q, k, v, p)[0]

@short.query
def decline(p):
    if p.sq > 12:
        raise attncheck.Decline("too long")

test_chosen = attncheck.suite(cases=CASES)(short)
test_whole = attncheck.suite(cases=CASES)(short)
test_apart = attncheck.suite(cases=CASES[1:], arguments=["--baseline=base"])("cpu")
test_shared = attncheck.suite(cases=CASES, arguments=["--baseline=base"])("cpu")
"""
    kinds, out = run_pytest(tool, source, "-k", "not (chosen and 12)", *args)
    ends = {
        name: [kinds.get(f"test_{name}[{case}]") for case in CASES]
        for name in ("chosen", "whole", "apart", "shared")
    }
    assert ends == {
        "chosen": [None, "pytest.skip", "failure"],
        "whole": ["passed", "pytest.skip", "pytest.skip"],
        "apart": [None, "passed", "failure"],
        "shared": ["passed"] * 3,
    }
    assert "every case is skipped" in out and "none of these cases passed in the baseline" in out


def test_the_last_test_to_run_closes_the_suite_and_its_results_are_whole(tool):
    source = """
test_skips = attncheck.suite(cases=[f"{case},causal=1" for case in CASES])(unruly)
test_saved = attncheck.suite(cases=CASES, arguments=["--out=out"])("cpu")
"""
    kinds, _ = run_pytest(tool, source, "-k", "not 14")
    assert list(kinds.values()) == ["pytest.skip", "failure", "passed", "passed"]
    results = json.loads((tool.folder / "out/results.json").read_text())
    assert results["complete"] and len(results["cases"]) == 2


def test_each_xdist_worker_is_a_job_of_its_own(tool):
    tool.env["PYTEST_XDIST_WORKER"] = "gw5"
    source = """
@attncheck.suite(cases=CASES[0])
@attncheck.kernel("numpy")
def test_it(q, k, v, p):
    assert __import__("os").environ["ATTNCHECK_JOB"] == "5"
    return attend(q, k, v, p)[0]
"""
    assert list(run_pytest(tool, source)[0].values()) == ["passed"]


@pytest.mark.large
def test_a_fitted_suite_is_listed_for_each_kernel(tool):
    source = """
@attncheck.suite(groups="range", arguments=["--opt", "multiple=64", "--reruns=0"])
@attncheck.kernel("numpy", dtypes="fp32", head_sizes=24, options={"multiple": 1})
def test_mine(q, k, v, p):
    return attend(q, k, v, p)[0]

class TestClass:
    test_inner = attncheck.suite("auto-few", groups="nonpositive-scale")(
        attncheck.kernel("numpy", dtypes="fp16", decode_only=True)(test_mine.attncheck_kernel)
    )

@test_mine.query
def query(p):
    if p.sq % p.options["multiple"]:
        raise attncheck.Decline("not a multiple")

test_missing = attncheck.suite("auto")("./missing.so")
"""
    kinds, printed = run_pytest(tool, source)
    assert kinds.pop("test_missing[no-cases]") == "failure"
    assert set(kinds.values()) == {"passed"}, printed
    mine = [name for name in kinds if name.startswith("test_mine")]
    assert len(mine) == 2 and all("d=24" in name and "qexp=" in name for name in mine)
    assert ["sq=1," in name for name in kinds if name.startswith("test_inner")] == [True, True]
