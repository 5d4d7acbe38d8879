"""Makes a release's archive for tests/cli/test_compatibility.py, which says when and how."""

import ctypes
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pins
from conftest import BUILD, ROOT, Tool

# The checkout that BUILD was built from, which need not be this one.
SOURCE = Path(
    json.loads((BUILD / "meson-info/meson-info.json").read_text())["directories"]["source"]
)
GOLDENS = {
    "plain": "dtype=bf16,hq=2,hkv=1,sq=17,d=8,causal=1",
    "sampled": "dtype=bf16,sq=300,d=8,causal=1,rows=8",
    "optional": "dtype=fp16,b=2,hq=2,sq=9,skv=11,d=4,qlens=9:4,segments=2,mask=b1qk,prebias=111k,"
    "softcap=3,bias=1hqk,biasdtype=fp32,alibi=1,sinks=1,dropout=0.25",
    "fp8": "dtype=e4m3,b=2,hq=4,hkv=2,sq=9,d=4,descale=head",
}


def copy_sources(folder):
    shutil.copytree(SOURCE / "include/attncheck", folder / "attncheck")
    shutil.copy(SOURCE / "kernels/example/example.c", folder / "plugin.c")
    shutil.copy(SOURCE / "kernels/example/example.cu", folder / "plugin.cu")
    shutil.copy(ROOT / "tests/data/release-suite.yaml", folder / "suite.yaml")
    manual = (SOURCE / "docs/library.md").read_text()
    (folder / "mean.c").write_text(re.search(r"```c\n(// mean\.c.*?)```", manual, re.S)[1])


def write_ids(command, folder):
    (folder / "ids.txt").write_text(command("list --suite suite.yaml"))
    (folder / "suites").mkdir()
    for suite in (path.stem for path in (SOURCE / "cases/suites").glob("*.yaml")):
        (folder / f"suites/{suite}.txt").write_text(command(f"list --suite {suite}"))
    with tempfile.TemporaryDirectory() as other:
        digests = pins.input_digests(Tool(Path(other), Path(other) / "cache"), "--suite=smoke")
    (folder / "smoke-digests.json").write_text(json.dumps(digests, indent=1))


def write_results(command, folder):
    command("run --kernel fault:tail-dropped --suite suite.yaml --time 1 --out results", status=1)
    failures = (folder / "results/failures.yaml").read_text()
    known = re.sub(r"reason:.*", "reason: the last tile is dropped", failures)
    (folder / "known.yaml").write_text(known)
    command("qualify --kernel cpu --profile inference --out package")


def rounded(x, bits):
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.round(fraction * 2**bits), exponent - bits).astype(np.float32)


def calls():
    """Between them they have every tensor. Each is its keys, inputs and declaration."""
    random = np.random.default_rng(0)
    shapes = {"q": (2, 4, 9, 8), "k": (2, 2, 11, 8), "v": (2, 2, 11, 4)}
    more = {"do": (2, 4, 9, 4), "bias": (1, 4, 9, 11), "prebias": (2, 1, 1, 11), "sink": (4,)}

    def eighths(shapes):
        """Values that both bf16 and e4m3 hold."""
        return {name: np.float32(random.integers(-16, 17, n) / 8) for name, n in shapes.items()}

    training = eighths(shapes | more) | {
        "mask": random.random((2, 1, 9, 11)) < 0.8,
        "keep": random.random((2, 4, 9, 11)) < 0.75,
        "slopes": np.float32([0.5, 0.25, 0.125, 0.0625]),
        "q_segments": np.tile(np.arange(9) // 5, (2, 1)),
        "kv_segments": np.tile(np.arange(11) // 7, (2, 1)),
    }
    fp8 = eighths(shapes) | {
        f"{name}_descale": np.float32(random.uniform(0.5, 1, (2, 2))) for name in "qkv"
    }
    keys = {"causal": 1, "align": "br", "qlens": "9:6", "softcap": 5, "dropout": 0.25}
    return {
        "training": ({"dtype": "bf16", **keys}, training, {"accuracy": "flash:eager"}),
        "fp8": ({"dtype": "e4m3"}, fp8, {"partials": "2", "habits": "short-sum,deferred"}),
    }


def save_by_library(path, keys, inputs, outputs, declared):
    library = ctypes.CDLL(str(BUILD / "libattncheck.so"))
    library.attncheck_call_new.restype = ctypes.c_void_p
    case = ",".join(f"{key}={value}" for key, value in keys.items())
    call = ctypes.c_void_p(library.attncheck_call_new(case.encode()))
    for name, x in (inputs | outputs).items():
        setter = getattr(library, f"attncheck_call_set_{'in' if name in inputs else 'out'}put")
        values = np.ascontiguousarray(x, np.float32)
        setter(call, name.encode(), values.ctypes, values.ndim, values.ctypes.shape)
    for name, value in declared.items():
        library.attncheck_call_declare(call, name.encode(), value.encode())
    assert library.attncheck_call_save(call, bytes(path)) == 0
    library.attncheck_call_free(call)


def write_captures(command, folder):
    # It is found only once conftest has put the build on the path.
    import attncheck

    (folder / "captures").mkdir()
    for name, (keys, inputs, declared) in calls().items():
        truth = attncheck.reference(**inputs, **keys).values
        # An LSE in another style passes only if the file's declaration of that style is read.
        declared |= {"lse_base": "2", "empty_lse": "inf"}
        truth["lse"] = np.where(np.isinf(truth["lse"]), np.inf, truth["lse"] / np.log(2))
        outputs = {
            output: rounded(x, 24 if output in ("lse", "dsink") else 8)
            for output, x in truth.items()
        }
        save_by_library(folder / f"captures/library-{name}.h5", keys, inputs, outputs, declared)
        arguments = {"out": outputs.pop("o"), **inputs, **outputs, **keys, **declared}
        attncheck.capture(folder / f"captures/python-{name}.h5", **arguments, note="a note")
    names = sorted(f"captures/{path.name}" for path in (folder / "captures").iterdir())
    command(f"check {' '.join(names)} --out checked")
    (folder / "checked/results.json").rename(folder / "captures/verdicts.json")
    shutil.rmtree(folder / "checked")


def pack(folder, archive):
    """Keeps only names and contents, and refuses contents that name this machine's folders."""
    private = [str(path) for path in (folder.parent, SOURCE, BUILD, ROOT)]
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            data = path.read_bytes()
            assert not any(text.encode() in data for text in private), path
            member = tarfile.TarInfo(str(path.relative_to(folder)))
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def main(archive, scratch):
    folder = scratch / "release"
    # Results quote the command as it was typed, so it is typed without its folder.
    env = dict(os.environ, PATH=f"{BUILD}:{os.environ['PATH']}", ATTNCHECK_CACHE=str(scratch))

    def command(words, status=0):
        argv = ["attncheck", *words.split()]
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    copy_sources(folder)
    for name, case in GOLDENS.items():
        command(f"golden --case {case} --out goldens/{name}.h5")
    write_ids(command, folder)
    write_captures(command, folder)
    write_results(command, folder)
    pack(folder, archive)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
