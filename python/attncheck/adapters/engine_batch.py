"""A batch as an engine sees it: requests, whose queries are the last of their tokens."""

from attncheck import Batch, Decline, Problem, Sequence


def requests_of(p: Problem) -> list[Sequence]:
    """A sequence with no query is no request."""
    return [sequence for sequence in Batch(p).sequences if sequence.queries]


def require_requests(p: Problem) -> None:
    """Declines a case that no engine could have."""
    requests = requests_of(p)
    if not requests or any(r.queries > r.keys for r in requests):
        raise Decline("a request has queries, and they are the last of its keys")
    if not Batch(p).bottom_right:
        raise Decline("its diagonal is always at the bottom right")
