"""vLLM's paged attention for x86 CPUs, through its compiled operators.

vLLM packs its pages in its own way, so its cache writer copies the case's keys into them. With
`--opt cache=fp8_e4m3` or `fp8_e5m2` that writer quantizes them, which needs AVX-512.
"""

from importlib import metadata, util
from pathlib import Path

import torch
from torch import Tensor

import attncheck
from attncheck import Batch, Decline, Kernel, Plan, Problem
from attncheck.adapters.engine_batch import requests_of, require_requests

OPERATORS = torch.ops._C
# The size of a page, for a case that has none.
BLOCK = 32


def block_of(p: Problem) -> int:
    return p.layouts["k"].shape[1] if "paged" in p.features else BLOCK


def isa_of(p: Problem) -> str:
    """The kernel that the engine would choose."""
    if p.d % 32 or block_of(p) % 32:
        return "vec16"
    return "amx" if p.dtype == "bf16" and torch.cpu._init_amx() else "vec"


def cache_of(p: Problem) -> str:
    return f"fp8_{p.kvdtype}" if "kv-dtype" in p.features else str(p.options["cache"])


@attncheck.kernel(
    "torch",
    features="causal window diagonal gqa lengths packed paged prefix alibi softcap sinks descale",
    kv_dtypes="e4m3 e5m2",
    axes="bshd",
    grad=False,
    head_sizes=[32, 64, 80, 96, 112, 128, 160, 192, 224, 256, 512],
    options={"cache": "auto"},
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Tensor:
    requests, block, isa, kind = requests_of(p), block_of(p), isa_of(p), cache_of(p)
    batch = Batch(p)
    _, *tokens = zip(*batch.split(q, k.to(q.dtype), v.to(q.dtype)), strict=True)
    queries, keys, values = map(torch.cat, tokens)
    each = -(-p.skv // block)
    table = (
        torch.arange(p.b * each).flip(0).view(p.b, each) if p.page_table is None else p.page_table
    )
    table = table[[r.index for r in requests]].long()
    slots = (table[:, :, None] * block + torch.arange(block)).flatten(1)
    dtype = q.dtype if kind == "auto" else torch.uint8
    pages = torch.zeros(int(table.max()) + 1, p.hkv, 2 * block, p.d, dtype=dtype).chunk(2, dim=2)
    OPERATORS.cpu_attn_reshape_and_cache(
        *(keys, values, *pages),
        torch.cat([own[: r.keys] for own, r in zip(slots, requests, strict=True)]),
        *(isa, 1.0, 1.0, kind),
    )

    starts = torch.tensor([0, *(r.queries for r in requests)]).cumsum(0).int()
    lengths = torch.tensor([r.keys for r in requests]).int()
    window, out = -1 if p.window[0] < 0 else p.window[0] + 1, torch.empty_like(queries)
    schedule = OPERATORS.get_scheduler_metadata(
        *(len(requests), p.hq, p.hkv, p.d, lengths, q.dtype, starts, p.causal, window, isa),
        *(True, None, kind),
    )
    OPERATORS.cpu_attention_with_kv_cache(
        *(queries, *pages, out, starts, lengths, p.scale, p.causal, p.slopes, window, table.int()),
        *(p.softcap, schedule, p.sink, None),
        *(1.0 if x is None else float(x) for x in (p.k_descale, p.v_descale)),
        kind,
    )
    return batch.q.unpack(out)


@attention.open
def load_operators(kernel: Kernel) -> None:
    """Importing vllm itself would need all of the engine's dependencies."""
    if kernel.options["cache"] not in ("auto", "fp8_e4m3", "fp8_e5m2"):
        raise Decline("cache must be auto, fp8_e4m3 or fp8_e5m2")
    package = util.find_spec("vllm")
    if not package or not package.origin:
        raise Decline("this interpreter has no vllm; give another with --python")
    wide = torch.cpu._is_avx512_supported()
    name = "_C" if torch.cpu._is_avx512_bf16_supported() else "_C_AVX512" if wide else "_C_AVX2"
    torch.ops.load_library(Path(package.origin).with_name(f"{name}.abi3.so"))
    kernel.version = f"vLLM {metadata.version(metadata.packages_distributions()['vllm'][0])} {name}"
    if not wide:
        if kernel.options["cache"] != "auto":
            raise Decline("an fp8 cache needs AVX-512")
        kernel.kv_dtypes, kernel.features = (), set(kernel.features) - {"kv-dtype", "descale"}


@attention.query
def query(p: Problem) -> Plan:
    require_requests(p)
    if block_of(p) % 16:
        raise Decline("a page must be a multiple of 16")
    if cache_of(p) != "auto" and (isa_of(p) == "vec16" or p.kvdtype != p.vdtype):
        raise Decline("an fp8 cache has one format, and heads and pages that are multiples of 32")
    if "k_descale" in p.layouts and max(p.layouts["k_descale"].shape) > 1:
        raise Decline("it has one scale for each tensor")
    if "window" in p.features and (p.window[0] < 0 or not (p.causal or len(set(p.window)) == 1)):
        raise Decline("a window is causal, or reaches as far to each side")
    if "alibi" in p.features and not p.causal:
        raise Decline("its ALiBi takes signed distances, so it needs a causal mask")
    writes = cache_of(p) != "auto" and "kv-dtype" not in p.features
    return Plan(path=isa_of(p), quantized=f"kv:{cache_of(p)[4:]}" if writes else None)


attention.name = "vllm"
