"""`attncheck doctor`, on machines that lack one thing or another."""

import re
import subprocess
import sys

import pytest
from conftest import copy_of_command


def findings(outcome):
    """Each topic's text, on one line."""
    parts = re.split(r"^(\w+) +", outcome.out, flags=re.M)[1:]
    return {topic: " ".join(x.split()) for topic, x in zip(parts[::2], parts[1::2], strict=True)}


@pytest.fixture
def bare(tool):
    """The site-packages of a new environment that has nothing, whose interpreter the tool uses."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tool.folder / "env"], check=True)
    tool.env["ATTNCHECK_PYTHON"] = str(tool.folder / "env/bin/python")
    tool.env.pop("PYTHONPATH", None)
    (packages,) = tool.folder.glob("env/lib/*/site-packages")
    return packages


def install(packages, name, version, source):
    (packages / f"{name}.py").write_text(source)
    (packages / f"{name}-{version}.dist-info").mkdir()
    (packages / f"{name}-{version}.dist-info/METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    )


def test_it_says_how_to_install_what_is_missing(tool, bare):
    found = findings(tool("doctor", "--cache=goldens"))
    pip = f"{tool.env['ATTNCHECK_PYTHON']} -m pip install"
    assert "No module named 'numpy'" in found["Python"] and f"{pip} numpy" in found["Python"]
    assert f"{pip} torch" in found["PyTorch"] and f"{pip} jax" in found["JAX"]
    assert found["Reference"].startswith("It works") and found["MPI"].startswith("It works")
    assert found["Cache"].startswith("goldens holds 0 MB") and "GPUs" in found
    assert list((tool.folder / "goldens").iterdir()) == []


def test_it_tells_a_framework_that_sees_a_gpu_from_one_that_crashes(tool, bare):
    cuda = "class cuda:\n device_count = lambda: 2\n get_device_name = lambda n: f'Card {n}'\n"
    install(bare, "torch", "2.1", f"print('a banner')\n{cuda}")
    install(bare, "jax", "0.4", "import os; os.abort()")
    install(bare, "triton", "3.0", "")
    found = findings(tool("doctor"))
    assert found["PyTorch"].startswith("2.1 sees Card 0, Card 1. Give --opt device=cuda")
    assert found["JAX"].startswith("0.4 is installed, but does not start")
    assert found["Libraries"].startswith("Installed: triton 3.0. Not installed")


@pytest.mark.parametrize(("python", "words"), [("absent", "no program"), ("false", "does not run")])
def test_a_bad_interpreter_or_cache_does_not_stop_it(tool, python, words):
    (tool.folder / "file").touch()
    found = findings(tool("doctor", "--python", python, "--cache=file/goldens"))
    assert words in found["Python"] and "--python" in found["Python"]
    assert "cannot be written (Not a directory)" in found["Cache"]


def test_it_fails_only_if_nothing_can_be_judged(tool, bare):
    home = tool.folder / "damaged"
    tool.program = copy_of_command(home, "attncheck-worker", "python")
    assert "cpu.so" in findings(tool("doctor", status=3))["Reference"]
    copy_of_command(home, "kernels/cpu.so")
    assert findings(tool("doctor"))["MPI"].startswith("Sharded cases cannot run")
