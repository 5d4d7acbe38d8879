"""Reaches the LSE that SDPA's fused operators compute, and that SDPA itself does not return.

SDPA is called as usual, so PyTorch still pads the heads, prepares the mask and lays out the
results, as the release and the backend require.
"""

from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

FUSED = {
    f"aten::_scaled_dot_product_{name}"
    for name in (
        "flash_attention",
        "flash_attention_for_cpu",
        "efficient_attention",
        "cudnn_attention",
    )
}


class Tap(TorchDispatchMode):  # type: ignore[misc]
    """Within it, SDPA leaves its LSE in `lse`.

    Given the O and LSE of whole rows, it writes them over the operator's own, so that autograd
    hands them to the backward operator.
    """

    def __init__(self, supplied: tuple[Tensor, Tensor] | None = None) -> None:
        super().__init__()
        self.supplied = supplied
        self.lse: Tensor | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing here is compiled, and PyTorch would take seconds to import Dynamo."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.name not in FUSED:
            return func(*args, **kwargs or {})
        # SDPA asks for LSE only if it has to differentiate.
        names = (argument.name for argument in func._schema.arguments)
        args = [name == "compute_log_sumexp" or x for x, name in zip(args, names, strict=False)]
        results = func(*args, **kwargs or {})
        # cuDNN's LSE can have a fourth axis, the efficient backend pads its LSE with more rows, and
        # flash has its O padded with more channels.
        self.lse = results[1].flatten(2)[..., : args[0].shape[2]]
        if self.supplied:
            o, lse = self.supplied
            results[0][..., : o.shape[3]].copy_(o)
            self.lse.copy_(lse)
        return results
