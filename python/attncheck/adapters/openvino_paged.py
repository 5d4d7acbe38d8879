"""OpenVINO's PagedAttention on a CPU, as OpenVINO GenAI calls it.

The operator writes its own cache, so the earlier keys are appended first, in calls whose outputs
are dropped. `--opt cache=` gives that cache's precision.
"""

import sys
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

import attncheck
from attncheck import Batch, Decline, Kernel, Plan, Problem, Sequence
from attncheck.adapters.engine_batch import requests_of, require_requests

# The package would import its model converter, which starts its telemetry.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13  # noqa: E402
from openvino.op import _PagedAttentionExtension  # noqa: E402

BLOCK, PAGES_AT_ONCE = 32, 64
# By default an integer cache has a scale for each channel of a block of K, and each token of V.
CACHES = {
    "f32": None,
    "f16": "kv:fp16",
    "u8": "k:uint8/32x1,v:uint8/token",
    "u4": "k:uint4/32x1,v:uint4/token",
}


@dataclass
class Part:
    """The tokens that one call appends to one sequence."""

    q: Any
    k: Any
    v: Any
    past: int  # how many tokens the sequence has already
    blocks: Any
    in_span: Any = ()  # for each token
    tree: Any = ()  # for each pair of tokens, whether the first sees the second


def cache_of(p: Problem) -> str:
    return "f16" if "kv-dtype" in p.features else str(p.options["cache"])


def compiled(p: Problem) -> Any:
    def parameter(name: str, shape: list[int], dtype: Any = np.int32) -> Any:
        return opset13.parameter(openvino.PartialShape(shape), dtype, name=name)

    def constant(x: Any, dtype: Any = np.int32) -> Any:
        return opset13.constant(np.array([] if x is None else x, dtype))

    widths = {"q": p.hq * p.d, "k": p.hkv * p.d, "v": p.hkv * p.dv}
    inputs = [parameter(name, [-1, width], np.float32) for name, width in widths.items()]
    inputs += [parameter(f"{x}_cache.0", [-1] * 4, openvino.Type.dynamic) for x in ("key", "value")]
    inputs += [parameter(name, [-1]) for name in ("past", "starts", "blocks", "block_starts")]
    longest, no_table, no_floats = parameter("longest", []), constant(None), constant(None, "f4")
    masks = [parameter("in_span", [-1]), parameter("tree", [-1], np.uint8)]
    masks.append(parameter("tree_starts", [-1]))
    arguments = [
        *(*inputs, constant(p.scale, "f4"), constant(p.window[0] + 1), constant(p.slopes, "f4")),
        # Then come what it needs to return scores, to rotate the cache and to skip blocks.
        *(longest, no_table, no_table, no_table, no_floats, no_floats, constant(0), constant(0)),
        no_floats if p.sink is None else constant(p.sink.reshape(1, -1, 1, 1), "f4"),
        # And what it needs to evict blocks. Last are token_type_ids, qq_bias and qq_bias_begins.
        *(constant(0), no_table, no_table, no_table, *masks),
    ]
    node = _PagedAttentionExtension([x.output(0) for x in arguments])
    sizes = {"num_k_heads": p.hkv, "k_head_size": p.d, "num_v_heads": p.hkv, "v_head_size": p.dv}
    for name, size in sizes.items():
        node.get_rt_info()[name] = size
    model = openvino.Model([opset13.result(node.output(0))], [*inputs, longest, *masks])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": cache_of(p)}
    settings["INFERENCE_NUM_THREADS"] = str(p.options["threads"])
    return openvino.Core().compile_model(model, "CPU", settings)


def append(run: Any, parts: list[Part], p: Problem) -> list[Any]:
    """One call of the operator. It returns the O of each part."""

    def joined(name: str) -> Any:
        return np.concatenate([getattr(part, name) for part in parts])

    def starts(name: str) -> Any:
        return np.cumsum([0, *(len(getattr(part, name)) for part in parts)])

    tokens = starts("k")
    feeds = {name: joined(name).reshape(tokens[-1], -1).astype(np.float32) for name in "qkv"}
    tables = {
        "past": [part.past for part in parts],
        "starts": tokens,
        "blocks": joined("blocks"),
        "block_starts": starts("blocks"),
        "longest": max(part.past + len(part.k) for part in parts),
        "in_span": joined("in_span"),
        "tree_starts": starts("tree") if len(joined("tree")) else [],
    }
    feeds |= {name: np.array(table, np.int32) for name, table in tables.items()}
    feeds["tree"] = joined("tree").astype(np.uint8)
    for name, x in feeds.items():
        run.set_tensor(name, openvino.Tensor(x))
    run.infer()
    return np.split(run.get_output_tensor(0).data.reshape(-1, p.hq, p.dv).copy(), tokens[1:-1])


