"""One small call, which shows what a signature cannot: whether a function has a backward pass,
and whether it returns LSE."""

import re
from itertools import product
from typing import Any

import torch

from .._abi import DTYPES
from .._kernel import Kernel, sizes_of, words_of
from .._problem import Layout, Problem
from .base import Signature

# How PyTorch says that an operator has no backward pass.
NO_FORMULA = re.compile(r"no autograd formula|derivative for .* is not implemented")


def problem_of(kernel: Kernel, dtype: str, d: int, causal: bool, sq: int) -> tuple[Any, Problem]:
    skv = max(128, kernel.length_multiple)
    sq, device = sq or skv, torch.device("cuda" if kernel.device == "gpu" else kernel.device)
    generator, kind = torch.Generator().manual_seed(0), getattr(torch, DTYPES[dtype].array_name)
    shapes = [[{"b": 1, "h": 2, "s": s, "d": d}[a] for a in kernel.axes] for s in (sq, skv, skv)]
    tensors = [torch.randn(shape, generator=generator).to(device, kind) for shape in shapes]
    layouts = [Layout(dtype, tuple(x.shape), x.stride()) for x in tensors]
    return tensors, Problem(
        **dict.fromkeys(("chunk", "softcap", "dropout", "seed"), 0),  # type: ignore[arg-type]
        **{"dtype": dtype, "odtype": dtype, "b": 1, "hq": 2, "hkv": 2, "d": d, "dv": d},  # type: ignore[arg-type]
        sq=sq,
        skv=skv,
        scale=d**-0.5,
        causal=causal,
        window=(-1, -1),
        diagonal=skv - sq,
        grad=False,
        features=frozenset({"causal"} if causal else ()),
        axes=kernel.axes,
        device=kernel.device,
        options={},
        layouts=dict(zip("qkv", layouts, strict=True)),
        _send=lambda x: torch.from_numpy(x).to(device),
    )


def differentiates(o: Any, tensors: list[Any]) -> bool:
    try:
        if o.requires_grad:
            torch.autograd.grad(o, tensors, torch.ones_like(o), allow_unused=True)
        return bool(o.requires_grad)
    except Exception as error:
        # A backward pass that is broken is still one, and its cases must fail.
        return not (isinstance(error, NotImplementedError) or NO_FORMULA.search(str(error)))


def try_out(signature: Signature, kernel: Kernel) -> tuple[bool, bool]:
    """Whether it has a backward pass, and LSE. Where the call fails, the signature decides."""
    expected = signature.differentiable, signature.returns_lse
    dtypes = sorted(name for name in words_of(kernel.dtypes) if DTYPES[name].kind == "wide")
    heads = sizes_of(kernel.head_sizes, "head_sizes")[:1] or (64, 128, 32, 256)
    queries = [1] if kernel.decode_only else [0, 1]
    for sq, d, dtype, causal in product(queries, heads, reversed(dtypes), (False, True)):
        for grad, flag in product({expected[0]: 0, False: 0}, {expected[1]: 0, False: 0}):
            tensors, p = problem_of(kernel, dtype, d, causal, sq)
            q, k, v = (x.requires_grad_(grad) for x in tensors)
            signature.returns_lse = flag
            try:
                with torch.set_grad_enabled(grad):
                    result = signature.invoke(*signature.arguments(q, k, v, p))
                o, lse = (*result, None)[:2] if isinstance(result, tuple | list) else (result, None)
                has_lse = getattr(lse, "shape", None) == signature.lse_shape(p)
                return grad and differentiates(o, tensors), has_lse
            except NotImplementedError:
                continue
            except Exception:
                return expected
    return expected
