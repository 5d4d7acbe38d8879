"""FlashAttention's dense, varlen and kvcache functions, in versions 2 to 4 and their forks."""

from typing import Any

from .._batch import Batch
from .._kernel import Decline
from .._problem import Array, Problem
from .base import Arguments, Signature

SINKS = ("learnable_sink", "s_aux", "sinks")
TABLES = ("block_table", "page_table")
LSE_FLAGS = ("return_softmax_lse", "return_lse", "return_attn_probs")
DESCALES = ("q_descale", "k_descale", "v_descale")
# Other libraries also begin with q, k, v and have `causal`, but with the heads before the tokens.
OWN_NAMES = {"softmax_scale", "window_size", "alibi_slopes", "return_attn_probs"}
FEATURES = {
    "causal": ("causal",),
    "window": ("window_size",),
    "chunk": ("attention_chunk",),
    "softcap": ("softcap",),
    "alibi": ("alibi_slopes",),
    "sinks": SINKS,
    "descale": ("k_descale",),
    "dv": ("qv",),
}


class Dense(Signature):
    title = "FlashAttention's flash_attn_func"
    neutral = {
        **dict.fromkeys(("softmax_scale", "alibi_slopes", *SINKS, *DESCALES)),
        **dict.fromkeys(("causal", *LSE_FLAGS), False),
        **{"dropout_p": 0.0, "softcap": 0.0, "attention_chunk": 0, "window_size": (-1, -1)},
    }

    @classmethod
    def matches(cls, names: list[str]) -> bool:
        return names[:3] == ["q", "k", "v"] and bool(OWN_NAMES & set(names))

    def name_for(self, *names: str) -> str | None:
        name = super().name_for(*names)
        # One number is some other convention.
        is_single = name == "window_size" and isinstance(self.parameters[name].default, int)
        return None if is_single else name

    def others(self) -> list[str]:
        unread = [name for name in self.parameters if not self.name_for(name)]
        return super().others() + unread

    def features(self) -> set[str]:
        found = {feature for feature, names in FEATURES.items() if self.name_for(*names)}
        placed = {"diagonal"} if found & {"causal", "window", "chunk", "alibi"} else set()
        return found | placed | {"gqa", "strides", "inner-stride"}

    def pads_heads(self) -> bool:
        """Version 2 does, and the later ones are known by this parameter."""
        return "pack_gqa" not in self.parameters

    def limits(self) -> list[str]:
        heads = "up to 256" if self.pads_heads() else "in multiples of 8 up to 256"
        return [] if self.any_head else [f"head sizes {heads}"]

    def check(self, p: Problem) -> None:
        super().check(p)
        self.check_alignment(p)
        is_fp8 = "fp8" in p.features
        if p.odtype != ("bf16" if is_fp8 else p.dtype):
            raise Decline("O has the dtype of Q, or is bf16 if that is fp8")
        if p.chunk and p.grad:
            raise Decline("attention_chunk has no backward pass")
        if self.any_head:
            return
        if p.d > 256:
            raise Decline("a head has at most 256 channels")
        if not self.pads_heads() and p.d % (16 if is_fp8 else 8):
            raise Decline("a head is a multiple of 8, or of 16 in fp8")
        if p.dv != p.d and (p.d, p.dv) != (192, 128):
            raise Decline("V's head size differs from K's only as 128 from 192")

    def keywords(self, p: Problem) -> dict[str, Any]:
        given: dict[str, Any] = {"softmax_scale": p.scale, "causal": p.causal}
        if "window" in p.features:
            # Version 4 has None for an open side.
            is_none = self.parameters["window_size"].default == (None, None)
            given["window_size"] = tuple(None if is_none and n < 0 else n for n in p.window)
        given |= {"softcap": p.softcap} if p.softcap else {}
        given |= {"attention_chunk": p.chunk} if p.chunk else {}
        for name in DESCALES:
            if (x := getattr(p, name)) is not None:
                given[name] = x.expand(p.b, p.hkv).contiguous()
        flag = True if self.returns_lse else None
        for names, value in ((("alibi_slopes",), p.slopes), (SINKS, p.sink), (LSE_FLAGS, flag)):
            if value is not None and (found := self.name_for(*names)):
                given[found] = value
        return given

    def arguments(self, q: Array, k: Array, v: Array, p: Problem) -> Arguments:
        return [q, k, v], self.keywords(p)

    def __call__(self, q: Array, k: Array, v: Array, p: Problem) -> Any:
        result = super().__call__(q, k, v, p)
        causal = p.causal or p.window == (-1, 0)
        if not (self.shifted_lse and self.returns_lse and causal and p.slopes is not None):
            return result
        # Version 2 then adds slope * j to a score, where ALiBi is slope * (j - position).
        batch, (o, lse) = Batch(p), result
        positions = [s.diagonal + i for s in batch.sequences for i in range(s.queries)]
        return o, lse - batch.q.unpack_lse(lse.new_tensor(positions)[:, None] * p.slopes)


class Ragged(Dense):
    """A function that takes a length for each sequence, and perhaps a page table."""

    def features(self) -> set[str]:
        paged = {"paged", "prefix"} if self.name_for(*TABLES) else set()
        return super().features() | {"lengths", "packed"} | paged

    def page_multiple(self) -> int:
        """Version 2 has this limit, and is the only one that uses this name with no `seqused_k`."""
        is_version_2 = "block_table" in self.parameters and "seqused_k" not in self.parameters
        return 256 if is_version_2 and not self.any_page else 1

    def limits(self) -> list[str]:
        return super().limits() + ["pages in multiples of 256"] * (self.page_multiple() > 1)

    def check(self, p: Problem) -> None:
        super().check(p)
        if "paged" not in p.features:
            return
        if p.grad:
            raise Decline("a paged cache has no backward pass")
        if p.layouts["k"].shape[p.axes.index("s")] % self.page_multiple():
            raise Decline("a page is a multiple of 256 keys")

    def keywords(self, p: Problem) -> dict[str, Any]:
        table = self.name_for(*TABLES)
        pages = {table: p.page_table} if table and p.page_table is not None else {}
        return super().keywords(p) | pages


