"""What a release stored, and programs that were written against it.

Each tests/data/release-N.tar.xz was made by that release, and is never changed. Release 1 is commit
cb714a8. To add a release, build it, and run this with ATTNCHECK_BUILD set to that build's folder:

    /usr/bin/python3 tests/make_release.py tests/data/release-N.tar.xz

The script copies the release's headers and examples, and has its command, library and Python
package write the rest. A release with a new kind of file or tensor first adds that to the script.
"""

import json
import shutil
import subprocess

import h5py
import numpy as np
import pins
import pytest
from conftest import BUILD, ROOT

RELEASES = sorted((ROOT / "tests/data").glob("release-*.tar.xz"))


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda path: path.name.partition(".")[0])
def release(request, tool):
    shutil.unpack_archive(request.param, tool.folder)


def files(tool, pattern):
    paths = sorted(tool.folder.glob(pattern))
    assert paths
    return paths


def test_a_plugin_of_its_kernel_h_passes_alone_and_sharded(tool):
    command = "cc -O2 -shared -fPIC -I . plugin.c -o plugin.so -lm"
    subprocess.run(command.split(), cwd=tool.folder, check=True)
    outcome = tool.run("./plugin.so", "--suite", "suite.yaml")
    assert outcome.out.endswith("7 passed, 0 failed, 3 skipped\n")
    case = "--case=dtype=bf16,hq=4,hkv=2,sq=37,d=8,causal=1"
    outcome = tool.run("./plugin.so", f"{case},ring=2,order=zigzag", f"{case},ulysses=2")
    assert outcome.out.endswith("2 passed, 0 failed, 0 skipped\n")


def test_a_plugin_of_its_device_h_passes_on_the_emulator(tool):
    emulator = ROOT / "kernels/gpu/emulator"
    command = "c++ -std=c++17 -shared -fPIC -o plugin.so -I . -x c++ plugin.cu"
    argv = [*command.split(), "-I", emulator, *emulator.glob("*.cpp")]
    subprocess.run(argv, cwd=tool.folder, check=True)
    (record,) = tool.run("./plugin.so", "--case", "dtype=fp32,hq=2,sq=37,d=8,causal=1").cases
    assert (record["status"], record["kernel"]["emulated"]) == ("passed", True)


def test_a_user_of_its_attncheck_h_gets_the_same_verdicts(tool):
    # An instrumented library needs its runtime, and that does no harm to a plain one.
    flags = ["-fsanitize=address,undefined", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lattncheck"]
    subprocess.run(["cc", "-I.", "mean.c", "-o", "mean", *flags], cwd=tool.folder, check=True)
    for status, more in enumerate([",fill=probe", "", ",colour=red"]):
        argv = [tool.folder / "mean", f"dtype=fp32,sq=1,skv=100,d=8{more}"]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, "")


def test_a_suite_in_its_format_has_the_same_ids(tool):
    assert tool("list", "--suite", "suite.yaml").out == (tool.folder / "ids.txt").read_text()


def test_its_bundled_suites_keep_their_ids_and_may_gain_more(tool):
    for path in files(tool, "suites/*.txt"):
        released = set(path.read_text().split())
        assert released and released <= set(tool("list", "--suite", path.stem).out.split()), path


def test_its_smoke_cases_have_the_same_inputs(tool):
    old = json.loads((tool.folder / "smoke-digests.json").read_text())
    assert old and pins.input_digests(tool, *(f"--case={case}" for case in old)) == old


def datasets(file):
    names = []
    file.visit(names.append)
    return {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}


def test_its_goldens_are_read_and_written_as_before(tool):
    paths = files(tool, "goldens/*.h5")
    replayed = tool.run("cpu", "--inputs", *paths).cases
    for path, record in zip(paths, replayed, strict=True):
        with h5py.File(path) as old:
            assert (record["status"], record["case"]) == ("passed", old.attrs["case"])
            tool("golden", "--case", old.attrs["case"], "--out", "new.h5")
            with h5py.File(tool.folder / "new.h5") as new:
                assert old.attrs.keys() <= new.attrs.keys()
                assert new.attrs["input_digest"] == old.attrs["input_digest"]
                for name, x in datasets(old).items():
                    assert (new[name].shape, new[name].dtype) == (x.shape, x.dtype), name
                    assert x.attrs.keys() <= new[name].attrs.keys(), name
                    # A later release may have another budget; test_pinned.py holds today's.
                    if not name.startswith("budget/"):
                        np.testing.assert_allclose(new[name], x, rtol=0, atol=1e-12, err_msg=name)


def as_read(record):
    """What a record shows of how its capture was read."""
    return {
        **{key: record[key] for key in ("file", "case", "status", "input_digest")},
        "outputs": {name: tensor["digest"] for name, tensor in record["tensors"].items()},
        "declared": {
            name: [declared.get(key) for key in ("class", "partials", "habits")]
            for name, declared in record["passes"].items()
        },
    }


def test_captures_from_its_library_and_python_package_are_read_as_before(tool):
    old = json.loads((tool.folder / "captures/verdicts.json").read_text())["cases"]
    new = tool("check", *(record["file"] for record in old), "--out", "out").cases
    assert list(map(as_read, new)) == list(map(as_read, old))
    replayed = tool.run("cpu", "--inputs", *files(tool, "captures/*.h5"))
    assert replayed.out.endswith(f"{len(old)} passed, 0 failed, 0 skipped\n")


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
