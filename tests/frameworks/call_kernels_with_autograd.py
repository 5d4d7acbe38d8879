"""Kernels whose LSE is differentiated, or whose work is captured and replayed."""

import math

import attncheck
import jax
import jax.numpy as jnp
import torch


@attncheck.kernel("torch", features="dlse", dtypes="fp32 bf16", lse="2", accuracy="eager")
def torch_dlse(q, k, v, p):
    s = (q @ k.mT * p.scale).float()
    return s.softmax(3).to(v.dtype) @ v, s.logsumexp(3) * math.log2(math.e)


@attncheck.kernel("jax", features="dlse", dtypes="fp32 bf16", lse="e", accuracy="eager")
def jax_dlse(q, k, v, p):
    s = (q @ k.mT * p.scale).astype(jnp.float32)
    return jax.nn.softmax(s).astype(v.dtype) @ v, jax.nn.logsumexp(s, 3)


@attncheck.kernel("torch", features="lengths replay", dtypes="fp32", options={"trim": False})
def torch_step(q, k, v, p):
    """With `trim`, it reads the longest length on the host to leave out the keys beyond it."""
    longest = int(p.kv_lengths.max()) if p.options["trim"] else p.skv
    live = torch.arange(longest) < p.kv_lengths[:, None, None, None]
    s = (q @ k[:, :, :longest].mT * p.scale).masked_fill(~live, -math.inf)
    return s.softmax(3) @ v[:, :, :longest]


@attncheck.kernel("jax", features="lengths append replay", dtypes="fp32")
def jax_step(q, k, v, p):
    slots = jnp.arange(p.b), slice(None), p.kv_lengths - 1
    k, v = k.at[slots].set(p.k_new[:, :, 0]), v.at[slots].set(p.v_new[:, :, 0])
    live = jnp.arange(p.skv) < p.kv_lengths[:, None, None, None]
    return jax.nn.softmax(q @ k.mT * p.scale, where=live) @ v, k, v
