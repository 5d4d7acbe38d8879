"""assert_attention and record_sdpa, on PyTorch's and JAX's tensors."""

import random
import subprocess
import sys

import attncheck
import h5py
import numpy as np
import pytest
import torch
from conftest import BUILD
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa

pytestmark = pytest.mark.heavy


def tensors(*shapes, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=generator).to(dtype).requires_grad_() for s in shapes]


def state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        random.getstate(),
        torch.get_num_threads(),
        torch.backends.cuda.flash_sdp_enabled(),
        torch.backends.cuda.math_sdp_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.nn.functional.scaled_dot_product_attention,
    )


def test_nothing_global_is_touched(tmp_path):
    q, k, v = tensors(*[(1, 2, 20, 16)] * 3)
    before = state()
    with attncheck.record_sdpa(tmp_path):
        out = sdpa(q, k, v)
    attncheck.assert_attention(q, k, v, out)
    attncheck.capture(tmp_path / "call.h5", q, k, v, out)
    attncheck.reference(q, k, v)
    assert state() == before and q.grad is None


def test_importing_it_imports_no_framework():
    code = (
        "import attncheck, sys; sys.exit(any(m in sys.modules for m in ('torch', 'jax', 'pytest')))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=BUILD / "python", check=True)


def test_the_wrong_corner_fails_with_a_hint():
    q, k, v = tensors((1, 2, 20, 16), (1, 2, 30, 16), (1, 2, 30, 16))
    out = sdpa(q, k, v, causal_lower_right(20, 30))
    attncheck.assert_attention(q, k, v, out, causal=True, align="br")
    with pytest.raises(AssertionError, match="align='br'"):
        attncheck.assert_attention(q, k, v, out, causal=True)


def test_jax_arrays_and_fp8():
    import jax

    q, k, v = jax.random.normal(jax.random.key(0), (3, 2, 20, 4, 16), "bfloat16")
    out = jax.nn.dot_product_attention(q, k, v)
    assert attncheck.assert_attention(q, k, v, out, axes="bshd")["case"].startswith("dtype=bf16")
    with pytest.raises(AssertionError, match="axes='bshd'"):
        attncheck.assert_attention(q, k, v, out)
    q, k, v = (x.detach().to(torch.float8_e5m2) for x in tensors(*[(1, 2, 20, 16)] * 3))
    out = sdpa(q.float() * 0.5, k.float(), v.float()).half()
    record = attncheck.assert_attention(q, k, v, out, q_descale=0.5, k_descale=1, v_descale=1)
    assert record["case"].startswith("dtype=e5m2,odtype=fp16")


def contents(path):
    with h5py.File(path) as file:
        return file.attrs["order"], file.attrs["case"], sorted(file.get("outputs", []))


def test_a_step_is_recorded_in_order_with_each_calls_own_gradients(tool):
    q, k, v, bias = tensors((2, 4, 9, 8), (2, 2, 12, 8), (2, 2, 12, 8), (4, 9, 12))
    mask = torch.arange(12) % 3 > 0

    def step():
        x = sdpa(q, k, v, bias, scale=0.5, enable_gqa=True)
        x = sdpa(query=x, key=k, value=v, attn_mask=mask[None], enable_gqa=True)
        x = x + sdpa(x, k, v, causal_lower_right(9, 12), enable_gqa=True)
        x = sdpa(*[x.view(2, 2, 2, 9, 8)] * 3, None, 0.0, True).flatten(0, 2)
        x = sdpa(x, x[:1].expand(8, -1, -1), x)
        with torch.no_grad():
            sdpa(q, q, q)
        return torch.autograd.grad(x.float().square().sum(), (q, k, v, bias))

    with sdpa_kernel(SDPBackend.MATH):
        with attncheck.record_sdpa(tool.folder / "calls", accuracy="exact") as paths:
            recorded = step()
        assert all(map(torch.equal, recorded, step()))
    usual = ["dk", "dq", "dv", "o"]
    assert [contents(path) for path in paths] == [
        (0, "dtype=bf16,b=2,hq=4,hkv=2,sq=9,skv=12,d=8,scale=0.5,bias=1hqk", ["dbias", *usual]),
        (1, "dtype=bf16,b=2,hq=4,hkv=2,sq=9,skv=12,d=8,mask=111k", usual),
        (2, "dtype=bf16,b=2,hq=4,hkv=2,sq=9,skv=12,d=8,causal=1,align=br", usual),
        (3, "dtype=bf16,b=4,hq=2,sq=9,d=8,causal=1", usual),
        (4, "dtype=bf16,hq=8,sq=9,d=8", usual),
        (5, "dtype=bf16,b=2,hq=4,sq=9,d=8,grad=0", ["o"]),
    ]
    assert "judged as: forward exact (6), backward exact (5)" in tool("check", *paths).out
    assert tool.run("cpu", "--inputs", *paths).out.endswith("6 passed, 0 failed, 0 skipped\n")
    with pytest.raises(FileExistsError), attncheck.record_sdpa(tool.folder / "calls"):
        pass


def test_autocast_and_checkpointing(tool):
    layer = torch.nn.MultiheadAttention(32, 2, batch_first=True)
    x, mask = tensors((2, 9, 32), (9, 9), dtype=torch.float32)
    with attncheck.record_sdpa(tool.folder) as paths:
        with torch.autocast("cpu", torch.bfloat16):
            y = layer(x, x, x, attn_mask=mask, need_weights=False)[0]
            y = y + torch.utils.checkpoint.checkpoint(sdpa, x, x, x, use_reentrant=False)
        y.float().square().sum().backward()
    assert [contents(path)[1:] for path in paths] == [
        ("dtype=bf16,b=2,hq=2,sq=9,d=16,bias=11qk", ["dbias", "dk", "dq", "dv", "o"]),
        ("dtype=bf16,hq=2,sq=9,d=32", ["dk", "dq", "dv", "o"]),
    ]
    tool("check", *paths)


def test_only_the_first_backward_pass_is_kept(tool):
    q, k, v, first, second = tensors(*[(1, 2, 9, 8)] * 5, dtype=torch.float32)
    with attncheck.record_sdpa(tool.folder) as paths, sdpa_kernel(SDPBackend.MATH):
        out = sdpa(q, k, v)
        out.backward(first, retain_graph=True)
        torch.autograd.grad(out, q, second)
        (slope,) = torch.autograd.grad(sdpa(q, k, v), q, first, create_graph=True)
        slope.square().sum().backward()
    assert [contents(path)[2] for path in paths] == [["dk", "dq", "dv", "o"], ["dq", "o"]]
    tool("check", *paths)


def test_calls_that_cannot_be_judged_give_warnings(tool):
    (q,) = tensors((1, 2, 9, 8))
    with pytest.warns() as warned, attncheck.record_sdpa(tool.folder / "a") as paths:
        sdpa(q.double(), q.double(), q.double())
        sdpa(q, q, q, dropout_p=0.5)
        torch.vmap(sdpa)(q, q, q)
    assert [contents(path)[::2] for path in paths] == [(1, [])]
    said = " ".join(str(warning.message) for warning in warned)
    assert all(text in said for text in ("call 0 is not saved", "dropout", "call 2 is not saved"))
    with pytest.raises(ValueError, match="flsh"), attncheck.record_sdpa("c", accuracy="flsh"):
        pass
    with pytest.warns(match="nothing called"), attncheck.record_sdpa(tool.folder / "b"):
        pass
