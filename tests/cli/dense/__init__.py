"""A second implementation of sigma, which is slow, dense and meant to be read.

It takes one KV head at a time, as whole score matrices in float64. docs/terms.md has the notation,
and a row for each name that is given to `term`. It covers neither sampled cases nor NaN inputs.

    problem.py      a golden's case and inputs
    rounding.py     the formats, and what a declaration lets each pass round
    attention.py    P, dS and the outputs
    sigma.py        the variances of O, LSE, dQ, dK and dV
    operands.py     Q, K and V that are quantized, or decoded from a cache
    summed.py       the variances of dBias, dPrebias and dSink
    clusters.py     tokens that are alike
    emulations.py   the errors of kernels that really round
    gain.py         the gain slack of O and dV
    shortcuts.py    the four shortcuts that are shared with the C
"""

import re
from pathlib import Path

import numpy as np

from . import emulations, gain, sigma, summed
from .attention import attend
from .problem import Problem
from .rounding import FP32

SOURCE = "".join(path.read_text() for path in sorted(Path(__file__).parent.glob("*.py")))
TERMS = sorted(set(re.findall(r'\bterm\(\s*"([\w-]+)"', SOURCE)))


def sigma_of(c, name, truth, variance, errors, constants):
    """The largest of the model's deviation, each emulation's error, and the error of storing. What
    rounded constants do comes on top of any of those."""
    stored = c.stored[name]
    storing = np.where(abs(truth) < stored.max, 0.8 * abs(stored.round(truth) - truth), 0)
    candidates = [np.sqrt(variance), c.term("store-error", storing), *map(abs, errors)]
    # The error in an empty row's LSE is NaN, which fmax passes over.
    largest = np.fmax.reduce(np.broadcast_arrays(*candidates, FP32.min_normal))
    added = sum(np.nan_to_num(abs(error)) for error in constants)
    return np.minimum(np.hypot(largest, added), FP32.max)


@np.errstate(all="ignore")
def budget(golden, without=None):
    """Of an open golden: a dict of sigmas, one of the gain slack of O and dV, and O's gain sigma.

    Each slack is a range, as `gain.emulated` explains. `without` names a term to leave out."""
    assert without in (None, *TERMS), without
    c = Problem(golden, without)
    heads = [attend(c, head) for head in c.heads]
    models = [sigma.model(c, x) for x in heads]
    truth = c.join([x.outputs for x in heads])
    variances = c.join([m.variances for m in models])
    if c.grad:
        variances |= summed.variances(c, heads, models, truth)
    errors, constants, stretch = emulations.errors(c, heads, truth)
    sigmas, slack = {}, {}
    for name in truth:
        seen = [*errors[name], stretch] if name == "o" else errors[name]
        sigmas[name] = sigma_of(c, name, truth[name], variances[name], seen, constants[name])
    for name in truth.keys() & {"o", "dv"}:
        slack[name] = gain.emulated(c, name, truth[name], sigmas[name], errors[name])
        weight = truth[name] / sigmas[name] ** 2
        along = sum(abs(np.sum(weight * error)) for error in constants[name])
        slack[name] += np.nan_to_num(along / np.sum(weight * truth[name]))
        slack[name] += gain.modelled(c, name, heads, models, weight * truth[name])
    return sigmas, slack, gain.deviation(c, heads, models)
