"""The table of docs/conformance.md, and the script that writes it. No row's kernel runs here."""

import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

PAGE = "docs/conformance.md"
# It takes the scale for 1 / sqrt(d), so it fails only where a case has another.
KERNEL = """
import attncheck, numpy as np

@attncheck.kernel("numpy", dtypes="fp32", head_sizes=[16], decode_only=True, version="Mine 1.2")
def decode(q, k, v, p):
    s = q.astype(float) @ k.swapaxes(2, 3) / 4
    weights = np.exp(s - s.max(3, keepdims=True))
    return (weights @ v / weights.sum(3, keepdims=True)).astype(q.dtype)

@decode.query
def query(p):
    if p.b * p.hq * p.skv > 600:
        raise attncheck.Decline("it is only for small cases")
"""
ROW = """
[mine]
title = "Mine"
kernel = "mine.py:decode"
suite = "auto-few"
imported = true
note = "on loan"
"""


@pytest.fixture
def tree(tmp_path):
    """A copy of what the script reads and writes."""
    shutil.copytree(ROOT / "conformance", tmp_path / "conformance")
    (tmp_path / "docs").mkdir()
    for page in (PAGE, "docs/findings.md"):
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def update(tree, *arguments, status=0):
    command = [sys.executable, "-B", tree / "conformance/update.py", *arguments]
    done = subprocess.run(command, cwd=tree, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def append(path, text):
    path.write_text(path.read_text() + text)


def test_the_page_has_a_row_for_each_stored_result(tree):
    page = (ROOT / PAGE).read_text()
    (tree / PAGE).write_text(re.sub(r"\d+ passed", "0 passed", page))
    update(tree, "--render")
    assert (tree / PAGE).read_text() == page, "run scripts/conformance --render"
    shown = re.findall(r"<br>`([\w.-]+)` \|", page)
    assert shown == re.findall(
        r'^\["?([\w-]+)"?]$', (tree / "conformance/rows.toml").read_text(), re.M
    )
    assert set(shown) == {path.stem for path in (tree / "conformance/results").iterdir()}
    assert len(shown) >= 20


@pytest.mark.large
def test_a_row_that_ran_elsewhere_is_imported_and_then_stands(tool, tree):
    (tree / "mine.py").write_text(KERNEL)
    append(tree / "conformance/rows.toml", ROW)
    summary = tool.run("mine.py:decode", "--suite=auto-few", status=1).results["summary"]
    update(tree, "--import", "mine=out")
    counts = f"**{summary['passed']} passed, {summary['failed']} failed**<br>{summary['failed']}: "
    line = next(line for line in (tree / PAGE).read_text().splitlines() if "`mine`" in line)
    assert "| Mine 1.2 |" in line and "on loan" in line
    assert counts + "cause not established |" in line

    append(tree / "conformance/rows.toml", 'causes."It has one scale" = "\'scale=\' in case"\n')
    assert "no section 'It has one scale'" in update(tree, "--render", status=2)
    append(tree / "docs/findings.md", "\n### It has one scale\n")
    assert "its stored summary stands" in update(tree, "mine", status=1)
    assert (
        counts + "[It has one scale](findings.md#it-has-one-scale) |" in (tree / PAGE).read_text()
    )


def test_part_of_a_suite_makes_no_row(tool, tree):
    tool.run("cpu", "--case=dtype=fp32,sq=2,d=4")
    assert "one whole suite" in update(tree, "--import", "torch-math=out", status=2)


def test_a_result_of_another_commit_is_refused(tree):
    rows = tree / "conformance/rows.toml"
    rows.write_text(re.sub(r'commit = "\w+"', 'commit = "0123abcd"', rows.read_text()))
    assert "is of another commit" in update(tree, "--render", status=2)


def test_an_unknown_row_is_named(tree):
    assert "there is no row 'absent'" in update(tree, "absent", status=2)
