"""The parts of the README and the manual that need PyTorch or JAX."""

import os
import re
import subprocess
import sys

import pytest
from actions import steps_of, use_action
from conftest import BUILD, ROOT
from guides import follow

pytestmark = pytest.mark.heavy

EXAMPLE = re.compile(r"```python\n(# (\S+)\n.*?)```\n\n?((?:    attncheck [^\n]*\n)*)", re.S)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/serving.md",
        *(
            pytest.param(f"docs/{n}.md", marks=pytest.mark.nightly)
            for n in ("python", "long", "functions", "tensors")
        ),
    ],
)
def test_the_examples_run(tool, page):
    text = (ROOT / page).read_text()
    examples = EXAMPLE.findall(text)
    assert len(examples) == text.count("```python") > 0
    env = tool.env | {"PYTHONPATH": str(BUILD / "python")}
    env["PATH"] = f"{BUILD}{os.pathsep}{env['PATH']}"
    for source, name, commands in examples:
        (tool.folder / name).write_text(source)
        lines = [line.split() for line in commands.splitlines()]
        if name.startswith("test_"):
            lines.append([sys.executable, "-m", "pytest", "-q", name])
        elif "@attncheck.kernel" not in source and name not in commands:
            subprocess.run([sys.executable, name], cwd=tool.folder, env=env, check=True)
        assert lines
        for line in lines:
            done = subprocess.run(line, cwd=tool.folder, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            assert re.match(r"[1-9]\d* passed", done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    "page", ["README.md", pytest.param("docs/upgrades.md", marks=pytest.mark.nightly)]
)
def test_the_commands_print_what_is_shown(tool, page):
    (tool.folder / "scripts").symlink_to(ROOT / "scripts")
    follow(tool, page)


def test_the_tutorial(tool):
    """The run of its whole suite takes a minute or two, and is left to test_wheel.py."""
    # Its output is that of the interpreter.
    tool.env["CUDA_VISIBLE_DEVICES"] = ""
    follow(tool, "docs/tutorial.md", until="Now run the whole suite")
    text = (ROOT / "docs/tutorial.md").read_text()
    inputs = steps_of(re.search(r"```yaml\n(.*?)```", text, re.S)[1])[-1]["with"]
    assert f"--kernel {inputs['kernel']} --suite {inputs['suite']} {inputs['arguments']}\n" in text

    job = use_action(tool, inputs | {"arguments": f"{inputs['arguments']} --group combinations"})
    assert job.status == 0 and job.outputs["passed"] == "13", job.log

    # Without the fix, the action must show the diagnosis beside the function.
    source = tool.folder / "attention.py"
    source.write_text(re.sub(r".*tl.trans\(j\) < skv.*\n", "", source.read_text()))
    job = use_action(tool, inputs | {"arguments": f"{inputs['arguments']} --fail-fast"})
    (error,) = job.annotations("error")
    assert job.status == 1 and error["title"].startswith("Keys past the end")
    assert source.read_text().splitlines()[int(error["line"]) - 1].startswith("def attention(")
