"""Takes the place of FlashAttention 2's compiled extension."""

import torch
from aiter_on_cpu import port


def on_any_device(name, *args, device_types=None, define=torch.library.custom_op, **keywords):
    """The Python layer defines its operators, for CUDA alone, just after it imports this module."""
    kept = None if name.startswith("flash_attn::") else device_types
    return define(name, *args, device_types=kept, **keywords)


def __getattr__(name):
    return getattr(port.flash_attn_2, name)


torch.library.custom_op = on_any_device
