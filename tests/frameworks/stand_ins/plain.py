"""Attention on one sequence in float64, for the stand-ins that have no real code beneath them."""

import torch


def attend(q, k, v, scale, left=None, right=None, corner="br", cap=0.0, **more):
    """From [tokens, heads, dim] to O and an LSE of [heads, tokens]. None is an open side."""
    group = q.shape[1] // k.shape[1]
    q, k, v = (x.double().repeat_interleave(n, 1) for x, n in ((q, 1), (k, group), (v, group)))
    s = torch.einsum("ihd,jhd->hij", q, k) * (q.shape[2] ** -0.5 if scale is None else scale)
    s = cap * torch.tanh(s / cap) if cap else s
    s = s if more.get("bias") is None else s + more["bias"].double()
    i, j = (
        torch.arange(len(q))[:, None] + (len(k) - len(q)) * (corner == "br"),
        torch.arange(len(k)),
    )
    seen = (
        torch.ones(len(q), len(k), dtype=torch.bool) if more.get("mask") is None else more["mask"]
    )
    seen = seen if left is None else seen & (j >= i - left)
    seen = seen if right is None else seen & (j <= i + right)
    seen = seen & (i // more["chunk"] == j // more["chunk"]) if more.get("chunk") else seen
    sink = torch.full(q.shape[1:2], -torch.inf) if more.get("sink") is None else more["sink"]
    s = torch.cat([s.masked_fill(~seen, -torch.inf), sink.view(-1, 1, 1).expand(-1, len(q), 1)], 2)
    empty = s.isneginf().all(2, keepdim=True)
    s = s.masked_fill(empty, 0)
    o = torch.einsum("hij,jhd->ihd", s.softmax(2).masked_fill(empty, 0)[..., :-1], v)
    return o, s.logsumexp(2).masked_fill(empty[..., 0], -torch.inf).float()


def from_pages(cache, pages, length):
    """The tokens of a cache of [pages, size, heads, dim]."""
    return cache[pages[: -(-int(length) // cache.shape[1])].long()].flatten(0, 1)[:length]
