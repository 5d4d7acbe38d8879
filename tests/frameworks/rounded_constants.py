"""Other people's kernels that round a constant to 16 bits."""

import math

import attncheck
import numpy as np
import onnxruntime
import torch
from onnx import helper


@attncheck.kernel("torch", dtypes="bf16", accuracy="prescaled", grad=False)
def base_2(q, k, v, p):
    """Multiplies Q by log2(e) and K by the scale in bf16, for a kernel that works in base 2."""
    log2e, scale = torch.tensor([math.log2(math.e), p.scale], dtype=q.dtype)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    return sdpa(q * log2e, k * scale, v, scale=math.log(2))


@attncheck.kernel("numpy", features="causal sinks", dtypes="fp16", grad=False, axes="bshd")
def group_query(q, k, v, p):
    """ONNX Runtime's GroupQueryAttention, which takes sinks in the input dtype."""
    b, s = q.shape[:2]
    feeds = {name: x.reshape(b, s, -1).copy() for name, x in zip("qkv", (q, k, v), strict=True)}
    feeds |= {"last": np.full(b, s - 1, np.int32), "total": np.int32([s])}
    feeds["sink"] = np.float16(p.sink).ravel()

    def value(name, x, shape=None):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    inputs = [*"qkv", "", "", "last", "total", "", "", "", "", "sink"]
    outputs = ["o", "keys", "values"]
    sizes = {"num_heads": p.hq, "kv_num_heads": p.hkv, "scale": p.scale}
    node = helper.make_node("GroupQueryAttention", inputs, outputs, domain="com.microsoft", **sizes)
    given = [value(name, x, x.shape) for name, x in feeds.items()]
    graph = helper.make_graph([node], "attention", given, [value(name, q) for name in outputs])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, feeds)[0].reshape(q.shape)
