"""The part of FlashInfer that its adapter calls, by our reading of its source."""

import math

import torch
from plain import attend, from_pages

__version__ = "stand-in"


def single_prefill_with_kv_cache(
    q, k, v, *, custom_mask=None, causal=False, sm_scale=None, window_left=-1, logits_soft_cap=None,
    backend="auto", return_lse=False, k_scale=1.0, v_scale=1.0,
):  # fmt: skip
    assert return_lse and not (causal and len(q) > len(k))
    window = None if window_left < 0 else window_left, 0 if causal and custom_mask is None else None
    o, lse = attend(q, k, v, sm_scale * k_scale, *window, cap=logits_soft_cap, mask=custom_mask)
    return (o.to(q.dtype).float() * v_scale).to(q.dtype), lse.T / math.log(2)


class BatchPrefillWithRaggedKVCacheWrapper:
    def __init__(self, float_workspace_buffer, kv_layout, backend="auto", use_tensor_cores=False):
        assert kv_layout == "NHD" and float_workspace_buffer.dtype == torch.uint8

    def plan(
        self, qo_indptr, kv_indptr, num_qo_heads, num_kv_heads, head_dim_qk, *, q_data_type,
        kv_data_type, head_dim_vo=None, custom_mask=None, **settings,
    ):  # fmt: skip
        assert qo_indptr.dtype == kv_indptr.dtype == torch.int32
        self.queries, self.keys = qo_indptr.diff().tolist(), kv_indptr.diff().tolist()
        self.planned = [
            (q_data_type, num_qo_heads, head_dim_qk),
            (kv_data_type, num_kv_heads, head_dim_qk),
            (kv_data_type, num_kv_heads, head_dim_vo or head_dim_qk),
        ]
        self.mask, self.settings = custom_mask, settings

    def run(self, q, k, v, **scales):
        assert [(x.dtype, *x.shape[1:]) for x in (q, k, v)] == self.planned
        sizes = list(zip(self.queries, self.keys, strict=True))
        masks = [None] * len(sizes)
        if self.mask is not None:
            parts = self.mask.split([n * m for n, m in sizes])
            masks = [x.view(size) for x, size in zip(parts, sizes, strict=True)]
        sequences = zip(
            q.split(self.queries), k.split(self.keys), v.split(self.keys), masks, strict=True
        )
        rows = [
            single_prefill_with_kv_cache(*x, custom_mask=mask, **self.settings, **scales)
            for *x, mask in sequences
        ]
        return tuple(map(torch.cat, zip(*rows, strict=True)))


class BatchPrefillWithPagedKVCacheWrapper(BatchPrefillWithRaggedKVCacheWrapper):
    def plan(self, qo_indptr, indptr, indices, last_page_len, hq, hkv, d, page_size, **settings):
        assert ((last_page_len >= 1) & (last_page_len <= page_size)).all()
        self.pages = indices.split(indptr.diff().tolist())
        lengths = (indptr.diff() - 1) * page_size + last_page_len
        starts = torch.cat([indptr[:1], lengths.cumsum(0, dtype=torch.int32)])
        super().plan(qo_indptr, starts, hq, hkv, d, **settings)

    def run(self, q, paged_kv_cache, **scales):
        k, v = (
            torch.cat([from_pages(x, *row) for row in zip(self.pages, self.keys, strict=True)])
            for x in paged_kv_cache
        )
        return super().run(q, k, v, **scales)


class BatchDecodeWithPagedKVCacheWrapper(BatchPrefillWithPagedKVCacheWrapper):
    def plan(self, indptr, *rest, **settings):
        assert not settings.keys() & {"causal", "custom_mask", "head_dim_vo"}
        super().plan(torch.arange(len(indptr), dtype=torch.int32), indptr, *rest, **settings)
