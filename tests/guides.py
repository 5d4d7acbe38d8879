"""Runs the commands of a page of the manual, and holds them to the output that it shows.

A fenced block whose first line is a comment with its name is a file. In a `console` block, `$`
starts a command, which exits 0 unless it ends in `# exits N`. A line of `...` stands for any lines.
Figures that rounding or the machine can move are not compared: decimals, and the numbers of an
indented line.
"""

import os
import re
import subprocess
import sys

from conftest import BUILD, ROOT

NUMBER = r"[-+]?\d[\d.]*(?:e[-+]\d+)?"
DECIMAL = r"[-+]?\d+\.\d+(?:e[-+]\d+)?"


def pattern_of(line):
    if line == "...":
        return r"(?:.*\n)*?"
    loose = rf" *(?:0x[\w.+-]+|{NUMBER}) *" if line.startswith(" ") else rf" *{DECIMAL}"
    gap = rf" *(?:-?0x[\w.+-]+|{NUMBER}) *"
    return gap.join(map(re.escape, re.split(loose, line))) + r"\n"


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


def follow(tool, page, **variables):
    """Returns what each command printed."""
    text = (ROOT / page).read_text()
    for source, name in re.findall(r"^```\w+\n((?:#|//) (\S+\.\w+)\n.*?)^```", text, re.M | re.S):
        (tool.folder / name).write_text(source)
    printed = []
    for block in re.findall(r"^```console\n(.*?)^```", text, re.M | re.S):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *lines = step.splitlines()
            done = shell(tool, command, **variables)
            trouble = f"$ {command}\n{done.stdout[-4000:]}"
            assert done.returncode == int(command.partition("# exits ")[2] or 0), trouble
            ended = re.sub(r"(?<=[^\n])\Z", "\n", done.stdout)
            assert re.fullmatch("".join(map(pattern_of, lines)), ended), trouble
            printed.append(done.stdout)
    assert len(printed) == text.count("\n$ ") > 0
    return printed
