"""OpenVINO's PagedAttention on a CPU, as OpenVINO GenAI calls it.

The operator writes its own cache, so a first call appends the earlier keys, and a second has the
queries. `--opt cache=` gives that cache's precision.
"""

import sys
from typing import Any

import numpy as np

import attncheck
from attncheck import Decline, Kernel, Plan, Problem
from attncheck.adapters.engine_batch import Request, keys_of, requests_of, require_requests, rows_of

# The package would import its model converter, which starts its telemetry.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13  # noqa: E402
from openvino.op import _PagedAttentionExtension  # noqa: E402

BLOCK = 32
# By default an integer cache has a scale for each channel of a block of K, and each token of V.
CACHES = {
    "f32": None,
    "f16": "kv:fp16",
    "bf16": "kv:bf16",
    "u8": "k:uint8/32x1,v:uint8/token",
    "u4": "k:uint4/32x1,v:uint4/token",
}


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
    arguments = [
        *(*inputs, constant(p.scale, "f4"), constant(p.window[0] + 1), constant(p.slopes, "f4")),
        # Then come what it needs to return scores, to rotate the cache and to skip blocks.
        *(longest, no_table, no_table, no_table, no_floats, no_floats, constant(0), constant(0)),
        no_floats if p.sink is None else constant(p.sink.reshape(1, -1, 1, 1), "f4"),
        # And what it needs to evict blocks, and for bidirectional spans and trees.
        *(constant(0), no_table, no_table, no_table, no_table, constant(None, "u1"), no_table),
    ]
    node = _PagedAttentionExtension([x.output(0) for x in arguments])
    sizes = {"num_k_heads": p.hkv, "k_head_size": p.d, "num_v_heads": p.hkv, "v_head_size": p.dv}
    for name, size in sizes.items():
        node.get_rt_info()[name] = size
    model = openvino.Model([opset13.result(node.output(0))], [*inputs, longest])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": p.options["cache"]}
    return openvino.Core().compile_model(model, "CPU", settings)


def table_of(p: Problem) -> Any:
    each = -(-p.skv // BLOCK)
    return np.arange(p.b * each)[::-1].reshape(p.b, each) if p.page_table is None else p.page_table


def step(run: Any, q: Any, k: Any, v: Any, parts: list[tuple[Request, int]], p: Problem) -> Any:
    """Appends each request's keys from the one that is given, and returns O for as many queries."""
    new = [np.concatenate([keys_of(x, p, r)[first:] for r, first in parts]) for x in (k, v)]
    tokens = len(new[0])
    floats = [np.zeros((tokens, p.hq, p.d)) if q is None else q, *new]
    blocks = [table_of(p)[r.index, : -(-r.keys // BLOCK)] for r, _ in parts]
    tables = {
        "past": [first for _, first in parts],
        "starts": np.cumsum([0, *(r.keys - first for r, first in parts)]),
        "blocks": np.concatenate(blocks),
        "block_starts": np.cumsum([0, *map(len, blocks)]),
        "longest": max(r.keys for r, _ in parts),
    }
    for name, x in zip("qkv", floats, strict=True):
        run.set_tensor(name, openvino.Tensor(x.reshape(tokens, -1).astype(np.float32)))
    for name, table in tables.items():
        run.set_tensor(name, openvino.Tensor(np.array(table, np.int32)))
    run.infer()
    return run.get_output_tensor(0).data.reshape(tokens, p.hq, p.dv)


@attncheck.kernel(
    "numpy",
    features="causal window diagonal gqa dv lengths packed paged prefix alibi sinks",
    dtypes="fp32",
    axes="bshd",
    page_sizes=BLOCK,
    options={"cache": "u8"},
    version=f"OpenVINO {openvino.__version__}",
)
def paged(q: Any, k: Any, v: Any, p: Problem) -> Any:
    model, requests = compiled(p), requests_of(p)
    run = model.create_infer_request()
    for name in ("key_cache.0", "value_cache.0"):
        port = model.input(name)
        shape = [size.get_length() for size in list(port.partial_shape)[1:]]
        blocks = openvino.Tensor(port.element_type, [int(table_of(p).max()) + 1, *shape])
        blocks.data.view(np.uint8)[...] = 0
        run.set_tensor(name, blocks)
    if p.prefix:
        step(run, None, k, v, [(Request(0, 0, p.prefix), 0)], p)
    earlier = [Request(r.index, 0, r.keys - r.queries) for r in requests]
    if parts := [(r, p.prefix) for r in earlier if r.keys > p.prefix]:
        step(run, None, k, v, parts, p)
    queries = np.concatenate([rows_of(q, p.q_starts, r.index, r.queries) for r in requests])
    out = step(run, queries, k, v, [(r, r.keys - r.queries) for r in requests], p)
    o = np.zeros((*q.shape[:3], p.dv), q.dtype)
    for r in requests:
        rows_of(o, p.q_starts, r.index, r.queries)[:], out = out[: r.queries], out[r.queries :]
    return o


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
    return Plan(quantized=CACHES[p.options["cache"]], path=f"{p.options['cache']} cache")


paged.name = "openvino"
