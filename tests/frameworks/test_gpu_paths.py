"""What the adapters do on a GPU, as far as a CPU can show it.

Most of these call an adapter in this process, which saves a worker's import of its framework.
"""

import math
import os
import re
import runpy
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import attncheck
import pytest
from attncheck import Decline, Layout, Problem
from conftest import ROOT

pytestmark = pytest.mark.heavy

STAND_IN = Path(__file__).with_name("sdpa_stand_in.py")


@pytest.fixture
def torch():
    """PyTorch, whose flags for cuBLAS are put back afterwards."""
    torch = import_module("torch")
    yield torch
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = False
    matmul.allow_fp16_reduced_precision_reduction = True
    matmul.allow_bf16_reduced_precision_reduction = True


def opened(kernel, device=None, **options):
    """A copy, as a worker would have it."""
    kernel = replace(
        kernel,
        device=device or kernel.device,
        options=kernel.options | options,
        hooks=dict(kernel.hooks),
    )
    if "open" in kernel.hooks:
        kernel.hooks["open"](kernel)
    kernel.settle()
    return kernel


def bundled(module, name, device=None, **options):
    return opened(getattr(import_module(f"attncheck.adapters.{module}"), name), device, **options)


def modelled(name, **options):
    return opened(getattr(import_module("sdpa_stand_in"), name), **options)


def problem(kernel, bias_layout=None, **fields):
    x = {"dtype": "bf16", "b": 2, "hq": 2, "hkv": 2, "sq": 40, "skv": 40, "d": 16, "grad": True}
    x |= {"scale": 0.25, "causal": False, "window": (-1, -1), "features": frozenset()}
    x |= dict.fromkeys(("diagonal", "chunk", "softcap", "dropout", "seed"), 0) | fields
    x = {"dv": x["d"], "odtype": x["dtype"], "device": kernel.device} | x

    def layout(*names):
        shape = tuple(x[names["bhsd".index(axis)]] for axis in kernel.axes)
        return Layout(x["dtype"], shape, tuple(math.prod(shape[n:]) for n in range(1, 5)))

    layouts = {"q": layout("b", "hq", "sq", "d"), "k": layout("b", "hkv", "skv", "d")}
    layouts["v"] = layout("b", "hkv", "skv", "dv")
    if bias_layout:
        layouts["bias"], x["features"] = bias_layout, x["features"] | {"bias"}
    return Problem(**x, options=kernel.options, layouts=layouts)


def plan(kernel, **fields):
    return kernel.hooks["query"](problem(kernel, **fields))


def tensors(torch, p):
    """Q, K, V and dO."""
    generator = torch.Generator().manual_seed(1)
    shapes = [*(p.layouts[name].shape for name in "qkv"), (p.b, p.hq, p.sq, p.dv)]
    return [torch.randn(shape, generator=generator).bfloat16() for shape in shapes]


@pytest.mark.parametrize("name", ["flash", "cudnn", "auto"])
def test_sdpa_declares_a_partial_for_each_query_head(name):
    assert plan(modelled(name), hq=8, hkv=2).partials == (0, 4)
    assert plan(modelled(name)).fields().get("backward_partials", 0) == 0


def test_the_blocks_of_cpu_flash_are_declared_only_on_a_cpu():
    assert plan(modelled("flash", blocks=True), sq=512, hq=4).partials == (0, 2)
    assert plan(bundled("torch_sdpa", "flash", blocks=True), sq=512, hq=4).partials == (0, 16)
    assert plan(bundled("torch_sdpa", "flash"), hq=4).fields().get("backward_partials", 0) == 0


@pytest.mark.parametrize("name", ["efficient", "cudnn"])
def test_a_bias_that_is_broadcast_over_keys_is_declined_unless_a_mask_fills_it_out(name):
    bias = Layout("bf16", (1, 2, 40, 1), (0, 40, 1, 0))
    with pytest.raises(Decline, match="PyTorch refuses"):
        plan(modelled(name), bias_layout=bias)
    assert plan(modelled(name), bias_layout=bias, features=frozenset({"causal"})).path == name
    assert plan(modelled("auto"), bias_layout=bias).path == "math"


def test_an_fp32_bias_is_declined_only_by_the_backend_that_refuses_it():
    bias = Layout("fp32", (1, 1, 40, 40), (0, 0, 40, 1))
    for name in ("efficient", "auto"):
        with pytest.raises(Decline, match="dtype"):
            plan(modelled(name), bias_layout=bias)
    assert plan(modelled("efficient"), bias_layout=bias, dtype="fp32").path == "efficient"
    assert plan(modelled("cudnn"), bias_layout=bias).path == "cudnn"


