"""The variances of dBias, dPrebias and dSink, which are sums over heads as well as tokens."""

import numpy as np
from numpy import maximum, minimum, sqrt, where

from . import shortcuts
from .attention import rowsum
from .rounding import R32


def of_bias(c, x, m, name, terms):
    """What each entry adds to the variance, the shift, the drift and the size of the parts."""
    b, shape = c.backward, c.inputs[name[1:]].shape
    variance, p2, along, gradient, factor = {
        "dbias": (m.var_ds, m.p2, x.p, x.ds, 1),
        "dprebias": (m.var_dr, m.r2, x.p * x.slope, x.dr, abs(c.scale)),
    }[name]
    queries = terms
    if shape[3] == 1:
        queries = terms / c.skv
        variance = variance * (1 + c.term("alike-keys", m.ds_keys.others(x.n)))
        # The error of delta is one error, so over the keys it adds up in full.
        p2 = sqrt(p2) * rowsum(sqrt(p2))
    copies = 1 + c.term("alike-queries", m.ds_queries.others(queries))
    more = c.term("alike-queries", m.queries.others(queries)) * m.queries.correlation
    own = variance * copies + b.summing(terms) * gradient**2 + p2 * m.var_delta * (copies + more)
    tiny = sqrt(max(12 * b.tp, b.flush)) / (min(abs(c.scale), 1) or 1)
    lost = c.term("bias-sum", abs(gradient) * where(abs(gradient) < tiny, 0.5, 2**-24))
    parts = shortcuts.parts(c, x, gradient, shape) * (b.partials > 0 and terms > 1)
    drift = along * m.ds_drift + lost
    return factor**2 * own, factor * along * m.shift, factor * drift, factor * parts


def of_sink(c, x, m, _, terms):
    """The same for each query, of dSink = -sum(P_sink (delta - dLSE))."""
    b, y, p = c.backward, m.backward, x.p_sink
    raised = (np.expm1(minimum(3 * sqrt(maximum(y.sum_a, y.mean_e)), 100)) / 3) ** 2
    logit = c.term("sink-logit", (8 * R32 + b.eager) * (x.sink**2 + 2))
    relative = m.rebuilt + c.term("sink-weight", raised) + logit + b.summing(terms)
    copies = 1 + c.term("alike-queries", m.queries.others(c.sq)) * m.queries.correlation
    squares = x.delta**2 + x.dlse**2
    own = copies * p**2 * (m.var_delta * (1 + relative) + relative * squares)
    own += c.hw.t32 * (1 + squares)
    return [
        where((x.n > 0) | (p * x.dlse != 0), value, 0)
        for value in (own, p * m.shift, p * m.drift, 0)
    ]


def variances(c, heads, models, truth):
    b, found = c.backward, {}
    for name in truth.keys() & {"dbias", "dprebias", "dsink"}:
        of, total = of_sink if name == "dsink" else of_bias, truth[name]
        terms = c.b * c.hq * heads[0].outputs[name].size / c.group / total.size
        each = [of(c, x, m, name, terms) for x, m in zip(heads, models, strict=True)]
        own, shift, drift, parts = (c.whole(name, values) for values in zip(*each, strict=True))
        own = own + c.term("bias-parts", c.hw.r(c.stored[name]) * parts**2)
        scaling = b.summing(terms) + c.hw.sum_bias(terms, terms) ** 2 + c.term("bias-sum", b.rp)
        rest = shift**2 + drift**2 + scaling * total**2 + b.storing(name, total)
        found[name] = where(own > 0, own + rest, 0)
    return found
