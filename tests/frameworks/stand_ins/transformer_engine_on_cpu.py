"""Transformer Engine's own Python layer, with a mock for its compiled extension.

Its unfused backend is PyTorch's operators, so that runs, with the CPU taking the place of "cuda".
The fused and flash backends do not run.
"""

import os
import sys
from enum import IntEnum
from importlib import metadata
from importlib.util import module_from_spec, spec_from_file_location
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import MagicMock

os.environ |= {"NVTE_PROJECT_BUILDING": "1", "NVTE_MASKED_SOFTMAX_FUSION": "0"}
os.environ |= {"NVTE_TORCH_COMPILE": "0", "PYTORCH_JIT": "0"}

import torch
from attncheck.adapters.transformer_engine_dpa import attention  # noqa: F401
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode


class OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), keywords=None):
        keywords = keywords or {}
        return function(*args, **keywords | ({"device": "cpu"} if "device" in keywords else {}))


# The Python layer checks these two against its own copies as it is imported.
DTYPES = (
    "Byte Int32 Float32 Float16 BFloat16 Float8E4M3 Float8E5M2 Float8E8M0 Float4E2M1 Float8UE5M3"
)
BACKENDS = "No_Backend F16_arbitrary_seqlen FP8"
sys.modules["transformer_engine_torch"] = MagicMock(
    DType=IntEnum("DType", [f"k{name}" for name in DTYPES.split()]),
    NVTE_Fused_Attn_Backend=IntEnum("Backend", [f"NVTE_{name}" for name in BACKENDS.split()]),
    get_cudnn_version=lambda: 91002,
)
sys.modules["onnxscript"] = sys.modules["flash_attn_2_cuda"] = MagicMock()
folder = metadata.distribution("transformer-engine").locate_file("transformer_engine")
spec = spec_from_file_location("transformer_engine.common", folder / "common/__init__.py")
common = sys.modules[spec.name] = module_from_spec(spec)
spec.loader.exec_module(common)
common.load_framework_extension = lambda framework: None

extension = sys.modules["transformer_engine_torch"]
extension.convert_thd_to_bshd = lambda x, starts, batch, longest: torch.stack(
    [pad(x[a:b], (0, 0, 0, 0, 0, longest - b + a)) for a, b in pairwise(starts.tolist())]
)
extension.convert_bshd_to_thd = lambda x, starts, tokens: torch.cat(
    [
        *(row[:n] for row, n in zip(x, starts.diff(), strict=True)),
        x.new_zeros(tokens - starts[-1], *x.shape[2:]),
    ]
)

torch.Tensor.is_cuda = True
torch.cuda.current_device = lambda: "cpu"
torch.cuda.get_device_properties = lambda *_: SimpleNamespace(major=9, minor=0)
OnTheCpu().__enter__()

# Only its modules are told that there is a GPU, since PyTorch would try to start it.
torch.cuda.is_available = lambda: sys._getframe(1).f_globals["__name__"].endswith(".module.base")
