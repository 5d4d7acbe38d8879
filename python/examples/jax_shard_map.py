"""A self-sharding kernel in JAX: Ulysses x ring under shard_map, on eight host devices.

attncheck run --kernel jax_shard_map.py:attention --suite sharded
"""

import attncheck
import jax
import jax.numpy as jnp
import numpy as np
from attncheck import Problem
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

jax.config.update("jax_num_cpu_devices", 8)

SPLIT = PartitionSpec("dp", "tp", ("ring", "ulysses"))


def ring(q: Array, k: Array, v: Array, p: Problem) -> Array:
    """One device's queries, against each device's keys in turn, with a running max and total."""
    ranks, rank = lax.axis_size("ring"), lax.axis_index("ring")
    i = rank * q.shape[2] + jnp.arange(q.shape[2])[:, None] + p.diagonal
    o, top, total = jnp.zeros(()), jnp.finfo(jnp.float32).min, jnp.zeros(())
    for step in range(ranks):
        j = (rank - step) % ranks * k.shape[2] + jnp.arange(k.shape[2])
        keep = (j < p.skv) & (j <= i) if p.causal else j < p.skv
        s = jnp.where(keep, jnp.matmul(q, k.mT, precision="highest") * p.scale, -jnp.inf)
        new_top = lax.stop_gradient(jnp.maximum(top, s.max(-1, keepdims=True)))
        weights, rescale = jnp.exp(s - new_top), jnp.exp(top - new_top)
        o = o * rescale + jnp.matmul(weights, v, precision="highest")
        top, total = new_top, total * rescale + weights.sum(-1, keepdims=True)
        k, v = lax.ppermute((k, v), "ring", [(n, (n + 1) % ranks) for n in range(ranks)])
    return o / jnp.where(total > 0, total, 1)


@attncheck.kernel("jax", features="self-sharding causal diagonal gqa dv", accuracy="exact")
def attention(q: Array, k: Array, v: Array, p: Problem) -> Array:
    assert p.mesh
    shape = (p.mesh.dp, p.mesh.tp, p.mesh.ring, p.mesh.ulysses)
    devices = np.reshape(jax.devices()[: np.prod(shape)], shape)
    mesh = Mesh(devices, ("dp", "tp", "ring", "ulysses"))

    def spread(x: Array) -> Array:
        x = jnp.repeat(x.astype(jnp.float32), p.hq // x.shape[1], 1)
        return jnp.pad(x, ((0, 0), (0, 0), (0, -x.shape[2] % (shape[2] * shape[3])), (0, 0)))

    def on_each_device(*shards: Array) -> Array:
        q, k, v = (lax.all_to_all(x, "ulysses", 1, 2, tiled=True) for x in shards)
        return lax.all_to_all(ring(q, k, v, p), "ulysses", 2, 1, tiled=True)

    def call(q: Array, k: Array, v: Array) -> Array:
        sharded = jax.shard_map(on_each_device, mesh=mesh, in_specs=SPLIT, out_specs=SPLIT)
        return sharded(spread(q), spread(k), spread(v))[:, :, : p.sq].astype(q.dtype)

    return jax.jit(call)(q, k, v)


@attention.query
def query(p: Problem) -> None:
    assert p.mesh
    if p.mesh.order != "contiguous" or p.mesh.replicated_kv:
        raise attncheck.Decline("it shards Q, K and V contiguously")
    if p.mesh.dp * p.mesh.tp * p.mesh.ring * p.mesh.ulysses > jax.device_count():
        raise attncheck.Decline(f"there are only {jax.device_count()} devices")
