"""JAX's splash attention for TPUs. On a CPU it runs in Pallas's interpreter."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.pallas.ops.tpu.splash_attention import make_splash_mha_single_device

import attncheck
from attncheck import Decline, Plan, Problem

BLOCK = 128


def padded(x: Array) -> Array:
    return jnp.pad(x, ((0, 0), (0, 0), (0, -x.shape[2] % BLOCK), (0, 0)))


def mask_of(p: Problem) -> np.ndarray:
    """Lengths must be whole blocks. Keys that pad them are masked, and such queries see key 0."""
    mask = np.zeros((p.hq, p.sq + -p.sq % BLOCK, p.skv + -p.skv % BLOCK), bool)
    visible = p.visible()
    mask[:, : p.sq, : p.skv] = True if visible is None else np.asarray(visible)[0]
    mask[:, p.sq :, 0] = True
    return mask


@attncheck.kernel(
    "jax", features="causal window diagonal chunk gqa dv softcap sinks", accuracy="prescaled"
)
def splash(q: Array, k: Array, v: Array, p: Problem) -> Array:
    kernel = make_splash_mha_single_device(
        mask_of(p), attn_logits_soft_cap=p.softcap or None, interpret=p.device.startswith("cpu")
    )

    def call(q: Array, k: Array, v: Array, sinks: Array | None) -> Array:
        # It has no scale of its own.
        q = (q.astype(jnp.float32) * p.scale).astype(q.dtype)
        each = jax.vmap(lambda q, k, v: kernel(q, k, v, sinks=sinks))
        return each(padded(q), padded(k), padded(v))[:, :, : p.sq]

    return jax.jit(call)(q, k, v, p.sink)


@splash.query
def query(p: Problem) -> Plan:
    if "sinks" not in p.features and not mask_of(p).any(axis=-1).all():
        raise Decline("splash documents that every row must keep a key")
    if p.device.startswith("cpu"):
        return Plan(path="interpreted")
    return Plan(habits="bf16-products", path="compiled")


splash.name = "jax:splash"
