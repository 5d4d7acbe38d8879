"""The adapters of serving engines, and keys chosen by index in FlexAttention.

vLLM's adapter is not here, since PyPI has only a third party's build of its CPU operators.
"""

import pytest
from conftest import BUILD
from test_adapters import BASELINE, findings_of, nightly

pytestmark = pytest.mark.heavy

# scripts/test installs it. This build has SSE3 alone, whatever the processor has.
OPTIONS = {"ggml": [f"--opt=library={BUILD}/ggml/lib/libggml-cpu.so"]}
STEP = "causal=1,align=br,grad=0"


def run(tool, kernel, *args, status=0):
    tool.env |= BASELINE
    return tool.run(kernel, *OPTIONS.get(kernel, []), *args, status=status)


def flags(cases):
    return [f"--case={case}" for case in cases]


# Between them, a kernel's cases use each argument that its adapter passes.
PASSES = {
    "onnxruntime:gqa": [
        "dtype=fp32,hq=4,hkv=2,sq=40,d=32,scale=0.3,softcap=3,bias=1hqk,grad=0",
        f"dtype=fp16,hq=4,hkv=2,sq=1,skv=90,d=32,kvlens=90:33,window=20:0,sinks=1,{STEP},pad=finite",
        f"dtype=fp32,hq=2,sq=9,skv=70,d=32,qlens=9:2,kvlens=40:70,{STEP},pad=finite",
        f"dtype=fp32,kvdtype=int8,descale=tensor,hq=4,hkv=2,sq=3,skv=70,d=32,{STEP}",
        f"dtype=fp16,kvdtype=int4,descale=tensor,hq=4,hkv=2,sq=3,skv=70,d=32,{STEP}",
        f"dtype=fp16,kvdtype=int4,descale=tensor,sq=3,skv=70,d=32,kvlens=70:9,append=1,{STEP},pad=zero",
    ],
    "ggml": [
        f"dtype=fp16,hq=4,hkv=2,sq=70,skv=90,d=32,scale=0.3,softcap=3,bias=1hqk,sinks=1,{STEP}",
        "dtype=bf16,odtype=fp32,sq=3,skv=90,d=64,dv=32,vfromk=1,kvlens=90:33,grad=0,pad=finite",
        f"dtype=fp32,kvdtype=int8,vdtype=int4,kvscale=block,scaledtype=fp16,sq=3,skv=70,d=64,{STEP}",
        f"dtype=fp32,kvdtype=e2m1,kvscale=block,scaledtype=e8m0,sq=3,skv=70,d=64,{STEP}",
        "dtype=fp32,b=2,hq=4,hkv=2,sq=70,skv=200,d=32,blocks=3,blockk=32,grad=0",
        f"dtype=fp32,b=2,sq=9,skv=40,d=32,topk=30,tree=1,{STEP}",
        f"dtype=fp32,b=2,sq=70,d=32,spans=2,{STEP}",
    ],
    "openvino": [
        f"dtype=fp32,b=2,hq=4,hkv=2,sq=40,skv=90,d=32,dv=48,scale=0.3,alibi=1,sinks=1,{STEP}",
        f"dtype=fp32,kvdtype=fp16,hq=2,sq=1,skv=2100,d=32,{STEP}",
        f"dtype=fp32,sq=9,skv=99,d=32,qlens=9:1,kvlens=99:70,prefix=64,page=32,window=50:0,{STEP}",
        f"dtype=fp32,sq=40,skv=90,d=32,qlens=40:1:7,kvlens=90:33:7,batching=packed,tree=1,{STEP}",
        f"dtype=fp32,b=2,sq=70,skv=100,d=32,spans=2,{STEP}",
        # Spans that touch, and one that begins among the earlier keys and outreaches the window.
        f"dtype=fp32,b=2,sq=6,skv=7,d=32,spans=3,{STEP}",
        f"dtype=fp32,b=2,sq=70,skv=140,d=32,spans=1,window=3:0,{STEP}",
    ],
}


@pytest.mark.parametrize("kernel", PASSES)
def test_each_argument_reaches_the_backend(tool, kernel):
    # The default cache of 8 bits would hide a small mistake.
    exact = ["--opt=cache=f32"] * (kernel == "openvino")
    outcome = run(tool, kernel, *exact, *flags(PASSES[kernel]))
    assert outcome.out.endswith(f"\n{len(PASSES[kernel])} passed, 0 failed, 0 skipped\n")


@pytest.mark.parametrize("kernel", ["ggml", "openvino"])
def test_each_finding_shows(tool, kernel):
    flag, text = findings_of(kernel)
    cases = [line.split()[1] for line in text.splitlines() if "- dtype=" in line]
    # What OpenVINO's stale sums hold would otherwise depend on which thread did what.
    flag += ["--opt=threads=1"]
    summary = run(tool, kernel, *flags([PASSES[kernel][0], *cases]), *flag).results["summary"]
    assert (summary["passed"], summary["known_failures"]) == (1, len(cases))


def test_declaring_its_sums_explains_the_decode_of_ggml(tool):
    run(tool, "ggml", "--opt=sums=1", "--case=dtype=fp16,hq=8,hkv=1,sq=1,skv=255,d=64,grad=0")


@pytest.mark.parametrize("cache", [nightly("f16"), nightly("u4")])
def test_openvino_declares_how_it_rounds_its_cache(tool, cache):
    case = f"--case=dtype=fp32,hq=2,sq=40,skv=70,d=64,{STEP}"
    run(tool, "openvino", f"--opt=cache={cache}", case)
    run(tool, "openvino", f"--opt=cache={cache}", "--opt=quantized=", case, status=1)


def test_a_missing_library_is_named(tool):
    outcome = tool.run("ggml", "--opt=library=./absent.so", "--suite=smoke", status=3)
    assert "give the path of libggml-cpu.so as --opt library=" in outcome.err


LISTS = "dtype=fp32,b=2,hq=4,hkv=2,sq=20,skv=70,d=16,causal=1,align=br"
EVERY_FORM = [
    f"{LISTS},topk=37,tree=1,dlse=1",
    f"{LISTS},blocks=3,blockk=8,blockq=4,spans=2,window=30:0",
]


def test_flex_takes_keys_by_index_with_gradients(tool):
    outcome = run(tool, "torch:flex", *flags(EVERY_FORM))
    assert outcome.out.endswith("\n2 passed, 0 failed, 0 skipped\n")
    assert all({"lse", "dq", "dk", "dv"} <= set(case["tensors"]) for case in outcome.cases)


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("kernel", "passes", "selection"),
    [
        ("torch:flex", 6, ["--suite=serving"]),
        ("ggml", 27, ["--suite=serving", "--opt=sums=1"]),
        # Whether it hides a NaN query depends on the processor; docs/findings.md has that finding.
        ("onnxruntime:gqa", 250, ["--exclude=nan=q"]),
        ("openvino", 40, ["--group=serving", "--opt=cache=f32", "--exclude=alibi=1"]),
    ],
)
def test_a_suite_finds_nothing_more(tool, kernel, passes, selection):
    assert run(tool, kernel, *selection).results["summary"]["passed"] >= passes
