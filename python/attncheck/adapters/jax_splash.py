"""JAX's splash attention for TPUs. On a CPU it runs in Pallas's interpreter."""

from functools import reduce
from operator import and_
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.pallas.ops.tpu import splash_attention as pallas
from jax.experimental.pallas.ops.tpu.splash_attention.splash_attention_mask import ChunkedCausalMask

import attncheck
from attncheck import Plan, Problem

BLOCK = 128


def padded(x: Array) -> Array:
    return jnp.pad(x, ((0, 0), (0, 0), (0, -x.shape[2] % BLOCK), (0, 0)))


def mask_of(p: Problem) -> Any:
    """Its own kinds of mask, which the kernel computes, wherever they can say it."""
    shape = p.sq + -p.sq % BLOCK, p.skv + -p.skv % BLOCK
    masks = []
    if p.chunk and p.causal and not p.diagonal:
        masks.append(ChunkedCausalMask(shape, p.chunk))
    elif p.chunk:
        i, j = np.ogrid[: shape[0], : shape[1]]
        masks.append(pallas.NumpyMask((i + p.diagonal) // p.chunk == j // p.chunk))
    if "window" in p.features:
        left, right = (None if side < 0 else side for side in p.window)
        masks.append(pallas.LocalMask(shape, (left, 0 if p.causal else right), p.diagonal))
    elif p.causal and not (p.chunk and not p.diagonal):
        masks.append(pallas.CausalMask(shape, p.diagonal))
    return pallas.MultiHeadMask([reduce(and_, masks) if masks else pallas.FullMask(shape)] * p.hq)


def segments_of(p: Problem) -> Any:
    """Lengths must be whole blocks, and the tokens that pad them are a segment of their own."""
    if "segments" not in p.features and not p.sq % BLOCK and not p.skv % BLOCK:
        return None
    ids = [
        jnp.zeros((p.b, length), jnp.int32) if given is None else given
        for given, length in ((p.q_segments, p.sq), (p.kv_segments, p.skv))
    ]
    return pallas.SegmentIds(
        *(jnp.pad(x, ((0, 0), (0, -x.shape[1] % BLOCK)), constant_values=-1) for x in ids)
    )


@attncheck.kernel(
    "jax",
    features="causal window diagonal chunk segments gqa dv softcap sinks",
    accuracy="prescaled",
    # Splash documents that every row must keep a key.
    undefined="empty-rows",
)
def splash(q: Array, k: Array, v: Array, p: Problem) -> Array:
    kernel = pallas.make_splash_mha_single_device(
        mask_of(p), attn_logits_soft_cap=p.softcap or None, interpret=p.device.startswith("cpu")
    )

    def call(q: Array, k: Array, v: Array, segments: Any, sinks: Array | None) -> Array:
        # It has no scale of its own.
        q = (q.astype(jnp.float32) * p.scale).astype(q.dtype)
        each = jax.vmap(lambda *arguments: kernel(*arguments, sinks=sinks))
        return each(padded(q), padded(k), padded(v), segments)[:, :, : p.sq]

    return jax.jit(call)(q, k, v, segments_of(p), p.sink)


@splash.query
def query(p: Problem) -> Plan:
    if p.device.startswith("cpu"):
        return Plan(path="interpreted")
    return Plan(habits="bf16-products", path="compiled")


splash.name = "jax:splash"
