"""`run`, with kernels that behave and kernels that do not."""

import json
import os
import pty
import shutil
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import ROOT, UNRULY

UNLUCKY = "dtype=bf16,sq=13,d=16"
THREE = ("--case", "dtype=bf16,sq=12,d=16", "--case", UNLUCKY, "--case", "dtype=fp32,sq=14,d=16")


def statuses(outcome):
    return [case["status"] for case in outcome.cases]


@pytest.mark.parametrize(
    ("what", "cause", "text"),
    [
        ("crash", "crash", "forward crashed with signal 4"),
        ("crash-in-query", "crash", "query crashed with signal 6"),
        ("crash-in-backward", "crash", "backward crashed with signal 6"),
        ("exit", "crash", "forward exited with status 0"),
        ("write-far", "crash", "forward crashed with signal 11"),
        ("hang", "hang", "forward did not return in 2 s"),
        ("error", "error", "out of registers"),
        ("bad-class", "error", "out of range"),
        ("write-past-end", "out-of-bounds", "from o[0, 0, 12, 15]"),
        ("add-past-end", "out-of-bounds", "from o[0, 0, 12, 15]"),
        ("write-between-rows", "out-of-bounds", "+1 from o[0, 0, 2, 15]"),
        ("write-before", "out-of-bounds", "4 bytes before lse"),
        ("overrun-workspace", "out-of-bounds", "+1 from workspace"),
        ("change-input", "changed-input", "forward changed its input k[0, 0, 4, 5]"),
        ("change-o-in-backward", "changed-input", "backward changed its input o[0, 0, 0, 0]"),
        ("write-nothing", "numerics", "208 of 208 are NaN, infinite or never written"),
        ("read-past-end", "numerics", "o[0, 0, 3, 1]: got"),
    ],
)
def test_misconduct_fails_one_case_with_its_cause(tool, what, cause, text):
    outcome = tool.unruly(what, *THREE, *(("--timeout", "2") if what == "hang" else ()), status=1)
    assert statuses(outcome) == ["passed", "failed", "passed"]
    assert outcome.cases[1]["cause"] == cause and text in outcome.out
    assert outcome.out.endswith("2 passed, 1 failed, 0 skipped\n")


@pytest.mark.large
def test_a_change_to_a_large_input_is_found_by_its_row(tool):
    case = "dtype=fp32,sq=13,skv=66000,d=128,dv=1,grad=0"
    reason = tool.unruly("change-input", "--case", case, status=1).cases[0]["reason"]
    assert reason == "forward changed its input k[0, 0, 4, :]"


@pytest.mark.parametrize("what", ["print", "fork", "round-up"])
def test_side_effects_do_not_reach_other_cases(tool, what):
    clean, outcome = tool.run("cpu", *THREE), tool.unruly(what, *THREE)
    assert outcome.cases[2]["tensors"] == clean.cases[2]["tensors"]
    assert "chatter" not in outcome.out


def is_gone(pid):
    for _ in range(500):
        status = Path(f"/proc/{pid}/status")
        if not status.exists() or "zombie" in status.read_text():
            return True
        time.sleep(0.01)
    return False


def test_a_hang_leaves_no_process_behind(tool):
    outcome = tool.unruly("hang-with-child", "--case", UNLUCKY, "--timeout", "2", status=1)
    assert is_gone(max(int(word) for word in outcome.err.split() if word.isdigit()))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_run_keeps_what_finished(tool, how):
    tool.run("cpu", *THREE)
    # If the tests themselves run under nohup, the command must not inherit that.
    argv = ["env", "--default-signal=HUP"]
    argv += tool.argv("run", "--kernel", UNRULY, "--opt", "do=hang", *THREE, "--out", "out")
    with subprocess.Popen(argv, cwd=tool.folder, env=tool.env, stderr=subprocess.PIPE) as judge:
        worker = int(judge.stderr.readline().split()[-1])
        judge.send_signal(how)
        assert judge.wait() == (-how if how == signal.SIGKILL else 130) and is_gone(worker)
    records = [json.loads(line) for line in (tool.folder / "out/results.jsonl").open()]
    assert [record["type"] for record in records[:2]] == ["run", "case"]
    if how == signal.SIGKILL:
        assert os.listdir(tool.folder / "out") == ["results.jsonl"]
    else:
        assert json.loads((tool.folder / "out/results.json").read_text())["complete"] is False
        assert ElementTree.parse(tool.folder / "out/junit.xml").find(".//error") is not None


def test_a_failure_says_where_and_how_to_reproduce_it(tool):
    outcome = tool.unruly("one-wrong", "--case", UNLUCKY, status=1)
    case, worst = outcome.cases[0], outcome.tensors["o"]["worst"]
    assert worst["index"] == [0, 0, 7, 3] and abs(worst["got"] - worst["expected"] - 0.25) < 0.01
    assert f"o[0, 0, 7, 3]: got {worst['got']:.9g} (" in outcome.out
    assert (
        f"expected {worst['expected']:.9g}" in outcome.out
        and f"z = {worst['z']:.3g}" in outcome.out
    )
    assert f"reproduce: {case['repro']}\n" in outcome.out
    again = subprocess.run(case["repro"], shell=True, env=tool.env, capture_output=True, text=True)
    assert again.returncode == 1 and "o[0, 0, 7, 3]" in again.stdout
    assert tool("check", case["kept"], "--out", "out", status=1).tensors == case["tensors"]


