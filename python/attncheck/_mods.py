"""Turns FlexAttention's mask_mod and score_mod into the tensors and keys of a case.

A case's scores are cap * tanh(scale * (qk + prebias) / cap) + bias. A score_mod is probed for those
terms, and the fit is checked on the call's own scores. The gradients then follow from the case.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ._abi import GRADIENTS
from ._request import Axes, tensors_of

# What a score_mod would have to be applied before or after, and nothing says which.
CLASHES: tuple[str, ...] = ("bias", "prebias", "dbias", "dprebias", "softcap", "alibi", "slopes")
# What would change the scores that it is given.
CLASHES += ("q_descale", "k_descale", "k_scale", "k_zero", "k_head_zero")
HUGE = 1e30
# A score this far below the greatest of its row has no weight in any dtype.
WEIGHTLESS = 120
MOST_SCORES = 1 << 28


def tabulate(mod: Callable[..., Any], shape: tuple[int, ...], device: Any) -> Any:
    """mod(b, h, i, j) everywhere. An axis that it does not read has size 1."""
    from torch.nn.attention.flex_attention import create_mask

    x = create_mask(lambda b, h, i, j: mod(b, h, i, j), *shape, device=device).detach()
    return x[tuple(slice(None if stride else 1) for stride in x.stride())].cpu()


@dataclass
class Scores:
    """A call's exact scores, and what its score_mod makes of them."""

    mod: Callable[..., Any]
    q: Any
    k: Any
    scale: float
    shape: tuple[int, ...]
    device: Any

    def probe(self, score: float) -> Any:
        import torch

        x = torch.tensor(score, dtype=torch.float64, device=self.device)
        return tabulate(lambda *at: self.mod(x, *at), self.shape, self.device).double().numpy()

    def modified(self, b: int, h: int, scores: Any) -> Any:
        import torch

        x = torch.from_numpy(scores).to(self.device)

        def mod(b0: Any, h0: Any, i: Any, j: Any) -> Any:
            return self.mod(x[i, j], b0 + b, h0 + h, i, j)

        return tabulate(mod, (1, 1, *x.shape), self.device)[0, 0].double().numpy()

    def heads(self) -> Iterator[tuple[int, int, Any]]:
        group = self.shape[1] // self.k.shape[1]
        for b, h in product(*map(range, self.shape[:2])):
            q, k = (x.astype(np.float64) for x in (self.q[b, h], self.k[b, h // group]))
            yield b, h, self.scale * q @ k.T


@dataclass
class Terms:
    """The score s becomes cap * tanh((gain * s + inner) / cap) + bias; a cap of 0 is none."""

    gain: float
    cap: float
    inner: Any
    bias: Any

    def apply(self, b: int, h: int, scores: Any) -> Any:
        x = self.gain * scores + head_of(self.inner, b, h)
        return (self.cap * np.tanh(x / self.cap) if self.cap else x) + head_of(self.bias, b, h)


def head_of(x: Any, b: int, h: int) -> Any:
    return x[b % x.shape[0], h % x.shape[1]]


def guess_terms(scores: Scores, seen: Any) -> Terms:
    zero, one, top, bottom = map(scores.probe, (0, 1, HUGE, -HUGE))
    seen = seen & np.isfinite(zero)
    # A masked place has a large constant, and says nothing of the rest.
    distance = np.where(seen, abs(zero), np.inf)

    def typical(x: Any) -> float:
        return float(np.broadcast_to(x, distance.shape).flat[distance.argmin()])

    cap = abs(typical(top - bottom)) / 2
    if not 0 < cap < math.sqrt(HUGE):
        return Terms(typical(one - zero), 0, np.zeros((1, 1, 1, 1)), zero)
    bias, nearly = (top + bottom) / 2, np.nextafter(1, 0)
    zero, one = (cap * np.arctanh(np.clip((x - bias) / cap, -nearly, nearly)) for x in (zero, one))
    distance = np.where(seen, abs(zero) + abs(bias), np.inf)
    # What float64 left of a term that is not there.
    return Terms(typical(one - zero), cap, np.where(abs(zero) < 1e-9, 0, zero), bias)


def fits(terms: Terms, scores: Scores, seen: Any) -> bool:
    for b, h, exact in scores.heads():
        live = head_of(seen, b, h) & np.isfinite(exact)
        true, fitted = (
            np.where(live, x, -np.inf)
            for x in (scores.modified(b, h, exact), terms.apply(b, h, exact))
        )
        floor = true.max(1, keepdims=True) - WEIGHTLESS
        true, fitted = np.maximum(true, floor), np.maximum(fitted, floor)
        # The function may round to float32 on its way.
        close = abs(true - fitted) <= 2.0**-21 * (1 + np.minimum(abs(true), 1000))
        if not (close | (true == fitted)).all():
            return False
    return math.isfinite(terms.gain) and terms.gain != 0


def terms_at_scores(scores: Scores, seen: Any) -> Terms:
    """Terms that give the function's values at these scores, though not its derivative.

    The gain is its steepest slope, since that multiplies the kernel's error in each score.
    """
    if math.prod(scores.shape) > MOST_SCORES:
        raise ValueError(
            "this score_mod is not a scale, a softcap and biases, so it is tabulated for each "
            f"score, and there are over {MOST_SCORES:,}; judge fewer heads at a time"
        )
    values, gain, step = np.empty(scores.shape), 0.0, 2.0**-10
    for b, h, exact in scores.heads():
        values[b, h] = scores.modified(b, h, exact)
        above, below = (scores.modified(b, h, exact + x) - values[b, h] for x in (step, -step))
        # A jump is on one side only.
        slopes = np.minimum(abs(above), abs(below)) / step
        gain = slopes.max(initial=gain, where=head_of(seen, b, h) & np.isfinite(slopes))
    for b, h, exact in scores.heads():
        values[b, h] = np.where(np.isfinite(exact), values[b, h] - gain * exact, 0)
    return Terms(gain, 0, np.zeros((1, 1, 1, 1)), values)


def arguments_of(terms: Terms, scale: float, seen: Any) -> dict[str, Any]:
    given: dict[str, Any] = {"scale": float(np.float32(terms.gain * scale))}
    given |= {"softcap": float(np.float32(terms.cap))} if terms.cap else {}
    hidden = np.isneginf(terms.bias)
    given |= {"mask": seen & ~hidden} if hidden.any() else {}
    for name, x in (("bias", terms.bias), ("prebias", terms.inner / (given["scale"] or 1))):
        if not np.isfinite(x).all():
            x = np.where(seen & ~hidden, x, 0)
        if x.any():
            given[name] = x.clip(-np.finfo("f").max, np.finfo("f").max).astype(np.float32)
    return given


def without_mods(arguments: dict[str, Any], axes: Axes) -> dict[str, Any]:
    call = dict(arguments)
    mask_mod, score_mod = call.pop("mask_mod", None), call.pop("score_mod", None)
    if mask_mod is None and score_mod is None:
        return call
    given = {name: x for name, x in call.items() if x is not None}
    if wrong := [x for x in (mask_mod, score_mod) if x is not None and not callable(x)]:
        raise ValueError(
            f"mask_mod and score_mod are functions, and {type(wrong[0]).__name__} is not one; "
            "a BlockMask has its function as .mask_mod"
        )
    tensors = tensors_of({name: given[name] for name in ("q", "k", "mask") if name in given}, axes)
    q, k, seen = tensors["q"], tensors["k"], tensors.get("mask", np.ones((1, 1, 1, 1), bool))
    if seen.dtype != bool:
        raise ValueError(f"beside mask_mod or score_mod, mask holds booleans, not {seen.dtype}")
    if q.shape[::3] != k.shape[::3] or q.shape[1] % k.shape[1]:
        raise ValueError(
            f"as bhsd, q is {list(q.shape)} and k is {list(k.shape)}, which do not fit"
        )
    shape = (*q.shape[:3], k.shape[2])
    device = given["q"].device if hasattr(given["q"], "detach") else "cpu"
    if mask_mod:
        allowed = tabulate(mask_mod, shape, device)
        if allowed.is_floating_point():
            raise ValueError("mask_mod returns floats; give a function of the score as score_mod")
        call["mask"] = seen = seen & allowed.bool().numpy()
    if not score_mod:
        return call
    if clash := [name for name in CLASHES if name in given]:
        raise ValueError(
            f"score_mod cannot go with {clash[0]}; it must be all that changes a score"
        )
    scores = Scores(score_mod, q, k, float(given.get("scale", q.shape[3] ** -0.5)), shape, device)
    with np.errstate(all="ignore"):
        if not fits(terms := guess_terms(scores, seen), scores, seen):
            if given.keys() & {"do", *GRADIENTS}:
                raise ValueError(
                    "this score_mod is not a scale, a softcap and biases, so only its forward pass "
                    "can be judged; leave out do and the gradients"
                )
            terms = terms_at_scores(scores, seen)
        return call | arguments_of(terms, scores.scale, seen)
