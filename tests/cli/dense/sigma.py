"""The variances of O, LSE, dQ, dK and dV of one head, in the notation of docs/terms.md.

`c` is the problem, `x` the head's exact attention, and `m` what the model has found so far.
A matrix has a row for each query and a column for each key, and is 0 where the key is masked.
"""

from types import SimpleNamespace

import numpy as np
from numpy import maximum, minimum, sqrt, where

from . import operands, shortcuts
from .attention import rowsum
from .clusters import Clusters
from .rounding import R32, flushing


def model(c, x):
    m = SimpleNamespace(variances={}, sums={})
    m.keys, m.queries = Clusters(c, x, "keys"), Clusters(c, x, "queries")
    m.others = c.term("alike-keys", m.keys.others(x.n)) * x.live
    m.forward = scores(c, x, m, c.forward)
    merges(c, x, m)
    forward(c, x, m)
    if c.grad:
        m.ds_keys, m.ds_queries = (Clusters(c, x, side, True) for side in ("keys", "queries"))
        m.backward = scores(c, x, m, c.backward)
        delta(c, x, m)
        entries(c, x, m)
        dq(c, x, m)
        dk_dv(c, x, m)
    return m


def scores(c, x, m, rounding):
    """The variance of a score (e; e32 from fp32 alone), of exp(S - LSE) (a) and of P (vp)."""
    hw, eager, y = c.hw, rounding.eager, SimpleNamespace()
    A = c.scale**2 * x.q**2 @ (x.k**2).T
    e32 = c.term("score-fp32", R32 * (c.d * (A + x.raw2) / 2 + 4 * x.raw2 * bool(c.modified)))
    e = e32 + c.term("score-prescale", rounding.prescale * A) + hw.narrow * A
    e = e + hw.dot_bias(c.d) ** 2 * (A + x.raw2) + operands.of_scores(c, x)
    e = e + c.term("score-eager", eager * (2 + c.prebias) * x.raw2)
    if c.softcap:
        steepest = minimum(x.slope * np.exp(minimum(6 * sqrt(e) / c.softcap, 700)), 1)
        steepest = c.term("softcap", steepest, x.slope)
        tanh = 16 * R32 + 8 * eager * (1 - x.slope)
        y.var_slope = c.term("softcap", ((steepest - x.slope) / 3) ** 2 + tanh)
        y.var_slope += (2 * hw.tanh * (1 - x.slope)) ** 2
        approximate = (hw.tanh * c.softcap) ** 2 * (1 - x.slope)
        e32, e = e32 * steepest**2 + approximate, e * steepest**2 + approximate
    biased = (c.bias or c.alibi) * (2 * x.s**2 + x.raw2 * (not c.softcap))
    e = e + c.term("score-eager", eager * (biased + 3 * minimum(x.raw2, c.softcap**2)))
    e = e + c.term("sink-subtract", eager * c.sinks * (x.s - x.top) ** 2)
    modifiers = 16 * c.softcap**2 + 4 * (x.alibi * max(c.sq, c.skv)) ** 2
    late = c.term("score-fp32", modifiers) + c.term("exp", 4 * (x.s**2 + x.lse**2) + 16)
    y.e32, e = where(x.live, e32 + R32 * late, 0), where(x.live, e + R32 * late, 0)

    y.mean_e = rowsum(x.p * e)
    reach = 3 * sqrt(e + y.mean_e)
    secant = np.exp(minimum(x.s - x.lse + reach, 100)) * -np.expm1(-reach) / reach
    steep = where(x.live & (e + y.mean_e >= 3e-4), minimum(secant**2 * e, 1), 0)
    y.a = maximum(x.p**2 * e, c.term("steep-exp", steep))
    sink = where(x.p_sink > 0, x.p_sink**2 * ((8 * R32 + eager) * x.sink**2 + 16 * R32), 0)
    y.a_sink = c.term("sink-logit", sink)
    y.sum_a = y.a_sink + rowsum(y.a * (1 + m.others))
    y.vp = y.a * (1 - x.p) ** 2 + x.p**2 * maximum(y.sum_a - y.a, 0)
    return y


def rounding_of_p(c, x, rp, tp, flush, p2):
    """The variance of rounding a P whose mean square is p2. It cannot move by more than itself."""
    small = c.term("p-underflow", minimum(tp, p2)) + flushing(p2, flush)
    return x.live * (c.term("round-p", rp * p2) + small + c.hw.t32)


def forward_subnormals(c, x):
    """tp and flush in the units of the normalised P. An online softmax rounds P times the row's
    total. In fp8 it must, and only eager code may flush a P that is normalised."""
    f, total2 = c.forward, maximum(x.total, 1) ** 2
    return f.tp / (total2 if c.hw.fp8 else 1), f.flush / (1 if f.eager else total2)


