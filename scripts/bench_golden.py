"""Times `golden` beside PyTorch's float64 attention and dgemm, and prints the manual's tables.

`scripts/bench --golden` installs what this needs, and runs it. An argument names another attncheck.
"""

import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

PROGRAM = sys.argv[1] if len(sys.argv) > 1 else str(Path(__file__).parents[1] / "build/attncheck")
D = 128
ROUNDS = 5

# heads, tokens, causal, how far the window reaches back
DENSE = [(8, 2048, False, None), (2, 8192, True, None), (2, 8192, False, 819)]
LARGE = [
    "hq=40,sq=75600,rows=64",
    "sq=104858,causal=1,rows=64",
    "sq=1048576,causal=1,rows=64",
    "sq=8192,window=819:0",
    "sq=81920,window=819:0",
]


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def golden(case: str) -> tuple[float, float, float]:
    """Seconds, and the peak memory and the file in MB. A small parent keeps the peak honest."""
    with tempfile.TemporaryDirectory() as folder:
        path, log = Path(folder, "golden.h5"), Path(folder, "log")
        command = ["time", "-o", log, "-f", "%e %M", PROGRAM, "golden", "--no-cache", "--out", path]
        subprocess.run([*map(str, command), "--case", case], check=True, stdout=subprocess.DEVNULL)
        wall, kibibytes = map(float, log.read_text().split())
        return wall, kibibytes * 1024 / 1e6, path.stat().st_size / 1e6


def pytorch(backend: SDPBackend, heads: int, tokens: int, causal: bool, reach: int | None) -> float:
    q, k, v, do = (torch.randn(1, heads, tokens, D, dtype=torch.float64) for _ in range(4))
    leaves = [x.requires_grad_() for x in (q, k, v)]
    mask = torch.ones(tokens, tokens, dtype=torch.bool).tril().triu(-reach) if reach else None

    def attend() -> None:
        o = scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=causal)
        torch.autograd.grad(o, leaves, do)

    with sdpa_kernel(backend):
        return seconds(attend)


def blas_kernels() -> str:
    corename = ctypes.CDLL("libopenblas.so.0").openblas_get_corename
    corename.restype = ctypes.c_char_p
    return str(corename().decode())


def dgemm_rate() -> float:
    """In GFLOP/s, of the system's OpenBLAS, which the reference uses."""
    n = 2048
    a, b, c = (ctypes.c_void_p(x.data_ptr()) for x in MATRICES)
    row_major, plain, one = 101, 111, ctypes.c_double(1)
    arguments = (row_major, plain, plain, n, n, n, one, a, n, b, n, one, c, n)
    dgemm = ctypes.CDLL("libopenblas.so.0").cblas_dgemm
    return 2 * n**3 / min(seconds(dgemm, *arguments) for _ in range(ROUNDS)) / 1e9


MATRICES = [torch.rand(2048, 2048, dtype=torch.float64) for _ in range(3)]


def dense_row(heads: int, tokens: int, causal: bool, reach: int | None) -> str:
    keys = f"hq={heads},sq={tokens}" + ",causal=1" * causal + f",window={reach}:0" * bool(reach)
    shape = (heads, tokens, causal, reach)
    # The rounds take turns, so that a busy moment of the machine falls on all alike.
    rounds = [
        (
            golden(f"dtype=bf16,d={D},{keys}")[0],
            golden(f"dtype=fp16,d={D},{keys}")[0],
            pytorch(SDPBackend.FLASH_ATTENTION, *shape),
        )
        for _ in range(ROUNDS)
    ]
    bf16, fp16, flash = (statistics.median(column) for column in zip(*rounds, strict=True))
    math = pytorch(SDPBackend.MATH, *shape)
    best = min(flash, math)
    return (
        f"| `{keys}` | {flash:.2f} s | {math:.2f} s | {bf16:.2f} s, {bf16 / best:.2f}x "
        f"| {fp16:.2f} s, {fp16 / best:.2f}x |"
    )


def overhead(count: int = 200) -> float:
    """Milliseconds that a run takes for each further small case, less the kernel's own time."""
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAM, "run", "--kernel", "cpu", "--reruns", "0", "--cache", folder]
        command += [f"--case=dtype=bf16,hq=2,sq=128,d=64,seed={n}" for n in range(count)]

        def run(*more: str) -> None:
            subprocess.run([*command, *more], check=True, stdout=subprocess.DEVNULL)

        run()
        total = seconds(run, "--out", folder)
        cases = json.loads(Path(folder, "results.json").read_text())["cases"]
    kernel = sum(float(one["seconds"]) for case in cases for one in case["passes"].values())
    return (total - kernel) / count * 1e3


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    rate = f"{dgemm_rate():.0f} GFLOP/s, on the kernels for {blas_kernels()}"
    print(f"{cores} cores; PyTorch {torch.__version__}; dgemm {rate}\n")
    print("| Case | PyTorch flash | PyTorch math | `golden`, bf16 | `golden`, fp16 |")
    print("|---|---|---|---|---|")
    for shape in DENSE:
        print(dense_row(*shape), flush=True)
    print("\n| Case | Time | Memory | File |\n|---|---|---|---|")
    for keys in LARGE:
        wall, memory, size = golden(f"dtype=bf16,d={D},{keys}")
        print(f"| `{keys}` | {wall:.1f} s | {memory:.0f} MB | {size:.0f} MB |", flush=True)
    print(f"\nWith a warm cache the harness adds {overhead():.1f} ms to a small case.")


if __name__ == "__main__":
    main()
