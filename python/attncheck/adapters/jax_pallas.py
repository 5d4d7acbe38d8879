"""JAX's Pallas attention for GPUs. On a CPU it runs in Pallas's interpreter."""

import jax
import numpy as np
from jax import Array
from jax.experimental.pallas.ops.gpu.attention import BlockSizes, mha

import attncheck
from attncheck import Decline, Plan, Problem

DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
ONE_ARRAY = "it has one array of segments, for both the queries and the keys"
# From JAX's messages for shapes that the kernel cannot take. Only some releases have the last.
REFUSALS = {
    "must be a multiple of": "each length must be a multiple of its block",
    "power of 2": "a length that is shorter than a block must be a power of 2",
    "same number of blocks": "the backward pass needs the same number of blocks in each length",
    "must be >= 16": "this JAX cannot multiply blocks of fewer than 16 rows or channels",
}


def blocks_of(p: Problem) -> BlockSizes:
    if p.device.startswith("cpu"):
        # Blocks must divide the lengths, into as many of queries as of keys. Only the
        # interpreter takes a size that is not a power of two.
        count = max(n for n in range(1, 9) if p.sq % n == 0 and p.skv % n == 0)
        q, kv = p.sq // count, p.skv // count
        return BlockSizes(q, kv, q, kv, q, kv)
    return BlockSizes.get_default()


@attncheck.kernel("jax", features="causal segments", axes="bshd")
def pallas(q: Array, k: Array, v: Array, p: Problem) -> Array:
    interpret = p.device.startswith("cpu")

    if p.q_segments is not None and not np.array_equal(p.q_segments, p.kv_segments):
        raise ValueError(ONE_ARRAY)

    def call(q: Array, k: Array, v: Array, segments: Array | None) -> Array:
        return mha(q, k, v, segments, p.scale, p.causal, blocks_of(p), interpret=interpret)

    return jax.jit(call)(q, k, v, p.q_segments)


def lower(p: Problem) -> None:
    """Takes the case as far as JAX goes before it compiles, which is where it checks the shapes."""

    def passes(q: Array, k: Array, v: Array) -> object:
        if not p.grad:
            return pallas(q, k, v, p)
        o, pullback = jax.vjp(lambda q, k, v: pallas(q, k, v, p), q, k, v)
        return pullback(o)

    inputs = (jax.ShapeDtypeStruct(p.layouts[name].shape, DTYPES[p.dtype]) for name in "qkv")
    platform = p.device.partition(":")[0]
    platforms = None if platform == "gpu" else (platform,)
    jax.jit(passes).trace(*inputs).lower(lowering_platforms=platforms)


@pallas.query
def query(p: Problem) -> Plan:
    if "segments" in p.features and p.sq != p.skv:
        raise Decline(ONE_ARRAY)
    if p.device.startswith("cpu"):
        return Plan(path="interpreted")
    try:
        lower(p)
    except ValueError as error:
        for words, reason in REFUSALS.items():
            if words in str(error):
                raise Decline(reason) from None
        raise
    return Plan(habits="tf32", path="compiled")


pallas.name = "jax:pallas"
