"""jax.nn.dot_product_attention, with its XLA implementation."""

from typing import Any

import jax
from jax import Array

import attncheck
from attncheck import Batch, Plan, Problem


def masks_of(p: Problem) -> tuple[dict[str, Any], Array | None]:
    """Its arguments for a causal mask and a window, and an explicit mask for the rest."""
    own: dict[str, Any] = {}
    rest = p.without("lengths")
    # Those two start at the top left.
    if Batch(p).top_left:
        own["is_causal"], rest = p.causal, rest.without("causal", "window")
        if "window" in p.features:
            own["local_window_size"] = tuple(p.sq + p.skv if n < 0 else n for n in p.window)
    return own, rest.visible()


@attncheck.kernel(
    "jax",
    features="causal window diagonal chunk segments mask bias dbias gqa lengths",
    axes="bshd",
    accuracy="flash:eager",
    # It is defined with a mask, and a weight of zero does not hide a NaN.
    undefined="nan-padding",
)
def nn(q: Array, k: Array, v: Array, p: Problem) -> Array:
    own, mask = masks_of(p)

    def call(*arrays: Array | None, **lengths: Array | None) -> Array:
        return jax.nn.dot_product_attention(
            *arrays, scale=p.scale, implementation="xla", **own, **lengths
        )

    # Under jit, the CPU backend raises on the precision that this function asks for in fp16.
    compiled = call if p.dtype == "fp16" and p.device.startswith("cpu") else jax.jit(call)
    lengths = {"query_seq_lengths": p.q_lengths, "key_value_seq_lengths": p.kv_lengths}
    return compiled(q, k, v, p.bias, mask, **lengths)


@nn.query
def query(p: Problem) -> Plan:
    # Unless it is told otherwise, XLA multiplies fp32 as tf32 on a GPU, and as bf16 on a TPU.
    habits = {"cpu": (), "tpu": "bf16-products"}.get(p.device.partition(":")[0], "tf32")
    return Plan(habits=habits, path="xla")


nn.name = "jax:nn"
