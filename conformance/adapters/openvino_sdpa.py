"""OpenVINO's ScaledDotProductAttention on a CPU, computing in fp32. It is forward only."""

import sys
from typing import Any

import attncheck
import numpy as np
from attncheck import Problem

# The package would import its model converter, which starts its telemetry.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13  # noqa: E402

CORE = openvino.Core()
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}


@attncheck.kernel(
    "numpy",
    features="causal dv mask bias",
    dtypes="fp32",
    grad=False,
    accuracy="exact",
    version=f"OpenVINO {openvino.__version__.partition('-')[0]}",
)
def attention(q: Any, k: Any, v: Any, p: Problem) -> Any:
    feeds = [q, k, v, *(x for x in (p.mask, p.bias) if x is not None)]
    inputs = [opset13.parameter(x.shape, x.dtype) for x in feeds]
    mask = inputs[3] if len(inputs) > 3 else opset13.constant(np.float32(0))
    scale = opset13.constant(np.float32(p.scale))
    node = opset13.scaled_dot_product_attention(*inputs[:3], mask, scale, causal=p.causal)
    return CORE.compile_model(openvino.Model([node], inputs), "CPU", SETTINGS)(feeds)[0]


@attention.query
def query(p: Problem) -> None:
    if len(p.features & {"causal", "mask", "bias"}) > 1:
        raise attncheck.Decline("it has one mask, which it ignores if it is causal")
