"""What a kernel function is told about a case."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

# A torch.Tensor, jax.Array or numpy.ndarray, as the kernel's framework has it.
Array = Any

MASKS = {"causal", "window", "chunk", "lengths", "segments", "mask", "topk", "blocks", "tree"}


@dataclass(frozen=True)
class Layout:
    """A tensor without its data. Strides count elements."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Mesh:
    """ac_mesh of kernel.h."""

    rank: int
    dp: int
    tp: int
    ring: int
    ulysses: int
    order: str
    stripe: int
    replicated_kv: bool
    sq: int  # of the whole problem
    skv: int
    dcp: int = 1


@dataclass(frozen=True, kw_only=True)
class Problem:
    """ac_problem of kernel.h, which explains each field.

    A tensor is None unless the problem has its feature. During `query`, so is every tensor but the
    tables of lengths, diagonals, starts, pages and positions.
    """

    dtype: str
    odtype: str
    kvdtype: str = ""  # of K, and of V: their arrays' dtypes do not tell 4 bits from 8
    vdtype: str = ""
    b: int
    hq: int
    hkv: int
    sq: int
    skv: int
    d: int
    dv: int
    scale: float
    causal: bool
    window: tuple[int, int]  # (left, right), inclusive; -1 is unbounded; see negative-window
    diagonal: int
    chunk: int
    softcap: float
    dropout: float
    seed: int
    grad: bool
    features: frozenset[str]  # those that this problem needs
    device: str
    options: Mapping[str, Any]
    layouts: Mapping[str, Layout] = field(repr=False)  # of each input and output, by name
    axes: str = "bhsd"  # of Q, K, V, O and their gradients, as the kernel declares them
    prefix: int = 0
    block_queries: int = 0
    block_keys: int = 0
    replay: str | None = None  # "capture", and in the next call "replay"
    mesh: Mesh | None = None  # for a per-rank or self-sharding kernel

    mask: Array = None  # these three are [b, hq, sq, skv], where any axis may have size 1
    bias: Array = None
    prebias: Array = None
    keep: Array = None  # [b, hq, sq, skv]
    slopes: Array = None  # [hq]
    sink: Array = None
    q_lengths: Array = None  # [b]
    kv_lengths: Array = None
    diagonals: Array = None
    q_starts: Array = None  # [b + 1]
    kv_starts: Array = None
    page_table: Array = None  # [b, pages]
    q_segments: Array = None  # [b, sq]
    kv_segments: Array = None  # [b, skv]
    q_positions: Array = None  # [b, sq]
    kv_positions: Array = None  # [b, skv]
    q_descale: Array = None  # [b, hkv] or [1, 1]
    k_descale: Array = None
    v_descale: Array = None
    k_scale: Array = None  # these four are laid out as K is, with blocks in place of channels
    v_scale: Array = None
    k_zero: Array = None
    v_zero: Array = None
    k_head_zero: Array = None  # as the descales
    v_head_zero: Array = None
    o_descale: Array = None  # [1]
    indices: Array = None  # [b, sq, n]
    block_indices: Array = None  # [b, hkv, blocks of queries, n]
    parents: Array = None  # [b, sq]
    spans: Array = None  # [b, n, 2]
    dlse: Array = None  # as LSE; only a backward function is given it
    k_new: Array = None  # as K and V, with a row for each query, and packed if Q is
    v_new: Array = None
    o_a: Array = None  # [b, hq, dv]
    lse_a: Array = None  # [b, hq]
    o_b: Array = None
    lse_b: Array = None

    _tables: Mapping[str, Any] = field(default_factory=dict, repr=False)  # those of masks, in NumPy
    _send: Callable[[Any], Array] = field(default=np.asarray, repr=False)

    @property
    def gaps(self) -> bool:
        """Whether a packed batch has rows of padding, between its sequences or after the last."""
        tables = self._tables
        return any(
            int(tables[f"{side}_starts"][-1]) != int(tables[f"{side}_lengths"].sum())
            for side in ("q", "kv")
            if f"{side}_starts" in tables
        )

    def without(self, *masks: str) -> "Problem":
        """A copy whose `visible` leaves out those of causal, window, lengths and segments that
        are named, for a backend that has arguments of its own for them."""
        if unknown := set(masks) - {"causal", "window", "lengths", "segments"}:
            raise ValueError(f"'{min(unknown)}' is not causal, window, lengths or segments")
        return replace(
            self,
            causal=self.causal and "causal" not in masks,
            window=(-1, -1) if "window" in masks else self.window,
            features=self.features - set(masks),
            _tables={n: x for n, x in self._tables.items() if n.split("_")[-1] not in masks},
        )

    def visible(self) -> Array:
        """The keys that each query keeps, for a function that takes an explicit mask.

        It is bool [b or 1, hq or 1, sq, skv], and joins the causal, window, chunk, length, segment
        and explicit masks, and any lists, tree or spans. It is None if the problem has none.
        """
        if not self.features & MASKS:
            return None
        if "per-rank" in self.features:
            raise ValueError("a rank has only its own keys; make the mask from the positions")
        tables = self._tables
        i = tables.get("q_positions", np.arange(self.sq)).reshape(-1, 1, self.sq, 1)
        j = tables.get("kv_positions", np.arange(self.skv)).reshape(-1, 1, 1, self.skv)
        p = i + np.reshape(tables.get("diagonals", self.diagonal), (-1, 1, 1, 1))
        keep = np.ones(np.broadcast_shapes(p.shape, j.shape), bool)
        left, right = self.window
        if self.causal:
            keep &= j <= p
        if left != -1:
            keep &= j >= p - left
        if right != -1:
            keep &= j <= p + right
        for first, last in tables.get("spans", np.zeros((1, 0, 2))).transpose(1, 2, 0):
            first, last = first[:, None, None, None], last[:, None, None, None]
            keep = keep | (first <= np.minimum(p, j)) & (np.maximum(p, j) <= last)
        if self.chunk:
            keep &= j // self.chunk == p // self.chunk
        if "q_lengths" in tables:
            keep &= i < tables["q_lengths"][:, None, None, None]
            keep &= j < tables["kv_lengths"][:, None, None, None]
        if "q_segments" in tables:
            same = tables["q_segments"][:, :, None] == tables["kv_segments"][:, None, :]
            keep = keep & same[:, None]
        return self._send(keep & tables.get("mask", True) & self._listed(p))

    def _listed(self, positions: Any) -> Any:
        """What the lists of keys and of blocks keep, and the tree."""
        tables, keep = self._tables, np.True_
        if "indices" in tables:
            keep = keep & marked(tables["indices"][:, None], self.skv)
        if "block_indices" in tables:
            tiles = marked(tables["block_indices"], self.skv // self.block_keys + 1)
            rows = tiles[:, :, np.arange(self.sq) // self.block_queries]
            keep = keep & rows[..., np.arange(self.skv) // self.block_keys].repeat(
                self.hq // self.hkv, 1
            )
        if "parents" in tables:
            first, j = positions[:, 0, 0], np.arange(self.skv)
            # The last row stands for the parent of a root, which is all that came before.
            seen = np.broadcast_to((j < first)[:, None], (self.b, self.sq + 1, self.skv)).copy()
            for i, parents in enumerate(tables["parents"].T):
                seen[:, i] = seen[np.arange(self.b), parents] | (j == first + i)
            keep = keep & seen[:, None, :-1]
        return keep


def marked(lists: Any, count: int) -> Any:
    """Lists along the last axis, as rows of `count` booleans."""
    rows = np.zeros((*lists.shape[:-1], count + 1), bool)
    np.put_along_axis(rows, np.clip(lists, -1, count), True, -1)
    return rows[..., :-1]


def partials_by_head(p: Problem) -> tuple[int, int]:
    """The partials of a kernel that rounds each query head's dK and dV, and then sums a group."""
    return 0, 0 if p.hq == p.hkv else p.hq // p.hkv
