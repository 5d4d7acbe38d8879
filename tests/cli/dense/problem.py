"""A golden's case, declaration and inputs, cut into KV heads."""

from types import SimpleNamespace

import numpy as np

from . import operands
from .rounding import CLASSES, FORMATS, FP32, Hardware, Pass


def both_passes(text):
    return (text.split(":") * 2)[:2]


class Problem:
    def __init__(self, golden, without):
        self.without = without
        self.inputs = {name: x[()].astype(float) for name, x in golden["inputs"].items()}
        self.golden_o = golden["expected/o"][()]
        self.read_case(dict(pair.split("=") for pair in golden.attrs["case"].split(",")))
        declared = golden["budget"].attrs
        levels = [CLASSES.index(name) for name in both_passes(declared["accuracy"])]
        partials = [int(n) for n in both_passes(declared["partials"])]
        self.quantized = operands.parse(declared.get("quantized", ""))
        self.weights = self.dtype
        if "p" in self.quantized and not self.quantized["p"].format.holds(self.dtype):
            self.weights = self.term("quantize-p", self.quantized["p"].format, self.dtype)
        self.hw = Hardware(self, set(declared["habits"].split(",")))
        if "sinks16" in self.hw.habits:
            self.stored["dsink"] = self.hw.partial
        self.forward = Pass(self, levels[0], levels[0], partials[0])
        self.backward = Pass(self, levels[1], max(levels), partials[1])
        decoded = {name: how for name in "kv" if (how := operands.decoding(self, name))}
        self.operands = decoded | {name: x for name, x in self.quantized.items() if name != "p"}
        self.heads = [self.head(b, h) for b in range(self.b) for h in range(self.hkv)]

    def term(self, name, value, otherwise=0):
        """The value of a named term of the budget, or `otherwise` if it is being left out."""
        return otherwise if name == self.without else value

    def read_case(self, keys):
        def integers(key, default):
            return [int(n) for n in keys[key].split(":")] if key in keys else default

        assert not keys.keys() & {"rows", "nan"}
        self.b, self.hq, self.sq, self.d = self.inputs["q"].shape
        _, self.hkv, self.skv, self.dv = self.inputs["v"].shape
        self.group, self.grad = self.hq // self.hkv, "do" in self.inputs
        self.scale = float(keys.get("scale", np.float32(1 / np.sqrt(self.d))))
        self.softcap, self.dropout = float(keys.get("softcap", 0)), float(keys.get("dropout", 0))
        self.qlens = integers("qlens", [self.sq] * self.b)
        self.kvlens = integers("kvlens", [self.skv] * self.b)
        self.bottom_right, self.chunk = keys.get("align") == "br", int(keys.get("chunk", 0))
        self.left, right = (2**40 if n == -1 else n for n in integers("window", [-1, -1]))
        self.right = min(right, 0) if "causal" in keys else right
        self.prebias, self.bias, self.alibi, self.sinks = (
            name in self.inputs for name in ("prebias", "bias", "slopes", "sink")
        )
        self.modified = self.prebias or self.bias or self.alibi or self.softcap
        self.dtype = FORMATS[keys["dtype"]]
        k = keys.get("kvdtype", keys["dtype"])
        self.cache = {"k": FORMATS[k], "v": FORMATS[keys.get("vdtype", k)]}
        self.descaled, self.block_scaled, self.zeros = (
            any(name.endswith(kind) for name in self.inputs.keys() - {"o_descale"})
            for kind in ("_descale", "_scale", "_zero")
        )
        self.coded = bool(keys.keys() & {"kvdtype", "vdtype", "kvscale"})
        self.o_descale = self.inputs.get("o_descale", [1])[0]
        wide = keys["dtype"] if self.dtype.fraction_bits >= 7 else "bf16"
        self.stored = {
            "o": FORMATS[keys.get("odtype", wide)],
            **dict.fromkeys(["lse", "dsink"], FP32),
            **dict.fromkeys(["dq", "dk", "dv"], self.dtype),
            **dict.fromkeys(["dbias", "dprebias"], FORMATS[keys.get("biasdtype", wide)]),
        }

    def head(self, b, h, shorten=lambda scale: scale):
        """One KV head. The rows of its matrices are the queries of all its query heads, in turn.
        `shorten` is applied to the scales of K and V."""
        inputs, rows = self.inputs, self.group * self.sq

        def by_query(x, width=self.skv):
            whole = np.broadcast_to(x, (self.b, self.hq, self.sq, width))
            return whole[b, h * self.group : (h + 1) * self.group].reshape(rows, width)

        def of_head(name, otherwise):
            return np.broadcast_to(inputs.get(name, otherwise), (self.b, self.hkv))[b, h]

        def decoded(name):
            y = inputs[name][b, h] - of_head(f"{name}_head_zero", 0)
            if (scale := inputs.get(f"{name}_scale")) is not None:
                zero = inputs.get(f"{name}_zero", 0 * scale)[b, h, ..., None]
                blocks = y.reshape(self.skv, scale.shape[3], -1)
                y = ((blocks - zero) * shorten(scale[b, h, ..., None])).reshape(y.shape)
            return y * shorten(x.descales[name])

        x = SimpleNamespace(queries=self.qlens[b], keys=self.kvlens[b], place=(b, h))
        x.descales = {name: of_head(f"{name}_descale", 1.0) for name in "qkv"}
        x.q = by_query(inputs["q"], self.d) * x.descales["q"]
        x.k, x.v = decoded("k"), decoded("v") / self.o_descale
        x.do = by_query(inputs.get("do", 0.0), self.dv)
        x.dlse = by_query(np.expand_dims(inputs.get("dlse", 0.0), -1), 1)
        x.golden_o = by_query(self.golden_o, self.dv)
        x.prebias, x.bias = (by_query(inputs.get(name, 0.0)) for name in ("prebias", "bias"))
        x.drop = by_query(inputs.get("keep", 1)) / (1 - self.dropout)
        x.alibi = by_query(np.reshape(inputs.get("slopes", 0), (-1, 1, 1)), 1)
        i, j = np.arange(rows)[:, None] % self.sq, np.arange(self.skv)
        sink = by_query(np.reshape(inputs.get("sink", -np.inf), (-1, 1, 1)), 1)
        x.sink = np.where(i < x.queries, sink, -np.inf)
        x.offset = x.keys - x.queries if self.bottom_right else 0
        p = i + x.offset
        x.distance = abs(p - j)
        # The band is what is kept by position alone; `live` is what every mask keeps.
        x.band = (i < x.queries) & (j < x.keys) & (p - self.left <= j) & (j <= p + self.right)
        if self.chunk:
            x.band &= j // self.chunk == p // self.chunk
        x.live = x.band & (by_query(inputs.get("mask", 1)) != 0) & (x.bias > -np.inf)
        if "q_segments" in inputs:
            x.live &= inputs["q_segments"][b][i] == inputs["kv_segments"][b]
        return x

    def join(self, heads):
        """Whole tensors, from a dict of matrices for each head."""
        return {name: self.whole(name, [head[name] for head in heads]) for name in heads[0]}

    def whole(self, name, matrices):
        """One tensor. The gradient of a bias or sink is summed over the axes that it lacks."""
        heads = self.hkv if name in ("dk", "dv") else self.hq
        x = np.reshape(matrices, (self.b, heads, -1, matrices[0].shape[1]))
        if name == "dsink":
            return x.sum((0, 2, 3))
        if name in ("dbias", "dprebias"):
            shape = self.inputs[name[1:]].shape
            return x.sum(tuple(axis for axis in range(4) if shape[axis] == 1), keepdims=True)
        return x[..., 0] if name == "lse" else x
