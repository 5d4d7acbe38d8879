"""A Triton attention kernel, forward and backward, and how to show it to attncheck.

    attncheck run --kernel triton_attention.py:attention --suite smoke --opt device=cuda

With no GPU, set TRITON_INTERPRET=1 and leave the option out.
"""

# Triton reads a kernel's annotations, so those of its arguments are not for a type checker.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import os
from typing import Any

import attncheck
import torch
import triton
import triton.language as tl
from attncheck import Problem
from torch import Tensor


@triton.jit
def rows_at(x, strides, b, h, rows, length, width, WIDTH: tl.constexpr):
    """The addresses of some rows of one head, and which of them exist. Offsets can pass 2^31."""
    columns = tl.arange(0, WIDTH)
    head = x + b.to(tl.int64) * strides[0] + h.to(tl.int64) * strides[1]
    inside = (rows[:, None] < length) & (columns[None, :] < width)
    return head + rows[:, None].to(tl.int64) * strides[2] + columns[None, :], inside


@triton.jit
def load_rows(x, strides, b, h, rows, length, width, WIDTH: tl.constexpr):
    addresses, inside = rows_at(x, strides, b, h, rows, length, width, WIDTH)
    return tl.load(addresses, inside, other=0.0)


@triton.jit
def store_rows(x, strides, b, h, rows, length, width, values, WIDTH: tl.constexpr):
    addresses, inside = rows_at(x, strides, b, h, rows, length, width, WIDTH)
    tl.store(addresses, values.to(x.dtype.element_ty), inside)


@triton.jit
def dot(a, b):
    """By default Triton would multiply fp32 as tf32."""
    return tl.dot(a.to(b.dtype), b, input_precision="ieee")


@triton.jit
def scores(q, k, i, j, sq, skv, scale, lowest, highest):
    """Query i keeps key j if j - i is from `lowest` to `highest`."""
    ahead = j[None, :] - i[:, None]
    kept = (i[:, None] < sq) & (j[None, :] < skv) & (ahead >= lowest) & (ahead <= highest)
    return tl.where(kept, dot(q, tl.trans(k)) * scale, -float("inf"))


