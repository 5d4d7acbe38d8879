"""torch.nn.functional.scaled_dot_product_attention, pinned to one backend or left to choose."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

import attncheck
from attncheck import Decline, Kernel, Layout, Plan, Problem
from attncheck.adapters import cublas
from attncheck.adapters.sdpa_lse import Tap

FEATURES = (
    "causal window negative-window diagonal positions chunk segments mask bias gqa dv strides "
    "inner-stride"
)
EXPLICIT = {"window", "diagonal", "positions", "chunk", "segments", "mask", "bias"}
MASKS = {"causal", "window", "chunk", "segments", "mask"}
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
NAMES = {
    "MATH": "math",
    "FLASH_ATTENTION": "flash",
    "EFFICIENT_ATTENTION": "efficient",
    "CUDNN_ATTENTION": "cudnn",
}
# What each fused backend writes on an NVIDIA GPU as the LSE of a row with no keys.
EMPTY_LSE = {"flash": torch.inf, "efficient": 0, "cudnn": -torch.inf}


def arguments(p: Problem, mask: Tensor | None) -> dict[str, Any]:
    # Older releases have no enable_gqa.
    gqa = {"enable_gqa": True} if p.hq != p.hkv else {}
    return {"attn_mask": mask, "is_causal": p.causal and mask is None, "scale": p.scale, **gqa}


def mask_of(p: Problem) -> Tensor | None:
    """SDPA has one tensor for every mask but the top-left causal one, and for the bias."""
    if not p.features & EXPLICIT:
        return None
    visible = p.visible()
    if p.bias is None or visible is None:
        return visible if p.bias is None else p.bias
    return torch.where(visible, p.bias, -torch.inf)


def mask_layout(p: Problem) -> Layout:
    """What the choice of a backend depends on in `mask_of`, for a case that has no data yet."""
    if "bias" in p.features and not p.features & MASKS:
        return p.layouts["bias"]
    dtype = p.layouts.get("bias", p.layouts["q"]).dtype
    return Layout(dtype, (1, 1, p.sq, p.skv), (0, 0, p.skv, 1))


def choose(p: Problem) -> str:
    """The backend that PyTorch picks from those that are enabled, given tensors like the case's."""

    def like(layout: Layout, grad: bool) -> Tensor:
        # Strides that would span gigabytes are cut down, keeping their alignment.
        strides = [step if step < 1 << 20 else step % 256 + 256 for step in layout.strides]
        dtype, device = DTYPES[layout.dtype], "cuda" if p.device == "gpu" else p.device
        return torch.empty_strided(
            layout.shape, strides, dtype=dtype, device=device
        ).requires_grad_(grad)

    if p.hq != p.hkv and torch.__version__ < (2, 5):
        raise Decline("SDPA has no GQA before PyTorch 2.5")
    q, k, v = (like(p.layouts[name], p.grad) for name in "qkv")
    mask = like(mask_layout(p), "dbias" in p.features) if p.features & EXPLICIT else None
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            return NAMES[SDPBackend(torch._fused_sdp_choice(q, k, v, **arguments(p, mask))).name]
        except RuntimeError as error:
            if "No available kernel" not in str(error) and "No viable backend" not in str(error):
                raise
    reasons = [str(warning.message).split(" (Triggered")[0] for warning in said]
    useful = [text for text in reasons if "not used because" not in text and "disabled" not in text]
    # The sizes that follow would make each skip a kind of its own.
    raise Decline(f"PyTorch refuses: {useful[0].split('. ')[0] if useful else 'no reason given'}")


def pinned(backend: Any) -> AbstractContextManager[None]:
    return nullcontext() if backend is None else sdpa_kernel(backend)


def is_lower_right(backend: Any, p: Problem) -> bool:
    """Whether it is a case for the GPU's flash operator, whose `is_causal` is bottom-right."""
    alone = p.features & EXPLICIT == {"diagonal"} and p.causal and p.diagonal == p.skv - p.sq
    return alone and backend == SDPBackend.FLASH_ATTENTION and not p.device.startswith("cpu")