def test_the_efficient_backend_declares_its_three_tf32_products():
    assert plan(modelled("efficient"), dtype="fp32").habits == "3xtf32"
    assert not plan(modelled("efficient")).habits


@pytest.mark.parametrize(("name", "d"), [("flash", 12), ("efficient", 16), ("cudnn", 16)])
def test_a_fused_backend_gives_lse_and_takes_that_of_a_whole_row(torch, name, d):
    kernel = modelled(name)
    assert kernel.lse == "e" and "supplied" in kernel.features
    whole, half = problem(kernel, d=d, skv=80), problem(kernel, d=d)
    q, k, v, do = tensors(torch, whole)
    o, lse = kernel(q, k, v, whole)
    # As in a ring of two.
    halves = zip(k.chunk(2, 2), v.chunk(2, 2), strict=True)
    parts = [kernel.hooks["backward"](q, *kv, o.contiguous(), lse, do, half) for kv in halves]
    gradients = {x: torch.cat([part[x] for part in parts], 2) for x in ("dk", "dv")}
    gradients["dq"] = parts[0]["dq"] + parts[1]["dq"]
    attncheck.assert_attention(q, k, v, o, scale=0.25, lse=lse, do=do, partials=(0, 2), **gradients)


def test_the_efficient_backend_gives_dbias_and_its_own_lse_for_an_empty_row(torch):
    kernel = modelled("efficient")
    bias = torch.linspace(-2, 2, 1600).view(1, 1, 40, 40).bfloat16()
    bias[0, 0, 3] = -torch.inf
    p = problem(kernel, bias=bias, features=frozenset({"bias", "dbias"}))
    q, k, v, do = tensors(torch, p)
    o, lse = kernel(q, k, v, p)
    gradients = kernel.hooks["backward"](q, k, v, o, lse, do, p)
    assert "dbias" in gradients
    attncheck.assert_attention(
        q, k, v, o, scale=0.25, bias=bias, lse=lse, empty_lse=kernel.empty_lse, do=do, **gradients
    )


def test_the_lse_that_is_taken_from_real_sdpa_is_that_of_its_operator(torch):
    direct, tapped = bundled("torch_sdpa", "flash"), bundled("torch_sdpa", "flash", "cuda")
    assert direct.function is not tapped.function
    p = problem(direct, hq=4, skv=50)
    q, k, v, do = tensors(torch, p)
    o, lse = direct(q, k, v, p)
    assert all(map(torch.equal, tapped(q, k, v, p), (o, lse)))
    ours, theirs = (x.hooks["backward"](q, k, v, o / 2, lse + 1, do, p) for x in (tapped, direct))
    assert all(map(torch.equal, ours.values(), theirs))


def test_sdpa_is_left_as_a_model_calls_it_on_request_and_on_rocm(torch, monkeypatch):
    kernels = [modelled("cudnn", lse=False), bundled("torch_sdpa", "flash", lse=False)]
    monkeypatch.setattr(torch.version, "hip", "7.0")
    for kernel in [*kernels, modelled("flash")]:
        assert kernel.lse is None and "backward" not in kernel.hooks


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("name", "passes", "failures"),
    # For cuDNN, PyTorch masks with a finite number, so a row with no keys attends to all of them.
    [("flash", 44, 0), ("efficient", 69, 0), ("cudnn", 75, 3)],
)
def test_smoke_on_the_model_of_each_backend(tool, name, passes, failures):
    outcome = tool.run(f"{STAND_IN}:{name}", "--suite=smoke", "--reruns=0", status=None)
    summary = outcome.results["summary"]
    assert (summary["passed"], summary["failed"]) == (passes, failures)
    assert "error" not in {case["cause"] for case in outcome.cases}
    assert not any("lse" in case["absent"] for case in outcome.cases if case["status"] == "passed")


@pytest.mark.nightly
def test_the_model_of_cuda_flash_runs_inside_the_ring(tool):
    case = "--case=dtype=bf16,hq=2,sq=96,d=32,causal=1,ring=2,order=zigzag"
    assert tool.run(f"{STAND_IN}:flash", case).cases[0]["absent"] == []


