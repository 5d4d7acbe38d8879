"""Turns a caller's packed or paged batch into a padded one, which is what a capture holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._abi import OUTPUTS, TENSORS, TOKENS
from ._batch import places_of
from ._problem import Array
from ._request import Axes, to_numpy
from ._scales import SCALES

# Each table, and the names that libraries have for it.
TABLES = {
    "cu_seqlens_q": ("cu_seqlens_q", "cu_seqlens"),
    "cu_seqlens_k": ("cu_seqlens_k", "cu_seqlens_kv", "cu_seqlens"),
    "seqused_q": ("seqused_q",),
    "seqused_k": ("seqused_k", "cache_seqlens"),
    "page_table": ("page_table", "block_table"),
}
TABLE_NAMES = {name for names in TABLES.values() for name in names}
# Only a kernel needs these, to size its launch.
LONGEST = {"max_seqlen", "max_seqlen_q", "max_seqlen_k", "max_seqlen_kv"}
BY_QUERY = ("q", "o", "do", "dq", "k_new", "v_new")
BY_KEY = ("k", "v", "dk", "dv")
MOST_LENGTHS = 64  # in a case


def table_of(arguments: dict[str, Any], names: tuple[str, ...]) -> Any:
    found = [name for name in names if arguments.get(name) is not None]
    if len(found) > 1:
        raise ValueError(f"{found[0]} and {found[1]} mean the same; give one")
    if not found:
        return None
    x, rank = to_numpy(found[0], arguments[found[0]]), 2 if "page_table" in names else 1
    if x.dtype.kind not in "iu" or x.ndim not in (rank, 0 if "cache_seqlens" in found else rank):
        form = "[batch, pages]" if rank == 2 else "a list"
        raise ValueError(f"{found[0]} must be {form} of integers, not {x.dtype} {list(x.shape)}")
    return x.astype(np.int64)


def array_of(name: str, x: Any) -> Array:
    """It stays in its own framework, which has its dtype."""
    return x if hasattr(x, "swapaxes") else to_numpy(name, x)


@dataclass
class Side:
    """Where a batch's queries are, or its keys."""

    lengths: Any
    starts: Any = None
    table: Any = None
    shape: tuple[int, ...] = ()  # [tokens] if packed, and [pages, size] if paged

    def places(self) -> list[Any]:
        """The indices of each token of the padded batch. Padding repeats a token."""
        live = places_of(self.lengths, self.starts, self.table, self.shape[-1])[-len(self.shape) :]
        indices = np.zeros((len(live), len(self.lengths), max(1, self.lengths.max())), np.int64)
        indices[(slice(None), *places_of(self.lengths))] = live
        return list(indices)

    def padded(self, name: str, x: Array, axes: Axes) -> Array:
        tokens = x.swapaxes(1, 2) if self.table is not None and axes == "bhsd" and x.ndim > 2 else x
        if tuple(tokens.shape[: len(self.shape)]) != self.shape:
            what = " pages of ".join(map(str, self.shape))
            raise ValueError(f"{name} has shape {list(x.shape)}, but the batch has {what} tokens")
        x = tokens[tuple(self.places())]
        return x if axes == "bshd" else x.swapaxes(1, 2)


def packed_side(name: str, x: Array, starts: Any, used: Any) -> Side:
    room = np.diff(starts)
    if x.ndim != 3:
        raise ValueError(
            f"{name} has shape {list(x.shape)}; with cu_seqlens_{name}, give it as "
            "[tokens, heads, dim]"
        )
    if len(starts) < 2 or starts[0] < 0 or room.min() < 0 or starts[-1] > len(x):
        raise ValueError(
            f"cu_seqlens_{name} must have the start of each sequence and then the end of the last, "
            f"in order, within the {len(x)} tokens of {name}"
        )
    if used is not None and (used.shape != room.shape or ((used < 0) | (used > room)).any()):
        raise ValueError(f"seqused_{name} must have a length that fits each of cu_seqlens_{name}")
    return Side(room if used is None else used, starts, shape=(len(x),))


