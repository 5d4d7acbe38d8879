"""The number formats, and what a declaration lets each pass round."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Format:
    fraction_bits: int
    min_normal: float
    max: float
    flush_below: float = 0
    integer: bool = False  # it then rounds as a float's subnormals do

    @property
    def narrow(self):
        return self.integer or self.fraction_bits < 7

    def holds(self, other):
        """Whether it has each value of the other format."""
        fullest = other.max if other.integer else 2 - 2 * other.u
        values = np.array([other.max, fullest, 2 * other.u * other.min_normal])
        return other.max <= self.max and (self.round(values) == values).all()

    @property
    def u(self):
        return 2.0 ** (-self.fraction_bits - 1)

    @property
    def r(self):
        """The relative variance of one rounding."""
        return self.u**2 / 3

    def round(self, x, whole=np.rint):
        """To nearest, ties to even, with no largest value."""
        step = np.ldexp(self.u, np.frexp(np.maximum(abs(x), self.min_normal))[1])
        return np.where(abs(x) < self.flush_below, 0, whole(x / step) * step)

    def truncate(self, x):
        return self.round(x, np.trunc)


FORMATS = {
    "fp32": Format(23, 2.0**-126, float(np.finfo(np.float32).max)),
    "fp16": Format(10, 2.0**-14, 65504),
    "bf16": Format(7, 2.0**-126, 255 * 2.0**120),
    "e4m3": Format(3, 2.0**-6, 448),
    "e5m2": Format(2, 2.0**-14, 57344),
    "e4m3fnuz": Format(3, 2.0**-7, 240),
    "e5m2fnuz": Format(2, 2.0**-15, 57344),
    "e2m1": Format(1, 1, 6),
    **{
        name: Format(8, 256, most, integer=True)
        for name, most in {"int8": 127, "uint8": 255, "int4": 7, "uint4": 15}.items()
    },
}
FP32, FP16, BF16 = FORMATS["fp32"], FORMATS["fp16"], FORMATS["bf16"]
R32 = FP32.r
EXACT, FLASH, PRESCALED, EAGER = range(4)
CLASSES = ["exact", "flash", "prescaled", "eager"]


class Hardware:
    """What the habits do to a conversion or a product. One that does not apply does nothing."""

    def __init__(self, c, declared):
        self.c = c
        self.fp8, wide = c.dtype.fraction_bits < 7, c.dtype == FP32
        sixteen = not (self.fp8 or wide) or c.weights in (FP16, BF16)
        self.partial = BF16 if self.fp8 else c.dtype
        if wide and not c.weights.narrow:
            self.partial = c.weights
        self.fp8, wide = c.weights.narrow, c.weights == FP32
        applies = {
            **dict.fromkeys(["tf32", "bf16-products", "3xtf32"], wide),
            **dict.fromkeys(["short-sum", "deferred"], self.fp8 and c.weights.max > 6),
            "flush16": FP16 in (c.dtype, c.weights),
            "truncates": True,
            "approx-tanh": c.softcap,
            "scale16": not wide,
            "sinks16": not wide and c.sinks,
            "dropout16": sixteen and c.dropout,
            "gqa16": sixteen and c.group > 1,
        }
        self.habits = habits = {name for name in declared if applies.get(name)}
        # These are terms as they stand: to leave one out is to leave its habit undeclared.
        habits -= c.term("3xtf32", set(), {"3xtf32"}) | c.term("truncates", set(), {"truncates"})
        habits -= c.term("scale16", set(), {"scale16"}) | c.term("sinks16", set(), {"sinks16"})
        habits -= c.term("dropout16", set(), {"dropout16"}) | c.term("gqa16", set(), {"gqa16"})
        self.tanh = c.term("approx-tanh", 2**-16.5 * ("approx-tanh" in habits))
        self.short_step = c.term("short-sum", 2.0**-14 * ("short-sum" in habits))
        self.flush_below = FP16.min_normal * ("flush16" in habits)
        self.toward_zero = self.truncates(c.weights)
        unscaled = "deferred" in habits or ("p" in c.quantized and not c.quantized["p"].block)
        most = 128 if c.weights.max > 128 else 4
        self.p_scale = (0.5 if unscaled else most) if self.fp8 else 1

        self.narrows, self.three = bool(habits & {"tf32", "bf16-products"}), "3xtf32" in habits
        self.operand = replace(c.weights, flush_below=self.flush_below)
        if self.narrows:
            self.operand = replace(FP32, fraction_bits=7 if "bf16-products" in habits else 10)
        unit = self.operand.u if self.narrows else 2.0**-22 * self.three
        self.cuts_operands = "bf16-products" not in habits or "truncates" in habits
        self.narrow = c.term("narrow", 2 * unit**2 / 3)
        self.cut = c.term("cut", 2 * unit * self.cuts_operands)
        on_unit = self.narrows or not wide
        self.sum_loss = 3 / 2**26 if self.three else 1 / 2**26 if on_unit else 1 / 2**28
        self.t32 = c.term("underflow", 2.0**-232)

    def truncates(self, format):
        return "truncates" in self.habits and format in (FP16, BF16)

    def lean(self, format):
        """What a conversion loses on average, at most."""
        return format.u * self.truncates(format)

    def r(self, format):
        """The relative variance of a conversion. Truncation errs by up to a whole step."""
        return (format.u + self.lean(format)) ** 2 / 3

    def t(self, format):
        """The variance of converting a subnormal."""
        return self.r(format) * format.min_normal**2

    def flush(self, format):
        """The square of the magnitude under which a value becomes zero."""
        return self.c.term("flush16", self.flush_below**2 * (format == FP16))

    def convert(self, x, format, toward_zero):
        """A value that was computed in fp32, and so may be a last bit short."""
        return format.truncate(x * (1 - 2**-24)) if toward_zero else format.round(x)

    def dropout_error(self):
        """The relative error of holding dropout's factor in the input dtype."""
        factor = 1 / (1 - self.c.dropout)
        lost = (1 - self.operand.truncate(factor) / factor) * self.toward_zero
        return max(abs(self.operand.round(factor) / factor - 1), lost)

    def dot_bias(self, n):
        """The relative error of a dot product of n terms that leans one way."""
        return self.cut + self.short_step * (1 + n / 16) + self.sum_loss * n * self.three

    def sum_bias(self, n, alike=0):
        """The relative bias of an fp32 sum of n terms, `alike` of which have others like them."""
        term = self.c.term
        truncation = term("sum-truncation", self.sum_loss * n)
        return truncation + term("sum-alike", alike / 2**26) + self.cut


