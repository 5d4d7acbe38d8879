"""FlashInfer's single prefill, and its wrappers for ragged batches, paged prefill and decode."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

import attncheck
from attncheck import Batch, Decline, Kernel, Plan, Problem
from attncheck.adapters.libraries import import_first

FEATURES = (
    "causal window diagonal gqa dv strides lengths packed paged prefix softcap mask tree descale"
)
FA3_HEADS = {(64, 64), (128, 128), (192, 128), (256, 256)}
# The groups that the decode kernel without tensor cores is compiled for, in every release.
DECODE_GROUPS = (1, 2, 3, 4, 6, 8)
WORKSPACE_BYTES = 256 << 20


@cache
def library() -> Any:
    return import_first("flashinfer-python", "flashinfer")


@cache
def workspace(device: torch.device) -> Tensor:
    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=device)


def is_explicit(p: Problem) -> bool:
    return bool(p.features & {"mask", "tree"})


def path_of(p: Problem) -> str:
    if "paged" not in p.features:
        return "ragged" if p.b > 1 or "lengths" in p.features else "single"
    is_decode = set(Batch(p).q.lengths) == {1} and not is_explicit(p) and p.d == p.dv != 192
    return "decode" if is_decode and p.options["backend"] == "fa2" else "paged"


def custom_mask(p: Problem) -> Tensor | None:
    """Each sequence's mask, end to end. It replaces the causal mask, but not the window."""
    if not is_explicit(p):
        return None
    visible = p.without("window").visible().expand(p.b, 1, p.sq, p.skv)
    return torch.cat(
        [visible[s.index, 0, : s.queries, : s.keys].flatten() for s in Batch(p).sequences]
    )


def is_causal(p: Problem) -> bool:
    return p.causal or p.window[1] == 0


def planned(q: Tensor, k: Tensor, p: Problem, scores: dict[str, Any]) -> Any:
    batch, path = Batch(p), path_of(p)
    common = scores | {"q_data_type": q.dtype, "kv_data_type": k.dtype}
    space, backend = workspace(q.device), p.options["backend"]
    if path == "decode":
        cores = p.options["tensor_cores"] or p.hq // p.hkv not in DECODE_GROUPS
        wrapper = library().BatchDecodeWithPagedKVCacheWrapper(space, "NHD", use_tensor_cores=cores)
        wrapper.plan(*batch.page_lists(), p.hq, p.hkv, p.d, k.shape[1], **common)
        return wrapper
    common |= {"head_dim_vo": p.dv, "causal": is_causal(p), "custom_mask": custom_mask(p)}
    if path == "paged":
        wrapper = library().BatchPrefillWithPagedKVCacheWrapper(space, "NHD", backend=backend)
        wrapper.plan(
            batch.q.cu_seqlens, *batch.page_lists(), p.hq, p.hkv, p.d, k.shape[1], **common
        )
    else:
        wrapper = library().BatchPrefillWithRaggedKVCacheWrapper(space, "NHD", backend=backend)
        wrapper.plan(batch.q.cu_seqlens, batch.kv.cu_seqlens, p.hq, p.hkv, p.d, **common)
    return wrapper


@attncheck.kernel(
    "torch",
    features=FEATURES,
    axes="bshd",
    device="cuda",
    dtypes="fp16 bf16",
    kv_dtypes="e4m3 e5m2",
    grad=False,
    lse="2",
    options={"backend": "fa2", "tensor_cores": False},
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> tuple[Tensor, Tensor]:
    batch = Batch(p)
    scores = {"sm_scale": p.scale, "window_left": p.window[0], "logits_soft_cap": p.softcap}
    given = {"k_scale": p.k_descale, "v_scale": p.v_descale}
    scales = {name: float(x) for name, x in given.items() if x is not None}
    if path_of(p) == "single":
        mask = custom_mask(p)
        o, lse = library().single_prefill_with_kv_cache(
            *(x[0] for x in (q, k, v)),
            custom_mask=None if mask is None else mask.view(p.sq, p.skv),
            causal=is_causal(p),
            backend=p.options["backend"],
            return_lse=True,
            **scores,
            **scales,
        )
    else:
        cached = [(k, v)] if "paged" in p.features else [batch.kv.pack(k), batch.kv.pack(v)]
        o, lse = planned(q, k, p, scores).run(batch.q.pack(q), *cached, return_lse=True, **scales)
    return batch.q.unpack(o), batch.q.unpack_lse(lse)


@attention.query
def query(p: Problem) -> Plan:
    batch = Batch(p)
    if p.options["backend"] == "fa3" and (p.d, p.dv) not in FA3_HEADS:
        raise Decline("its fa3 backend has heads of 64, 128 or 256, or 192 with a V of 128")
    if p.d % 64 or p.dv % (256 if p.dv > 256 else 64) or max(p.d, p.dv) > 512:
        raise Decline("a head is a multiple of 64 up to 512, and V's is at most 256, or 512")
    if not batch.bottom_right:
        raise Decline("its diagonal is always at the bottom right")
    if p.window[1] > 0 and not p.causal:
        raise Decline("its window has only a left side")
    if is_causal(p) and any(s.queries > s.keys for s in batch.sequences):
        raise Decline("under a causal mask, a sequence's queries are the last of its keys")
    if not batch.q.max_seqlen or ("paged" in p.features and not all(batch.kv.lengths)):
        raise Decline("each call has a query, and each paged sequence has a key")
    if "mask" in p.features and p.layouts["mask"].shape[1] > 1:
        raise Decline("its mask is the same for every head")
    if p.kvdtype != p.vdtype or p.kvdtype not in (p.dtype, "e4m3", "e5m2"):
        raise Decline("K and V are both in Q's dtype, or both in one fp8 format")
    if any(p.layouts[n].shape != (1, 1) for n in ("k_descale", "v_descale") if n in p.layouts):
        raise Decline("K and V each have one scale")
    if p.options["backend"] == "fa3" and (is_explicit(p) or p.kvdtype != p.dtype):
        raise Decline("its fa3 backend has no custom mask, and no cache in another dtype than Q")
    # The splits of a row are rounded to O's dtype and summed in fp32, which is one more rounding.
    # V's scale multiplies an O that is already rounded, which is another.
    return Plan(partials=(2 + 2 * ("v_descale" in p.layouts), 0), path=path_of(p))


@attention.open
def load(kernel: Kernel) -> None:
    if kernel.options["backend"] not in ("fa2", "fa3"):
        raise attncheck.Misuse("--opt backend must be fa2 or fa3")
    kernel.version = f"flashinfer {library().__version__}"


attention.name = "flashinfer"
