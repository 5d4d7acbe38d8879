"""CuteChronos's Triton kernel for unscaled attention, in Triton's interpreter on a CPU."""

import importlib
import math
import os
from pathlib import Path
from typing import Any

import attncheck
from attncheck import Decline, Kernel, Plan, Problem
from imports import bare_package
from torch import Tensor

MODULE = "cutechronos_kernels.attention"
# The interpreter takes some milliseconds for each step of the kernel's loop, so hours for `auto`.
MOST_STEPS = 300


@attncheck.kernel(
    "torch",
    features="bias strides",
    grad=False,
    accuracy="exact",
    head_sizes=[16, 32, 64, 128],
    square_only=True,
    options={"checkout": ""},
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
    return importlib.import_module(MODULE).unscaled_attention(q, k, v, p.bias)


@attention.open
def load(kernel: Kernel) -> None:
    if kernel.device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
        # The interpreter truncates when it converts to bf16, where a GPU rounds.
        kernel.dtypes = "fp32 fp16"
    folder = Path(kernel.options["checkout"], "cutechronos/triton_kernels")
    bare_package("cutechronos_kernels", folder)
    importlib.import_module(MODULE)


@attention.query
def query(p: Problem) -> Plan:
    if p.scale != 1:
        raise Decline("it does not scale the scores")
    # It launches each head's programs once for every head.
    steps = p.b * p.hq**2 * math.ceil(p.sq / 64) * math.ceil(p.skv / 32)
    if p.device == "cpu" and steps > MOST_STEPS:
        raise Decline("the interpreter would take too long")
    return Plan(path="interpreted" if p.device == "cpu" else "compiled")
