"""The gain slack of O and dV: how much of a common relative error rounding can explain."""

from dataclasses import replace

import numpy as np
from numpy import minimum, sqrt

from .attention import rowsum
from .clusters import Clusters
from .rounding import FP16
from .sigma import grid, light_weight


def emulated(c, name, truth, sigma, errors):
    """The largest gain of any emulation, once its output is stored: at least and at most.

    The two differ where an emulated output lies halfway between two stored values. The last bits
    of the C's fp32 products then decide which way it is stored."""
    stored, rounding = c.stored[name], c.forward if name == "o" else c.backward
    cuts = c.hw.truncates(stored)
    if stored == FP16:
        # Each partial sum is flushed by itself, so a larger total can be lost too.
        stored = replace(stored, flush_below=c.hw.operand.flush_below * (1 + rounding.partials))
    weight = truth / sigma**2
    ranges = [(0, 0)]
    for error in errors:
        nudge = np.sign(truth) * (1e-6 * abs(error) + 1e-13 * abs(truth))
        got = [c.hw.convert(truth + error + way, stored, cuts) for way in (-nudge, nudge)]
        low, high = (np.sum(weight * (y - truth)) / np.sum(weight * truth) for y in got)
        ranges.append((max(low, -high, 0), max(-low, high)))
    return c.term("gain-emulated", np.fmax.reduce(ranges), np.zeros(2))


def lost(c, x, rounding):
    """The weight in each row's partial sums and sink that is too light to survive a merge."""
    u = sqrt(3 * rounding.held)
    parts = minimum(light_weight(x, rounding.partials, 4 * u), u * minimum(rounding.partials, x.n))
    sink = minimum(x.p_sink, u) * (rounding is c.forward and rounding.partials > 0)
    return c.term("merge-light", parts + sink) * (x.n > 0)


def of_queries(c, name, x, m):
    """For each query: its weight in the gain gate, the bias of its row, the variance of its row
    that does not average out, and the share of the queries that are like it."""
    is_o, r = name == "o", c.hw.r(c.stored[name])
    rounding, y = (c.forward, m.forward) if is_o else (c.backward, m.backward)
    weight = 1 / (max(r + rounding.rp, 0 if is_o else 1e-4) + m.var_norm + y.sum_a)

    bias = (
        minimum(y.sum_a, 1)
        + minimum((1 if is_o else 3) * abs(x.lse) / 2**24, 1)
        + m.sum_bias * is_o
    )
    step, same = grid(c, x)
    bias = c.term("gain-bias", bias) + m.short_loss * is_o + lost(c, x, rounding) * (not is_o)
    bias += x.p_sink * same * minimum(step / 2, 1)

    errors = m.var_total + rounding.rp / x.n + m.forward.sum_a * (not is_o)
    errors += r / c.dv * bool(rounding.rp or rounding.partials)
    # A coarser grouping would excuse truncation wherever the scores are small.
    queries = len(x.q)
    others = c.term("alike-queries", Clusters(c, x, "queries", finer=4).others(queries))
    shared = minimum(errors, 1) * (1 + others) / queries
    return np.hstack(np.broadcast_arrays(weight, bias, shared, others / queries))[x.n[:, 0] > 0]


def conversions(c, name, rounding):
    """The gain of conversions that the emulations do not show."""
    hw = c.hw
    drops = bool(c.dropout and (rounding.eager or "dropout16" in hw.habits))
    truncated = hw.operand.u * (0.5 + drops) * bool(hw.toward_zero and rounding.rp)
    factor = c.term("gain-dropout", hw.dropout_error() * drops)
    return factor + truncated + c.term("gain-round-p", rounding.rp / 4) + rounding.parts_lean(name)


def of_copies(c, name, heads, weights):
    """The variance of the gain from rows that are copies of one another, errors included."""
    side = "queries" if name == "o" else "keys"
    others = [Clusters(c, x, side, finer=4).size.ravel() - 1 for x in heads]
    return np.nan_to_num(np.ravel(others) @ weights.sum(-1).ravel() / weights.sum() ** 2)


def deviation(c, heads, models):
    """The deviation of O's gain from the errors of P, for a case with few rows; otherwise 0."""
    variance = total = 0
    for x, m in zip(heads, models, strict=True):
        over_variance = np.where(m.variances["o"] > 0, x.o / m.variances["o"], 0)
        weight = rowsum(over_variance * x.o)
        # What an error in each P does to the row's gain, times its weight: in the numerator alone,
        # or in the denominator too.
        along = x.drop * (over_variance @ x.v.T)
        alone, both = along**2, (along - weight) ** 2
        own = m.rounded * np.maximum(alone, both) + m.forward.a * both
        row = rowsum(own * (1 + m.others)) + weight**2 * (m.var_norm + m.merged + m.light**2)
        variance += np.sum(np.where(x.n > 0, m.queries.size * row, 0))
        total += np.sum(weight)
    few = c.b * c.hq * c.sq <= 64 and total > 0
    return c.term("gain-few-rows", sqrt(variance) / total if few else 0)


def modelled(c, name, heads, models, weights):
    """`weights` is (truth / sigma)^2."""
    rounding, queries = c.forward if name == "o" else c.backward, c.group * c.sq
    rows = np.vstack([of_queries(c, name, x, m) for x, m in zip(heads, models, strict=True)])
    if not len(rows):
        return 0
    bias, shared, alike = np.average(rows[:, 1:], axis=0, weights=rows[:, 0])
    if name == "o":
        each = np.ravel([lost(c, x, rounding) for x in heads])
        bias += np.nan_to_num(each @ weights.sum(-1).ravel() / weights.sum())
    else:
        bias += c.term("gain-bias", c.hw.sum_bias(queries, queries * alike))

    # Where all elements are alike, or all rows, so are their partial sums and how those round.
    total, low, high = (
        np.array([vars(m.sums[name])[key] for m in models]) for key in ("total", "low", "high")
    )
    common = np.sum(high + low) ** 2 / np.count_nonzero(total) + alike * np.sum((high - low) ** 2)
    common = common / np.sum(total**2) if np.sum(total**2) else 0
    parts = min(rounding.partials, max(x.n.max() for x in heads) if name == "o" else queries)
    copies = c.term("gain-copies", of_copies(c, name, heads, weights))
    shares = c.quantized.keys() & {"k", "v"} and weights.sum() > 0
    return (
        bias
        + c.term("gain-operands", 3 * sqrt(queries / weights.sum()) if shares else 0)
        + sqrt(3 * max(c.term("gain-shared", shared), copies))
        + c.term("gain-parts", sqrt(3 * rounding.held * parts * common) / 2)
        + conversions(c, name, rounding)
    )