def test_a_kept_failure_remembers_the_declared_class(tool):
    outcome = tool.unruly("claim-exact", "--case", "dtype=bf16,sq=200,d=64", status=1)
    assert "forward: judged as exact; tightest class met: flash" in outcome.out
    tool("check", outcome.cases[0]["kept"], status=1)
    tool("check", outcome.cases[0]["kept"], "--accuracy", "flash")


def test_passes_are_kept_only_when_asked_and_are_judged_again_alike(tool):
    cases = ["--case", "dtype=bf16,sq=70,skv=50,d=32,causal=1,align=br", "--case", UNLUCKY]
    assert not any("kept" in case for case in tool.run("cpu", *cases).cases)
    for case in tool.run("cpu", *cases, "--keep-passes").cases:
        assert "/passes/" in case["kept"]
        assert tool("check", case["kept"], "--out", "out").tensors == case["tensors"]
    assert "--out" in tool("run", "--kernel", "cpu", *cases, "--keep-passes", status=2).err


def test_classify_finds_the_tightest_class(tool):
    outcome = tool.run(
        "cpu", "--opt", "prescale=1", "--case", "dtype=bf16,sq=200,d=64", "--classify"
    )
    assert "tightest class met: forward flash (1), backward flash (1)" in outcome.out


@pytest.mark.parametrize("what", ["zero-dq", "mask-off-by-one", "undeclared-lse"])
@pytest.mark.large
def test_wrong_kernels_fail_smoke(tool, what):
    outcome = tool.unruly(what, "--suite", "smoke", "--group", "corners", status=1)
    assert outcome.results["summary"]["failed"] >= 4


def test_a_decline_is_a_skip_whose_text_stays_text(tool):
    outcome = tool.unruly("decline", *THREE)
    assert statuses(outcome) == ["passed", "skipped", "passed"]
    reason = "declined: <b>13 is unlucky</b> & \ufffd\ufffd"
    assert (
        ElementTree.parse(tool.folder / "out/junit.xml").find(".//skipped").get("message") == reason
    )
    assert "&lt;b&gt;13 is unlucky" in (tool.folder / "out/report.html").read_text()
    assert "<b>13" not in (tool.folder / "out/report.html").read_text()


def test_an_undeclared_feature_is_a_skip(tool):
    cases = (
        "--case",
        "dtype=bf16,sq=9,d=8,align=br",
        "--case",
        "dtype=bf16,sq=9,d=8,dv=4,causal=1",
    )
    outcome = tool.unruly("no-features", *cases)
    assert (
        statuses(outcome) == ["passed", "skipped"] and "does not declare: causal, dv" in outcome.out
    )


def test_what_a_kernel_lacks_is_named(tool):
    outcome = tool.unruly("forward-only", *THREE)
    assert "absent, so not judged: lse (3), dq (3), dk (3), dv (3)" in outcome.out


def test_declared_lse_conventions_are_translated(tool):
    outcome = tool.unruly("other-lse", "--case", "dtype=bf16,sq=30,skv=9,d=8,causal=1,align=br")
    assert "lse" in outcome.tensors


def test_what_does_not_fit_in_memory_is_a_skip(tool):
    assert (
        "GB of memory"
        in tool.run("cpu", "--case", "dtype=bf16,hq=64,sq=8000000,d=128", status=3).out
    )
    assert statuses(tool.unruly("huge-workspace", *THREE)) == ["passed", "skipped", "passed"]


@pytest.mark.parametrize(
    ("args", "status", "bisect", "text"),
    [
        (["cpu"], 0, 0, "1 passed"),
        ([UNRULY, "--opt", "do=crash"], 1, 1, "1 failed"),
        (["cpu", "--opt", "tile_q=0"], 2, 128, "--opt tile_q: it must be from 1"),
        (["cpu", "--opt", "tiles"], 2, 128, "key=value"),
        (["cpu", "--opt", "tiles=1"], 2, 128, "the options are tile_q"),
        (["example", "--opt", "a=1"], 2, 128, "has no options"),
        (["cpu", "--nonsense"], 2, 128, "--nonsense"),
        (["cpu", "--timeout", "0"], 2, 128, "positive"),
        (["cpu", "stray.h5"], 2, 128, "files follow --inputs"),
        (["cpu", "--out", "/dev/null/x"], 2, 128, "cannot write results"),
        (["gpu"], 2, 128, "no kernel is called 'gpu'"),
        (["./missing.so"], 3, 125, "No such file"),
        ([UNRULY, "--opt", "do=no-device"], 3, 125, "no device was found"),
        ([UNRULY, "--opt", "do=crash-on-load"], 3, 125, "while loading"),
        ([UNRULY, "--opt", "do=decline"], 3, 125, "0 passed, 0 failed, 1 skipped"),
        (["cpu", "--filter", "dtype=fp32"], 3, 125, "leave none"),
    ],
)
def test_exit_status(tool, args, status, bisect, text):
    outcome = tool("run", "--case", UNLUCKY, "--kernel", *args, status=status)
    assert text in outcome.out + outcome.err
    tool("run", "--case", UNLUCKY, "--kernel", *args, "--bisect", status=bisect)


