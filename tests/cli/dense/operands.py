"""Q, K and V as a kernel may round them: as it declares, or as it decodes a cache."""

from types import SimpleNamespace

import numpy as np

from .attention import rowsum
from .rounding import FLASH, FORMATS, FP32

WHOLE = 2**40
BLOCKS = {"token": (1, WHOLE), "channel": (WHOLE, 1), "head": (WHOLE, WHOLE)}
GROUPS = 32


def parse(text):
    """A declaration, in the one spelling that a golden has."""
    found = {}
    for item in filter(None, text.split(",")):
        names, how = item.split(":")
        format, *words = how.split("/")
        own = SimpleNamespace(format=FORMATS[format], block=None, declared=True)
        own.unsigned = format.startswith("u")
        own.centred, own.tensor = "centred" in words, "tensor" in words
        for word in set(words) - {"centred"}:
            sizes = BLOCKS.get("head" if own.tensor else word) or f"1x{word}".split("x")[-2:]
            own.block = [WHOLE if size == "all" else int(size) for size in sizes]
        found |= dict.fromkeys(names, own)
    return found


def decoding(c, name):
    """How a cache is rounded as it is decoded; or None if it is not."""
    stored = c.cache[name]
    scaled = c.block_scaled or c.zeros or (c.descaled and not c.dtype.narrow)
    rounds = not c.dtype.holds(stored) or (scaled and stored.narrow)
    if c.term("decode", rounds and c.dtype != FP32 and c.forward.level >= FLASH):
        flags = dict.fromkeys(["declared", "centred", "tensor", "unsigned"], False)
        return SimpleNamespace(format=c.dtype, block=None, **flags)
    return None


def ways_of(c, how):
    if how.declared:
        return 3 if how.block else 1
    return 1 + (c.descaled and c.block_scaled and not c.dtype.narrow)


def sequences(c, x, name, how):
    """The head's tokens without their padding, less any mean; and that mean."""
    tokens = vars(x)[name].reshape(-1, c.sq if name == "q" else c.skv, vars(x)[name].shape[1])
    live = tokens[:, : x.queries if name == "q" else x.keys]
    mean = np.nan_to_num(live.mean(1, keepdims=True)) if how.centred else 0
    return live - mean, mean


def greatest(c, x, name, how, sign):
    """Of each element's block, in the values times that sign."""
    if how.tensor:
        heads = (sign * sequences(c, head, name, how)[0] for head in c.heads)
        return max(y.max(initial=-np.inf) for y in heads)
    y = sign * sequences(c, x, name, how)[0]
    for axis, size in enumerate(how.block, 1):
        blocks = np.split(y, range(size, y.shape[axis], size), axis)
        tops = [0 * part + part.max(axis, keepdims=True, initial=-np.inf) for part in blocks]
        y = np.concatenate(tops, axis)
    return y


def grid(c, x, name, how, way):
    """The scale of each element, and what a stored zero stands for."""
    if not how.block:
        before_descale = not how.declared and (how.format.narrow or way == 1)
        return (x.descales[name] if before_descale else 1) / (c.o_descale if name == "v" else 1), 0
    low, high, most = -greatest(c, x, name, how, -1), greatest(c, x, name, how, 1), how.format.max
    signed = how.format.integer and not how.unsigned
    top = [most, (most + 0.5) * (1 - 2**-16) if signed else most / 1.007, most / 1.017][way]
    return ((high - low) / top, low) if how.unsigned else (np.maximum(-low, high) / top, 0)


def padded(c, x, name, y):
    tokens = c.sq if name == "q" else c.skv
    return np.pad(y, [(0, 0), (0, tokens - y.shape[1]), (0, 0)]).reshape(vars(x)[name].shape)


def variances(c, x, name):
    how = c.operands.get(name)
    if not how:
        return 0 * vars(x)[name]
    y, scale, format = sequences(c, x, name, how)[0], grid(c, x, name, how, 0)[0], how.format
    step = 2 * format.u * format.min_normal * scale
    relative = 0 if format.integer else format.r
    return padded(
        c, x, name, relative * y**2 + np.minimum(step**2 / 12, np.inf if how.unsigned else y**2)
    )


def rounded(c, x, name, way):
    how = c.operands[name]
    y, mean = sequences(c, x, name, how)
    scale, origin = grid(c, x, name, how, min(way, ways_of(c, how) - 1))
    most = how.format.max if how.declared and how.format.narrow else np.inf
    scaled = np.nan_to_num((y - origin) / scale).astype(np.float32).astype(float)
    result = how.format.round(np.clip(scaled, -most, most)) * scale + origin + mean
    return padded(c, x, name, result.astype(np.float32).astype(float))


def of_scores(c, x):
    """The variance that a rounded Q and K give each score."""
    both = variances(c, x, "q") @ (x.k**2).T + x.q**2 @ variances(c, x, "k").T
    return c.term("operand-scores", c.scale**2 * both)


def of_outputs(c, x, m):
    """What a rounded V adds to the variance of O, and a rounded Q to those of O and LSE."""
    copies = 1 + m.keys.others(x.n) * m.keys.correlation
    o, lse = c.term("operand-v", ((x.p * x.drop) ** 2 * copies) @ variances(c, x, "v")), 0
    deviations = np.sqrt(variances(c, x, "q"))
    for group in range(c.term("operand-q", min(c.d, GROUPS) * ("q" in c.operands))):
        ds = c.scale * x.slope * (deviations[:, group::GROUPS] @ x.k[:, group::GROUPS].T)
        o = o + ((x.p * x.drop * ds) @ x.v - rowsum(x.p * ds) * x.o) ** 2
        lse = lse + rowsum(x.p * ds) ** 2
    return o, lse