def steps_of(r: Sequence, p: Problem) -> list[int]:
    """The position at which each of a request's steps begins, and then the end of the last.

    The operator knows a span as a run of marked tokens in one step. So a span that touches another
    begins a step. Under a window, so does one that begins among the earlier keys."""
    first, spans = r.keys - r.queries, [] if p.spans is None else p.spans[r.index].tolist()
    if "window" in p.features:
        first = min([first, *(begin for begin, last in spans if last >= first)])
    touching = {begin for begin, _ in spans} & {last + 1 for _, last in spans}
    return [first, *sorted(at for at in touching if first < at < r.keys), r.keys]


def parts_of(r: Sequence, q: Any, k: Any, v: Any, blocks: Any, p: Problem) -> list[Part]:
    steps = steps_of(r, p)
    q = np.pad(q, [(r.keys - r.queries - steps[0], 0), (0, 0), (0, 0)])
    parts = []
    for begin, end in pairwise(steps):
        own = q[begin - steps[0] : end - steps[0]], k[begin:end], v[begin:end]
        part = Part(*own, begin, blocks[: -(-end // BLOCK)])
        if p.spans is not None:
            at = np.arange(begin, end)[:, None]
            first, last = p.spans[r.index].T
            part.in_span = ((first <= at) & (at <= last)).any(1)
        parts.append(part)
    return parts


def fill(run: Any, pages: dict[int, tuple[Any, Any]], p: Problem) -> None:
    """Writes the earlier keys. Each page is a prompt of its own, so the time is linear in them."""
    zeros = np.zeros((BLOCK, p.hq, p.d), np.float32)
    parts = [Part(zeros[: len(k)], k, v, 0, [page]) for page, (k, v) in pages.items()]
    for at in range(0, len(parts), PAGES_AT_ONCE):
        append(run, parts[at : at + PAGES_AT_ONCE], p)


@attncheck.kernel(
    "numpy",
    features="causal window diagonal gqa dv lengths packed paged prefix alibi sinks tree spans",
    dtypes="fp32",
    kv_dtypes="fp16",
    axes="bshd",
    page_sizes=BLOCK,
    # A decode has one path for batches of fewer sequences than threads, and one for the others.
    options={"cache": "u8", "threads": 2},
    version=f"OpenVINO {openvino.__version__}",
)
def paged(q: Any, k: Any, v: Any, p: Problem) -> Any:
    model, requests, table = compiled(p), requests_of(p), p.page_table
    if table is None:
        table = np.arange(p.b * -(-p.skv // BLOCK))[::-1].reshape(p.b, -1)
    run = model.create_infer_request()
    for name in ("key_cache.0", "value_cache.0"):
        port = model.input(name)
        shape = [size.get_length() for size in list(port.partial_shape)[1:]]
        blocks = openvino.Tensor(port.element_type, [int(table.max()) + 1, *shape])
        blocks.data.view(np.uint8)[...] = 0
        run.set_tensor(name, blocks)

    pages, parts = {}, {}
    visible = None if p.parents is None else p.visible()
    batch = Batch(p)
    for r, queries, keys, values in batch.split(q, k, v):
        parts[r] = parts_of(r, queries, keys, values, table[r.index], p)
        past = parts[r][0].past
        if visible is not None:
            parts[r][0].tree = visible[r.index, 0, : r.queries, past : r.keys].ravel()
        for page, at in zip(table[r.index], range(0, past, BLOCK), strict=False):
            pages[page] = keys[:past][at : at + BLOCK], values[:past][at : at + BLOCK]
    fill(run, pages, p)

    outputs: dict[Sequence, list[Any]] = {r: [] for r in requests}
    for step in range(max(map(len, parts.values()))):
        live = [r for r in requests if step < len(parts[r])]
        for r, out in zip(live, append(run, [parts[r][step] for r in live], p), strict=True):
            outputs[r].append(out)
    return batch.join(np.concatenate(outputs[r])[-r.queries :] for r in requests)


@paged.open
def check_cache(kernel: Kernel) -> None:
    if kernel.options["cache"] not in CACHES:
        raise Decline(f"cache must be one of: {', '.join(CACHES)}")


@paged.query
def query(p: Problem) -> Plan:
    require_requests(p)
    if not p.causal and (p.sq > 1 or p.features & {"window", "alibi"}):
        raise Decline("it is always causal")
    if not p.scale:
        raise Decline("a scale of 0 stands for the default")
    if any(r.keys - r.queries < p.prefix for r in requests_of(p)):
        raise Decline("a step cannot append to a shared page")
    if {"prefix", "spans", "window"} <= p.features:
        raise Decline("under a window a span needs one step, which cannot begin in a shared page")
    if {"alibi", "spans"} <= p.features:
        raise Decline("its ALiBi takes signed distances, so it needs a wholly causal mask")
    if p.kvdtype != p.vdtype:
        raise Decline("an fp16 cache is for both K and V")
    quantized = None if "kv-dtype" in p.features else CACHES[cache_of(p)]
    return Plan(quantized=quantized, path=f"{cache_of(p)} cache")


paged.name = "openvino"