def lower_right(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Tensor:
    """The call that SDPA makes for `causal_lower_right`."""
    padded = (pad(x, (0, -p.d % 8)) if p.d % 8 else x for x in (q, k, v))
    results = torch.ops.aten._scaled_dot_product_flash_attention(*padded, 0.0, True, scale=p.scale)
    return results[0][..., : p.d]


def plan_of(backend: Any, p: Problem) -> Plan:
    with pinned(backend):
        unmasked = replace(p, causal=False, features=p.features - {"causal", "diagonal"})
        chosen = choose(unmasked if is_lower_right(backend, p) else p)
    if chosen == "math":
        # It has worked in fp32 since PyTorch 2.5.
        if torch.__version__ < (2, 5):
            return Plan("eager", path=chosen)
        # `mask_of` expands a broadcast bias, so dS is rounded to its dtype before it is summed.
        expanded = "dbias" in p.features and p.features & MASKS
        return Plan(("exact", "flash" if expanded else "exact"), path=chosen)
    if chosen == "efficient" and mask_layout(p).dtype != p.dtype:
        # PyTorch chooses this backend all the same, and its operator then raises.
        raise Decline("PyTorch refuses: the efficient backend's bias must have the dtype of Q")
    if chosen in ("flash", "cudnn") and p.hq != p.hkv and not p.device.startswith("cpu"):
        # dK and dV are rounded for each query head, and then summed.
        return Plan("flash", (0, p.hq // p.hkv), path=chosen)
    if chosen == "efficient" and p.dtype == "fp32" and not torch.version.hip:
        return Plan("flash", habits="3xtf32", path=chosen)
    return Plan("flash", path=chosen)


def operator_arguments(p: Problem) -> dict[str, Any]:
    """Unlike SDPA, the CPU operators take a mask beside `is_causal`, and only an additive one."""
    causal = p.causal and not p.features & {"diagonal", "positions"}
    mask = mask_of(p.without("causal") if causal else p)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(DTYPES[p.dtype])
    return {"dropout_p": 0.0, "is_causal": causal, "attn_mask": mask, "scale": p.scale}


def cpu_forward(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        q, k, v, **operator_arguments(p)
    )


def cpu_backward(
    q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor, p: Problem
) -> Any:
    # O and LSE go back as the forward operator laid them out.
    o, lse = torch.empty_like(q).copy_(o), lse.transpose(1, 2).contiguous().transpose(1, 2)
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
        do, q, k, v, o, lse, **operator_arguments(p)
    )


def tap_lse(kernel: Kernel) -> None:
    """Makes a kernel that calls SDPA return LSE, and take O and LSE in its backward pass."""
    sdpa = kernel.function

    def forward(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Any:
        with Tap() as tap:
            return sdpa(q, k, v, p), tap.lse

    def backward(
        q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor, p: Problem
    ) -> Any:
        leaves = {"dq": q, "dk": k, "dv": v} | ({"dbias": p.bias} if "dbias" in p.features else {})
        with torch.enable_grad(), Tap((o, lse)):
            inputs = [x.requires_grad_() for x in leaves.values()]
            out = sdpa(q, k, v, p)
        return dict(zip(leaves, torch.autograd.grad(out, inputs, do), strict=True))

    kernel.function = forward
    kernel.backward(backward)


def expose_lse(kernel: Kernel, name: str) -> None:
    if kernel.device.startswith("cpu"):
        # Calling the two operators spares the backward pass the forward one that `Tap` needs.
        kernel.function, kernel.empty_lse = cpu_forward, 0
        kernel.backward(cpu_backward)
    elif kernel.device.startswith(("cuda", "gpu")) and not torch.version.hip:
        tap_lse(kernel)
        kernel.empty_lse = EMPTY_LSE[name]
    else:
        return
    kernel.lse, kernel.features = "e", [*kernel.features, "supplied"]


def adapter(backend: Any, features: str, device: str = "cpu") -> Kernel:
    name = "auto" if backend is None else NAMES[backend.name]
    options = {"lse": True} if name in EMPTY_LSE else {}

    @attncheck.kernel("torch", features=features, device=device, options=options)
    def sdpa(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> Tensor:
        if is_lower_right(backend, p):
            return lower_right(q, k, v, p)
        with pinned(backend):
            return scaled_dot_product_attention(q, k, v, **arguments(p, mask_of(p)))

    sdpa.query(lambda p: plan_of(backend, p))

    @sdpa.open
    def settle(kernel: Kernel) -> None:
        if device != "cpu" and kernel.device.startswith("cpu"):
            raise Decline("this backend runs only on a GPU")
        cublas.keep_to_fp32()
        if kernel.options.get("lse"):
            expose_lse(kernel, name)

    sdpa.name = f"torch:{name}"
    return sdpa


math = adapter(SDPBackend.MATH, f"{FEATURES} dbias")
auto = adapter(None, f"{FEATURES} dbias")
efficient = adapter(SDPBackend.EFFICIENT_ATTENTION, f"{FEATURES} dbias", "cuda")
cudnn = adapter(SDPBackend.CUDNN_ATTENTION, FEATURES, "cuda")
flash = adapter(SDPBackend.FLASH_ATTENTION, FEATURES)
flash.options["blocks"] = False


@flash.query
def count_partials(p: Problem) -> Plan:
    """With `--opt blocks=1`, declares that the CPU backward adds up its blocks in 16 bits."""
    if p.options["lse"] and p.device.startswith("cpu") and "inner-stride" in p.features:
        # SDPA would not choose the operator for these, but the operator itself takes them.
        layouts = {n: replace(x, strides=(*x.strides[:-1], 1)) for n, x in p.layouts.items()}
        p = replace(p, layouts=dict(p.layouts) | {name: layouts[name] for name in "qkv"})
    plan = plan_of(SDPBackend.FLASH_ATTENTION, p)
    if not (p.options["blocks"] and p.device.startswith("cpu")):
        return plan
    queries = 256 if p.sq >= 768 else 64 if p.sq >= 192 else 32
    blocks = max(-(-p.sq // queries) * (p.hq // p.hkv), -(-p.skv // 512))
    return replace(plan, partials=(0, blocks))
