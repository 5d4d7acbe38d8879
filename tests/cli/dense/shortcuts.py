"""The four shortcuts of the C that move sigma by more than the tests' tolerance, and so are shared.

A running sum is looked at only at checkpoints. The parts of a bias's gradient are measured in each
tile. Where fp32 errors are slight, the squared terms of dP are bounded by a product of norms; and
in bf16 the rounding of dS is then emulated only in tiles that hold alike tokens.
"""

from typing import NamedTuple

import numpy as np

from .clusters import Clusters
from .rounding import BF16, R32

BLOCK, TILE = 128, 256


class Block(NamedTuple):
    own: slice  # up to BLOCK queries, or keys
    tiles: list  # slices of the tokens on the other side
    stops: list  # the checkpoints among those tokens


def cut(begin, end, size):
    return [slice(at, min(at + size, end)) for at in range(begin, end, size)]


def reach(c, begin, end, before, after):
    """The positions that the window and the chunks let these positions meet."""
    low, high = begin - before, end + after
    if c.chunk:
        low, high = max(low, begin // c.chunk * c.chunk), min(high, -(-end // c.chunk) * c.chunk)
    return low, high


def stride(c, terms):
    checkpoints = np.clip(2 * max(c.forward.partials, c.backward.partials), 8, 64)
    return max(1, -(-terms // checkpoints))


def of_queries(c, x):
    for first in range(0, c.group * c.sq, c.sq):
        for i in cut(0, c.sq, BLOCK):
            if i.start < x.queries:
                positions = i.start + x.offset, min(i.stop, x.queries) + x.offset
                begin, end = np.clip(reach(c, *positions, c.left, c.right), 0, x.keys)
                terms = min(end - begin, x.band[i].sum(1).max() + i.stop - i.start)
                stops = [part.stop for part in cut(begin, end, stride(c, terms))]
                yield Block(slice(first + i.start, first + i.stop), cut(begin, end, TILE), stops)


def of_keys(c, x):
    for j in cut(0, x.keys, BLOCK):
        positions = np.array(reach(c, j.start, j.stop, c.right, c.left))
        begin, end = np.clip(positions - x.offset, 0, x.queries)
        heads = [(first + begin, first + end) for first in range(0, c.group * c.sq, c.sq)]
        stops = [part.stop for head in heads for part in cut(*head, stride(c, end - begin))]
        yield Block(j, [tile for head in heads for tile in cut(*head, TILE)], stops)


class RunningSum:
    """w @ x, with the lowest and highest values that it has at the checkpoints."""

    def __init__(self, w, x, blocks):
        self.total = w @ x
        self.low, self.high = np.zeros((2, *self.total.shape))
        for own, _, stops in blocks:
            parts = [0 * self.total[own], *(w[own, :stop] @ x[:stop] for stop in stops)]
            self.low[own], self.high[own] = np.min(parts, 0), np.max(parts, 0)
        self.span = self.high - self.low


def parts(c, x, gradient, shape):
    """The span of each tile's terms of each element of a bias's gradient, put at the first term."""
    spans = np.zeros_like(gradient)
    for rows, tiles, _ in of_queries(c, x):
        for columns in tiles:
            tile, out = gradient[rows, columns], spans[rows, columns]
            if shape[3] > 1:
                tile, out = tile.T, out.T
            if shape[2] == 1 and shape[3] == 1:
                tile = tile.reshape(1, -1)
            if shape[2] > 1 and shape[3] > 1:
                out[:] = abs(tile)
            else:
                out[: len(tile), 0] = np.ptp(np.pad(tile.cumsum(1), [(0, 0), (1, 0)]), axis=1)
    return spans


def norms(x):
    """The 2-norm of each row's squares."""
    return np.sqrt((x**4).sum(1))


def fp32_is_slight(c):
    q, k = max(norms(x.q).max() for x in c.heads), max(norms(x.k).max() for x in c.heads)
    slight = R32 * c.d * c.scale**2 * q * k < min(c.forward.rp, c.backward.rp) / 2**10
    return slight and not (c.backward.prescale or c.hw.narrow or c.hw.short_step)


def dp_terms(c, x):
    """The sum of the squares of the terms of each dP, or a bound on it."""
    if fp32_is_slight(c) and R32 * c.dv < c.backward.rp / 2**16:
        return np.outer(norms(x.do), norms(x.v))
    return x.do**2 @ (x.v**2).T


def emulated_ds(c, x, dr, blocks, side):
    """dR, or zero in each tile where its rounding is not emulated."""
    if c.dtype != BF16 or c.hw.toward_zero or not fp32_is_slight(c):
        return dr
    alike, kept = Clusters(c, x, side, and_dp=True).size > 1, np.zeros_like(dr)
    for own, tiles, _ in blocks:
        for tile in tiles:
            kept[own, tile] = dr[own, tile] * alike[tile].any()
    return kept
