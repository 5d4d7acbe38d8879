"""Attention kernels in NumPy, written apart from the C, with the rounding habits of real ones."""

from dataclasses import dataclass

import numpy as np

F32 = np.float32
LOG2E = 1.4426950408889634


def to_e4m3(x, whole):
    step = 2.0 ** (np.maximum(np.frexp(x)[1], -5) - 4)
    return np.clip(whole(x / step) * step, -448, 448)


def round_to(dtype, x):
    x = np.asarray(x, F32)
    if dtype == "fp16":
        return x.astype(np.float16).astype(F32)
    if dtype == "bf16":
        bits = np.ascontiguousarray(x).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(F32).reshape(x.shape)
    if dtype == "e4m3":
        return to_e4m3(x, np.rint).astype(F32)
    return x


def truncate(x):
    """From float64 to fp32, towards zero."""
    near = x.astype(F32)
    return np.where(np.abs(near) > np.abs(x), np.nextafter(near, F32(0)), near)


def parse(case):
    return dict(pair.split("=") for pair in case.split(","))


def mask_of(keys, sq, skv):
    offset = skv - sq if keys.get("align") == "br" else 0
    ahead = np.arange(skv)[None, :] - np.arange(sq)[:, None] - offset
    left, right = (int(side) for side in keys.get("window", "-1:-1").split(":"))
    keep = np.ones((sq, skv), bool)
    if keys.get("causal") == "1":
        keep &= ahead <= 0
    if left >= 0:
        keep &= -ahead <= left
    if right >= 0:
        keep &= ahead <= right
    return keep


@dataclass
class Kernel:
    """A flash kernel by default. Each field is a habit that some correct kernel has."""

    round_p: bool = True
    tile: int = 128
    reverse: bool = False  # visit the key tiles from last to first
    sum_rounded_p: bool = False
    defer: float = 0  # rescale only once the max has grown by this much
    prescale: str = ""  # "q", "q2", "k", "k2", "root", or "k2-backward"
    scale_ds: bool = False  # scale dS before rounding it
    summation: str = "blas"  # or "sequential", or "truncating"
    parts: int = 0  # partial sums held in the input dtype
    eager: bool = False

    def declared(self):
        level = "eager" if self.eager else "prescaled" if self.prescale else "flash"
        return level if self.round_p else "exact"

    def product(self, a, b, total=None):
        total = np.zeros((len(a), b.shape[1]), F32) if total is None else total
        if self.summation == "blas":
            return total + a @ b
        step = 1 if self.summation == "sequential" else 16
        for i in range(0, len(b), step):
            exact = total + a[:, i : i + step].astype(float) @ b[i : i + step]
            total = exact.astype(F32) if step == 1 else truncate(exact)
        return total

    def in_parts(self, low, a, b):
        if not self.parts:
            return self.product(a, b)
        total = 0
        for part in np.array_split(np.arange(len(b)), self.parts):
            total = low(total + low(self.product(a[:, part], b[part])))
        return total

    def scores(self, low, q, k, scale, backward):
        how = self.prescale.replace("-backward", "")
        if "backward" in self.prescale and not backward:
            how = ""
        factor = scale * LOG2E if how.endswith("2") else scale
        if how == "root":
            root = F32(abs(scale) ** 0.5)
            q, k, rest = low(q * root), low(k * root), np.sign(scale)
        elif how:
            q, k = (low(q * F32(factor)), k) if how[0] == "q" else (q, low(k * F32(factor)))
            rest = 1 / LOG2E if how.endswith("2") else 1
        else:
            rest = scale
        s = self.product(q, k.T)
        return low(low(s) * F32(rest)) if self.eager else s * F32(rest)

    def online(self, mid, s, v):
        top = np.full((len(s), 1), -np.inf, F32)
        total, o = np.zeros_like(top), np.zeros((len(s), v.shape[1]), F32)
        for j in list(range(0, len(v), self.tile))[:: -1 if self.reverse else 1]:
            tile = s[:, j : j + self.tile]
            highest = tile.max(1, keepdims=True)
            new = np.where(highest > top + self.defer, highest, top)
            base = np.where(np.isfinite(new), new, 0)
            e, carry, top = np.exp(tile - base), np.exp(top - base), new
            ones = np.ones((tile.shape[1], 1), F32)
            counted = mid(e) if self.sum_rounded_p else e
            if self.summation == "sequential":
                total = self.product(counted, ones, total * carry)
            else:
                total = total * carry + counted @ ones
            o = self.product(mid(e), v[j : j + self.tile], o * carry)
        return o / np.where(total > 0, total, 1), top + np.log(total)

    def ring(self, low, mid, s, v):
        o, lse = 0, np.full((len(s), 1), -np.inf, F32)
        for part in np.array_split(np.arange(len(v)), self.parts):
            part_o, part_lse = self.online(mid, s[:, part], v[part])
            merged = np.logaddexp(lse, part_lse)
            base = np.where(np.isfinite(merged), merged, 0)
            o, lse = low(o * np.exp(lse - base) + low(part_o) * np.exp(part_lse - base)), merged
        return o, lse

    def head(self, low, q, k, v, do, keep, scale):
        mid = low if self.round_p else (lambda x: x)
        s = np.where(keep, self.scores(low, q, k, scale, False), F32(-np.inf))
        o, lse = self.ring(low, mid, s, v) if self.parts else self.online(mid, s, v)
        s = np.where(keep, self.scores(low, q, k, scale, True), F32(-np.inf))
        p = np.exp(s - np.where(np.isfinite(lse), lse, 0))
        dp = self.product(do, v.T)
        if self.eager:
            p, dp = low(p / np.maximum(p.sum(1, keepdims=True), F32(0.5))), low(dp)
            o, delta = self.product(p, v), (p * dp).sum(1, keepdims=True)
        else:
            delta = (do * low(o)).sum(1, keepdims=True)
        before, after = (F32(scale), F32(1)) if self.scale_ds else (F32(1), F32(scale))
        ds = mid(p * (dp - delta) * before)
        return {
            "o": o,
            "lse": lse[:, 0],
            "dq": self.in_parts(low, ds, k) * after,
            "dk": self.in_parts(low, ds.T, q) * after,
            "dv": self.in_parts(low, mid(p).T, do),
        }

    def __call__(self, case, q, k, v, do, keep=None):
        keys = parse(case)
        scale = float(keys.get("scale", F32(q.shape[3] ** -0.5)))
        keep = mask_of(keys, q.shape[2], k.shape[2]) if keep is None else keep
        group = q.shape[1] // k.shape[1]

        def low(x):
            return round_to(keys["dtype"], x)

        with np.errstate(all="ignore"):
            heads = [
                self.head(low, q[b, h], k[b, h // group], v[b, h // group], do[b, h], keep, scale)
                for b, h in np.ndindex(q.shape[:2])
            ]
            out = {name: np.stack([head[name] for head in heads]) for name in heads[0]}
            for name, x in out.items():
                if name in ("dk", "dv"):
                    x = x.reshape(-1, group, *x.shape[1:]).sum(1)
                x = x.reshape(len(q), -1, *x.shape[1:])
                out[name] = x.astype(F32) if name == "lse" else low(x)
        return out
