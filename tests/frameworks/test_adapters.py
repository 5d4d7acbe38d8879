"""The bundled adapters on smoke, which must show the documented findings and no others."""

import re
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.heavy

FINDINGS = Path(__file__).with_name("findings")
# What is found must not depend on which matrix instructions this processor has.
BASELINE = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def groups(*names):
    return [f"--group={name}" for name in names]


def nightly(*values):
    return pytest.param(*values, marks=pytest.mark.nightly)


def findings_of(kernel):
    known = FINDINGS / f"{kernel.replace(':', '-')}.yaml"
    return (["--known-failures", known], known.read_text()) if known.exists() else ([], "")


@pytest.mark.parametrize(
    ("kernel", "passes", "selection"),
    [
        ("torch:math", 85, []),
        ("torch:flash", 76, []),
        nightly("torch:auto", 82, []),
        ("torch:eager", 91, []),
        ("onnxruntime", 38, []),
        # These compile for each case.
        nightly("jax:nn", 68, []),
        nightly("jax:pallas", 41, []),
        nightly("torch:flex", 17, groups("basics", "masks", "scores")),
        nightly("jax:splash", 8, groups("corners", "scores")),
    ],
)
def test_smoke_shows_exactly_the_findings(tool, kernel, passes, selection):
    tool.env |= BASELINE
    flag, text = findings_of(kernel)
    summary = tool.run(kernel, "--suite", "smoke", *selection, *flag).results["summary"]
    assert (summary["passed"], summary["known_failures"]) == (passes, text.count("- dtype="))


# For the adapters that compile for each case: a few cases with many features, and a finding.
FEW = {
    "jax:nn": [
        "dtype=bf16,b=2,hq=4,hkv=2,sq=70,skv=90,d=32,causal=1,align=br,bias=1hqk",
        "dtype=fp16,hq=2,sq=70,d=32,scale=0.3,window=20:3",
        "dtype=bf16,b=2,hq=2,sq=70,d=32,mask=b1qk",
        "dtype=fp32,sq=20,skv=30,d=16,causal=1,qlens=20:7,kvlens=30:9,grad=0,pad=finite",
    ],
    "jax:pallas": [
        "dtype=bf16,b=2,hq=2,sq=128,d=64,scale=0.2,causal=1",
        "dtype=fp16,hq=2,sq=193,skv=67,d=64,causal=1",
        "dtype=fp32,sq=64,d=16,segments=3,grad=0",
    ],
    "torch:flex": [
        "dtype=bf16,b=2,hq=4,hkv=2,sq=70,skv=90,d=32,causal=1,align=br,window=30:0,softcap=5,alibi=1",
        "dtype=bf16,b=2,hq=2,sq=70,d=32,bias=b1qk,biasfill=lowest",
    ],
    "jax:splash": [
        "dtype=bf16,hq=4,hkv=2,sq=70,skv=90,d=32,causal=1,align=br,softcap=5,sinks=1",
        "dtype=fp32,sq=70,d=32,causal=1,window=9:0,chunk=32,segments=3,grad=0",
    ],
}


@pytest.mark.parametrize("kernel", FEW)
def test_an_adapter_that_compiles_runs_a_few_cases(tool, kernel):
    tool.env |= BASELINE
    flag, text = findings_of(kernel)
    outcome = tool.run(kernel, *(f"--case={case}" for case in FEW[kernel]), *flag)
    listed = sum(f"- {case}\n" in text for case in FEW[kernel])
    summary = outcome.results["summary"]
    assert (summary["passed"], summary["known_failures"]) == (len(FEW[kernel]) - listed, listed)


def test_onnx_runtime_is_given_its_past_and_its_lengths(tool):
    step = "--case=dtype=fp32,hq=4,hkv=2,sq=4,skv=50,d=16,grad=0,"
    cases = [
        "causal=1,align=br,window=9:0",
        "causal=1,align=br,kvlens=50:17,pad=finite",
        "causal=1,kvlens=50:17,pad=finite",
    ]
    outcome = tool.run("onnxruntime", *(step + case for case in cases))
    assert outcome.out.endswith("\n3 passed, 0 failed, 0 skipped\n")


def test_each_expected_failure_is_a_documented_finding():
    headings = re.findall(r"^### (.*)", (ROOT / "docs/findings.md").read_text(), re.M)
    texts = [path.read_text() for path in FINDINGS.glob("*.yaml")]
    reasons = re.findall(r"^- reason: (.*)", "".join(texts), re.M)
    assert reasons and set(reasons) <= set(headings)


