"""pip install, into a new environment outside the checkout."""

import subprocess
import sys

import pytest
from conftest import QUICK_BUILD, ROOT

pytestmark = pytest.mark.nightly


@pytest.mark.parametrize("source", ["git", "checkout"])
def test_a_new_environment_runs_a_suite_on_pytorch(tool, source):
    def run(*argv):
        done = subprocess.run(argv, cwd=tool.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    env = {
        name: x for name, x in tool.env.items() if name not in ("ATTNCHECK_PYTHON", "PYTHONPATH")
    } | QUICK_BUILD
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", ROOT if source == "checkout" else f"git+file://{ROOT}")

    installed = set(run("venv/bin/pip", "freeze").replace(" @", "==").lower().splitlines())
    assert {line.split("==")[0] for line in installed} == {
        "attncheck",
        "ml_dtypes",
        "numpy",
        "safetensors",
    }
    (package,) = tool.folder.glob("venv/lib/*/site-packages/attncheck")
    sources = [path for path in (ROOT / "python/attncheck").rglob("*.py")]
    modules = [path for path in package.rglob("*.py") if "native" not in path.parts]
    assert len(modules) == len(sources) and (package / "py.typed").exists()
    version = run("venv/bin/python", "-c", "import attncheck; print(attncheck.__version__)")
    assert run("venv/bin/attncheck", "--version") == f"attncheck {version}"
    assert "caught" in run("venv/bin/attncheck", "selftest", "--fault", "window-left-wide")
    kernel = f"--kernel={ROOT}/tests/cli/numpy_kernels.py:unruly"
    assert "1 passed" in run("venv/bin/attncheck", "run", kernel, "--case=dtype=bf16,sq=9,d=8")

    torch = ("--kernel", "torch:math", "--python", sys.executable)
    part, passes = ([], 85) if source == "git" else (["--group=basics"], 6)
    out = run("venv/bin/attncheck", "run", *torch, "--suite=smoke", *part)
    assert f"\n{passes} passed, 0 failed" in out
