"""Times verdicts beside PyTorch's float64 attention, and prints the manual's tables.

scripts/bench installs what this needs, and runs it. It times the attncheck that Python imports.
With --ratios it prints only the first two tables.
"""

import ctypes
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import attncheck
import torch
from attncheck._native import COMMAND
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

D = 128
ROUNDS = 5
FOLDER = tempfile.TemporaryDirectory()

Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Shape:
    heads: int
    tokens: int
    causal: bool = False
    reach: int = 0  # of the window, back from the diagonal

    def __str__(self) -> str:
        window = f",window={self.reach}:0" * bool(self.reach)
        return f"hq={self.heads},sq={self.tokens}" + ",causal=1" * self.causal + window

    def tensors(self) -> list[torch.Tensor]:
        """Q, K, V and dO."""
        torch.manual_seed(0)
        return [torch.randn(1, self.heads, self.tokens, D).bfloat16() for _ in range(4)]

    def attention(self) -> Attention:
        if not self.reach:
            return partial(sdpa, is_causal=self.causal)
        mask = torch.ones(self.tokens, self.tokens, dtype=torch.bool).tril().triu(-self.reach)
        return partial(sdpa, attn_mask=mask)


PLAIN, CAUSAL, WINDOW = Shape(8, 2048), Shape(2, 8192, causal=True), Shape(2, 8192, reach=819)


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def medians(*actions: Callable[[], float]) -> list[float]:
    """The actions take turns, so that a busy moment of the machine falls on all alike."""
    rounds = [[action() for action in actions] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def command(*arguments: object, status: int = 0) -> tuple[float, float]:
    """Seconds, and the peak memory in MB. A small parent keeps the peak honest."""
    log = Path(FOLDER.name, "log")
    argv = ["time", "-q", "-o", log, "-f", "%e %M", COMMAND, *arguments]
    done = subprocess.run([*map(str, argv)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode != status:
        sys.exit(f"{arguments} ended with status {done.returncode}:\n{done.stdout.decode()}")
    wall, kibibytes = map(float, log.read_text().split())
    return wall, kibibytes * 1024 / 1e6


def golden(keys: object) -> tuple[float, float]:
    path = Path(FOLDER.name, "golden.h5")
    path.unlink(missing_ok=True)
    return command("golden", "--no-cache", "--out", path, "--case", f"dtype=bf16,d={D},{keys}")


def both_passes(attend: Attention, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    *leaves, do = (x.detach().requires_grad_() for x in tensors)
    o = attend(*leaves)
    return [o, *torch.autograd.grad(o, leaves, do)]


def pytorch(backend: SDPBackend, shape: Shape) -> Callable[[], float]:
    work = partial(both_passes, shape.attention(), [x.double() for x in shape.tensors()])

    def timed() -> float:
        with sdpa_kernel(backend):
            return seconds(work)

    return timed


def check(
    shape: Shape,
    attend: Attention,
    status: int = 0,
    dtype: torch.dtype = torch.float32,
    accuracy: str = "flash",
) -> Callable[[], float]:
    """Saves what a kernel that works in this dtype gives, and returns what times its verdict."""
    q, k, v, do = shape.tensors()
    o, dq, dk, dv = (
        x.bfloat16() for x in both_passes(attend, [x.to(dtype) for x in (q, k, v, do)])
    )
    path = Path(tempfile.mkdtemp(dir=FOLDER.name), "outputs.h5")
    window = (shape.reach, 0) if shape.reach else None
    attncheck.capture(
        path, q, k, v, o, do=do, dq=dq, dk=dk, dv=dv, causal=shape.causal, window=window
    )
    return lambda: command("check", path, "--accuracy", accuracy, status=status)[0]


def beside_pytorch() -> None:
    print("| Case | PyTorch flash | PyTorch math | `check` | `golden` |\n|---|---|---|---|---|")
    for shape in (PLAIN, CAUSAL, WINDOW):
        flash, *ours = medians(
            pytorch(SDPBackend.FLASH_ATTENTION, shape),
            check(shape, shape.attention()),
            partial(lambda keys: golden(keys)[0], shape),
        )
        math = pytorch(SDPBackend.MATH, shape)()
        cells = " | ".join(f"{wall:.2f} s, {wall / min(flash, math):.2f}x" for wall in ours)
        print(f"| `{shape}` | {flash:.2f} s | {math:.2f} s | {cells} |", flush=True)


def eager(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return torch.softmax(q @ k.mT / D**0.5, -1) @ v


def last_key_dropped(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return sdpa(q, k[:, :, :-1], v[:, :, :-1])


def last_dk_lost(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return sdpa(q, torch.cat([k[:, :, :-1], k[:, :, -1:].detach()], 2), v)


def beside_a_pass() -> None:
    checks = {
        "passes in class `flash`": check(PLAIN, sdpa),
        "is eager, and passes in class `eager`": check(PLAIN, eager, 0, torch.bfloat16, "eager"),
        "drops the last key": check(PLAIN, last_key_dropped, 1),
        "leaves the last key's dK zero": check(PLAIN, last_dk_lost, 1),
        "is eager, and fails class `flash`": check(PLAIN, eager, 1, torch.bfloat16),
        "has a scale that is 1% off": check(PLAIN, partial(sdpa, scale=1.01 / D**0.5), 1),
    }
    print(f"\n| On `{PLAIN}`, a kernel that | `check` | Over the first |\n|---|---|---|")
    walls = medians(*checks.values())
    for name, wall in zip(checks, walls, strict=True):
        print(f"| {name} | {wall:.2f} s | {wall / walls[0]:.2f}x |", flush=True)


def growth() -> None:
    pairs = [
        ("hq=4,sq=2048", "hq=40,sq=2048"),
        ("hq=2,sq=4096,causal=1", "hq=2,sq=12953,causal=1"),
        ("sq=8192,window=819:0", "sq=78230,window=819:0"),
        ("sq=104858,causal=1,rows=64", "sq=1048576,causal=1,rows=64"),
    ]
    print("\n| `golden` on | Time | Memory | With ten times the work | Time | Memory |")
    print("|---|---|---|---|---|---|")
    for pair in pairs:
        runs = [[golden(keys) for keys in pair] for _ in range(3)]
        (wall, memory), (more_wall, more_memory) = (sorted(x)[1] for x in zip(*runs, strict=True))
        print(
            f"| `{pair[0]}` | {wall:.2f} s | {memory:.0f} MB | `{pair[1]}` "
            f"| {more_wall / wall:.1f}x | {more_memory / memory:.1f}x |",
            flush=True,
        )


def assertions() -> None:
    print("\n| `assert_attention`, forward, in bf16 | Time |\n|---|---|")
    for size, calls, sample in [((1, 2, 32, 32), 1000, False), ((1, 32, 4096, D), 1, True)]:
        q, k, v = (torch.randn(size).bfloat16() for _ in range(3))
        call = partial(attncheck.assert_attention, q, k, v, sdpa(q, k, v), sample=sample)
        wall = sum(seconds(call) for _ in range(calls))
        how = "one call with `sample=True`" if sample else f"{calls:,} calls"
        print(f"| {how} on {' x '.join(map(str, size))} | {wall:.1f} s |", flush=True)


def overhead(count: int = 200) -> None:
    """What a run takes for each further small case, less the kernel's own time."""
    run = ["run", "--kernel", "cpu", "--reruns", "0", "--cache", FOLDER.name]
    run += [f"--case=dtype=bf16,hq=2,sq=128,d=64,seed={n}" for n in range(count)]
    command(*run)
    total = command(*run, "--out", FOLDER.name)[0]
    cases = json.loads(Path(FOLDER.name, "results.json").read_text())["cases"]
    kernel = sum(float(one["seconds"]) for case in cases for one in case["passes"].values())
    each = (total - kernel) / count * 1e3
    print(f"\nWith a warm cache, `run` adds {each:.1f} ms to the kernel's time on a small case.")


def machine() -> str:
    corename = ctypes.CDLL("libopenblas.so.0").openblas_get_corename
    corename.restype = ctypes.c_char_p
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else os.uname().machine}; "
        f"PyTorch {torch.__version__} with {torch.backends.cpu.get_cpu_capability()}; "
        f"OpenBLAS with its kernels for {corename().decode()}"
    )


def main() -> None:
    print(f"\n{machine()}\n")
    with FOLDER:
        beside_pytorch()
        beside_a_pass()
        if "--ratios" not in sys.argv:
            growth()
            assertions()
            overhead()


if __name__ == "__main__":
    main()