def light_weight(x, partials, limit, noisy=True):
    """The weight in each row's parts that weigh under `limit`, and whose own noise moves O by less
    than that. They are judged by pieces of half a part."""
    light, steps = np.zeros(x.n.shape), np.sort((np.diff(x.v[: x.keys], axis=0) ** 2).sum(1) / 2)
    rough = sqrt((steps[len(steps) // 2] if len(steps) else 0) / (rowsum(x.o**2) + 2.0**-232))
    limit = np.broadcast_to(limit, x.n.shape)
    for i in np.flatnonzero(x.n * partials):
        p = x.p[i, x.live[i]]
        part = len(p) / min(partials, len(p))
        size = int(max(part / 2, 1))
        pieces = p[: len(p) // size * size].reshape(-1, size)
        noise = sqrt((pieces**2).sum(1) * part / size) * rough[i] * noisy
        light[i] = pieces[maximum(pieces.sum(1) * part / size, noise) < limit[i]].sum()
    return light


def merges(c, x, m):
    """The relative errors of merging partial sums whose weights are far from equal."""
    u, parts = sqrt(3 * c.forward.held), minimum(c.forward.partials, x.n)
    heaviest = x.p.max(1, keepdims=True)
    heaviest = heaviest / maximum(1 - x.p_sink, heaviest + 2.0**-232)
    m.merged = c.term("merge-heavy", c.forward.held * parts * heaviest)
    light = light_weight(x, c.forward.partials, 16 * u) + x.p_sink * (x.p_sink < 16 * u)
    most = u * sqrt(parts / 4 + ((parts - 1) * heaviest) ** 2 / 3)
    m.light = c.term("merge-light", minimum(light, most) * (parts > 0))


def grid(c, x):
    """The step between rounded scores, and the chance that two keys fall on the same value."""
    w = x.p / rowsum(x.p)
    step = 2 * c.hw.operand.u * sqrt(rowsum(w * x.s**2)) * bool(c.forward.eager)
    spread = sqrt(rowsum(w * (x.s - rowsum(w * x.s)) ** 2))
    same = np.nan_to_num(step / maximum(2 * sqrt(np.pi) * spread, step))
    return np.nan_to_num(step), c.term("score-grid", same)


def sum_and_store(rounding, name, running, n, bias):
    summing = (rounding.summing(n) + bias**2) * running.span**2
    return summing + rounding.storing(name, running.total)


def forward(c, x, m):
    hw, f, y = c.hw, c.forward, m.forward
    m.rounded = rounded = rounding_of_p(c, x, f.rp, *forward_subnormals(c, x), x.p**2 + y.vp)
    m.var_total = rowsum(rounded * (1 + m.others))

    alike = rowsum(x.live & (m.keys.others(x.n) > 0)) * (1 + 2 / maximum(x.total, 1))
    near = (abs(np.diff(x.p, prepend=np.inf)) < 2**-24) & (m.keys.size == 1)
    lost = rowsum(where(x.p < 2**-22, minimum(x.p, 2**-24), near * 2**-25))
    last_bit = where(x.n > 0, abs(x.lse) / 2**23, 0)
    unmerged = light_weight(x, f.partials, where(alike > 0, sqrt(last_bit), last_bit), noisy=False)
    unmerged = c.term("merge-lse", minimum(unmerged, minimum(f.partials, x.n) * last_bit / 2))
    m.sum_bias = hw.sum_bias(x.n, alike) + c.term("sum-alike", lost) + unmerged
    dividing = c.term("normalise", R32 * (x.n / 2 + 4 * x.lse**2 + 16))
    merging = c.term("merge-lse", R32 * minimum(f.partials, x.n) * x.lse**2)
    m.var_norm = where(x.n > 0, dividing + merging + m.sum_bias**2, 0)

    mean_score = rowsum(x.p * sqrt(x.raw2) * x.slope)
    dotting = hw.sum_bias(c.d) + hw.short_step * c.d / 2
    common = (dotting**2 + c.term("normalise", 2 * R32)) * mean_score**2
    only_sink = where(x.sink > -np.inf, (4 * R32 + f.eager) * (x.sink**2 + 4), 0)
    lse = m.var_norm + m.var_total + y.sum_a + common
    m.variances["lse"] = where(x.n > 0, lse, c.term("sink-logit", only_sink))

    m.sums["o"] = shortcuts.RunningSum(x.p * x.drop, x.v, shortcuts.of_queries(c, x))
    m.stored_o = sum_and_store(f, "o", m.sums["o"], x.n, m.sum_bias)
    o = (x.drop**2 * (rounded + f.summing(x.n) * x.p**2)) @ x.v**2
    o += np.hstack([rowsum(y.a * (x.drop * x.v[:, e] - x.o[:, [e]]) ** 2) for e in range(c.dv)])
    o += (x.drop**2 * (rounded + y.vp) * m.others) @ m.keys.shared["v"]
    denominator = y.a_sink + rowsum(y.a * m.others * (1 - x.p) ** 2)
    o += (denominator + m.var_norm + m.merged + m.light**2) * x.o**2 + m.stored_o
    loss = short_sum(c, x, m) if hw.short_step else 0 * o
    flattened = hw.dot_bias(c.d) * mean_score * bool(hw.short_step)
    m.short_loss = np.nan_to_num(minimum(rowsum(loss * abs(x.o)) / rowsum(x.o**2) + flattened, 1))
    of_o, of_lse = operands.of_outputs(c, x, m)
    m.variances["o"] = where(x.n > 0, o + loss**2 + of_o, 0)
    m.variances["lse"] = m.variances["lse"] + of_lse


def short_sum(c, x, m):
    """What O loses if each product is cut 13 bits below the running sum. The losses add up as far
    as the signs of V agree."""
    signs = shortcuts.RunningSum(1.0 * (x.p * x.drop > 0), np.sign(x.v), shortcuts.of_queries(c, x))
    step = c.hw.short_step * (1 + 1 / maximum(x.total, 1)) / 2
    return where(x.n > 0, step * (signs.span + x.n / 16) * m.sums["o"].span, 0)


def delta(c, x, m):
    """The error of delta: each query's own variance, and the parts that queries have in common,
    which are `shift` where the sign is known and `drift` where it is not."""
    hw, f, y = c.hw, c.forward, m.forward
    tp, flush = forward_subnormals(c, x)
    rounded = rounding_of_p(c, x, f.rp + 2 * c.backward.eager, tp, flush, x.p**2 + y.vp)
    copies = 1 + m.others * m.keys.correlation
    from_p = rowsum(copies * (rounded * x.dp**2 + y.a * (x.dp - x.delta) ** 2))
    dotting = R32 * c.dv + hw.sum_bias(c.dv) ** 2
    flushed = c.term("flush16", abs(x.do) < hw.operand.flush_below)
    from_o = rowsum(x.do**2 * (m.stored_o + (dotting + hw.narrow + m.merged + flushed) * x.o**2))
    lean = f.lean + f.parts_lean("o") + hw.lean(c.stored["o"])
    loss, lean = (lean, 0) if "truncates" in hw.habits else (0, lean)
    from_o += (dotting + m.var_norm + m.light**2 + lean**2) * x.delta**2
    lost = x.p < sqrt(maximum(3 * tp, flush))
    underflow = c.term("delta-underflow", rowsum(x.p * x.dp * lost))
    var_delta = c.term("delta-from-p", from_p) + c.term("delta-from-o", from_o) + underflow**2
    var_delta += c.term("dlse", m.var_norm * x.dlse**2)
    m.var_delta = where(x.n > 0, var_delta, 0)

    # Where O lies halfway between two stored values, the last bit of the golden's O picks one.
    m.shift = c.term("delta-shift", rowsum(x.do * (c.stored["o"].round(x.golden_o) - x.o)))
    m.shift -= loss * x.delta
    mean_do = x.do.mean(0)
    summing = sqrt(f.summing(x.n) * rowsum((mean_do * m.sums["o"].span) ** 2))
    scaling = m.sum_bias + hw.sum_bias(c.dv) + m.light + sqrt(f.rp * grid(c, x)[1]) + lean
    if hw.truncates(c.stored["o"]):
        summing += sqrt(hw.r(c.stored["o"]) * rowsum((mean_do * x.o) ** 2))
    m.drift = c.term("delta-drift", summing + scaling * abs(rowsum(mean_do * x.o))) + abs(underflow)


def entries(c, x, m):
    """The variances of the backward pass's P, dS and dR, before the error of delta."""
    hw, b, y = c.hw, c.backward, m.backward
    apart = (np.expm1(minimum(3 * sqrt(y.mean_e), 20)) / 3) ** 2 * bool(b.prescale)
    m.rebuilt = c.term("rebuilt-p", m.var_norm + m.var_total) + c.term("scores-again", apart)
    vp = y.vp + x.p**2 * (m.rebuilt + c.term("scores-again", 2 * x.p * y.e32))
    m.p2 = x.p**2 + vp
    m.var_p = vp + rounding_of_p(c, x, b.rp, b.tp, b.flush, m.p2)

    B = x.drop**2 * shortcuts.dp_terms(c, x)
    var_dp = R32 * c.dv * (B + x.dp**2) / 2 + hw.narrow * B + b.eager * x.dp**2
    var_dp += hw.dot_bias(c.dv) ** 2 * (x.dp**2 + B * hw.three)
    var_dp = c.term("dp", var_dp) + c.term("dlse", 4 * (R32 + b.eager) * x.dlse**2)
    _, which, copies = np.unique(x.do, axis=0, return_inverse=True, return_counts=True)
    m.ds_drift = m.drift + c.term("equal-do", (copies[which.ravel(), None] > 1) * sqrt(var_dp))

    g2 = (x.dp - x.delta + x.dlse) ** 2
    ds2 = m.p2 * (g2 + var_dp + m.var_delta)
    var_ds = m.var_p * g2 + m.p2 * var_dp + c.term("round-ds", b.rp * ds2)
    unscale = (max(1, c.scale**-2) if c.scale else 1) / (1 - c.dropout) ** 2

    def underflow(square):
        rounded = c.term("ds-underflow", minimum(b.tp * unscale, square))
        return rounded + flushing(square, b.flush * unscale) + hw.t32 * unscale

    m.var_dr = m.var_ds = x.live * (var_ds + underflow(ds2))
    m.r2 = m.p2
    if c.softcap:
        slope2 = x.slope**2 + y.var_slope
        capped = var_ds * slope2 + ds2 * y.var_slope + underflow(ds2 * slope2)
        m.var_dr, m.r2 = x.live * capped, m.p2 * slope2


def dq(c, x, m):
    b, others = c.backward, c.term("alike-keys", m.ds_keys.others(x.n))
    running = shortcuts.RunningSum(c.scale * x.dr, x.k, shortcuts.of_queries(c, x))
    v = (m.var_dr + b.summing(x.n) * x.dr**2) @ x.k**2 + (m.var_dr * others) @ m.ds_keys.shared["k"]
    v += (m.var_delta + m.shift**2) * ((x.p * x.slope) @ x.k) ** 2
    v = c.scale**2 * v + m.rebuilt * running.total**2
    m.variances["dq"] = where(x.n > 0, v + sum_and_store(b, "dq", running, x.n, m.sum_bias), 0)


def each_head(c, name, w, operand):
    """With gqa16, each query head's part of w' @ operand is rounded by itself. Equal parts round
    alike, which is as if their total were rounded."""
    if "gqa16" not in c.hw.habits:
        return 0
    r, (t, flush) = c.hw.r(c.stored[name]), c.backward.subnormals(name)
    parts = np.split(w, c.group), np.split(operand, c.group)
    squares = np.array([(a.T @ b) ** 2 for a, b in zip(*parts, strict=True)])
    apart = (r * squares + minimum(t, squares) + flushing(squares, flush)).sum(0)
    return maximum(apart, r * (w.T @ operand) ** 2)


def dk_dv(c, x, m):
    b, terms, seen = c.backward, x.band.sum(0), x.live.sum(0)[:, None]
    others = c.term("alike-queries", m.queries.others(terms))
    ds_others = c.term("alike-queries", m.ds_queries.others(terms))
    padding = c.term("group-truncation", 15 * (minimum(c.group, seen) - 1) / 2**28)
    bias = c.hw.sum_bias(seen, rowsum((x.live & (m.queries.size > 1)).T)) + padding

    var_p, pd = x.drop**2 * m.var_p, x.drop * x.p
    m.sums["dv"] = shortcuts.RunningSum(pd.T, x.do, shortcuts.of_keys(c, x))
    v = (var_p + b.summing(terms) * pd**2).T @ x.do**2 + (var_p * others).T @ m.queries.shared["do"]
    v += each_head(c, "dv", pd, x.do)
    m.variances["dv"] = where(seen > 0, v + sum_and_store(b, "dv", m.sums["dv"], seen, bias), 0)

    from_delta, along = m.r2 * m.var_delta, x.p * x.slope
    running = shortcuts.RunningSum(c.scale * x.dr.T, x.q, shortcuts.of_keys(c, x))
    v = (m.var_dr + from_delta + b.summing(terms) * x.dr**2).T @ x.q**2
    v += ((m.var_dr + from_delta) * ds_others).T @ m.ds_queries.shared["q"]
    v += (from_delta * others * m.queries.correlation).T @ m.queries.shared["q"]
    v += ((along * m.shift).T @ x.q) ** 2 + ((along * m.ds_drift).T @ x.q) ** 2
    v = c.scale**2 * v + sum_and_store(b, "dk", running, seen, bias)
    v += each_head(c, "dk", c.scale * x.dr, x.q)
    m.variances["dk"] = where(seen > 0, v, 0)
