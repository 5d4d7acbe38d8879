"""The SDPA adapters as they would run on an NVIDIA GPU, over a CPU model of PyTorch's CUDA side.

The model has what the three fused operators refuse, the shapes and layouts of their results, and
what they round to 16 bits. PyTorch's own autograd joins each to its backward operator. It shows
that an adapter keeps their conventions, and nothing about their CUDA kernels.
"""

from dataclasses import replace

import torch
from attncheck.adapters import torch_sdpa
from torch.nn.attention import SDPBackend
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

aten, cuda = torch.ops.aten, torch.backends.cuda
LIBRARY = torch.library.Library("aten", "IMPL")
SEED = torch.zeros((), dtype=torch.long)


def operator(function):
    LIBRARY.impl(f"_scaled_dot_product_{function.__name__}", function, "CPU")


def widened(x, heads):
    return x.float().repeat_interleave(heads // x.shape[1], 1)


def scores(q, k, bias, causal, scale):
    s = q.float() @ widened(k, q.shape[1]).mT * scale + (0 if bias is None else bias.float())
    return s.where(torch.ones(s.shape[2:], dtype=bool).tril(), -torch.inf) if causal else s


def forward(q, k, v, bias, causal, scale, empty_lse):
    """O, with tokens before heads in memory, and LSE."""
    s = scores(q, k, bias, causal, scale)
    top = s.amax(-1, keepdim=True).nan_to_num(neginf=0)
    p = (s - top).exp()
    total = p.sum(-1, keepdim=True).clamp(min=1)
    o = (p.to(q.dtype).float() @ widened(v, q.shape[1]) / total).to(q.dtype)
    lse = (top + total.log())[..., 0].masked_fill(s.isneginf().all(-1), empty_lse)
    return o.transpose(1, 2).contiguous().transpose(1, 2), lse


def backward(do, q, k, v, o, lse, bias, causal, scale):
    """dQ, dK, dV and dS. Each query head's dK and dV are rounded before they are summed."""
    assert lse.is_contiguous() and o.transpose(1, 2).is_contiguous()
    dtype, heads, do = q.dtype, q.shape[1], do.float()
    lse = lse.flatten(2)[..., : q.shape[2], None].nan_to_num(neginf=0)
    p = (scores(q, k, bias, causal, scale) - lse).exp()
    ds = (p * (do @ widened(v, heads).mT - (do * o).sum(-1, keepdim=True))).to(dtype).float()
    parts = ds.mT @ q.float() * scale, p.to(dtype).float().mT @ do
    dk, dv = (x.to(dtype).unflatten(1, (k.shape[1], -1)).sum(2) for x in parts)
    return (ds @ widened(k, heads) * scale).to(dtype), dk, dv, ds.to(dtype)


def lower_right(q, k, causal):
    """The flash operator's causal mask, as a bias."""
    return (
        torch.full((q.shape[2], k.shape[2]), -torch.inf).triu(k.shape[2] - q.shape[2] + 1)
        if causal
        else None
    )


@operator
def flash_attention(q, k, v, dropout=0.0, causal=False, debug=False, *, scale):
    assert q.shape[3] % 8 == 0
    results = forward(q, k, v, lower_right(q, k, causal), False, scale, torch.inf)
    return *results, None, None, q.shape[2], k.shape[2], SEED.clone(), SEED.clone(), None


@operator
def flash_attention_backward(do, q, k, v, o, lse, _q, _k, sq, skv, dropout, causal, *_, scale):
    return backward(do, q, k, v, o, lse, lower_right(q, k, causal), False, scale)[:3]


@operator
def efficient_attention(q, k, v, bias, with_lse, dropout=0.0, causal=False, *, scale):
    if bias is not None and bias.dtype != q.dtype:
        raise RuntimeError("the bias must have the dtype of Q")
    o, lse = forward(q, k, v, bias, causal, scale, 0)
    lse = pad(lse, (0, -q.shape[2] % 32), value=torch.inf)
    return o, lse if with_lse else lse[..., :0], SEED.clone(), SEED.clone()


@operator
def efficient_attention_backward(
    do, q, k, v, bias, o, lse, seed, offset, dropout, wanted, causal=False, *, scale
):
    assert lse.shape[2] % 32 == 0 and lse[..., q.shape[2] :].isposinf().all()
    dq, dk, dv, ds = backward(do, q, k, v, o, lse, bias, causal, scale)
    return dq, dk, dv, ds if wanted[3] else None


@operator
def cudnn_attention(q, k, v, bias, with_lse, dropout=0.0, causal=False, debug=False, *, scale):
    o, lse = forward(q, k, v, bias, causal, scale, -torch.inf)
    stats = lse[..., None].clone() if with_lse else None
    return o, stats, None, None, q.shape[2], k.shape[2], SEED.clone(), SEED.clone(), None


@operator
def cudnn_attention_backward(do, q, k, v, o, lse, seed, offset, bias, *rest, scale):
    return backward(do, q, k, v, o, lse, bias, rest[-1], scale)[:3]


def choice(q, k, v, attn_mask, is_causal, scale, enable_gqa=False):
    masked, d, dv = attn_mask is not None, q.shape[3], v.shape[3]
    fused = all(x.stride(-1) == 1 for x in (q, k, v, attn_mask) if x is not None)
    narrow, aligned = q.dtype != torch.float32, d % 8 == 0 and dv % 8 == 0
    square = not is_causal or q.shape[2] == k.shape[2]
    learnt = masked and attn_mask.requires_grad
    if cuda.flash_sdp_enabled() and fused and narrow and square and not masked and d == dv <= 256:
        return SDPBackend.FLASH_ATTENTION.value
    if cuda.mem_efficient_sdp_enabled() and fused and aligned and not enable_gqa:
        return SDPBackend.EFFICIENT_ATTENTION.value
    if cuda.math_sdp_enabled():
        return SDPBackend.MATH.value
    if cuda.cudnn_sdp_enabled() and fused and narrow and aligned and not learnt:
        return SDPBackend.CUDNN_ATTENTION.value
    raise RuntimeError("No available kernel")


def sdpa(q, k, v, **arguments):
    backend = SDPBackend(choice(q, k, v, **arguments))
    mask, causal, scale = (arguments[name] for name in ("attn_mask", "is_causal", "scale"))
    if backend == SDPBackend.MATH:
        with torch.nn.attention.sdpa_kernel(backend):
            return scaled_dot_product_attention(q, k, v, **arguments)
    if backend == SDPBackend.FLASH_ATTENTION:
        d = q.shape[3]
        q, k, v = (pad(x, (0, -d % 8)) for x in (q, k, v))
        return aten._scaled_dot_product_flash_attention(q, k, v, 0, causal, scale=scale)[0][..., :d]
    is_cudnn = backend == SDPBackend.CUDNN_ATTENTION
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -65504 if is_cudnn else -torch.inf).to(q.dtype)
    mask = None if mask is None else mask.expand(*q.shape[:3], k.shape[2])
    call = getattr(aten, f"_scaled_dot_product_{'cudnn' if is_cudnn else 'efficient'}_attention")
    return call(q, k, v, mask, q.requires_grad, 0, causal, scale=scale)[0]


class Gpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kwargs.get("device") == "cuda":
            kwargs["device"] = "cpu"
        func = {torch._fused_sdp_choice: choice, scaled_dot_product_attention: sdpa}.get(func, func)
        return func(*args, **kwargs)


def believing(function):
    def call(*arguments):
        with Gpu():
            return function(*arguments[:-1], replace(arguments[-1], device="cuda"))

    return call


def on_the_model(adapter):
    """A copy of an adapter that is told that its device is a GPU, while its tensors stay here."""

    def start(kernel):
        kernel.device = "cuda"
        adapter.hooks["open"](kernel)
        kernel.device, kernel.function = "cpu", believing(kernel.function)
        for name in kernel.hooks.keys() - {"open"}:
            kernel.hooks[name] = believing(kernel.hooks[name])

    hooks = adapter.hooks | {"open": start}
    return replace(adapter, device="cpu", options=dict(adapter.options), hooks=hooks)


flash, efficient, cudnn, auto = (
    on_the_model(getattr(torch_sdpa, name)) for name in ("flash", "efficient", "cudnn", "auto")
)
