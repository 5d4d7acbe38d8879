"""Runs the commands of a page of the manual, and holds them to the output that it shows.

A fenced block whose first line is a comment with its name is a file. In a `console` block, `$`
starts a command, which exits 0 unless it ends in `# exits N`. A line of `...` stands for any lines.
Words and whole numbers must be as shown. Another processor may sum in another order, so a decimal,
a z, or a count of the elements or rows that are over a limit need only be within 10%. Times are
not compared.
"""

import math
import os
import re
import subprocess
import sys

from conftest import BUILD, ROOT

TIME = r" +\d+\.\d+ ms\b"
FIGURE = re.compile(
    r"(-?0x[\da-f.]+p[-+]\d+"
    r"|-?\d+(?:\.\d+)?e[-+]\d+"
    r"|-?\d+\.\d+"
    r"|(?<=\|z\| up to )\d+"
    r"|\d+(?= of \d+ (?:are over|rows)))"
)


def value_of(figure):
    return float.fromhex(figure) if "x" in figure else float(figure)


def line_matches(shown, printed):
    """Splitting leaves the figures at the odd places, and the text around them at the even ones."""
    ours, theirs = (FIGURE.split(re.sub(TIME, " ms", line)) for line in (shown, printed))
    return ours[::2] == theirs[::2] and all(
        math.isclose(value_of(a), value_of(b), rel_tol=0.1)
        for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


def matches(shown, printed):
    """Both are lists of lines."""
    if not shown:
        return not printed
    if shown[0] == "...":
        return any(matches(shown[1:], printed[n:]) for n in range(len(printed) + 1))
    return bool(printed) and line_matches(shown[0], printed[0]) and matches(shown[1:], printed[1:])


def shell(tool, command, **variables):
    """With the build's attncheck, and this interpreter as `python`."""
    programs = tool.folder / ".bin"
    programs.mkdir(exist_ok=True)
    (programs / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (programs / "python").chmod(0o755)
    path = os.pathsep.join([str(programs), str(BUILD), tool.env["PATH"]])
    return subprocess.run(
        ["bash", "-c", command],
        cwd=tool.folder,
        env=tool.env | {"PATH": path, "PYTHONPATH": str(BUILD / "python")} | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def follow(tool, page, shell=shell, until=None, **variables):
    """Returns what each command printed. It stops where the page has the words `until`."""
    text = (ROOT / page).read_text()
    text = text[: text.index(until)] if until else text
    for source, name in re.findall(r"^```\w+\n((?:#|//) (\S+\.\w+)\n.*?)^```", text, re.M | re.S):
        (tool.folder / name).write_text(source)
    printed = []
    for block in re.findall(r"^```console\n(.*?)^```", text, re.M | re.S):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *lines = step.splitlines()
            done = shell(tool, command, **variables)
            trouble = f"$ {command}\n{done.stdout[-4000:]}"
            assert done.returncode == int(command.partition("# exits ")[2] or 0), trouble
            assert matches(lines, done.stdout.splitlines()), trouble
            printed.append(done.stdout)
    assert len(printed) == text.count("\n$ ") > 0
    return printed
