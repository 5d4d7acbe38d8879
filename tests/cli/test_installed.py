"""An installation, once it has been moved and its checkout deleted."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import BUILD, QUICK_BUILD, ROOT
from guides import follow

pytestmark = pytest.mark.heavy

NOBODY = (
    ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
)


def give_away(home):
    if NOBODY:
        subprocess.run(["chown", "-R", "65534", home], check=True)


def install_from_the_build(home, run):
    command = ["meson", "install", "--no-rebuild", "-C", BUILD, "--destdir", home / "staged"]
    subprocess.run(command, check=True)
    give_away(home)
    (program,) = home.glob("staged/**/bin/attncheck")
    return program.parents[1]


def install_from_a_checkout(home, run):
    shutil.copytree(ROOT, home / "checkout", ignore=shutil.ignore_patterns("build*", ".*"))
    give_away(home)
    run("checkout/scripts/install", "first")
    shutil.rmtree(home / "checkout")
    assert (home / "first/lib/pkgconfig/attncheck.pc").exists()
    return home / "first"


@pytest.mark.parametrize(
    "install",
    [install_from_the_build, pytest.param(install_from_a_checkout, marks=pytest.mark.nightly)],
)
def test_a_user_who_is_not_root_can_use_it(tool, install):
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        env = {"HOME": name, "PATH": f"{home}/a prefix/bin:/usr/bin:/bin"} | QUICK_BUILD

        def run(*argv, status=0):
            done = subprocess.run(
                [*NOBODY, *argv], cwd=home, env=env, capture_output=True, text=True
            )
            assert done.returncode == status, done.stdout + done.stderr
            return done.stdout

        prefix = install(home, run).rename(home / "a prefix")
        (description,) = prefix.glob("**/pkgconfig/attncheck.pc")
        libdir = description.parents[1].relative_to(prefix)

        smoke = ("--suite", "smoke", "--group", "basics")
        assert "\n6 passed" in run("attncheck", "run", "--kernel", "cpu", *smoke)
        assert list((home / ".cache/attncheck").iterdir())
        run("cp", f"{run('attncheck', '--examples-dir').strip()}/example.c", ".")
        for include in (prefix / "include", run("attncheck", "--include-dir").strip()):
            run("cc", "-shared", "-fPIC", f"-I{include}", "example.c", "-o", "mine.so", "-lm")
        run("attncheck", "run", "--kernel", "./mine.so", "--case", "dtype=bf16,sq=9,d=8")
        run("attncheck", "run", "--kernel", "cuda-emu", "--case", "dtype=bf16,sq=16,d=32,ring=2")
        run("attncheck", "selftest", "--fault", "window-left-wide")
        assert "199 files" in run("attncheck", "qualify", "--profile=inference", "--export=files")
        assert (prefix / libdir / "attncheck/python/attncheck/adapters/torch_sdpa.py").exists()

        manual = (prefix / "share/man/man1/attncheck.1").read_text()
        commands = re.findall(r"^  (\w+) ", run("attncheck", "--help"), re.M)
        assert sorted(re.findall(r"^\.TP\n\\fB(\w+)", manual, re.M)) == sorted(commands)

        lib = prefix.rename(home / "last") / libdir
        follow(
            tool, "docs/library.md", PKG_CONFIG_PATH=f"{lib}/pkgconfig", LD_LIBRARY_PATH=str(lib)
        )
