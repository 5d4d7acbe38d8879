"""scripts/install, and the installation once it has been moved and its checkout deleted."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import QUICK_BUILD, ROOT
from guides import follow

pytestmark = pytest.mark.heavy

NOBODY = (
    ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
)


def test_a_user_who_is_not_root_installs_and_uses_it(tool):
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        shutil.copytree(ROOT, home / "checkout", ignore=shutil.ignore_patterns("build*", ".*"))
        if NOBODY:
            subprocess.run(["chown", "-R", "65534", home], check=True)
        env = {"HOME": name, "PATH": f"{home}/a prefix/bin:/usr/bin:/bin"} | QUICK_BUILD

        def run(*argv, status=0):
            done = subprocess.run(
                [*NOBODY, *argv], cwd=home, env=env, capture_output=True, text=True
            )
            assert done.returncode == status, done.stdout + done.stderr
            return done.stdout

        run("checkout/scripts/install", "first")
        shutil.copy(home / "checkout/kernels/example/example.c", home)
        shutil.rmtree(home / "checkout")
        prefix = (home / "first").rename(home / "a prefix")

        smoke = ("--suite", "smoke", "--group", "basics")
        assert "\n6 passed" in run("attncheck", "run", "--kernel", "cpu", *smoke)
        assert list((home / ".cache/attncheck").iterdir())
        run("cc", "-shared", "-fPIC", f"-I{prefix}/include", "example.c", "-o", "mine.so", "-lm")
        run("attncheck", "run", "--kernel", "./mine.so", "--case", "dtype=bf16,sq=9,d=8")
        run("attncheck", "run", "--kernel", "cuda-emu", "--case", "dtype=bf16,sq=16,d=32,ring=2")
        run("attncheck", "selftest", "--fault", "window-left-wide")
        assert "199 files" in run("attncheck", "qualify", "--profile=inference", "--export=files")
        assert (prefix / "lib/attncheck/python/attncheck/adapters/torch_sdpa.py").exists()

        manual = (prefix / "share/man/man1/attncheck.1").read_text()
        commands = re.findall(r"^  (\w+) ", run("attncheck", "--help"), re.M)
        assert sorted(re.findall(r"^\.TP\n\\fB(\w+)", manual, re.M)) == sorted(commands)

        lib = prefix.rename(home / "last") / "lib"
        follow(
            tool, "docs/library.md", PKG_CONFIG_PATH=f"{lib}/pkgconfig", LD_LIBRARY_PATH=str(lib)
        )
