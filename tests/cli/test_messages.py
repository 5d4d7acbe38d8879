"""Messages name the real cause, and a kernel's words cannot give orders to a CI runner."""

import os
import re
import subprocess

import attncheck
import numpy as np
import pytest
from conftest import UNRULY

UNLUCKY = "dtype=bf16,sq=13,d=16"
COMMANDS = re.compile(r"^\s*::|##\[|##vso\[", re.MULTILINE)


@pytest.mark.parametrize(
    ("shape", "text"),
    [
        ((8, 8), "is [8, 8], but must have four axes, [b, hq, sq, skv], of which any may be 1"),
        ((1, 1, 8, 7), "must be [b, hq, sq, skv] = [2, 4, 8, 8], where any axis may be 1"),
    ],
)
@pytest.mark.parametrize("name", ["mask", "bias"])
def test_a_mask_of_the_wrong_shape_is_told_the_right_one(tool, name, shape, text):
    x = np.ones((2, 4, 8, 4), np.float32)
    inputs = {"q": x, "k": x, "v": x, name: np.ones(shape, np.float32)}
    assert text in tool.check("dtype=fp32", inputs=inputs, outputs={"o": x}, status=2).err


def test_a_capture_in_its_kernels_layout_is_told_about_axes(tool):
    inputs = tool.inputs("dtype=fp32,hq=4,sq=4,d=4,grad=0")
    o = attncheck.reference(**inputs).values["o"].astype(np.float32).swapaxes(1, 2)
    inputs = {name: x.swapaxes(1, 2) for name, x in inputs.items()}
    outcome = tool.check("dtype=fp32,layout=bshd", inputs=inputs, outputs={"o": o}, status=1)
    assert "read as [batch, head, sequence, dim]" in outcome.out
    with pytest.raises(AssertionError, match=r"read as \[batch, head, sequence, dim\]"):
        attncheck.assert_attention(**inputs, out=o, layout="bshd")


@pytest.mark.parametrize("limit", [6, 9, 12, 16, 40])
def test_a_lack_of_file_descriptors_is_not_blamed_on_the_kernel(tool, limit):
    argv = tool.argv("run", "--kernel", "cpu", "--case", UNLUCKY, "--out", "out")
    done = subprocess.run(
        ["sh", "-c", f'ulimit -n {limit} && exec "$@"', "-", *argv],
        cwd=tool.folder,
        env=tool.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 or (limit < 40 and "Too many open files" in done.stderr)
    assert "the kernel" not in done.stderr and "damaged" not in done.stderr


def test_the_summary_counts_failures_among_the_cases_that_were_judged(tool):
    cases = [f"--case={UNLUCKY}", "--case=dtype=bf16,sq=9,d=8", f"--case={UNLUCKY},hq=64,b=1000000"]
    tool.unruly("error", *cases, status=1)
    assert set(re.findall(r"\*\*1\*\* of (\d)", (tool.folder / "out/summary.md").read_text())) == {
        "2"
    }


def test_list_groups_gives_each_group_once_with_its_size(tool):
    cases = tool("list", "--suite", "smoke", "--groups", "--verbose").out.splitlines()
    groups = [line.split("\t")[0] for line in cases]
    expected = [f"{group}\t{groups.count(group)}" for group in dict.fromkeys(groups)]
    assert tool("list", "--suite", "smoke", "--groups").out.splitlines() == expected


@pytest.mark.parametrize("factor", [0, 1e30])
def test_vast_figures_are_printed_in_a_few_digits(tool, factor):
    case = "dtype=bf16,sq=64,d=16,grad=0"
    o = np.full((1, 1, 64, 16), 2.0 ** round(np.log2(factor)) if factor else 0, np.float32)
    out = tool.check(case, outputs={"o": o}, status=1).out
    figures = next(line for line in out.splitlines() if " gain " in line)
    assert not re.search(r"\d{5}", figures)


def test_a_reason_cannot_give_orders_to_ci(tool):
    args = ("--kernel", UNRULY, "--opt", "do=command-ci", "--case", UNLUCKY)
    texts = [tool("run", *args, "--out", "out", status=3).out, tool("explain", *args, status=3).out]
    texts += [tool("merge", "out", status=3).out, tool("shrink", *args, status=3).err]
    texts += [tool("kernels", "--kernel", UNRULY, "--opt", "do=command-ci-on-load", status=3).err]
    texts += [(tool.folder / "out/summary.md").read_text()]
    for text in texts:
        assert "error::one" in text and not COMMANDS.search(text)


def writing_to(output, tool, *args):
    return subprocess.run(
        tool.argv(*args), env=tool.env, stdout=output, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (("list", "--suite", "core"), 130, ""),
        (("list", "--case", UNLUCKY), 130, ""),
        (("list", "--case", "dtype=bf16"), 2, "attncheck: .*sq.*\n"),
        (("run", "--kernel", "cpu", "--case", UNLUCKY), 2, "attncheck: interrupted\n"),
    ],
)
def test_a_closed_pipe_is_not_complained_of(tool, args, status, said):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = writing_to(pipe, tool, *args)
    assert done.returncode == status and re.fullmatch(said, done.stderr)


def test_a_full_disk_under_standard_output_is_an_error(tool):
    with open("/dev/full", "w") as full:
        done = writing_to(full, tool, "list", "--suite", "core")
    assert done.returncode == 2 and "cannot write to standard output" in done.stderr
