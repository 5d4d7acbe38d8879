"""Measures what tests/cli/test_pinned.py holds still: sigma, and what a kernel is shown.

After a change that is meant to move one of them, write its file again, and read the diff:

    /usr/bin/python3 tests/pins.py sigma
    /usr/bin/python3 tests/pins.py layouts

Both use the build in $ATTNCHECK_BUILD, or else in build/.

Most of the sigma cases look arbitrary. They were picked from random ones so that doubling or
removing any one term of the budget moves some figure, and a term may show in only one of them. So
add cases, and do not replace them. Try a new one under OPENBLAS_CORETYPE=Nehalem and Haswell: where
the truth lies halfway between two values of its dtype, as it can with fill=tied, sigma depends on
the truth's last bit, and so on the processor.
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from conftest import ROOT, Tool

SIGMA_FILE = ROOT / "tests/data/sigma.txt"
LAYOUTS_FILE = ROOT / "tests/data/layouts.txt"


def read_pins(path):
    """A file's headings, each with the lines that are indented under it."""
    pins = {}
    for line in path.read_text().splitlines():
        if line and line[0] not in "# ":
            lines = pins[line] = []
        elif line.startswith(" "):
            lines.append(line.strip())
    return pins


def write_pins(path, legend, pins):
    blocks = ["\n  ".join([heading, *lines]) for heading, lines in pins.items()]
    path.write_text("\n\n".join([legend, *blocks]) + "\n")


SIGMA_LEGEND = """\
# The error budget of some cases, as `tests/pins.py sigma` wrote it. A heading is a case and its
# declaration; to pin another, add its heading and run that again. Each output then has:
#   exact, live_rows, gain_slack   how many elements must be exact, and the sigma's two attributes
#   rms, geomean, least, most      of the other elements' sigmas
#   ten sigmas                     of elements that are spread over the tensor"""
# Steps of the golden ratio do not fall in with any row length, as even steps would.
PLACES = [n * (math.sqrt(5) - 1) / 2 % 1 for n in range(1, 11)]
FIGURES = [
    *("exact", "live_rows", "gain_slack", "rms", "geomean", "least", "most"),
    *(f"the element {place:.0%} of the way along" for place in PLACES),
]


def figures_of(dataset):
    sigma = dataset[()].astype(float).ravel()
    # An exact element's sigma is only a mark, and would swamp the geometric mean.
    rounded = sigma[sigma != np.finfo(np.float32).tiny]
    return [
        sigma.size - rounded.size,
        dataset.attrs["live_rows"],
        dataset.attrs["gain_slack"],
        np.sqrt(np.mean(rounded**2)),
        np.exp(np.mean(np.log(rounded))),
        rounded.min(),
        rounded.max(),
        *(sigma[int(place * sigma.size)] for place in PLACES),
    ]


def measure_sigma(tool, heading):
    """The FIGURES of each output."""
    tool("golden", "--no-cache", "--out", "golden.h5", "--case", *heading.split())
    with h5py.File(tool.folder / "golden.h5") as file:
        return {name: figures_of(dataset) for name, dataset in file["budget"].items()}


def pin_sigma(tool):
    pins = {
        heading: [
            " ".join([name, *(f"{x:.6g}" for x in figures)])
            for name, figures in measure_sigma(tool, heading).items()
        ]
        for heading in read_pins(SIGMA_FILE)
    }
    write_pins(SIGMA_FILE, SIGMA_LEGEND, pins)


LAYOUTS_LEGEND = """\
# What a kernel is shown, as `tests/pins.py layouts` wrote it. A heading is one of that file's
# kernels and a case. Under it is the reason for a skip, or else each rank's problem:
#   sizes     b, hq, hkv, sq, skv, d, dv
#   band      causal, diagonal, window_left, window_right, chunk
#   mesh      the fields of ac_mesh, in order
#   tensors   dtype, shape and strides; then an offset in another's buffer, or a table's values"""

