"""Takes a padded, packed or paged batch apart, and puts its results together again."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from ._problem import Array, Problem

POSITIONAL = {"causal", "window", "chunk", "alibi"}


def library_of(x: Array) -> Any:
    """The module that has `concatenate` and `zeros_like` for such an array."""
    if isinstance(x, np.ndarray):
        return np
    return import_module("torch" if hasattr(x, "detach") else "jax.numpy")


def places_of(lengths: Any, starts: Any = None, table: Any = None, page: int = 0) -> Any:
    """The first two indices of each token in a bshd tensor, one sequence after another."""
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    position = np.arange(len(sequence)) - (np.cumsum(lengths) - lengths)[sequence]
    if table is not None:
        return table[sequence, position // page].astype(np.int64), position % page
    if starts is not None:
        return np.zeros_like(sequence), starts[sequence] + position
    return sequence, position


@dataclass(frozen=True)
class Sequence:
    index: int  # in the batch
    queries: int
    keys: int
    diagonal: int  # query i is at position i + diagonal among the keys


class Tokens:
    """The queries of a batch, or its keys and values."""

    def __init__(self, p: Problem, side: str) -> None:
        self._p, tables = p, p._tables
        padded = p.sq if side == "q" else p.skv
        self._lengths = tables.get(f"{side}_lengths", np.full(p.b, padded))
        self._starts = tables.get(f"{side}_starts")
        self._table = tables.get("page_table") if side == "kv" else None
        shape = p.layouts[side[0]].shape
        self._shape = shape[0], shape[p.axes.index("s")]
        self.lengths: list[int] = self._lengths.tolist()
        self.max_seqlen = max(self.lengths)
        # With no padding and no pages, they are already end to end.
        self._adjacent = self._table is None and sum(self.lengths) == shape[0] * self._shape[1]

    @property
    def cu_seqlens(self) -> Array:
        """int32 [b + 1]: where each sequence begins in what `pack` returns."""
        return self._p._send(np.cumsum([0, *self.lengths], dtype=np.int32))

    def _places(self) -> Any:
        return places_of(self._lengths, self._starts, self._table, self._shape[1])

    def pack(self, x: Array) -> Array:
        """[tokens, heads, dim], with the sequences end to end and no padding."""
        x = x if self._p.axes == "bshd" else x.swapaxes(1, 2)
        if self._adjacent:
            return x[0] if x.shape[0] == 1 else x.reshape(-1, *x.shape[2:])
        return x[tuple(map(self._p._send, self._places()))]

    def _spread(self, tokens: Array) -> Array:
        count = sum(self.lengths)
        if tokens.shape[0] != count:
            raise ValueError(f"a result of shape {list(tokens.shape)} is not of {count} tokens")
        if self._adjacent:
            return tokens.reshape(*self._shape, *tokens.shape[1:])
        rows, library = np.full(self._shape, count), library_of(tokens)
        rows[self._places()] = np.arange(count)
        # Padding gets a row of its own, so that the NaN in its dO reaches no token.
        return library.concatenate([tokens, library.zeros_like(tokens[:1])])[self._p._send(rows)]

    def unpack(self, tokens: Array) -> Array:
        """The reverse of `pack`: a result as the case stores it, with zeros for padding."""
        x = self._spread(tokens)
        return x if self._p.axes == "bshd" else x.swapaxes(1, 2)

    def unpack_lse(self, lse: Array) -> Array:
        """The same for an LSE of [tokens, heads]."""
        return self._spread(lse).swapaxes(1, 2)


class Batch:
    """A problem's sequences, whether it is dense, padded, packed or paged.

    It works on the arrays of any framework, and gradients pass through it.
    """

    def __init__(self, p: Problem) -> None:
        self._p, self.q, self.kv = p, Tokens(p, "q"), Tokens(p, "kv")
        diagonals = p._tables.get("diagonals", np.full(p.b, p.diagonal)).tolist()
        fields = zip(range(p.b), self.q.lengths, self.kv.lengths, diagonals, strict=True)
        self.sequences = [Sequence(*values) for values in fields]

    def _placed(self) -> list[Sequence]:
        """Those whose diagonal matters."""
        return [s for s in self.sequences if s.queries] if self._p.features & POSITIONAL else []

    @property
    def top_left(self) -> bool:
        """Whether a kernel that puts the first query at the first key fits the problem."""
        return all(s.diagonal == 0 for s in self._placed())

    @property
    def bottom_right(self) -> bool:
        """Whether a kernel that puts the last query at the last key does."""
        return all(s.diagonal == s.keys - s.queries for s in self._placed())

    def split(self, q: Array, k: Array, v: Array) -> Iterator[tuple[Sequence, Array, Array, Array]]:
        """Each sequence that has a query, with its own [tokens, heads, dim] of Q, K and V."""
        q, k, v, i, j = self.q.pack(q), self.kv.pack(k), self.kv.pack(v), 0, 0
        for s in self.sequences:
            if s.queries:
                yield s, q[i : i + s.queries], k[j : j + s.keys], v[j : j + s.keys]
            i, j = i + s.queries, j + s.keys

    def join(self, outputs: Iterable[Array]) -> Array:
        """The problem's O, from one for each sequence of `split`."""
        parts = list(outputs)
        return self.q.unpack(library_of(parts[0]).concatenate(parts))

    def page_lists(self) -> tuple[Array, Array, Array]:
        """The page table as FlashInfer takes it, in int32: where each sequence's list begins, the
        lists end to end, and the number of keys in each last page."""
        if self.kv._table is None:
            raise ValueError("the problem is not paged")
        lengths, page = self.kv._lengths, self.kv._shape[1]
        counts = -(-lengths // page)
        lists = self.kv._table[places_of(counts)]
        last = lengths - np.maximum(counts - 1, 0) * page
        starts, lists, last = (
            self._p._send(x.astype(np.int32)) for x in (np.cumsum([0, *counts]), lists, last)
        )
        return starts, lists, last
