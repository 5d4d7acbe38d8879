"""The device path and the device kernels. Nothing here needs a GPU, or uses one."""

import re
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT
from guides import shell

EMULATED = ["cuda-emu", "hip-emu"]
THREE = [f"--case=dtype=fp32,sq={sq},d=16" for sq in (12, 13, 14)]
EVERYTHING = [
    "dtype=bf16,b=2,hq=4,hkv=2,sq=70,skv=45,d=40,dv=24,causal=1,align=br,window=20:0,softcap=2",
    "dtype=fp16,hq=2,sq=33,d=256,dv=130,bias=1h1k,odtype=fp32,layout=far",
    "dtype=fp32,hq=2,sq=40,d=17,causal=1,align=br,qlens=40:0:9,kvlens=3:7:40,batching=gaps",
    "dtype=fp16,sq=40,d=128,qlens=17:40,kvlens=33:0,bias=b1qk,biasfill=inf,layout=qkv",
]
CASES = [f"--case={case}" for case in EVERYTHING]
# Unused slots hold NaN. The first has a window that begins inside a split and ends in the next.
DECODES = [
    "dtype=bf16,kvdtype=e4m3,descale=head,hq=6,hkv=2,sq=4,skv=600,d=24,causal=1,align=br,"
    "window=99:0,softcap=2,qlens=4:1:0:3,kvlens=600:257:9:2,batching=packed,page=16",
    "dtype=fp16,kvdtype=e5m2,descale=tensor,hq=12,hkv=1,sq=1,skv=300,d=40,dv=256,"
    "kvlens=300:0:17,page=48,odtype=fp32",
    "dtype=fp16,kvdtype=e4m3fnuz,vdtype=e5m2fnuz,descale=head,b=2,hq=2,sq=2,skv=70,d=16,"
    "bias=b1qk,page=1",
    "dtype=bf16,hq=2,hkv=1,sq=16,skv=270,d=16,causal=1,align=br,kvlens=270:64,prefix=64,page=32",
]
NO_DEVICE = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}


def unruly(tool, what, *args, status=0):
    plugin = BUILD / "tests/unruly-device.so"
    return tool.run(plugin, f"--opt=do={what}", *THREE, *args, status=status)


def digests(outcome):
    return [{name: x["digest"] for name, x in case["tensors"].items()} for case in outcome.cases]


@pytest.mark.nightly
@pytest.mark.parametrize("kernel", EMULATED)
def test_the_emulated_kernels_pass_smoke(tool, kernel):
    assert tool.run(kernel, "--suite", "smoke", "--reruns=0").results["summary"]["passed"] == 87


@pytest.mark.parametrize("kernel", EMULATED)
@pytest.mark.large
def test_every_feature_passes_with_the_same_bits_in_any_order_of_threads(tool, kernel):
    outcome = tool.run(kernel, *CASES)
    assert outcome.results["summary"]["passed"] == 4 and outcome.results["kernel"]["deterministic"]
    assert digests(tool.run(kernel, *CASES, "--opt=shuffle=7", "--reruns=0")) == digests(outcome)
    paths = ["tensor cores"] * 2 + ["plain", "tensor cores"] if "cuda" in kernel else ["plain"] * 4
    assert [case["path"] for case in outcome.cases] == paths


@pytest.mark.parametrize("kernel", EMULATED)
def test_paged_decodes_pass_with_the_same_bits_in_any_order_of_threads(tool, kernel):
    cases = [f"--case={case}" for case in DECODES]
    outcome = tool.run(kernel, *cases)
    verdicts = [(case["status"], case["path"]) for case in outcome.cases]
    assert verdicts == [("passed", "paged decode")] * len(DECODES)
    assert outcome.results["kernel"]["batch_invariant"]
    assert digests(tool.run(kernel, *cases, "--opt=shuffle=7", "--reruns=0")) == digests(outcome)


