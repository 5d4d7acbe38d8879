"""Tokens that are so alike that their rounding errors are shared."""

import numpy as np

PROBES, FINER = 8, 32


def groups(cells, members):
    """The sets of two or more members that have equal rows of `cells`."""
    found = {}
    for member in members:
        found.setdefault(tuple(cells[member]), []).append(member)
    return [group for group in found.values() if len(group) > 1]


def excess(vectors, size):
    """What the square of the vectors' span has beyond their squares, for each ordered pair in a
    cluster of this size. It is x^2 for equal vectors, and near 0 for random ones."""
    running = np.vstack([0 * vectors[0], vectors.cumsum(0)])
    beyond = np.ptp(running, axis=0) ** 2 - (vectors**2).sum(0)
    return np.maximum(beyond, 0) / (len(vectors) * (size - 1))


class Clusters:
    """Of the "keys" or "queries" of a head: those whose P is alike, or with `and_dp`, whose dS is.

    For each token, `size` is that of its cluster; `shared[name]` is the square of what its vector
    has in common with the cluster; and `correlation` is that part's share of its V or dO."""

    def __init__(self, c, x, side, and_dp=False, finer=1):
        names, probing = (("k", "v"), ("q", "do"))[:: 1 if side == "keys" else -1]
        own, other = [vars(x)[name] for name in names], [vars(x)[name] for name in probing]
        count, probes = len(own[0]), min(PROBES, len(other[0]))
        spacing = len(other[0]) // probes
        chosen = spacing // 2 + spacing * np.arange(probes)
        scores, dp = c.scale * (own[0] @ other[0][chosen].T), own[1] @ other[1][chosen].T
        scores = c.softcap * np.tanh(scores / c.softcap) if c.softcap else scores
        pitch = 4 * probes * max(c.hw.operand.u / finer, count / 2**24)
        pitches = [(scores, pitch), (dp, pitch * np.sqrt(np.mean(dp**2)) or 1)][: 1 + and_dp]
        # A constant that is added to all of one query's scores leaves its P alone.
        places = np.hstack([(y - y[:, :1] * (side == "queries")) / step for y, step in pitches])

        self.size, self.correlation = np.ones(count), np.zeros(count)
        self.shared = {name: np.zeros_like(y) for name, y in zip(names, own, strict=True)}
        fine = np.rint(places * FINER)
        for cluster in groups(np.rint(places), range(count)):
            self.size[cluster] = size = len(cluster)
            for y, shared in zip(own, self.shared.values(), strict=True):
                shared[cluster] = excess(y[cluster], size)
                # Smaller clusters may cancel in this one's sum, and still each round their own way.
                for part in groups(fine, cluster):
                    shared[part] = np.maximum(shared[part], excess(y[part], size))
            y = own[1][cluster]
            self.correlation[cluster] = excess(y, size).sum() / ((y**2).sum() / size or 1)
        if side == "queries":
            self.size, self.correlation = self.size[:, None], self.correlation[:, None]

    def others(self, n):
        """How many tokens like each one can be among n terms."""
        return np.maximum(np.minimum(self.size, n) - 1, 0)