def paged_side(k: Array, table: Any, lengths: Any, axes: Axes) -> Side:
    if k.ndim != 4:
        form = "size, heads" if axes == "bshd" else "heads, size"
        raise ValueError(f"k has shape {list(k.shape)}; give its pages as [pages, {form}, dim]")
    if lengths is None:
        raise ValueError("with a page table, give each sequence's number of keys as cache_seqlens")
    pages, size = len(k), k.shape[axes.index("s")]
    lengths = np.full(len(table), lengths) if not lengths.ndim else lengths
    if len(lengths) != len(table):
        raise ValueError(f"the page table has {len(table)} rows, for {len(lengths)} sequences")
    if lengths.min() < 0 or lengths.max() > table.shape[1] * size:
        raise ValueError(
            f"a sequence's length is not from 0 to {table.shape[1]} pages of {size} keys. If "
            "pages are [pages, size, heads, dim], give axes='bshd'"
        )
    used = table[places_of(-(-lengths // size))]
    if len(wrong := used[(used < 0) | (used >= pages)]):
        raise ValueError(f"the page table uses page {wrong[0]}, but k has {pages} pages")
    return Side(lengths, table=table, shape=(pages, size))


def sides_of(call: dict[str, Any], tables: dict[str, Any], axes: Axes) -> tuple[Side, Side]:
    q, k, used = array_of("q", call["q"]), array_of("k", call["k"]), tables["seqused_k"]
    queries, starts = Side(tables["seqused_q"]), tables["cu_seqlens_k"]
    if tables["cu_seqlens_q"] is not None:
        queries = packed_side("q", q, tables["cu_seqlens_q"], tables["seqused_q"])
    if tables["page_table"] is not None:
        if used is None and starts is not None:
            used = np.diff(starts)
        elif used is None and call.get("kvlens") is not None:
            used = table_of({"kvlens": call.pop("kvlens")}, ("kvlens",))
        return queries, paged_side(k, tables["page_table"], used, axes)
    if starts is not None:
        return queries, packed_side("k", k, starts, used)
    if k.ndim == 3:
        raise ValueError("k is packed, so give cu_seqlens_k too, or cu_seqlens for both q and k")
    return queries, Side(used if used is None or used.ndim else np.full(len(k), used))


def padded(arguments: dict[str, Any], axes: Axes | None) -> tuple[dict[str, Any], Axes]:
    tables = {name: table_of(arguments, names) for name, names in TABLES.items()}
    call = {name: x for name, x in arguments.items() if name not in TABLE_NAMES | LONGEST}
    if axes is None:
        axes = "bhsd" if tables["cu_seqlens_q"] is None else "bshd"
    if axes not in ("bhsd", "bshd"):
        raise ValueError(f"axes must be 'bhsd' or 'bshd', not {axes!r}")
    if all(x is None for x in tables.values()):
        return call, axes
    queries, keys = sides_of(call, tables, axes)
    given = {n: array_of(n, x) for n, x in call.items() if x is not None and n in TOKENS}
    for key, side, names in (("qlens", queries, BY_QUERY), ("kvlens", keys, BY_KEY)):
        if side.lengths is not None:
            if call.get(key) is not None:
                raise ValueError(f"the tables already give {key}, so leave it out")
            call[key] = side.lengths.tolist()
        if side.shape:
            call |= {n: side.padded(n, given[n], axes) for n in names if n in given}
    for name in SCALES.keys() & given.keys() if keys.shape else ():
        x = given[name]
        if x.ndim > len(keys.shape) and len(x) == keys.shape[0]:
            call[name] = keys.padded(name, x, axes)
    for name in ("lse", "dlse") if queries.shape else ():
        if call.get(name) is not None:
            x, wanted = array_of(name, call[name]), [given["q"].shape[1], *queries.shape]
            if list(x.shape) != wanted:
                raise ValueError(
                    f"{name} is {list(x.shape)}; give it as [heads, tokens] = {wanted}"
                )
            call[name] = queries.padded(name, x.T, "bhsd")
    if keys.table is not None and given.keys() & {"dk", "dv"}:
        raise ValueError("a paged cache has no backward pass, so leave out dk and dv")
    return call, axes


def groups_of(call: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """A batch in parts that a case can describe, each with a line that says which part it is."""
    lists = {
        key: call[key]
        for key in ("qlens", "kvlens", "leftpad")
        if isinstance(call.get(key), list | tuple) or getattr(call.get(key), "ndim", 0) == 1
    }
    count = max(map(len, lists.values()), default=0)
    if count <= MOST_LENGTHS or len(call["q"]) != count:
        yield call, ""
        return
    tensors = {n: array_of(n, x) for n, x in call.items() if n in TENSORS and x is not None}
    sliced = lists | {
        name: x
        for name, x in tensors.items()
        if 0 in TENSORS[name].axes and x.ndim >= (2 if name in SCALES else len(TENSORS[name].axes))
        if len(x) == count
    }
    if sums := [name for name in OUTPUTS if name in tensors and name not in sliced]:
        raise ValueError(
            f"over {MOST_LENGTHS} sequences with their own lengths are judged in groups, so "
            f"{sums[0]} must have a row for each of the {count}, or be left out"
        )
    for first in range(0, count, MOST_LENGTHS):
        end = min(first + MOST_LENGTHS, count)
        place = f"in sequences {first} to {end - 1}, which are numbered from 0 below:\n"
        yield call | {name: x[first:end] for name, x in sliced.items()}, place