def test_declaring_its_blocks_explains_the_flash_backward(tool):
    case = ("--case", "dtype=fp16,hq=2,sq=150,skv=203,d=64,fill=halves")
    assert tool.run("torch:flash", *case, status=1).cases[0]["fails"] == ["dv"]
    assert "with 5 partials" in tool.run("torch:flash", "--opt", "blocks=1", *case).out


def test_auto_records_what_pytorch_chose(tool):
    outcome = tool.run(
        "torch:auto", "--case=dtype=bf16,sq=9,d=8", "--case=dtype=bf16,sq=9,d=8,dv=4"
    )
    assert [case["path"] for case in outcome.cases] == ["flash", "math"]
    refused = tool.run("torch:flash", "--case=dtype=bf16,sq=9,d=8,dv=4", status=3)
    assert "same last dimension" in refused.out


@pytest.mark.parametrize("kernel", ["torch:cudnn", "torch:efficient", "jax:nn", "onnxruntime"])
def test_without_a_gpu_nothing_is_tested(tool, kernel):
    tool.env["CUDA_VISIBLE_DEVICES"] = ""
    outcome = tool.run(kernel, "--opt", "device=cuda", "--suite", "smoke", status=3)
    assert re.search("finds no GPU|no device 'cuda'", outcome.err)


@pytest.mark.nightly
def test_flash_runs_inside_the_ring(tool):
    meshes = (
        "--filter=ring=2,ulysses=1,dp=1",
        "--group=meshes",
        "--group=windows",
        "--group=cross",
    )
    outcome = tool.run("torch:flash", "--opt=blocks=1", "--suite=sharded", *meshes)
    assert outcome.out.endswith("9 passed, 0 failed, 0 skipped\n")


@pytest.mark.parametrize(
    ("example", "meshes"),
    [
        # Each rank imports the framework, so two ranks take half the time of four.
        ("torch_distributed", ["order=zigzag"]),
        ("jax_shard_map", ["order=contiguous"]),
        nightly("torch_distributed", ["ulysses=2,order=zigzag", "dp=2"]),
        nightly("jax_shard_map", ["ulysses=4", "dp=2,tp=2"]),
    ],
)
def test_the_sharded_examples_pass(tool, example, meshes):
    case = "--case=dtype=bf16,b=2,hq=8,hkv=2,sq=99,skv=130,d=16,causal=1,align=br,ring=2,"
    outcome = tool.run(
        f"{ROOT}/python/examples/{example}.py:attention", *(case + m for m in meshes)
    )
    assert outcome.out.endswith(f"\n{len(meshes)} passed, 0 failed, 0 skipped\n")


@pytest.mark.parametrize(
    ("selection", "least"),
    [
        (groups("corners"), 3),
        nightly(groups("basics", "corners", "windows", "heads", "storage"), 16),
    ],
)
def test_the_triton_example_passes_in_the_interpreter(tool, selection, least):
    tool.env["TRITON_INTERPRET"] = "1"
    kernel = f"{ROOT}/python/examples/triton_attention.py:attention"
    summary = tool.run(kernel, "--suite", "smoke", *selection).results["summary"]
    assert summary["paths"] == {"interpreted": summary["passed"]} and summary["passed"] >= least


@pytest.mark.parametrize(
    ("name", "case", "habit"),
    [
        ("base_2", "dtype=bf16,hq=2,sq=384,d=112,grad=0", "scale16"),
        (
            "group_query",
            "dtype=fp16,hq=3,sq=154,d=64,causal=1,sinks=1,grad=0,fill=outliers",
            "sinks16",
        ),
    ],
)
def test_a_library_that_rounds_a_constant_passes_once_it_says_so(tool, name, case, habit):
    kernel = f"{Path(__file__).with_name('rounded_constants.py')}:{name}"
    kept = tool.run(kernel, "--case", case, status=1).cases[0]["kept"]
    tool("check", kept, "--habits", habit)


def test_a_user_is_warned_where_tritons_interpreter_fails_a_correct_kernel(tool):
    tool.env["TRITON_INTERPRET"] = "1"
    (tool.folder / "sums.py").write_text(
        "import torch, triton, triton.language as tl\n"
        "from torch.nn.functional import scaled_dot_product_attention as sdpa\n"
        "@triton.jit\n"
        "def loop(n):\n"
        "    for _ in range(n): pass\n"
        "def attention(q, k, v, is_causal=False, scale=None):\n"
        "    if q.shape[2] == 4: loop[(1,)](4)\n"
        "    return sdpa(q.float(), k.float(), v.float(), scale=scale).to(q.dtype)\n"
    )
    cases = [f"--case=dtype={dtype},sq={n},d=8" for dtype in ("fp16", "bf16") for n in (3, 4)]
    said = tool.run("sums.py:attention", *cases, status=1).err
    assert said.count("--exclude dtype=bf16") == 1 and said.count("numpy<2.4") == 1
