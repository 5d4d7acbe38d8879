"""Users' kernels in PyTorch and JAX."""

import pytest

pytestmark = pytest.mark.heavy

SOURCE = """
import attncheck, torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

class Forgetful(torch.autograd.Function):
    @staticmethod
    def forward(_, k, seen):
        _.seen = seen
        return k.clone()

    @staticmethod
    def backward(_, dk):
        result = torch.empty_like(dk)
        result[:, :, : _.seen] = dk[:, :, : _.seen]
        return result, None

@attncheck.kernel("torch", features="causal strides inner-stride gqa output-dtype")
def mine(q, k, v, p):
    print(q.stride(), q.untyped_storage().data_ptr() == v.untyped_storage().data_ptr())
    if p.sq == 11:
        k = k.detach()
    if p.sq == 12:
        k = Forgetful.apply(k, p.sq)
    if p.sq == 13:
        v.data[0, 0, 1, 2] = 5
    if p.sq == 14:
        q, k, v = q.detach(), k.detach(), v.detach()
    if p.sq == 15:
        q = q + (q - q.detach()) * 0.02
    wide = (x.float() for x in (q, k, v))
    o = sdpa(*wide, is_causal=p.causal, scale=p.scale, enable_gqa=True)
    return o if p.odtype == "fp32" else o.to(q.dtype)

@attncheck.kernel("torch", features="descale gqa", dtypes=[torch.float8_e4m3fn], accuracy="exact")
def fp8(q, k, v, p):
    descales = (p.q_descale.repeat_interleave(p.hq // p.hkv, 1), p.k_descale, p.v_descale)
    real = (x.float() * descale[..., None, None] for x, descale in zip((q, k, v), descales))
    return sdpa(*real, scale=p.scale, enable_gqa=True).bfloat16()

@attncheck.kernel("torch", features="lengths packed causal", axes="bshd", accuracy="exact")
def packed(q, k, v, p):
    o = torch.zeros(q.shape)
    for n in range(p.b):
        i = slice(p.q_starts[n], p.q_starts[n] + p.q_lengths[n])
        j = slice(p.kv_starts[n], p.kv_starts[n] + p.kv_lengths[n])
        one = (x.transpose(1, 2).float() for x in (q[:, i], k[:, j], v[:, j]))
        o[:, i] = sdpa(*one, is_causal=p.causal, scale=p.scale).transpose(1, 2)
    return o.to(q.dtype)

@attncheck.kernel("torch", features="dropout own-dropout")
def drawn(q, k, v, p):
    generator = torch.Generator().manual_seed(p.seed)
    keep = torch.rand(p.b, p.hq, p.sq, p.skv, generator=generator) >= p.dropout
    weights = (q @ k.mT * p.scale).softmax(-1) * keep / (1 - p.dropout)
    return {"o": weights @ v, "keep": keep}
"""


@pytest.fixture
def run(tool):
    (tool.folder / "mine.py").write_text(SOURCE)
    return lambda name, cases, status=0: tool.run(
        f"mine.py:{name}", *(f"--case={case}" for case in cases), status=status
    )


def test_autograd_is_judged_and_its_mistakes_are_caught(run):
    cases = [f"dtype=bf16,sq={sq},skv=40,d=16,causal=1" for sq in range(10, 16)]
    right, unused, unwritten, changed, detached, scaled = run("mine", cases, status=1).cases
    assert right["status"] == "passed" and right["absent"] == ["lse"]
    assert unused["reason"].endswith("dk is missing")
    assert unwritten["fails"] == ["dk", "non-finite"]
    assert changed["reason"] == "forward changed its input v[0, 0, 1, 2]"
    assert "grad=False" in detached["reason"] and scaled["fails"] == ["dq"]


def test_tensors_have_real_strides_and_share_storage(run):
    case = "dtype=bf16,b=2,hq=3,hkv=1,sq=5,d=8,"
    keys = ["layout=qkv", "layout=inner", "layout=far", "layout=broadcast", "odtype=fp32"]
    outcome = run("mine", [case + key for key in keys])
    assert outcome.err.splitlines()[:3] == [
        "(200, 8, 40, 1) True",
        "(120, 1, 24, 3) False",
        "(24, 8, 1073742128, 1) False",
    ]
    assert outcome.out.endswith("5 passed, 0 failed, 0 skipped\n")


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("fp8", "dtype=e4m3,b=2,hq=4,hkv=2,sq=40,d=16,descale=head"),
        ("packed", "dtype=fp16,hq=2,sq=40,d=16,causal=1,qlens=40:7,kvlens=9:33,batching=gaps"),
        ("drawn", "dtype=fp32,hq=2,sq=90,d=16,dropout=0.3"),
    ],
)
def test_the_tensors_of_features_arrive(run, name, case):
    assert run(name, [case]).cases[0]["status"] == "passed"


def test_jax_skips_strided_cases(tool):
    cases = ("--case=dtype=bf16,hq=2,sq=9,d=8,layout=bshd", "--case=dtype=bf16,hq=2,sq=9,d=8")
    outcome = tool.run("jax:nn", *cases)
    assert [case["reason"] for case in outcome.cases] == [
        "the kernel does not declare: strides",
        None,
    ]