def test_each_fp8_format_is_decoded_with_its_subnormals_and_its_nan(tool):
    # These exponents leave most of V subnormal.
    formats = {"e4m3": -7, "e4m3fnuz": -8, "e5m2": -15, "e5m2fnuz": -16}
    cases = [
        f"--case=dtype=bf16,kvdtype={name},sq=1,skv=9,d=64,page=16,{more}"
        for name, exponent in formats.items()
        for more in (f"vexp={exponent}", "nan=k")
    ]
    assert tool.run("hip-emu", *cases, "--reruns=0").results["summary"]["passed"] == len(cases)


def test_what_the_decoder_does_not_take_is_declined_with_a_reason(tool):
    reasons = {
        "dtype=bf16,sq=1,page=16": "no backward pass",
        "dtype=fp32,sq=1,page=16,grad=0": "a Q of 16 bits",
        "dtype=bf16,sq=17,page=16,grad=0": "at most 16 queries",
        "dtype=bf16,sq=1,page=16,grad=0,dv=257": "over 256 channels",
        "dtype=bf16,sq=1,kvdtype=e4m3": "must be paged",
        "dtype=bf16,sq=1,kvdtype=fp16,page=16": "fp16 is not among its kv_dtypes",
    }
    outcome = tool.run("cuda-emu", *(f"--case={case},skv=20,d=16" for case in reasons), status=3)
    for case, reason in zip(outcome.cases, reasons.values(), strict=True):
        assert case["cause"] == "declined" and reason in case["reason"]


def test_atomics_pass_and_do_not_claim_determinism(tool):
    one, other = (tool.run("hip-emu", *CASES, "--opt=atomic=1", f"--opt=shuffle={n}") for n in "12")
    assert not one.results["kernel"]["deterministic"]
    assert digests(one)[2]["dq"] != digests(other)[2]["dq"]


def test_tensor_cores_truncate_and_round_p(tool):
    case = "--case=dtype=fp16,sq=16,d=256,odtype=fp32,grad=0,fill=uniform,scale=1"
    cores, plain = (tool.run("cuda-emu", case, f"--opt=tensor_cores={n}").tensors for n in "10")
    assert cores["o"]["relative_error"] > 5 * plain["o"]["relative_error"]
    assert cores["lse"]["worst"]["z"] < 0


@pytest.mark.parametrize("kernel", EMULATED)
def test_they_run_inside_the_ring_and_every_report_says_emulated(tool, kernel):
    case = "dtype=bf16,hq=4,hkv=2,sq=75,d=32,causal=1,sinks=1,ring=2,ulysses=2,order=zigzag"
    outcome = tool.run(kernel, "--case", case, "--reruns=0")
    assert outcome.cases[0]["absent"] == [] and outcome.cases[0]["kernel"]["emulated"]
    assert "EMULATED, not run on hardware" in outcome.out
    for report in ("junit.xml", "report.html"):
        assert f"{kernel} (emulated)" in (tool.folder / "out" / report).read_text()
    assert "EMULATED" not in tool.run("cpu", THREE[0]).out


@pytest.mark.parametrize(
    ("what", "cause", "text"),
    [
        ("write-past-end", "out-of-bounds", "+3 from o[0, 0, 12, 15]"),
        ("overrun-workspace", "out-of-bounds", "from workspace"),
        ("change-input", "changed-input", "k[0, 0, 4, 5]"),
        ("write-nothing", "numerics", "208 of 208 are NaN, infinite or never written"),
        ("read-workspace", "numerics", "1 of 208 are NaN"),
        ("read-shared", "numerics", "1 of 208 are NaN"),
        ("host-reads", "crash", "signal 11"),
        ("huge-block", "error", "a launch failed: invalid configuration"),
        ("diverge", "error", "the device failed: divergent barrier in block 0: thread 32 is at a"),
        ("diverge-in-warp", "error", "thread 0 is at an exchange on line"),
        ("huge-workspace", "declined", "the device has no room"),
    ],
)
def test_misconduct_on_the_device_costs_one_case(tool, what, cause, text):
    outcome = unruly(tool, what, status=int(cause != "declined"))
    assert [case["cause"] for case in outcome.cases] == [None, cause, None] and text in outcome.out
    assert outcome.cases[0]["passes"]["forward"]["seconds"] > 0


def test_a_lost_device_is_a_failure_and_not_a_skip(tool):
    assert "the device is lost" in unruly(tool, "lost-device", status=1).cases[0]["reason"]