def test_records_and_reports_agree(tool):
    outcome = tool.unruly("crash", "--opt", "splits=2", *THREE, status=1)
    records = [json.loads(line) for line in (tool.folder / "out/results.jsonl").open()]
    assert records[1:-1] == outcome.cases and all(r["format_version"] == 1 for r in records)
    case = outcome.cases[0]
    assert (
        case["kernel"]["options"] == ["do=crash", "splits=2"]
        and len(case["kernel"]["sha256"]) == 64
    )
    assert case["path"] == "split KV" and case["input_digest"] != outcome.cases[1]["input_digest"]
    suite = ElementTree.parse(tool.folder / "out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert suite.find("testcase[failure]").get("name") == UNLUCKY
    assert "2 passed, 1 failed, 0 skipped" in (tool.folder / "out/report.html").read_text()


def test_progress_shows_only_on_a_terminal(tool):
    assert tool.run("cpu", *THREE).err == ""
    ours, theirs = pty.openpty()
    argv = tool.argv("run", "--kernel", "cpu", *THREE)
    subprocess.run(argv, env=tool.env, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert f"[2/3] {UNLUCKY}" in os.read(ours, 4096).decode()


@pytest.mark.parametrize("compiler", [["cc", "-std=c11"], ["c++", "-xc++", "-std=c++20"]])
def test_the_example_builds_outside_the_tree_from_kernel_h_alone(tool, compiler):
    (tool.folder / "attncheck").mkdir()
    shutil.copy(ROOT / "include/attncheck/kernel.h", tool.folder / "attncheck")
    shutil.copy(ROOT / "kernels/example/example.c", tool.folder)
    flags = [
        "-O2",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Werror",
        "-I.",
        "example.c",
        "-o",
        "mine.so",
        "-lm",
    ]
    subprocess.run(compiler + flags, cwd=tool.folder, check=True)
    tool.run("mine.so", *THREE)


def test_kernels_and_help(tool):
    assert "forward and backward, natural LSE" in tool("kernels").out
    assert (
        "forward only, no LSE"
        in tool("kernels", "--kernel", UNRULY, "--opt", "do=forward-only").out
    )
    for command in ("run", "check", "list", "golden", "kernels", "selftest"):
        assert f"\n  {command} " in tool("--help").out
        assert f"attncheck {command} [OPTION" in tool(command, "--help").out
    assert "Usage" in tool(status=2).err and "no command 'walk'" in tool("walk", status=2).err
    assert tool("--version").out.startswith("attncheck 0.")


def test_a_kernel_without_dbias_is_judged_on_the_rest(tool):
    outcome = tool.unruly("no-dbias", "--case", "dtype=bf16,sq=20,d=8,bias=11qk")
    assert outcome.cases[0]["absent"] == ["dbias"]


def test_a_dropout_mask_that_is_claimed_must_be_written(tool):
    outcome = tool.unruly("no-mask-report", "--case", "dtype=bf16,sq=20,d=8,dropout=0.1", status=1)
    assert "400 entries of its dropout mask were never written" in outcome.out


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("nondeterministic", "dtype=fp32,sq=20,d=8"),
        ("batch-variant", "dtype=fp32,sq=20,d=8,kvlens=20:8"),
    ],
)
def test_claims_are_tested_by_reruns(tool, fault, case):
    assert tool.run(f"fault:{fault}", "--case", case, status=1).cases[0]["cause"] == fault
    tool.run(f"fault:{fault}", "--case", case, "--reruns", "0")


def test_random_cases_are_seeded(tool):
    def ids(*args):
        return tool("list", "--random", "30", *args).out.split()

    assert len(set(ids())) == 30 and ids() == ids("--seed", "0") != ids("--seed", "1")
    assert all("dtype=fp16" in case for case in ids("--filter", "dtype=fp16"))


@pytest.mark.large
def test_random_cases_are_within_what_the_kernel_accepts(tool):
    assert statuses(tool.run("example", "--random", "4", "--filter", "b=1,hq=1")) == ["passed"] * 4
    assert statuses(tool.unruly("narrow", "--random", "25")) == ["passed"] * 25


def test_a_packed_kernel_without_strides_is_given_only_its_own_order(tool):
    packed = "dtype=bf16,hq=2,sq=9,d=8,qlens=9:4,batching=packed"
    outcome = tool.unruly("no-strides", "--case", packed, "--case", packed + ",layout=bhsd")
    assert statuses(outcome) == ["passed", "skipped"]