# These numbers are those of kernel.h. They are repeated here because plugins have them compiled in.
DTYPES = ["fp32", "fp16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "bool", "int32"]
DTYPE_BYTES = [4, 2, 2, 1, 1, 1, 1, 1, 4]
STRIDES, INNER_STRIDE, DBIAS, OWN_DROPOUT = 1 << 5, 1 << 6, 1 << 17, 1 << 22
PER_RANK, SELF_SHARDING = 1 << 26, 1 << 27
LOCAL = (PER_RANK - 1) & ~OWN_DROPOUT

# No two sizes are equal, so a stride shows which of them it is made of.
SIZES = "b=2,hq=6,hkv=3,sq=5,skv=7,d=8,dv=4"
LAYOUTS = {
    **dict.fromkeys(["any", "bhsd", "bshd", "sbhd", "kv", "mixed", "inner", "far"], SIZES),
    "qkv": SIZES.replace("skv=7", "skv=5"),
    "broadcast": SIZES.replace("hkv=3", "hkv=1"),
}
LENGTHS = "qlens=5:2,kvlens=5:2"
BATCHINGS = [
    "batching=padded",
    f"{LENGTHS},batching=packed",
    f"{LENGTHS},batching=gaps",
    "kvlens=7:3,page=4",
    "qlens=5:2,kvlens=7:3,batching=packed,page=4,seed=3",
]
EVERY_LAYOUT = [
    f"dtype=bf16,{sizes},layout={layout},{batching}"
    for layout, sizes in LAYOUTS.items()
    for batching in BATCHINGS
    if layout != "qkv" or "page" not in batching
]
TRAINING = f"dtype=fp16,{SIZES},mask=b1qk,prebias=111k,bias=1hqk,alibi=1,sinks=1,dropout=0.25"
OPTIONAL = [
    TRAINING,
    f"dtype=bf16,{SIZES},mask=bhqk,prebias=b1q1,bias=bh1k,biasdtype=fp32,segments=2,layout=mixed",
    f"dtype=fp32,{SIZES},mask=111k,prebias=11qk,bias=1111,dropout=0.5,{LENGTHS},batching=gaps",
    f"dtype=fp16,{SIZES},segments=2,mask=11qk,bias=b11k,kvlens=7:3,page=4",
    f"dtype=bf16,{SIZES},odtype=fp32,causal=1,align=br,window=3:0,chunk=4,softcap=2,grad=0",
    f"dtype=bf16,{SIZES},causal=1,align=br,qlens=5:0,kvlens=4:7",
    f"dtype=e4m3,{SIZES},descale=head",
    f"dtype=e5m2,{SIZES},descale=tensor,odtype=fp16,bias=1h1k",
    f"dtype=e4m3fnuz,{SIZES},layout=kv",
    f"dtype=e5m2fnuz,{SIZES},odtype=fp32,page=4",
    # With one token, `far` stretches the batch, and with one sequence too, the heads.
    "dtype=bf16,b=2,hq=3,sq=1,d=8,layout=far",
    "dtype=bf16,hq=3,sq=1,d=8,layout=far",
]
MESH = "dtype=bf16,b=2,hq=4,hkv=2,sq=7,skv=9,d=8,dv=6"
SHARDED = [
    f"{MESH},causal=1,align=br,ring=2",
    f"{MESH},mask=b1qk,bias=1hqk,sinks=1,ring=2,order=zigzag,layout=bshd",
    f"{MESH},qlens=7:3,kvlens=4:9,batching=packed,ulysses=2,order=striped,stripe=2",
    f"{MESH},segments=2,ring=2,kv=replicated",
    f"{MESH},alibi=1,bias=b1qk,tp=2",
    f"{MESH},qlens=7:3,dp=2",
]
# What each kernel declares, and its cases.
KERNELS = {
    "strided": (LOCAL, EVERY_LAYOUT + OPTIONAL),
    "contiguous": (LOCAL & ~STRIDES & ~INNER_STRIDE, EVERY_LAYOUT + OPTIONAL),
    "own-dropout-no-dbias": (LOCAL & ~DBIAS | OWN_DROPOUT, [TRAINING]),
    "self-sharding": (LOCAL | SELF_SHARDING, SHARDED[:1]),
    "per-rank": (LOCAL | PER_RANK, SHARDED),
}


def build_witness(folder):
    source, plugin = ROOT / "tests/kernels/witness.c", folder / "witness.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-I", ROOT / "include", source, "-o", plugin], check=True
    )
    return plugin


def offset_in(owner, tensor):
    """In elements; None unless the tensor begins between the owner's first element and its last."""
    last = sum((n - 1) * stride for n, stride in zip(owner["shape"], owner["strides"], strict=True))
    offset = (tensor["address"] - owner["address"]) / DTYPE_BYTES[owner["dtype"]]
    return offset if 0 <= offset <= last else None


def describe_tensor(tensor, earlier):
    text = f"{DTYPES[tensor['dtype']]} {tensor['shape']} by {tensor['strides']}"
    if tensor["values"]:
        return f"{text} = {tensor['values']}"
    for name, owner in earlier.items():
        if (offset := offset_in(owner, tensor)) is not None:
            return f"{text} at {name} + {offset:g}"
    return text + (" not aligned" if tensor["address"] % 256 else "")


def describe_problem(problem):
    """Its lines. Tensors that are laid out alike share one."""
    numbers = [f"{key} {value}" for key, value in problem.items() if isinstance(value, list)]
    earlier, names = {}, {}
    for name, tensor in problem.items():
        if isinstance(tensor, dict):
            names.setdefault(describe_tensor(tensor, earlier), []).append(name)
            earlier[name] = tensor
    return [
        " ".join([f"features {problem['features']:#09x}", *numbers]),
        *(f"{' '.join(alike)}: {text}" for text, alike in names.items()),
    ]


def measure_layouts(tool, witness, kernel):
    """The lines under each of this kernel's headings."""
    features, cases = KERNELS[kernel]
    selection = [f"--case={case}" for case in cases]
    records = tool.run(witness, f"--opt=features={features}", *selection, status=1).cases
    ranks = []
    for path in sorted(tool.folder.glob("shown-*.jsonl")):
        ranks.append([json.loads(line) for line in path.read_text().splitlines()])
        path.unlink()
    pins = {}
    for record in records:
        lines = pins[f"{kernel} {record['case']}"] = []
        if record["status"] == "skipped":
            lines.append(f"skipped: {record['reason']}")
            continue
        assert record["cause"] == "numerics", record["reason"]
        for problems in ranks:
            lines += describe_problem(problems.pop(0))
    assert len(pins) == len(cases) and not any(ranks)
    return pins


def pin_layouts(tool):
    witness, pins = build_witness(tool.folder), {}
    for kernel in KERNELS:
        pins |= measure_layouts(tool, witness, kernel)
    write_pins(LAYOUTS_FILE, LAYOUTS_LEGEND, pins)


def input_digests(tool, *selection):
    """The digest of each case's inputs, by its id."""
    options = [f"--opt=features={LOCAL | SELF_SHARDING}", "--opt=refuse=1"]
    records = tool.run(build_witness(tool.folder), *options, *selection, status=1).cases
    return {record["case"]: record["input_digest"] for record in records}


if __name__ == "__main__":
    writers = {"sigma": pin_sigma, "layouts": pin_layouts}
    if len(sys.argv) != 2 or sys.argv[1] not in writers:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        writers[sys.argv[1]](Tool(Path(folder), Path(folder) / "cache"))
