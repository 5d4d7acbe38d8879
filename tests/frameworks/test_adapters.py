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


@pytest.mark.parametrize(
    ("kernel", "passes", "selection"),
    [
        ("jax:nn", 68, []),
        ("jax:pallas", 40, []),
        ("torch:math", 85, []),
        ("torch:flash", 76, []),
        ("torch:auto", 82, []),
        ("torch:eager", 91, []),
        ("onnxruntime", 38, []),
        # These compile for each case.
        ("torch:flex", 17, groups("basics", "masks", "scores")),
        ("jax:splash", 8, groups("corners", "scores")),
    ],
)
def test_smoke_shows_exactly_the_findings(tool, kernel, passes, selection):
    tool.env |= BASELINE
    known = FINDINGS / f"{kernel.replace(':', '-')}.yaml"
    flag = ["--known-failures", known] if known.exists() else []
    summary = tool.run(kernel, "--suite", "smoke", *selection, *flag).results["summary"]
    listed = known.read_text().count("- dtype=") if flag else 0
    assert (summary["passed"], summary["known_failures"]) == (passes, listed)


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


def test_flash_runs_inside_the_ring(tool):
    meshes = (
        "--filter=ring=2,ulysses=1,dp=1",
        "--group=meshes",
        "--group=windows",
        "--group=cross",
    )
    outcome = tool.run("torch:flash", "--opt=blocks=1", "--suite=sharded", *meshes)
    assert outcome.out.endswith("9 passed, 0 failed, 0 skipped\n")


@pytest.mark.parametrize("example", ["torch_distributed", "jax_shard_map"])
def test_the_sharded_examples_pass(tool, example):
    case = "--case=dtype=bf16,b=2,hq=8,hkv=2,sq=99,skv=130,d=16,causal=1,align=br,ring=2,"
    meshes = ["ulysses=4", "dp=2,tp=2"] if "jax" in example else ["ulysses=2,order=zigzag", "dp=2"]
    outcome = tool.run(
        f"{ROOT}/python/examples/{example}.py:attention", *(case + m for m in meshes)
    )
    assert outcome.out.endswith("2 passed, 0 failed, 0 skipped\n")


def test_the_triton_example_passes_in_the_interpreter(tool):
    tool.env["TRITON_INTERPRET"] = "1"
    kernel = f"{ROOT}/python/examples/triton_attention.py:attention"
    selection = groups("basics", "corners", "windows", "heads", "storage")
    summary = tool.run(kernel, "--suite", "smoke", *selection).results["summary"]
    assert summary["paths"] == {"interpreted": summary["passed"]} and summary["passed"] > 15