class Varlen(Ragged):
    title = "FlashAttention's flash_attn_varlen_func"
    neutral = Dense.neutral | dict.fromkeys(
        [f"{name}_{side}" for name in ("cu_seqlens", "max_seqlen", "seqused") for side in "qk"]
        + list(TABLES)
    )

    @classmethod
    def matches(cls, names: list[str]) -> bool:
        return names[:3] == ["q", "k", "v"] and {"cu_seqlens_q", "cu_seqlens_k"} <= set(names)

    def keeps_gaps(self, p: Problem) -> bool:
        return p.gaps and {"seqused_q", "seqused_k"} <= self.parameters.keys()

    def arguments(self, q: Array, k: Array, v: Array, p: Problem) -> Arguments:
        batch, given = Batch(p), self.keywords(p)
        given |= {"max_seqlen_q": batch.q.max_seqlen, "max_seqlen_k": batch.kv.max_seqlen}

        def stored(x: Array) -> Array:
            return x[0] if p.axes == "bshd" else x[0].swapaxes(0, 1)

        if self.keeps_gaps(p):
            q = stored(q)
            given |= {"cu_seqlens_q": p.q_starts, "seqused_q": p.q_lengths}
        else:
            q, given["cu_seqlens_q"] = batch.q.pack(q), batch.q.cu_seqlens
        if "paged" in p.features:
            used = "seqused_k" in self.parameters
            given |= {"seqused_k": p.kv_lengths} if used else {"cu_seqlens_k": batch.kv.cu_seqlens}
        elif self.keeps_gaps(p):
            k, v = stored(k), stored(v)
            given |= {"cu_seqlens_k": p.kv_starts, "seqused_k": p.kv_lengths}
        else:
            k, v, given["cu_seqlens_k"] = batch.kv.pack(k), batch.kv.pack(v), batch.kv.cu_seqlens
        return [q, k, v], given

    def lse_shape(self, p: Problem) -> tuple[int, ...]:
        return p.hq, p.b * p.sq

    def results(self, o: Array, lse: Array, p: Problem) -> tuple[Array, Array]:
        if not self.keeps_gaps(p):
            return unpacked(o, lse, p)
        return (o if p.axes == "bshd" else o.swapaxes(0, 1))[None], lse if lse is None else lse[
            None
        ]


def unpacked(o: Array, lse: Array, p: Problem) -> tuple[Array, Array]:
    """From [tokens, heads, dim] and [heads, tokens]."""
    queries = Batch(p).q
    return queries.unpack(o), None if lse is None else queries.unpack_lse(lse.T)


class KvCache(Ragged):
    title = "FlashAttention's flash_attn_with_kvcache"
    differentiable = False
    neutral = Dense.neutral | dict.fromkeys(
        ("k", "v", "cache_seqlens", "cu_seqlens_q", "cu_seqlens_k_new", "max_seqlen_q", *TABLES)
    )

    @classmethod
    def matches(cls, names: list[str]) -> bool:
        return names[:3] == ["q", "k_cache", "v_cache"] and "cache_seqlens" in names

    def features(self) -> set[str]:
        appends = {"append"} if {"k", "v"} <= self.parameters.keys() else set()
        return super().features() - {"inner-stride"} | appends

    def is_uneven(self, p: Problem) -> bool:
        return len(set(Batch(p).q.lengths)) > 1

    def check(self, p: Problem) -> None:
        super().check(p)
        if "packed" in p.features and "paged" not in p.features:
            raise Decline("its cache is padded or paged, and never packed")
        needed = ["cu_seqlens_q", *["cu_seqlens_k_new"] * ("append" in p.features)]
        if self.is_uneven(p) and not all(map(self.name_for, needed)):
            raise Decline("each sequence has the same number of queries")
        if not Batch(p).q.max_seqlen:
            raise Decline("each call has a query")

    def arguments(self, q: Array, k: Array, v: Array, p: Problem) -> Arguments:
        queries, given, uneven = Batch(p).q, self.keywords(p), self.is_uneven(p)

        def arranged(x: Array) -> Array:
            if uneven:
                return queries.pack(x)
            if (x.shape[0], x.shape[p.axes.index("s")]) == (p.b, queries.max_seqlen):
                return x
            x = queries.pack(x).unflatten(0, (p.b, -1))
            return x if p.axes == "bshd" else x.swapaxes(1, 2)

        given["cache_seqlens"] = Batch(p).kv.cu_seqlens.diff()
        if uneven:
            given |= {"cu_seqlens_q": queries.cu_seqlens, "max_seqlen_q": queries.max_seqlen}
        if p.k_new is not None:
            given |= {"k": arranged(p.k_new), "v": arranged(p.v_new)}
            given |= {"cu_seqlens_k_new": queries.cu_seqlens} if uneven else {}
            given["cache_seqlens"] -= queries.cu_seqlens.diff()
        return [arranged(q), k, v], given

    def results(self, o: Array, lse: Array, p: Problem) -> tuple[Array, Array]:
        if not self.is_uneven(p):
            o = (o if p.axes == "bshd" else o.swapaxes(1, 2)).flatten(0, 1)
            lse = None if lse is None else lse.swapaxes(0, 1).flatten(1)
        return unpacked(o, lse, p)