@pytest.mark.parametrize(
    ("module", "name"), [("torch_eager", "eager"), ("torch_flex", "flex"), ("torch_sdpa", "math")]
)
def test_cublas_is_kept_from_rounding_that_is_not_declared(torch, module, name):
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = True
    bundled(module, name, "cuda")
    assert not matmul.allow_tf32
    assert not matmul.allow_fp16_reduced_precision_reduction
    assert not matmul.allow_bf16_reduced_precision_reduction


def test_onnx_runtime_declares_tf32_and_sums_in_fp32_on_a_gpu(monkeypatch):
    providers = ["CPUExecutionProvider", "CUDAExecutionProvider"]
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: providers)
    monkeypatch.setattr(os, "environ", {})
    kernel = import_module("attncheck.adapters.onnx_attention").attention
    assert not plan(opened(kernel), dtype="fp32").habits
    on_gpu = opened(replace(kernel, options={"device": "cuda"}))
    assert plan(on_gpu, dtype="fp32").habits == "tf32"
    assert os.environ == {"ORT_CUDA_GEMM_OPTIONS": "2"}


@pytest.mark.parametrize(
    ("device", "habits"), [("cpu", ()), ("cuda:1", "tf32"), ("tpu", "bf16-products")]
)
def test_jax_nn_declares_how_its_device_multiplies_fp32(device, habits):
    assert plan(bundled("jax_nn", "nn", device), dtype="fp32").habits == habits


def test_the_manuals_jax_example_multiplies_fp32_in_full_on_a_gpu(tmp_path):
    jax = import_module("jax")
    source = re.search(r"# windowed.py\n.*?(?=```)", (ROOT / "docs/python.md").read_text(), re.S)
    (tmp_path / "windowed.py").write_text(source[0])
    kernel = runpy.run_path(tmp_path / "windowed.py")["attention"]
    p, x = problem(kernel), jax.ShapeDtypeStruct((2, 40, 2, 16), "float32")
    both = jax.jit(lambda *qkv: jax.vjp(lambda *qkv: kernel(*qkv, p), *qkv)[1](qkv[0]))
    text = both.trace(x, x, x).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.parametrize("sizes", [{"d": 8, "dv": 16}, {"d": 16, "dv": 15}])
def test_flex_declines_a_small_head_only_when_it_is_compiled_for_a_gpu(torch, sizes):
    kernel = bundled("torch_flex", "flex", compile=True)
    with pytest.raises(Decline, match="16"):
        plan(kernel, device="cuda", **sizes)
    assert plan(kernel, device="cuda", d=16).path == plan(kernel, **sizes).path == "compiled"
    assert plan(replace(kernel, options={"compile": False}), device="cuda", **sizes)


def test_flex_has_a_backward_pass_only_if_pytorch_gives_it_one(torch, monkeypatch):
    def refuse(q, k, v):
        if q.requires_grad:
            raise NotImplementedError("no backward pass on a CPU")

    assert bundled("torch_flex", "flex").grad
    # Where PyTorch 2.11 refuses.
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", refuse)
    kernel = bundled("torch_flex", "flex")
    assert not kernel.grad and kernel.lse == "e"


@pytest.mark.parametrize(
    ("sq", "skv", "grad", "refusal"),
    [
        (64, 64, True, None),
        (1, 256, False, None),
        (96, 96, False, "power of 2"),
        (192, 192, False, "multiple"),
        (64, 128, True, "same number of blocks"),
    ],
)
def test_pallas_declines_just_what_jax_will_not_lower_for_a_gpu(sq, skv, grad, refusal):
    kernel = bundled("jax_pallas", "pallas", "cuda")
    if refusal:
        with pytest.raises(Decline, match=refusal):
            plan(kernel, sq=sq, skv=skv, grad=grad)
    else:
        assert plan(kernel, sq=sq, skv=skv, grad=grad).path == "compiled"


@pytest.mark.parametrize(
    ("message", "raised"),
    [("all dimensions of b must be >= 16 ", Decline), ("anything else", ValueError)],
)
def test_pallas_declines_a_small_head_if_jax_does_and_hides_no_other_error(
    monkeypatch, message, raised
):
    def mha(*arguments, **options):
        raise ValueError(message)

    monkeypatch.setattr("attncheck.adapters.jax_pallas.mha", mha)
    with pytest.raises(raised):
        plan(bundled("jax_pallas", "pallas", "cuda"), sq=128, skv=128, d=8)
