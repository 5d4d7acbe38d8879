"""Flax's linen.dot_product_attention, with its softmax in fp32."""

import math
from typing import Any

import attncheck
import flax
import jax
from attncheck import Decline, Problem
from flax import linen
from jax import Array


def call(q: Array, k: Array, v: Array, bias: Array | None, mask: Array | None) -> Any:
    o = linen.dot_product_attention(q, k, v, bias, mask, force_fp32_for_softmax=True)
    return o.astype(q.dtype)


@attncheck.kernel(
    "jax",
    features="causal dv mask bias",
    axes="bshd",
    accuracy="eager",
    habits="scale16",
    version=f"Flax {flax.__version__}",
)
def attention(q: Array, k: Array, v: Array, p: Problem) -> Any:
    return jax.jit(call)(q, k, v, p.bias, p.visible())


@attention.query
def query(p: Problem) -> None:
    if not math.isclose(p.scale, p.d**-0.5, rel_tol=1e-6):
        raise Decline("its scale is always 1 / sqrt(d)")
