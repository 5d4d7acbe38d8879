"""AMD's Triton port of FlashAttention's extension, made to run in Triton's interpreter.

It lets FlashAttention's own Python layer run with no GPU. That tests the conventions of a caller,
and says nothing of the CUDA kernels. The interpreter has no bf16 arithmetic.
"""

import os
import sys
import warnings
from importlib import import_module, metadata
from types import SimpleNamespace

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
from triton.runtime import interpreter

MI300 = SimpleNamespace(backend="hip", arch="gfx942", warp_size=64, multi_processor_count=304)
triton.runtime.driver.set_active(
    SimpleNamespace(get_current_target=lambda: MI300, get_benchmarker=lambda: None)
)
# There is no device to time, so the first configuration wins.
triton.runtime.Autotuner.prune_configs = lambda self, arguments: self.configs[:1]
triton.runtime.Autotuner._bench = lambda *_, **__: [0.0]
torch.cuda.get_device_properties = lambda device: MI300
# The port asserts that its tensors are on the current GPU, and a CPU tensor's index is None.
torch.cuda.current_device = lambda: None
torch.Tensor.is_cuda = True


def patch_tensor(tensor, scope, patch=interpreter._patch_lang_tensor):
    """The interpreter makes an index of an array of one element, which NumPy 2.4 refuses."""
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.flat[0]))


interpreter._patch_lang_tensor = patch_tensor
# A GPU makes its infinities quietly.
warnings.filterwarnings("ignore", category=RuntimeWarning, module=interpreter.__name__)

# The rest of aiter needs ROCm to be imported at all.
sys.path.append(
    str(metadata.distribution("amd-aiter").locate_file("aiter/ops/triton/_triton_kernels"))
)
port = import_module("flash_attn_triton_amd")