def test_a_per_rank_kernel_reports_its_device(tool):
    assert "EMULATED, not run on hardware: emulator" in unruly(tool, "per-rank").out


def test_shuffling_exposes_a_race_that_one_order_hides(tool):
    unruly(tool, "race")
    assert unruly(tool, "race", "--opt=shuffle=1", status=1).cases[1]["cause"] == "numerics"


def test_a_device_is_chosen_by_number(tool):
    tool.run("cuda-emu", THREE[0], "--opt=device=0")
    assert "no such CUDA device" in tool.run("cuda-emu", THREE[0], "--opt=device=1", status=3).err
    assert "number of a device" in tool.run("cuda-emu", THREE[0], "--opt=device=x", status=2).err


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("forward.cuh", "__syncthreads(); /* V may be overwritten */", "", "numerics"),
        ("forward.cuh", "weights.row(r)[c] =", "weights.row(r)[c + 2] =", "crash"),
    ],
)
def test_a_removed_barrier_and_a_shared_overrun_are_caught(tool, file, old, new, cause):
    source = tool.folder / "gpu"
    shutil.copytree(ROOT / "kernels/gpu", source)
    text = (source / file).read_text()
    assert text.count(old) == 1
    (source / file).write_text(text.replace(old, new))
    # The line in the manual.
    line = re.search(r"^    (c\+\+ .*\\\n.*)", (ROOT / "docs/gpu.md").read_text(), re.M)[1]
    line = line.replace("mine.cu", f"{source}/attention.cu -D__HIP_PLATFORM_AMD__ -O0")
    subprocess.run(line.replace("mine.so", f"{source}.so"), shell=True, cwd=ROOT, check=True)
    assert tool.run("./gpu.so", "--case=dtype=fp32,sq=40,d=16", status=1).cases[0]["cause"] == cause


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kernel", "marks"),
    [("cuda", [b"-arch sm_80", b"-arch sm_90"]), ("hip", [b"amdgcn-amd-amdhsa--gfx90a"])],
)
def test_the_real_plugins_are_built_and_say_that_there_is_no_device(tool, kernel, marks):
    plugin = (BUILD / f"kernels/gpu/{kernel}.so").read_bytes()
    assert all(mark in plugin for mark in [*marks, b"decode_split"])
    tool.env |= NO_DEVICE
    outcome = tool.run(kernel, "--suite", "smoke", status=3)
    assert f"no {kernel.upper()} driver or device" in outcome.err


@pytest.mark.heavy
def test_the_cuda_example_builds_outside_the_tree_as_it_says(tool):
    shutil.copy(ROOT / "kernels/example/example.cu", tool.folder)
    line = re.search(r"nvcc .*\n.*", (tool.folder / "example.cu").read_text())[0]
    done = shell(tool, line.replace("\n *", "\n"))
    assert done.returncode == 0, done.stdout
    tool.env |= NO_DEVICE
    assert "no CUDA driver or device" in tool.run("./mine.so", THREE[0], status=3).err


def test_a_kernel_that_was_not_built_says_what_to_install(tool):
    shutil.copy(BUILD / "attncheck", tool.folder)
    argv = ["./attncheck", "run", "--kernel", "hip", THREE[0]]
    done = subprocess.run(argv, cwd=tool.folder, env=tool.env, capture_output=True, text=True)
    assert done.returncode == 3 and "install hipcc" in done.stderr


@pytest.mark.nightly
def test_an_installation_without_the_cuda_kernel_says_how_to_compile_it(tool):
    install = ["meson", "install", "--no-rebuild", "-C", BUILD, "--destdir", tool.folder / "a b"]
    subprocess.run(install, check=True)
    (built,) = tool.folder.glob("a b/**/kernels/gpu/cuda.so")
    built.unlink()
    tool.program = built.parents[2] / "attncheck"
    tool.env |= NO_DEVICE
    line = tool("kernels", "--kernel=cuda", status=3).err.partition("after this: ")[2]
    done = shell(tool, line)
    assert done.returncode == 0, done.stdout
    assert "no CUDA driver or device" in tool.run("./cuda.so", THREE[0], status=3).err
