"""The errors of plain attention with only the roundings that a declaration allows."""

import copy
import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from . import operands, shortcuts
from .attention import attend, rowsum
from .rounding import EAGER, PRESCALED

LOG2E = math.log2(math.e)


def prescaled(x, factors, convert):
    """x, multiplied in fp32 and rounded for each factor in turn, and then in its own units."""
    factors = [factor for factor in factors if factor]
    for factor in factors:
        x = convert((x * float(np.float32(factor))).astype(np.float32).astype(float))
    return x / math.prod(factors)


def altered(head, **tensors):
    return SimpleNamespace(**vars(head) | tensors)


def rounded_scores(c, heads):
    """Each variant's attention for every head, and whether its forward pass counts."""
    s, root = c.scale, math.sqrt(abs(c.scale))
    level = max(c.forward.level, c.backward.level * c.grad)
    variants = [
        # The factors of Q, the factors of K, and whether only the backward pass applies them.
        ([s], [], False),
        ([s * LOG2E], [], False),
        ([s, LOG2E], [], False),
        ([], [s], False),
        ([], [s * LOG2E], False),
        ([], [s * LOG2E], True),
        ([root], [root], False),
        ([LOG2E], [s], False),
    ]
    if "scale16" in c.hw.habits:
        s, e, both, root = map(float, c.hw.partial.round(np.array([s, LOG2E, s * LOG2E, root])))
        of_q = [[s], [both], [s * e], [s, e], [], [], [root], [e]]
        of_k = [[], [], [], [], [s], [both], [root], [s]]
        variants += zip(of_q, of_k, [False] * 8, strict=True)
    conversions = [c.dtype.round] + [c.dtype.truncate] * c.hw.toward_zero
    for (of_q, of_k, late), convert in itertools.product(variants, conversions):
        if (c.backward.level * c.grad if late else level) < PRESCALED:
            continue
        pairs = [
            (x, altered(x, q=prescaled(x.q, of_q, convert), k=prescaled(x.k, of_k, convert)))
            for x in heads
        ]
        if any((x.q != y.q).any() or (x.k != y.k).any() for x, y in pairs):
            runs = [attend(c, y, given=x if late else None) for x, y in pairs]
            yield runs, c.forward.level >= PRESCALED and not late
    if level >= EAGER:
        yield [attend(c, x, eager=c.dtype) for x in heads], c.forward.level >= EAGER


def narrowed_inputs(c, heads):
    hw = c.hw
    rounds, cuts = hw.narrows or hw.flush_below > 0, hw.narrows and hw.cuts_operands
    for narrow in [hw.operand.round] * rounds + [hw.operand.truncate] * cuts:
        inputs = [{name: narrow(vars(x)[name]) for name in ("q", "k", "v", "do")} for x in heads]
        yield [attend(c, altered(x, **y)) for x, y in zip(heads, inputs, strict=True)], True


def rounded_operands(c, heads):
    for way in range(max((operands.ways_of(c, how) for how in c.operands.values()), default=0)):
        inputs = [{name: operands.rounded(c, x, name, way) for name in c.operands} for x in heads]
        yield [attend(c, altered(x, **y)) for x, y in zip(heads, inputs, strict=True)], True


def rounded_constants(c, heads):
    """As rounded_scores, for each constant that may be rounded."""
    hw, short = c.hw, c.hw.partial.round

    def run(scale=1, cap=1, logits=1, sink=lambda x: x):
        other = copy.copy(c)
        other.scale, other.softcap = c.scale * scale, c.softcap * cap
        changes = [{n: times(vars(x)[n], logits) for n in ("bias", "alibi", "sink")} for x in heads]
        return [
            attend(other, altered(x, **changed | {"sink": sink(changed["sink"])}))
            for x, changed in zip(heads, changes, strict=True)
        ]

    def times(x, factor):
        product = (x * factor).astype(np.float32).astype(float)
        return np.where(np.isfinite(product), product, x)

    def factor(x):
        return float(short(x) / x) if x else 1

    if hw.toward_zero and max(c.forward.level, c.backward.level * c.grad) >= EAGER:
        # A score that is truncated, scaled and truncated again shrinks by up to 2u on average.
        yield run(scale=1 - 2 * hw.operand.u), c.forward.level >= EAGER
    if "scale16" in hw.habits:
        s, e = factor(c.scale), factor(LOG2E)
        ways = [s, e, s * e, factor(c.scale * LOG2E), factor(math.sqrt(abs(c.scale))) ** 2]
        yield run(scale=max(ways, key=lambda way: abs(way - 1))), True
        if c.softcap or c.bias or c.alibi or c.sinks:
            yield run(scale=e if c.softcap else 1, cap=e, logits=e), True
        if c.coded:
            yield [attend(c, c.head(*x.place, short)) for x in heads], True
    if "sinks16" in hw.habits:
        yield run(sink=short), True