@triton.jit
def forward(
    Q, qs, K, ks, V, vs, OUT, outs, LSE,
    hq, group, sq, skv, d, scale, lowest, highest, BLOCK: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    b, h, i = tl.program_id(2), tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    q = load_rows(Q, qs, b, h, i, sq, d, WIDTH)
    top = tl.full((BLOCK,), -float("inf"), tl.float32)
    total, o = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK, WIDTH), tl.float32)
    first = 0
    while first < skv:
        j = first + tl.arange(0, BLOCK)
        k = load_rows(K, ks, b, h // group, j, skv, d, WIDTH)
        s = scores(q, k, i, j, sq, skv, scale, lowest, highest)
        new_top = tl.maximum(top, tl.max(s, 1))
        # Until a row has seen a key, its max is -inf.
        shift = tl.where(new_top == -float("inf"), 0.0, new_top)
        p, rescale = tl.exp(s - shift[:, None]), tl.exp(top - shift)
        total = total * rescale + tl.sum(p, 1)
        o = o * rescale[:, None] + dot(p, load_rows(V, vs, b, h // group, j, skv, d, WIDTH))
        top = new_top
        first += BLOCK
    total = tl.where(total == 0, 1.0, total)
    store_rows(OUT, outs, b, h, i, sq, d, o / total[:, None], WIDTH)
    tl.store(LSE + (b * hq + h) * sq + i, top + tl.log(total), i < sq)


@triton.jit
def weights(s, v, do, LSE, DELTA, row, i, sq):
    """P, rebuilt from LSE, and dS."""
    lse, delta = tl.load(LSE + row + i, i < sq, 0.0), tl.load(DELTA + row + i, i < sq, 0.0)
    p = tl.exp(s - tl.where(lse == -float("inf"), 0.0, lse)[:, None])
    return p, p * (dot(do, tl.trans(v)) - delta[:, None])


@triton.jit
def backward_q(
    Q, qs, K, ks, V, vs, DO, dos, DQ, dqs, LSE, DELTA,
    hq, group, sq, skv, d, scale, lowest, highest, BLOCK: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    b, h, i = tl.program_id(2), tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    q, do = load_rows(Q, qs, b, h, i, sq, d, WIDTH), load_rows(DO, dos, b, h, i, sq, d, WIDTH)
    dq = tl.zeros((BLOCK, WIDTH), tl.float32)
    first = 0
    while first < skv:
        j = first + tl.arange(0, BLOCK)
        k = load_rows(K, ks, b, h // group, j, skv, d, WIDTH)
        v = load_rows(V, vs, b, h // group, j, skv, d, WIDTH)
        s = scores(q, k, i, j, sq, skv, scale, lowest, highest)
        dq += dot(weights(s, v, do, LSE, DELTA, (b * hq + h) * sq, i, sq)[1], k)
        first += BLOCK
    store_rows(DQ, dqs, b, h, i, sq, d, dq * scale, WIDTH)


@triton.jit
def backward_kv(
    Q, qs, K, ks, V, vs, DO, dos, DK, dks, DV, dvs, LSE, DELTA,
    hq, group, sq, skv, d, scale, lowest, highest, BLOCK: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    b, hkv, j = tl.program_id(2), tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    k, v = load_rows(K, ks, b, hkv, j, skv, d, WIDTH), load_rows(V, vs, b, hkv, j, skv, d, WIDTH)
    dk, dv = tl.zeros((BLOCK, WIDTH), tl.float32), tl.zeros((BLOCK, WIDTH), tl.float32)
    blocks = tl.cdiv(sq, BLOCK)
    step = 0
    while step < group * blocks:
        h, i = hkv * group + step // blocks, step % blocks * BLOCK + tl.arange(0, BLOCK)
        q, do = load_rows(Q, qs, b, h, i, sq, d, WIDTH), load_rows(DO, dos, b, h, i, sq, d, WIDTH)
        s = scores(q, k, i, j, sq, skv, scale, lowest, highest)
        p, ds = weights(s, v, do, LSE, DELTA, (b * hq + h) * sq, i, sq)
        dv += dot(tl.trans(p), do)
        dk += dot(tl.trans(ds), q)
        step += 1
    store_rows(DK, dks, b, hkv, j, skv, d, dk * scale, WIDTH)
    store_rows(DV, dvs, b, hkv, j, skv, d, dv, WIDTH)


def launch(kernel: Any, p: Problem, tokens: Tensor, strided: list[Tensor], *rows: Tensor) -> None:
    """One program for each block of `tokens`."""
    left, right = (p.sq + p.skv if side < 0 else side for side in p.window)
    block = p.options["block"]
    kernel[triton.cdiv(tokens.shape[2], block), tokens.shape[1], p.b](
        *(argument for x in strided for argument in (x, x.stride())),
        *rows,
        *(p.hq, p.hq // p.hkv, p.sq, p.skv, p.d, p.scale),
        *(p.diagonal - left, p.diagonal + (0 if p.causal else right)),
        BLOCK=block,
        WIDTH=max(triton.next_power_of_2(p.d), 16),
    )


@attncheck.kernel(
    "torch", features="causal window diagonal gqa strides", lse="e", options={"block": 64}
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> tuple[Tensor, Tensor]:
    o, lse = q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)
    launch(forward, p, q, [q, k, v, o], lse)
    return o, lse


@attention.backward
def gradients(
    q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor, p: Problem
) -> tuple[Tensor, Tensor, Tensor]:
    dq, dk, dv = (x.new_empty(x.shape) for x in (q, k, v))
    delta = (o.float() * do.float()).sum(-1).contiguous()
    launch(backward_q, p, q, [q, k, v, do, dq], lse, delta)
    launch(backward_kv, p, k, [q, k, v, do, dk, dv], lse, delta)
    return dq, dk, dv


@attention.query
def query(p: Problem) -> attncheck.Plan:
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if interpreted and p.dtype == "bf16":
        raise attncheck.Decline("Triton's interpreter cannot multiply bf16")
    if p.d > 256:
        raise attncheck.Decline("a head of over 256 channels does not fit in shared memory")
    return attncheck.Plan(path="interpreted" if interpreted else "compiled")
