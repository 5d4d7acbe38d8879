"""Takes the place of FlashAttention 3's compiled extension."""

import torch
from aiter_on_cpu import port

torch.ops.flash_attn_3 = port.flash_attn_3