def flushing(x2, flush):
    """The variance of flushing a value whose square is x2. Errors may halve it first."""
    return np.where(x2 < 4 * flush, np.minimum(x2, flush), 0)


class Pass:
    """The relative variances of one pass. A backward pass may reuse the forward pass's scores."""

    def __init__(self, c, level, scores_level, partials):
        self.c, self.level, self.partials = c, level, partials
        hw, drops = c.hw, "dropout16" in c.hw.habits
        rounds_p = level >= FLASH or c.weights != c.dtype
        r, conversions = hw.r(c.dtype), rounds_p + drops
        self.rp = conversions * hw.r(c.weights) + hw.narrow
        self.tp = conversions * hw.t(c.weights) / hw.p_scale**2
        self.flush = hw.flush(c.weights) * bool(conversions)
        self.lean = conversions * hw.lean(c.weights) + drops * hw.dropout_error()
        self.prescale = 2 * r * (scores_level >= PRESCALED)
        self.eager = r * (scores_level >= EAGER)
        self.held = hw.r(hw.partial)
        self.rounds_operands = rounds_p or hw.narrows

    def summing(self, n):
        """The relative variance of a sum of n terms."""
        c, short = self.c, self.c.hw.short_step**2 * (n + 4) / 3
        held = self.held * np.minimum(self.partials, n) / 2
        return c.term("fp32-sum", R32 * n / 2) + short + c.term("partials", held)

    def parts_lean(self, name):
        """What an output loses, relative to itself, if its partial sums are truncated."""
        c = self.c
        parts = min(self.partials, c.skv if name in ("o", "dq") else c.b * c.hq * c.sq)
        return c.hw.lean(c.hw.partial) * (parts + (name in ("dk", "dv") and "gqa16" in c.hw.habits))

    def subnormals(self, name):
        """An output's t and flush. It may be stored before it is scaled, or before dropout."""
        c, hw = self.c, self.c.hw
        later = (max(1, c.scale**2) if name in ("dq", "dk") else 1) / (1 - c.dropout) ** 2
        parts = self.partials * (hw.t(FP16) + hw.flush(FP16) / 3) * (hw.partial == FP16)
        t = c.term("underflow", later * (hw.t(c.stored[name]) + parts)) + hw.t32
        return t, later * hw.flush(c.stored[name])

    def storing(self, name, x):
        """The variance of storing x, and of what all of its terms lose."""
        c, (t, flush) = self.c, self.subnormals(name)
        relative = (
            c.term("store", c.hw.r(c.stored[name])) + (self.lean + self.parts_lean(name)) ** 2
        )
        return relative * x**2 + t + flushing(x**2, flush)
