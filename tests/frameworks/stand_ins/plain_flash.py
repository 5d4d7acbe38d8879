"""Functions with the conventions of FlashAttention 4, and of version 3's KV cache.

They cover what AMD's port does not. They follow our reading of FlashAttention's source.
"""

import sys

import torch
from attncheck.adapters.flash_attention import four  # noqa: F401
from plain import attend, from_pages

sys.modules["flash_attn.cute.interface"] = type(sys)("interface")


def in_version_4(function):
    setattr(sys.modules["flash_attn.cute.interface"], function.__name__, function)
    return function


def bounds(window, causal):
    return window[0], 0 if causal else window[1]


@in_version_4
def flash_attn_func(
    q, k, v, qv=None, softmax_scale=None, causal=False, window_size=(None, None),
    learnable_sink=None, softcap=0.0, pack_gqa=None, deterministic=False, return_lse=False,
):  # fmt: skip
    window = bounds(window_size, causal)
    rows = [
        attend(*x, softmax_scale, *window, cap=softcap, sink=learnable_sink)
        for x in zip(q, k, v, strict=True)
    ]
    o, lse = map(torch.stack, zip(*rows, strict=True))
    return o.to(q.dtype), lse if return_lse else None


@in_version_4
def flash_attn_varlen_func(
    q, k, v, qv=None, cu_seqlens_q=None, cu_seqlens_k=None, max_seqlen_q=None, max_seqlen_k=None,
    seqused_q=None, seqused_k=None, page_table=None, softmax_scale=None, causal=False,
    window_size=(None, None), learnable_sink=None, softcap=0.0, pack_gqa=None, return_lse=False,
):  # fmt: skip
    def span(starts, used, b):
        return slice(starts[b], starts[b + 1] if used is None else starts[b] + used[b])

    o, lse = q.new_zeros(*q.shape[:2], v.shape[-1]), torch.zeros(q.shape[1], len(q))
    for b in range(len(cu_seqlens_q) - 1):
        rows = span(cu_seqlens_q, seqused_q, b)
        if page_table is None:
            cached = [x[span(cu_seqlens_k, seqused_k, b)] for x in (k, v)]
        else:
            assert cu_seqlens_k is None
            cached = [from_pages(x, page_table[b], seqused_k[b]) for x in (k, v)]
        assert len(q[rows]) <= max_seqlen_q and len(cached[0]) <= max_seqlen_k
        window = bounds(window_size, causal)
        o[rows], lse[:, rows] = attend(
            q[rows], *cached, softmax_scale, *window, cap=softcap, sink=learnable_sink
        )
    return o, lse if return_lse else None


def flash_attn_with_kvcache(
    q, k_cache, v_cache, k=None, v=None, qv=None, cache_seqlens=None, page_table=None,
    cu_seqlens_q=None, cu_seqlens_k_new=None, max_seqlen_q=None, q_descale=None, k_descale=None,
    v_descale=None, softmax_scale=None, causal=False, window_size=(-1, -1), attention_chunk=0,
    softcap=0.0, pack_gqa=None, return_softmax_lse=False,
):  # fmt: skip
    def split(x, starts):
        return x if starts is None else x.split(starts.diff().tolist())

    table = torch.arange(len(k_cache))[:, None] if page_table is None else page_table
    window, size, rows = (
        bounds([None if n < 0 else n for n in window_size], causal),
        k_cache.shape[1],
        [],
    )
    for b, queries in enumerate(split(q, cu_seqlens_q)):
        length = int(cache_seqlens[b])
        if k is not None:
            new = [split(x, cu_seqlens_k_new)[b] for x in (k, v)]
            at = length + torch.arange(len(new[0]))
            places, length = (table[b, at // size].long(), at % size), length + len(at)
            k_cache[places], v_cache[places] = new
        operands = [queries, *(from_pages(x, table[b], length) for x in (k_cache, v_cache))]
        for n, scale in enumerate((q_descale, k_descale, v_descale)):
            if scale is not None:
                assert scale.shape == (len(cache_seqlens), k_cache.shape[2])
                heads = scale[b].repeat_interleave(operands[n].shape[1] // scale.shape[1])
                operands[n] = operands[n].double() * heads[:, None]
        rows.append(attend(*operands, softmax_scale, *window, cap=softcap, chunk=attention_chunk))
    o, lse = zip(*rows, strict=True)
    o, lse = (
        map(torch.stack, (o, lse)) if cu_seqlens_q is None else (torch.cat(o), torch.cat(lse, 1))
    )
    o = o.to(torch.bfloat16 if q.element_size() == 1 else q.dtype)
    return (o, lse) if return_softmax_lse else o
