"""A tiled flash-attention kernel in NumPy, with bugs re-created from public reports.

It is correct unless it is given `--opt bug=NAME`. reported.toml has each bug's source and cause.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import attncheck
import ml_dtypes
import numpy as np
from attncheck import Problem
from numpy.typing import NDArray

Array = NDArray[Any]
Tile = tuple[Array, Array]  # Which keys, and which of them each query keeps.

BLOCK_Q, BLOCK_K, BLOCK_LIST = 64, 128, 16
SPLITS, SPLIT_FROM = 32, 1024
BUGS = [f"g{number:02}" for number in range(1, 21)]
TYPES = {
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
}


def has(p: Problem, bug: str) -> bool:
    return bool(p.options["bug"] == bug)


def rounded(x: Array, dtype: str) -> Array:
    return x.astype(TYPES[dtype]).astype(np.float32)


def finite(top: Array) -> Array:
    """What to subtract from scores: until a row has seen a key, its max is -inf."""
    return np.where(top == -np.inf, np.float32(0), top)


def tokens(x: Array, starts: Array | None, index: int, count: int) -> Array:
    """A view of one sequence of a padded or packed tensor."""
    if starts is None:
        return x[index, :, :count]
    return x[0, :, starts[index] : starts[index] + count]


def load_cache(x: Array, descale: Array | None, p: Problem, seq: Any) -> Array:
    """One sequence's K or V, for each query head. Pages are loaded whole."""
    if p.page_table is None:
        x = tokens(x, p.kv_starts, seq.index, seq.keys).astype(np.float32)
    else:
        size = x.shape[2]
        pages = p.page_table[seq.index, : -(-seq.keys // size)]
        x = x[pages].astype(np.float32)
        if has(p, "g13") and p.sq == 1:
            x[pages >= p.page_table.shape[1]] = 0
        x = x.swapaxes(0, 1).reshape(p.hkv, len(pages) * size, x.shape[3])
        if not has(p, "g11"):
            x[:, seq.keys :] = 0
    if descale is not None:
        x *= np.broadcast_to(descale, (p.b, p.hkv))[seq.index, :, None, None]
    return np.repeat(x, p.hq // p.hkv, axis=0)


def entry(x: Array, index: int, seq: Any) -> Array:
    """One sequence's part of a mask or a bias."""
    x = x[index % len(x), :, : seq.queries, : seq.keys]
    return np.broadcast_to(x, (len(x), seq.queries, seq.keys))


def kept(p: Problem, seq: Any, visible: Array | None) -> Array:
    shape = (1, seq.queries, seq.keys)
    keep = np.ones(shape, bool) if visible is None else entry(visible, seq.index, seq)
    i, j = np.arange(seq.queries)[:, None], np.arange(seq.keys)
    position = i + seq.diagonal
    if has(p, "g17") and p.sq == 1 and p.window[0] >= 0:
        first = position - p.window[0]
        keep = keep & ~((j == first) & (j % 32 == 15))
    if not p.causal or tuple(p.window) != (-1, -1):
        return keep
    if has(p, "g05") and p.kv_lengths is not None and np.any(p.diagonals):
        last = i + p.skv - p.sq
    elif has(p, "g04") and p.kv_lengths is None and seq.diagonal > 0:
        last = i
    elif has(p, "g16") and p.dtype != "fp32" and p.sq > 8:
        last = (i | 3) + seq.diagonal
    elif has(p, "g03") and p.block_indices is not None:
        last = (position // p.block_keys + 1) * p.block_keys - 1
    elif has(p, "g07"):
        end = np.minimum((i // BLOCK_Q + 1) * BLOCK_Q, seq.queries) + seq.diagonal
        unmasked = (np.minimum(end, seq.keys) - 1) // BLOCK_K * BLOCK_K
        last = np.maximum(position, unmasked - 1)
    else:
        return keep
    others = p.without("causal").visible()
    return (np.ones(shape, bool) if others is None else entry(others, seq.index, seq)) & (j <= last)


@dataclass
class Work:
    """One sequence, as fp32 arrays of [query head, token, channel]."""

    p: Problem
    seq: Any
    q: Array
    k: Array
    v: Array
    keep: Array
    bias: Array | None
    page: int

    def blocks(self) -> Iterator[slice]:
        for first in range(0, self.seq.queries, BLOCK_Q):
            yield slice(first, min(first + BLOCK_Q, self.seq.queries))

    def tiles(self, rows: slice, split: int = 0, splits: int = 1) -> Iterator[Tile]:
        """The tiles that these rows need. Splits take the keys in turn."""
        keys = np.arange(split, self.k.shape[1], splits)
        for first in range(0, len(keys), BLOCK_K):
            cols = keys[first : first + BLOCK_K]
            keep = self.keep[:, rows, cols]
            if keep.any():
                yield cols, keep

    def listed_tiles(self, rows: slice) -> Iterator[Tile]:
        """The same in the order of the top-k lists, a few entries of each at a time."""
        lists = self.p.indices[self.seq.index, rows]
        for first in range(0, lists.shape[1], BLOCK_LIST):
            part = lists[:, first : first + BLOCK_LIST]
            cols = np.unique(part[(part >= 0) & (part < self.seq.keys)])
            yield cols, self.keep[:, rows, cols] & (part[:, :, None] == cols).any(1)

    def scores(self, rows: slice, cols: Array, keep: Array) -> tuple[Array, Array | float]:
        """A tile's scores, and the softcap's derivative."""
        p = self.p
        s = self.q[:, rows] @ self.k[:, cols].swapaxes(1, 2) * np.float32(p.scale)
        slope: Array | float = 1.0
        if p.softcap:
            x = s / np.float32(p.softcap)
            t = np.tanh(x)
            if has(p, "g18"):
                t = (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x))
            s, slope = t * np.float32(p.softcap), 1 - t * t
        if self.bias is not None:
            s = s + self.bias[:, rows, cols]
        return np.where(keep, s, np.float32(-np.inf)), slope


def sequences(q: Array, k: Array, v: Array, p: Problem) -> Iterator[Work]:
    visible = p.visible()
    for seq in attncheck.Batch(p).sequences:
        if not seq.queries:
            continue
        keys, values = load_cache(k, p.k_descale, p, seq), load_cache(v, p.v_descale, p, seq)
        pad = ((0, 0), (0, 0), (0, keys.shape[1] - seq.keys))
        bias = None
        if p.bias is not None:
            bias = np.pad(entry(p.bias, seq.index, seq).astype(np.float32), pad)
            if has(p, "g01") and p.sq == 1 and seq.index >= len(p.bias):
                bias = np.zeros_like(bias)  # What lies past the buffer's end.
        queries = tokens(q, p.q_starts, seq.index, seq.queries).astype(np.float32)
        page = 0 if p.page_table is None else k.shape[2]
        yield Work(p, seq, queries, keys, values, np.pad(kept(p, seq, visible), pad), bias, page)


def online_softmax(w: Work, rows: slice, tiles: Iterator[Tile]) -> tuple[Array, Array, Array]:
    """The max, the sum and the unnormalised output, over these tiles."""
    p, count = w.p, rows.stop - rows.start
    top = np.full((p.hq, count, 1), -np.inf, np.float32)
    total, acc = np.zeros_like(top), np.zeros((p.hq, count, p.dv), np.float32)
    for cols, keep in tiles:
        s, _ = w.scores(rows, cols, keep)
        v = w.v[:, cols]
        if has(p, "g10") and p.sq == 1 and 0 < w.page < 32:
            extra = np.count_nonzero(keep.any((0, 1)) & (cols % w.page == w.page - 1))
            extra *= 32 - w.page
            s = np.pad(s, ((0, 0), (0, 0), (0, extra)))
            v = np.pad(v, ((0, 0), (0, extra), (0, 0)))
        new_top = np.maximum(top, s.max(2, keepdims=True, initial=-np.inf))
        shift = new_top if has(p, "g19") and p.indices is not None else finite(new_top)
        weights, rescale = np.exp(s - shift), np.exp(top - shift)
        total = total * rescale + weights.sum(2, keepdims=True)
        if has(p, "g02") and p.dtype != "fp32":
            acc, weights, v = (rounded(x, "fp16") for x in (acc * rescale, weights, v))
            for first in range(0, v.shape[1], 16):
                step = slice(first, first + 16)
                acc = rounded(acc + weights[:, :, step] @ v[:, step], "fp16")
        else:
            acc = acc * rescale + rounded(weights, p.dtype) @ v
        top = new_top
    return top, total, acc


def forward_block(w: Work, rows: slice) -> tuple[Array, Array]:
    p, sink = w.p, w.p.sink
    if p.indices is not None:
        parts = [online_softmax(w, rows, w.listed_tiles(rows))]
    elif p.sq == 1 and w.seq.keys >= SPLIT_FROM:
        splits = 48 if has(p, "g14") else SPLITS
        parts = [online_softmax(w, rows, w.tiles(rows, n, splits)) for n in range(splits)]
        parts = parts[: splits // 32 * 32]  # The reduction takes them a warp at a time.
        if has(p, "g09") and p.kvdtype != p.dtype:
            sink = None
        if has(p, "g08") and p.kvdtype == "int8" and w.seq.keys > 16384:
            for _, _, acc in parts:
                acc[:, :, 128:] = 0
    else:
        parts = [online_softmax(w, rows, w.tiles(rows))]
    if sink is not None:
        top, total, acc = parts[0]
        logit = np.broadcast_to(sink[:, None, None].astype(np.float32), top.shape)
        parts.append((logit, np.ones_like(total), np.zeros_like(acc)))
    tops, totals, accs = (np.stack(x) for x in zip(*parts, strict=True))
    top = tops.max(0)
    factors = np.exp(tops - finite(top))
    total = (totals * factors).sum(0)
    o = (accs * factors).sum(0) / np.where(total == 0, np.float32(1), total)
    return o, (top + np.log(total))[:, :, 0]


def scheduled_heads(p: Problem) -> Array:
    """The head of each program. Neighbours read different KV heads."""
    program, group = np.arange(p.hq), p.hq // p.hkv
    period = group if has(p, "g12") else p.hkv
    heads = program % period * group + program // period
    return heads[heads < p.hq]


@attncheck.kernel(
    "numpy",
    features="causal window diagonal gqa dv strides lengths packed paged mask bias softcap sinks"
    " descale topk blocks",
    kv_dtypes="e4m3 int8",
    lse="e",
    options={"bug": ""},
)
def attention(q: Array, k: Array, v: Array, p: Problem) -> tuple[Array, Array]:
    o, lse = np.zeros((*q.shape[:3], p.dv), q.dtype), np.zeros(q.shape[:3], np.float32)
    heads = scheduled_heads(p)
    with np.errstate(all="ignore"):
        for w in sequences(q, k, v, p):
            for rows in w.blocks():
                for whole, block in zip((o, lse), forward_block(w, rows), strict=True):
                    tokens(whole, p.q_starts, w.seq.index, w.seq.queries)[heads, rows] = block[
                        heads
                    ]
    return o, lse


def backward_sequence(w: Work, lse: Array, do: Array, delta: Array) -> tuple[Array, Array, Array]:
    p = w.p
    dq, dk, dv = (np.zeros_like(x) for x in (w.q, w.k, w.v))
    for rows in w.blocks():
        shift = finite(lse[:, rows, None])
        for cols, keep in w.tiles(rows):
            s, slope = w.scores(rows, cols, keep)
            weights = np.exp(s - shift)
            dp = do[:, rows] @ w.v[:, cols].swapaxes(1, 2)
            ds = rounded(weights * (dp - delta[:, rows]) * slope, p.dtype)
            dv[:, cols] += rounded(weights, p.dtype).swapaxes(1, 2) @ do[:, rows]
            dk[:, cols] += ds.swapaxes(1, 2) @ w.q[:, rows]
            dq[:, rows] += ds @ w.k[:, cols]
        if has(p, "g15") and not p.causal and w.seq.keys % BLOCK_K:
            # Keys past the end load as zeros, so their scores and dP are 0.
            dq[:, rows] += rounded(np.exp(-shift) * -delta[:, rows], p.dtype) * np.float32(0)
    dk, dv = (x.reshape(p.hkv, p.hq // p.hkv, *x.shape[1:]).sum(1) for x in (dk, dv))
    return dq * np.float32(p.scale), dk * np.float32(p.scale), dv


def store_fused(dq: Array, dk: Array, dv: Array) -> Array:
    """What dQ's slice of a fused buffer holds, if dQ is stored with contiguous strides."""
    fused = np.concatenate([np.zeros_like(dq), dk, dv], 1).swapaxes(1, 2).copy()
    fused.reshape(-1)[: dq.size] = dq.swapaxes(1, 2).reshape(-1)
    return fused[:, :, : dq.shape[1]].swapaxes(1, 2).copy()


@attention.backward
def gradients(
    q: Array, k: Array, v: Array, o: Array, lse: Array, do: Array, p: Problem
) -> dict[str, Array]:
    dq, dk, dv = (np.zeros(x.shape, x.dtype) for x in (q, k, v))
    dsink = np.zeros(p.hq, np.float32)
    if has(p, "g20") and p.kv_lengths is None and p.hkv == p.skv:
        k, v = k.swapaxes(1, 2), v.swapaxes(1, 2)
    with np.errstate(all="ignore"):
        for w in sequences(q, k, v, p):
            seq = w.seq
            out, logs, grad = (
                tokens(x, p.q_starts, seq.index, seq.queries).astype(np.float32)
                for x in (o, lse, do)
            )
            delta = (out * grad).sum(2, keepdims=True)
            results = backward_sequence(w, logs, grad, delta)
            tokens(dq, p.q_starts, seq.index, seq.queries)[:] = results[0]
            tokens(dk, p.kv_starts, seq.index, seq.keys)[:] = results[1]
            tokens(dv, p.kv_starts, seq.index, seq.keys)[:] = results[2]
            if p.sink is not None:
                share = np.exp(p.sink[:, None].astype(np.float32) - logs)[:, :, None]
                dsink -= (share * delta).sum((1, 2))
    if has(p, "g06") and p.d % 8 and p.d == p.dv and np.may_share_memory(q, k):
        dq = store_fused(dq, dk, dv)
    return {"dq": dq, "dk": dk, "dv": dv} | ({} if p.sink is None else {"dsink": dsink})


@attention.query
def query(p: Problem) -> None:
    if p.grad and p.page_table is not None:
        raise attncheck.Decline("a paged cache has no backward pass")


@attention.open
def check_options(kernel: Any) -> None:
    if kernel.options["bug"] not in ("", *BUGS):
        raise attncheck.Misuse("bug must be one of g01 to g20")
