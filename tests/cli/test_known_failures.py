"""--known-failures."""

from xml.etree import ElementTree

import h5py
import pytest

UNLUCKY, OTHER = "dtype=bf16,sq=13,d=16", "dtype=bf16,sq=12,d=16"
WINDOW = "dtype=bf16,sq=50,d=16,window=3:0,grad=0"


def known(tool, fails, case=UNLUCKY, more=""):
    text = f"- reason: it is <old>\n  fails: {fails}\n  cases:\n    - {case}\n{more}"
    (tool.folder / "known.yaml").write_text(text)
    return "--known-failures", "known.yaml"


def test_the_listed_failure_is_neither_red_nor_a_pass(tool):
    flag = known(tool, "crash", "D=16, dtype=bfloat16, sq=13")
    outcome = tool.unruly("crash", "--case", UNLUCKY, "--case", OTHER, *flag)
    assert outcome.out.endswith("1 passed, 0 failed, 1 skipped\n")
    assert "skipped 1: known failure: it is <old>" in outcome.out
    skipped = ElementTree.parse(tool.folder / "out/junit.xml").find(".//skipped")
    assert skipped.get("message") == "known failure: it is <old>"
    tool.unruly("crash", "--case", UNLUCKY, *flag)
    tool.unruly("crash", "--case", OTHER, *flag)


@pytest.mark.parametrize(
    ("kernel", "fails", "more", "cause"),
    [
        ("fault:window-left-wide", "[lse, o]", "", "known-failure"),
        ("fault:window-left-wide", "o, lse", "  max_z: 1e9", "known-failure"),
        ("fault:window-left-wide", "[o, lse]", "  max_z: 20", "numerics"),
        ("fault:window-left-wide", "o", "", "numerics"),
        ("fault:window-left-wide", "[o, lse, dq]", "", "numerics"),
        ("fault:window-left-wide", "[o, lse, non-finite]", "", "numerics"),
        ("fault:window-left-wide", "crash", "", "numerics"),
        ("cpu", "[o, lse]", "", "unexpected-pass"),
    ],
)
def test_any_other_outcome_is_red(tool, kernel, fails, more, cause):
    flag = known(tool, fails, WINDOW, more)
    outcome = tool.run(kernel, "--case", WINDOW, *flag, status=int(cause != "known-failure"))
    assert outcome.cases[0]["cause"] == cause


def test_nan_is_not_a_known_loss_of_precision(tool):
    case = UNLUCKY + ",grad=0"
    tool.unruly("write-nothing", "--case", case, *known(tool, "[o, lse]", case), status=1)
    tool.unruly("write-nothing", "--case", case, *known(tool, "[o, lse, non-finite]", case))


def test_another_error_or_more_nan_is_red(tool):
    for message, status in (("out of registers", 0), ("out of memory", 1)):
        flag = known(tool, "error", more=f"  message: {message}")
        outcome = tool.unruly("error", "--case", UNLUCKY, *flag, status=status)
    assert "does not fit `message`" in outcome.out
    assert 'out of registers"\n' in (tool.folder / "out/failures.yaml").read_text()
    assert "message" in tool.unruly("error", "--case", UNLUCKY, *known(tool, "error"), status=2).err
    case = UNLUCKY + ",grad=0"
    flag = known(tool, "[o, lse, non-finite]", case, "  max_nonfinite: 16")
    tool.unruly("write-nothing", "--case", case, *flag, status=1)


def test_files_of_one_case_are_told_apart(tool):
    tool.run("fault:window-left-wide", "--case", WINDOW, status=1)
    (tool.folder / "calls").mkdir()
    next(tool.folder.glob("out/failures/*.h5")).rename(tool.folder / "calls/a: b.h5")
    with h5py.File(tool.folder / "calls/a: b.h5") as file:
        wrong = file["outputs/o"][()]
    tool.save(WINDOW, "calls/c.h5", outputs={"o": wrong})
    tool("check", "calls/a: b.h5", "--out", "out", status=1)
    text = (tool.folder / "out/failures.yaml").read_text().replace("reason:", "reason: old")
    (tool.folder / "known.yaml").write_text(text)
    files = (tool.folder / "calls/a: b.h5", "calls/c.h5")
    outcome = tool("check", *files, "--known-failures", "known.yaml", "--out", "out", status=1)
    assert [case["cause"] for case in outcome.cases] == ["known-failure", "numerics"]
    assert "known" not in outcome.cases[1]


def test_a_listed_case_that_is_skipped_is_red(tool):
    case = UNLUCKY + ",softcap=2"
    outcome = tool.run("example", "--case", case, *known(tool, "o", case), status=1)
    assert "is now skipped: the kernel does not declare: softcap" in outcome.out


@pytest.mark.large
def test_a_runs_failures_need_only_their_reasons(tool):
    args = ("fault:window-left-wide", "--suite", "smoke", "--group", "windows")
    failed = tool.run(*args, status=1).results["summary"]["failed"]
    text = (tool.folder / "out/failures.yaml").read_text()
    (tool.folder / "known.yaml").write_text(text)
    assert "give the reason" in tool.run(*args, "--known-failures", "known.yaml", status=2).err
    text = "\ufeff" + text.replace("reason:", "reason: off by one").replace("\n", "\r\n")
    (tool.folder / "known.yaml").write_bytes(text.encode())
    summary = tool.run(*args, "--known-failures", "known.yaml").results["summary"]
    assert summary["known_failures"] == failed > 5
    (tool.folder / "known.yaml").write_text("# All fixed.\n")
    tool.run("cpu", *args[1:], "--known-failures", "known.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"- fails: o\n  cases: {UNLUCKY}", "line 1: this entry has no reason"),
        (f"- reason: x\n  fails: wrong\n  cases: {UNLUCKY}", "line 2: 'wrong' is not one of: o,"),
        (f"- reason: x\n  fails: []\n  cases: {UNLUCKY}", "line 2: fails must name"),
        (f"- reason: x\n  fails: o\n  cases: [{UNLUCKY}]", "line 3: case 'dtype=bf16'"),
        (f"- reason: x\n  fails: o\n  cases: ['{UNLUCKY}', '{UNLUCKY},b=1']", "listed twice"),
        (f"- reason: x\n  fails: o\n  max_z: big\n  cases: {UNLUCKY}", "line 3: max_z"),
        (f"- reason: x\n  fails: o\n  case: {UNLUCKY}", "line 3"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tool, text, message):
    (tool.folder / "known.yaml").write_text(text)
    outcome = tool.run("cpu", "--case", UNLUCKY, "--known-failures", "known.yaml", status=2)
    assert "known.yaml: " in outcome.err and message in outcome.err
