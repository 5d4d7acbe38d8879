"""FlexAttention's functions in assert_attention, and the files that frameworks save."""

import attncheck
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa

pytestmark = pytest.mark.heavy

B, H, S = 2, 4, 70
SLOPES = 2.0 ** -torch.arange(1.0, H + 1)
DOCUMENTS = torch.stack([torch.arange(S) // n for n in (20, 33)])
TABLE = torch.randn(H, 2 * S, generator=torch.Generator().manual_seed(1))


def tensors(dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(B, h, S, 32, generator=generator).to(dtype) for h in (H, 2, 2, H)]


def documents(b, h, i, j):
    return (DOCUMENTS[b][i] == DOCUMENTS[b][j]) & (j <= i)


def by_hand(mod, q, k, v, do):
    """Both passes in float32, by a loop that shares nothing with FlexAttention."""
    q, k, v = (x.requires_grad_() for x in (q, k, v))
    s = q @ k.repeat_interleave(2, 1).mT / 32**0.5
    i, j = torch.arange(S)[:, None], torch.arange(S)
    s = torch.stack([mod(s[b, h], b, h, i, j) for b in range(B) for h in range(H)])
    out = s.view(B, H, S, S).softmax(3) @ v.repeat_interleave(2, 1)
    gradients = torch.autograd.grad(out, (q, k, v), do)
    return {"out": out, "do": do} | dict(zip(("dq", "dk", "dv"), gradients, strict=True))


FITTED = {
    "bias=1hqk": lambda s, b, h, i, j: s - SLOPES[h] * (i - j).abs(),
    "scale=0.35": lambda s, b, h, i, j: 2 * s + TABLE[h][i - j + S],
    "softcap=2": lambda s, b, h, i, j: 2 * torch.tanh(s / 2),
    "prebias=1hqk,softcap=3": lambda s, b, h, i, j: 3 * torch.tanh((s + TABLE[h][i + j]) / 3),
    "mask=11qk": lambda s, b, h, i, j: torch.where(j <= i, s, -torch.inf),
    "bias=11qk": lambda s, b, h, i, j: torch.where(j <= i // 4, s, -1e4),
}


@pytest.mark.parametrize("keys", FITTED)
def test_a_score_mod_is_judged_in_both_passes(keys):
    q, k, v, do = tensors()
    mod = FITTED[keys]
    record = attncheck.assert_attention(q, k, v, **by_hand(mod, q, k, v, do), score_mod=mod)
    assert keys in record["case"] and "dq" in record["tensors"]
    off = by_hand(lambda s, *at: mod(s * 1.001, *at), q, k, v, do)
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(q, k, v, **off, score_mod=mod)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_passes_with_its_own_functions_and_not_with_others():
    q, k, v, _ = tensors(torch.bfloat16)
    blocks, mod = create_block_mask(documents, B, None, S, S, "cpu"), FITTED["bias=1hqk"]
    out = flex_attention(q, k, v, mod, blocks, enable_gqa=True)
    call = {"score_mod": mod, "accuracy": "eager"}
    assert (
        "mask=b1qk" in attncheck.assert_attention(q, k, v, out, mask_mod=documents, **call)["case"]
    )
    with pytest.raises(AssertionError, match="only sequence 1"):
        attncheck.assert_attention(q, k, v, out, mask_mod=lambda b, *at: documents(0, *at), **call)
    with pytest.raises(ValueError, match="as .mask_mod"):
        attncheck.assert_attention(q, k, v, out, mask_mod=blocks)
    with pytest.raises(ValueError, match="cannot go with softcap"):
        attncheck.assert_attention(q, k, v, out, **call, softcap=3)


@pytest.mark.parametrize(
    "mod", [lambda s, *_: s * s, lambda s, *_: s.relu(), lambda s, b, h, *_: s * (1 + 3 * h)]
)
def test_any_other_score_mod_is_judged_forward_only(mod):
    q, k, v, do = tensors()
    results = by_hand(mod, q, k, v, do)
    attncheck.assert_attention(q, k, v, results["out"], score_mod=mod)
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(q, k, v, results["out"], score_mod=lambda *x: mod(*x) * 1.001)
    with pytest.raises(ValueError, match="only its forward pass"):
        attncheck.assert_attention(q, k, v, **results, score_mod=mod)


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: jnp.from_dlpack(x.contiguous())])
def test_a_packed_batch_keeps_its_frameworks_dtype(convert):
    q, k, v, _ = tensors(torch.bfloat16)
    out = sdpa(q, k, v, enable_gqa=True)
    packed = (convert(x.swapaxes(1, 2).flatten(0, 1)) for x in (q, k, v, out))
    starts = convert(torch.tensor([0, S, 2 * S], dtype=torch.int32))
    assert "dtype=bf16,b=2" in attncheck.assert_attention(*packed, cu_seqlens=starts)["case"]


def test_each_frameworks_file_is_checked(tool):
    q, k, v, _ = tensors(torch.bfloat16)
    mask = torch.ones(S, S).tril(5).bool()
    call = {"q": q, "k": k, "v": v, "out": sdpa(q, k, v, mask, scale=0.3, enable_gqa=True)}
    call["attn_mask"] = mask
    torch.save(
        call | {"scale": 0.3, "is_causal": False, "window_size": (-1, -1)}, tool.folder / "a.pt"
    )
    metadata = {"format": "pt", "scale": "0.3", "window_size": "(None, None)", "causal": "False"}
    save_file(call, tool.folder / "a.safetensors", metadata)
    np.savez(tool.folder / "a.npz", **{n: jnp.from_dlpack(x) for n, x in call.items()}, scale=0.3)
    done = tool("check", "a.pt", "a.safetensors", "a.npz", "--out", "out")
    assert len(done.cases) == 3 and len({x["case"] for x in done.cases}) == 1
    assert done.cases[0]["case"].startswith("dtype=bf16")
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(**attncheck.load(tool.folder / "a.safetensors", causal=True))


class Intruder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_code_in_a_pt_file_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"q": Intruder(tmp_path / "intruded")}, tmp_path / "call.pt")
    with pytest.raises(ValueError, match="could run code"):
        attncheck.load(tmp_path / "call.pt")
    assert not (tmp_path / "intruded").exists()
    torch.save(tensors(), tmp_path / "call.pt")
    with pytest.raises(ValueError, match="holds a list; save a dict"):
        attncheck.load(tmp_path / "call.pt")
