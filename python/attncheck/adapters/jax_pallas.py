"""JAX's Pallas attention for GPUs. On a CPU it runs in Pallas's interpreter."""

import jax
from jax import Array
from jax.experimental.pallas.ops.gpu.attention import BlockSizes, mha

import attncheck
from attncheck import Decline, Plan, Problem


def blocks_of(p: Problem) -> BlockSizes:
    if p.device.startswith("cpu"):
        # Blocks must divide the lengths, into as many of queries as of keys. Only the
        # interpreter takes a size that is not a power of two.
        count = max(n for n in range(1, 9) if p.sq % n == 0 and p.skv % n == 0)
        q, kv = p.sq // count, p.skv // count
        return BlockSizes(q, kv, q, kv, q, kv)
    return BlockSizes.get_default()


@attncheck.kernel("jax", features="causal", axes="bshd")
def pallas(q: Array, k: Array, v: Array, p: Problem) -> Array:
    interpret = p.device.startswith("cpu")

    def call(q: Array, k: Array, v: Array) -> Array:
        return mha(q, k, v, None, p.scale, p.causal, blocks_of(p), interpret=interpret)

    return jax.jit(call)(q, k, v)


@pallas.query
def query(p: Problem) -> Plan:
    if p.device.startswith("cpu"):
        return Plan(path="interpreted")
    if p.sq % 128 or p.skv % 128 or (p.grad and p.sq != p.skv):
        raise Decline("lengths must be multiples of 128, and equal for the backward pass")
    return Plan(habits="tf32", path="compiled")


pallas.name = "jax:pallas"
