"""MaxDiffusion's sharded self-attention, through its dispatcher, with Pallas interpreted.

The settings are those of its configuration for Wan 14B, but that no length is too short for the
kernel that is named.
"""

import importlib
from functools import cache, partial
from pathlib import Path
from typing import Any

import attncheck
import jax
import numpy as np
from attncheck import Decline, Kernel, Mesh, Plan, Problem
from flax import linen
from imports import bare_package, stand_in
from jax import Array
from jax.experimental import pallas
from jax.experimental.pallas.ops.tpu.splash_attention import BlockSizes

jax.config.update("jax_num_cpu_devices", 8)

MODULE = "maxdiffusion.models.attention_flax"
AXES = ("data", "tensor", "context", None)
BLOCKS = BlockSizes(*[512] * 8)
MOST_HEADS = 10_000


@cache
def compiled(name: str, mesh: Mesh, scale: float) -> Any:
    shape = (mesh.dp, 1, mesh.ring * mesh.ulysses, mesh.tp)
    devices = np.reshape(jax.devices()[: np.prod(shape)], shape)

    def call(q: Array, k: Array, v: Array, mask: Array | None) -> Any:
        with linen.logical_axis_rules([(axis, axis) for axis in AXES if axis]):
            o = importlib.import_module(MODULE)._apply_attention(
                *(x.reshape(*x.shape[:2], -1) for x in (q, k, v)),
                heads=q.shape[2],
                dim_head=q.shape[3],
                split_head_dim=True,
                float32_qk_product=True,
                attention_kernel=name,
                flash_min_seq_length=0,
                use_memory_efficient_attention=False,
                scale=scale,
                dtype=q.dtype,
                mesh=context,
                axis_names_q=AXES,
                axis_names_kv=AXES,
                flash_block_sizes=BLOCKS,
                dpa_layer=None,
                attention_mask=mask,
                use_base2_exp=True,
                ulysses_shards=mesh.ulysses,
            )
        return o.reshape(q.shape)

    context = jax.sharding.Mesh(devices, ("data", "fsdp", "context", "tensor"))
    return partial(within, context, jax.jit(call))


def within(mesh: Any, function: Any, *arrays: Any) -> Any:
    with mesh:
        return function(*arrays)


@attncheck.kernel(
    "jax",
    features="self-sharding mask",
    dtypes="fp32 bf16",
    axes="bshd",
    accuracy="prescaled",
    # Its models give cross-attention to other kernels.
    square_only=True,
    options={"checkout": "", "kernel": "ulysses_ring"},
)
def attention(q: Array, k: Array, v: Array, p: Problem) -> Any:
    mask = None if p.mask is None else p.mask[:, 0, 0]
    return compiled(p.options["kernel"], p.mesh, p.scale)(q, k, v, mask)


@attention.open
def load(kernel: Kernel) -> None:
    root = Path(kernel.options["checkout"], "src/maxdiffusion")
    bare_package("maxdiffusion", root)
    bare_package("maxdiffusion.models", root / "models")
    # These three import a training stack, and the attention kernels use nothing of them.
    stand_in("maxdiffusion.max_utils", safe_getattr=getattr)
    stand_in("maxdiffusion.models.quantizations", AqtQuantization=object)
    stand_in("maxdiffusion.models.modeling_flax_utils", get_activation=None)
    # The dispatcher has no argument for the interpreter.
    native = pallas.pallas_call
    pallas.pallas_call = lambda *args, **named: native(*args, **named | {"interpret": True})
    importlib.import_module(MODULE)
    if "custom" in kernel.options["kernel"]:
        kernel.grad, kernel.features = False, "self-sharding"


@attention.query
def query(p: Problem) -> Plan:
    name, mesh = p.options["kernel"], p.mesh
    if not mesh or mesh.order != "contiguous" or mesh.replicated_kv:
        raise Decline("it shards Q, K and V contiguously")
    if mesh.dp * mesh.tp * mesh.ring * mesh.ulysses > jax.device_count():
        raise Decline(f"there are only {jax.device_count()} devices")
    if (mesh.ring > 1 and "ring" not in name) or (mesh.ulysses > 1 and "ulysses" not in name):
        raise Decline("this kernel does not shard in that way")
    if "mask" in p.features and p.layouts["mask"].shape[1:3] != (1, 1):
        raise Decline("its mask is [batch, keys]")
    if p.b * p.hq > MOST_HEADS:
        raise Decline("host devices have too little memory to pad so many heads to whole blocks")
    # Each step of the ring gives its gradients in the inputs' dtype.
    return Plan(partials=(0, mesh.ring if mesh.ring > 1 else 0), path="interpreted")
