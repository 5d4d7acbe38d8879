"""jax.nn.dot_product_attention, with its XLA implementation."""

import jax
from jax import Array

import attncheck
from attncheck import Plan, Problem

# Its own causal mask and window start at the top left.
EXPLICIT = {"diagonal", "chunk", "segments", "mask"}


@attncheck.kernel(
    "jax",
    features="causal window diagonal chunk segments mask bias dbias gqa",
    axes="bshd",
    accuracy="flash:eager",
)
def nn(q: Array, k: Array, v: Array, p: Problem) -> Array:
    explicit = bool(p.features & EXPLICIT)
    window = tuple(p.sq + p.skv if side < 0 else side for side in p.window)

    def call(q: Array, k: Array, v: Array, bias: Array | None, mask: Array | None) -> Array:
        return jax.nn.dot_product_attention(
            *(q, k, v, bias, mask),
            scale=p.scale,
            is_causal=p.causal and not explicit,
            local_window_size=window if "window" in p.features and not explicit else None,
            implementation="xla",
        )

    # Under jit, the CPU backend raises on the precision that this function asks for in fp16.
    compiled = call if p.dtype == "fp16" and p.device.startswith("cpu") else jax.jit(call)
    return compiled(q, k, v, p.bias, p.visible() if explicit else None)


@nn.query
def query(p: Problem) -> Plan:
    # Unless it is told otherwise, XLA multiplies fp32 as tf32 on a GPU, and as bf16 on a TPU.
    habits = {"cpu": (), "tpu": "bf16-products"}.get(p.device.partition(":")[0], "tf32")
    return Plan(habits=habits, path="xla")


nn.name = "jax:nn"
