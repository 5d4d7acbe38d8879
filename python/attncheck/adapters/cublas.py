"""For the adapters whose PyTorch code multiplies matrices with cuBLAS when it is on a GPU."""

import torch


def keep_to_fp32() -> None:
    """Turns off two roundings that would make the adapters' declarations untrue.

    By default cuBLAS may split a 16-bit product's sum into parts that it holds in 16 bits, and it
    does not say how many. tf32 is off by default, but an environment variable turns it on.
    """
    matmul = torch.backends.cuda.matmul
    matmul.allow_fp16_reduced_precision_reduction = False
    matmul.allow_bf16_reduced_precision_reduction = False
    matmul.allow_tf32 = False
