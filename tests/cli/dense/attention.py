"""Attention and its gradients for one KV head, as docs/attention.md defines them."""

from types import SimpleNamespace

import numpy as np


def rowsum(x):
    return x.sum(1, keepdims=True)


def weights(s, forward):
    """exp(s - LSE). As in the C, a weight under e^-700 is zero."""
    return np.where(s - forward.top > -700, np.exp(s - forward.top) * (1 / forward.total), 0)


def attend(c, head, eager=None, given=None):
    """The head with its intermediate matrices and `outputs`. Whatever is per query is a column.

    For emulations, `eager` is a format that the scores and dP are rounded to, and `given` is
    another forward pass, whose LSE and delta the backward pass takes."""
    x = SimpleNamespace(**vars(head))
    rounded = eager.round if eager else lambda value: value
    product = rounded(c.scale * rounded(x.q @ x.k.T))
    s = product + c.scale * x.prebias
    x.raw2 = np.maximum(product**2, s**2)
    x.slope = np.cosh(s / c.softcap) ** -2 if c.softcap else np.ones_like(s)
    s = c.softcap * np.tanh(s / c.softcap) if c.softcap else s
    s = np.where(x.live, rounded(s - x.alibi * x.distance + x.bias), -np.inf)
    x.s = np.where(x.live, s, 0)

    x.n = rowsum(x.live)
    x.top = np.maximum(s.max(1, keepdims=True), x.sink)
    x.total = rowsum(np.nan_to_num(np.exp(np.hstack([s, x.sink]) - x.top)))
    x.lse = x.top + np.log(x.total)
    x.p, x.p_sink = weights(s, x), weights(x.sink, x)
    x.o = (x.p * x.drop) @ x.v
    x.outputs = {"o": x.o, "lse": x.lse}
    if not c.grad:
        return x

    x.delta = rowsum(x.do * x.o)
    forward = given or x
    p = weights(s, forward)
    x.dp = rounded(x.do @ x.v.T) * x.drop
    x.ds = p * (x.dp - forward.delta + x.dlse)
    x.dr = x.ds * x.slope
    x.outputs["dq"], x.outputs["dk"] = c.scale * x.dr @ x.k, c.scale * x.dr.T @ x.q
    x.outputs["dv"] = (p * x.drop).T @ x.do
    if c.bias:
        x.outputs["dbias"] = x.ds
    if c.prebias:
        x.outputs["dprebias"] = c.scale * x.dr
    if c.sinks:
        x.outputs["dsink"] = forward.p_sink * (x.dlse - forward.delta)
    return x