def rounded_weights(c, x):
    """The errors of two ways to round P and dS, and the span of the first way's error in O."""

    def error(y, factor=1, format=c.hw.operand):
        converted = c.hw.convert(y * factor, format, c.hw.toward_zero)
        return np.where(factor != 0, (converted - y * factor) / factor, 0)

    def again(errors, factor=1):
        """With dropout16, the errors in P once it is multiplied and converted again."""
        if "dropout16" not in c.hw.habits:
            return errors
        factor = factor * c.hw.operand.round(1 / (1 - c.dropout))
        product = ((x.p + errors) * factor).astype(np.float32).astype(float)
        converted = c.hw.convert(product, c.hw.operand, c.hw.toward_zero)
        return np.where(factor != 0, converted / factor - x.p, 0)

    first, second = ({name: np.zeros_like(y) for name, y in x.outputs.items()} for _ in range(2))
    stretch = np.zeros_like(x.o)
    if c.term("emulate-weights", c.forward.rounds_operands):
        # P is rounded before it is normalised; or after, which fp8 replaces with another scale
        # and a max that leaves out the sink.
        early = error(x.p, c.hw.p_scale * x.total)
        normalised = c.hw.operand if c.forward.eager else replace(c.hw.operand, flush_below=0)
        late = error(x.p * x.drop, format=normalised)
        if c.hw.fp8:
            of_keys = 1 / np.maximum(x.p.max(1, keepdims=True), 2.0**-232) if c.sinks else x.total
            late = error(x.p, 2 * c.hw.p_scale * of_keys) * x.drop
        dropped = again(early, x.total) * x.drop
        running = shortcuts.RunningSum(dropped, x.v, shortcuts.of_queries(c, x))
        first["o"], first["lse"], second["o"] = running.total, rowsum(early), late @ x.v
        stretch = running.span
    if c.term("emulate-weights", c.grad and c.backward.rounds_operands):
        first["dv"] = (again(error(x.p)) * x.drop).T @ x.do
        second["dv"] = error(x.p * x.drop).T @ x.do * bool(c.dropout)
        for name, dr, operand, blocks, side in [
            ("dq", x.dr, x.k, shortcuts.of_queries(c, x), "keys"),
            ("dk", x.dr.T, x.q, shortcuts.of_keys(c, x), "queries"),
        ]:
            dr = shortcuts.emulated_ds(c, x, dr, blocks, side)
            first[name] = c.scale * error(dr) @ operand
            second[name] = c.scale * error(dr, c.scale) @ operand
    if c.grad:
        # In a saturated cap, 1 - tanh^2 is nothing but tanh's error, which may have one sign.
        slope = c.scale * 2 * c.hw.tanh * (1 - x.slope) * x.ds
        for name, moved in [("dq", slope @ x.k), ("dk", slope.T @ x.q)]:
            first[name], second[name] = first[name] - moved, second[name] + moved
    return first, second, {"o": stretch}


def differences(c, emulations, truth):
    """For each output, the errors of those emulations that count for it."""
    found = {name: [] for name in truth}
    for runs, forward in emulations:
        for name, got in c.join([run.outputs for run in runs]).items():
            if forward or name not in ("o", "lse"):
                found[name].append(got - truth[name])
    return found


def errors(c, heads, truth):
    """For each output, a list of the errors of each way to round, and a list of those of each
    rounded constant. Also the largest error of any stretch of the keys in O, since under a running
    max one stretch may round and the next not."""
    *ways, stretch = map(c.join, zip(*(rounded_weights(c, x) for x in heads), strict=True))
    found = differences(c, c.term("emulate-scores", rounded_scores(c, heads), []), truth)
    inputs = c.term("emulate-inputs", narrowed_inputs(c, heads), [])
    quantized = c.term("emulate-operands", rounded_operands(c, heads), [])
    narrowed = differences(c, [*inputs, *quantized], truth)
    for name in truth:
        own = [way[name] for way in ways]
        found[name] += own + [error + more for error in narrowed[name] for more in (0, *own)]
    return found, differences(c, rounded_constants(c, heads), truth), stretch["o"]
