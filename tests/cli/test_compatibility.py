"""What a release stored, and programs that were written against it.

Each tests/data/release-N.tar.xz was made by that release, and is never changed.
"""

import json
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from conftest import BUILD, ROOT

RELEASES = sorted((ROOT / "tests/data").glob("release-*.tar.xz"))


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda path: path.name.partition(".")[0])
def release(request, tool):
    shutil.unpack_archive(request.param, tool.folder)


def test_a_plugin_of_its_kernel_h_passes(tool):
    command = "cc -O2 -shared -fPIC -I . plugin.c -o plugin.so -lm"
    subprocess.run(command.split(), cwd=tool.folder, check=True)
    outcome = tool.run("./plugin.so", "--suite", "suite.yaml")
    assert outcome.out.endswith("7 passed, 0 failed, 3 skipped\n")


def test_a_user_of_its_attncheck_h_gets_the_same_verdicts(tool):
    # An instrumented library needs its runtime, and that does no harm to a plain one.
    flags = ["-fsanitize=address,undefined", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lattncheck"]
    subprocess.run(["cc", "-I.", "mean.c", "-o", "mean", *flags], cwd=tool.folder, check=True)
    for status, more in enumerate([",fill=probe", "", ",colour=red"]):
        argv = [tool.folder / "mean", f"dtype=fp32,sq=1,skv=100,d=8{more}"]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, "")


def test_its_suite_has_the_same_ids(tool):
    assert tool("list", "--suite", "suite.yaml").out == (tool.folder / "ids.txt").read_text()


@pytest.mark.parametrize("name", ["golden.h5", "sampled.h5"])
def test_its_goldens_open_and_hold_todays_values(tool, name):
    tool.run("cpu", "--inputs", name)
    with h5py.File(tool.folder / name) as old:
        tool("golden", "--case", old.attrs["case"], "--out", "new.h5")
        with h5py.File(tool.folder / "new.h5") as new:
            assert new.attrs["input_digest"] == old.attrs["input_digest"]
            for tensor, x in old["expected"].items():
                np.testing.assert_allclose(new["expected"][tensor], x, rtol=0, atol=1e-12)


def test_its_results_captures_and_known_failures_are_read(tool):
    old = json.loads((tool.folder / "results/results.json").read_text())
    assert tool("merge", "results", "--out", "out", status=1).cases == old["cases"]
    failed = old["summary"]["failed"]
    captures = list((tool.folder / "results/failures").iterdir())
    assert tool("check", *captures, status=1).out.endswith(
        f"0 passed, {failed} failed, 0 skipped\n"
    )
    tool.run("fault:tail-dropped", "--suite", "suite.yaml", "--known-failures", "known.yaml")
    assert tool("diff", "results", "out").out.endswith("10 cases in both, 0 regressed\n")


def test_its_package_verifies(tool):
    assert "inference-1 base: met, 199 of 199" in tool("verify", "package").out
