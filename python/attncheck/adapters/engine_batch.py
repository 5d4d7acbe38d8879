"""A batch as an engine sees it: requests, whose queries are the last of their tokens."""

from dataclasses import dataclass
from typing import Any

from attncheck import Decline, Problem

POSITIONAL = {"causal", "window", "alibi"}


@dataclass(frozen=True)
class Request:
    index: int  # in the batch
    queries: int
    keys: int


def requests_of(p: Problem) -> list[Request]:
    """A sequence with no query is no request."""
    queries = [p.sq] * p.b if p.q_lengths is None else p.q_lengths.tolist()
    keys = [p.skv] * p.b if p.kv_lengths is None else p.kv_lengths.tolist()
    return [Request(n, queries[n], keys[n]) for n in range(p.b) if queries[n]]


def require_requests(p: Problem) -> None:
    """Declines a case that no engine could have."""
    requests = requests_of(p)
    if not requests or any(r.queries > r.keys for r in requests):
        raise Decline("a request has queries, and they are the last of its keys")
    diagonals = [p.diagonal] * p.b if p.diagonals is None else p.diagonals.tolist()
    if p.features & POSITIONAL and any(diagonals[r.index] != r.keys - r.queries for r in requests):
        raise Decline("its diagonal is always at the bottom right")


def rows_of(x: Any, starts: Any, index: int, count: int) -> Any:
    """A view of one sequence's [token, head, dim], in a padded or packed bshd tensor."""
    return x[index, :count] if starts is None else x[0, int(starts[index]) :][:count]


def keys_of(x: Any, p: Problem, request: Request) -> Any:
    """The same of K or V, which may be paged, and is then copied."""
    if p.page_table is None:
        return rows_of(x, p.kv_starts, request.index, request.keys)
    return x[p.page_table[request.index]].reshape(-1, *x.shape[2:])[: request.keys]
