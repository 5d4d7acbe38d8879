"""scripts/gpu-check, with stand-ins for the command, the GPU's tools and the probe."""

import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from conftest import BUILD, ROOT
from test_gpu import EVERYTHING, NO_DEVICE

EMULATED_PROBE = BUILD / "kernels/gpu/probe/probe-cuda-emu.so"


# Stands in for the command. Kernels that match $ABSENT will not load, and those that match $REAL
# go to the real command.
STAND_IN = """#!/bin/bash
shopt -s extglob
echo "$*" >>calls
case $3 in $REAL) exec "$COMMAND" "$@" ;; esac
case "$3 $*" in $ABSENT) echo "attncheck: $3 is absent" >&2 && exit 3 ;; esac
echo "1 passed, 0 failed, 0 skipped"
"""
WITHOUT_GPU = pytest.mark.skipif(
    os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/kfd"),
    reason="gpu-check would see this host's own GPU",
)


def gpu_check(tool, *args, nvidia=True, absent="hip *", real="", others=()):
    (tool.folder / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/gpu-check", tool.folder / "scripts")
    programs = {"attncheck": STAND_IN, "nvidia-smi": f"#!/bin/sh\nexit {int(not nvidia)}\n"}
    for name, text in (programs | dict(others)).items():
        (tool.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (tool.folder / name).write_text(text)
        (tool.folder / name).chmod(0o755)
    env = tool.env | {"ABSENT": absent, "REAL": real, "COMMAND": str(tool.program)}
    env["PATH"] = f"{tool.folder}{os.pathsep}{env['PATH']}"
    argv = ["scripts/gpu-check", *args]
    return subprocess.run(argv, cwd=tool.folder, env=env, capture_output=True, text=True)


def test_gpu_check_says_why_pytorch_was_not_tested_on_a_gpu_host(tool):
    (tool.folder / "torch.py").write_text("raise ImportError('no CUDA PyTorch here')")
    tool.env["PYTHONPATH"] = str(tool.folder)
    done = gpu_check(tool, real="torch:flash")
    assert done.returncode == 3
    assert re.search("^  torch:flash device=cuda, smoke: .*no CUDA PyTorch here", done.stderr, re.M)
    assert "ATTNCHECK_PYTHON" in done.stderr
    assert done.stderr in (tool.folder / "gpu-check/summary.txt").read_text()


@WITHOUT_GPU
@pytest.mark.parametrize(
    ("nvidia", "absent", "status"),
    [
        (True, "hip *", 0),
        (True, "@(hip|cuda) *", 3),
        (True, "@(hip|torch:cudnn) *", 3),
        (True, "@(hip *|torch:math *core*)", 3),
        # A host with an AMD GPU, and one whose NVIDIA GPU shows only by running a kernel.
        (False, "@(cuda|torch:cudnn) *", 0),
        (False, "@(cuda|torch:*) *", 3),
        (False, "hip *", 0),
        (False, "@(hip|torch:*) *", 3),
        (False, "@(hip|cuda) *", 3),
        (False, "*", 3),
    ],
)
def test_gpu_check_excuses_only_the_other_makers_kernels(tool, nvidia, absent, status):
    done = gpu_check(tool, nvidia=nvidia, absent=absent)
    assert done.returncode == status and ("is absent" in done.stderr) == bool(status)


def test_gpu_check_runs_an_adapter_on_the_gpu_unless_told_otherwise(tool):
    gpu_check(tool, "-ssmoke", "-ktorch:flash", "-kjax:nn device=cpu", "-konnxruntime", "-kmine.so")
    calls = (tool.folder / "calls").read_text().splitlines()
    devices = [re.findall(r"device=(\w+) --suite", call) for call in calls]
    assert devices == [["cuda"], ["cpu"], ["cuda"], []]


def test_gpu_check_says_when_a_kernel_ran_on_the_cpu(tool):
    (tool.folder / "one.yaml").write_text("groups: [{name: one, cases: ['dtype=fp32,sq=9,d=8']}]")
    assert "0 skipped (on the CPU)" in gpu_check(tool, "-kcpu", "-sone.yaml", real="cpu").stdout


def probe_with(*options):
    """A stand-in that runs the real probe, with the options that choose an emulated unit."""
    line = f'exec "{BUILD}/kernels/gpu/probe/probe" "$1" {" ".join(options)}'
    return {"kernels/gpu/probe/probe": f"#!/bin/sh\n{line}\n"}


@WITHOUT_GPU
@pytest.mark.large
@pytest.mark.parametrize(
    ("others", "text"),
    [
        (probe_with("gpu=h100"), "bf16 (mma.sync m16n8k16): matches h100 and b200 on all"),
        (probe_with("more_kept_bits=-1"), "  the device gives "),
        ({"kernels/gpu/probe/probe": "#!/bin/sh\nkill -9 $$\n"}, "not probed: it crashed or hung"),
        ({}, "not probed: the probe was not built"),
    ],
)
def test_gpu_check_probes_first_and_passes_whatever_it_finds(tool, others, text):
    (tool.folder / "kernels/gpu/probe").mkdir(parents=True)
    (tool.folder / "kernels/gpu/probe/cuda.so").symlink_to(EMULATED_PROBE)
    assert gpu_check(tool, "-kcuda", "-ssmoke", nvidia=False, others=others).returncode == 0
    *probed, last = (tool.folder / "gpu-check/summary.txt").read_text().splitlines()
    assert any(line.startswith(f"cuda probe: {text}") for line in probed)
    assert all(line.startswith("cuda probe: ") for line in probed) and "1 passed" in last


@WITHOUT_GPU
@pytest.mark.large
@pytest.mark.parametrize(
    ("capability", "target"),
    [("8.0", "-arch=native"), ("9.0", "-gencode=arch=compute_90a,code=sm_90a")],
)
def test_gpu_check_builds_again_what_will_not_load(tool, capability, target):
    others = probe_with() | {
        "nvidia-smi": f"#!/bin/sh\necho {capability}\n",
        "nvcc": f'#!/bin/bash\necho "$*" >>builds\nln -s "{EMULATED_PROBE}" "${{@: -1}}"\n',
    }
    done = gpu_check(tool, "-kcuda", "-ssmoke", absent="cuda *", others=others)
    assert done.returncode == 0 and "matches a100 on all" in done.stdout
    probe, kernel = (tool.folder / "builds").read_text().splitlines()
    assert probe.startswith(target) and "kernels/gpu/probe/device.cu" in probe
    assert kernel.startswith("-arch=native") and "kernels/gpu/attention.cu" in kernel


@WITHOUT_GPU
def test_gpu_check_runs_the_installed_libraries_and_gives_every_kernel_smoke_first(tool):
    packages = {
        f"site/{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n"
        for name in ("flashinfer_python", "flash_attn_3")
    }
    tool.env["PYTHONPATH"] = str(tool.folder / "site")
    done = gpu_check(tool, others=packages)
    runs = re.findall(r"^(\S+).*, (\w+): 1 passed", done.stdout, re.M)
    first = ["cuda", "torch:flash", "torch:cudnn", "flash-attn:3", "flashinfer"]
    rest = ["torch:efficient", "torch:math", "cuda"]
    assert runs == [(k, suite) for suite in ("smoke", "auto", "core") for k in first + rest]


# A run that goes on until it is interrupted, with the counts that its kernel's name gives.
ENDLESS = """#!/bin/bash
[[ $3 != 0-1 ]] || echo "FAIL a case"
trap 'kill $!; echo "${3%-*} passed, ${3#*-} failed, 0 skipped"; exit 130' INT
sleep 600 &
wait
"""


@pytest.mark.parametrize(("counts", "status"), [("20-0", 0), ("0-1", 1), ("0-0", 3)])
def test_gpu_check_cuts_a_run_short_and_keeps_what_it_found(tool, counts, status):
    done = gpu_check(tool, "-t4", f"-k{counts}", "-ssmoke", others={"attncheck": ENDLESS})
    assert done.returncode == status
    assert f"smoke: cut short: {counts.replace('-', ' passed, ')} failed" in done.stdout


@pytest.mark.parametrize("flags", [("-k", " "), ("-t", "8m")])
def test_gpu_check_refuses_bad_flags(tool, flags):
    assert gpu_check(tool, *flags).returncode == 2


@pytest.mark.nightly
def test_gpu_check_runs_from_the_bundle_on_its_own_libraries(tool):
    def run(*argv):
        env = tool.env | NO_DEVICE
        return subprocess.run(argv, cwd=tool.folder, env=env, capture_output=True, text=True)

    assert run(ROOT / "scripts/bundle", BUILD).returncode == 0
    assert os.path.getsize(BUILD / "attncheck-bundle.tar.gz") < 50e6
    with tarfile.open(BUILD / "attncheck-bundle.tar.gz") as archive:
        archive.extractall(tool.folder / "a b")
    home = tool.folder / "a b/attncheck-bundle"
    for program in ("attncheck", "kernels/cpu.so"):
        outside = re.findall(rf"(\S+)\.so\S* => (?!{home})", run("ldd", home / program).stdout)
        assert "libc" in outside and set(outside) <= {"libc", "libm", "libresolv"}

    assert run(home / "scripts/gpu-check", "none").returncode == 3
    summary = (tool.folder / "none/summary.txt").read_text()
    assert summary.count("not tested") == 8 and "cuda probe: not probed: no CUDA driver" in summary
    source = home / "kernels/gpu/probe/device.cu"
    assert run("nvcc", "-std=c++17", "-M", "-I", home / "include", source).returncode == 0
    (tool.folder / "few.yaml").write_text(f"groups: [{{name: few, cases: {EVERYTHING}}}]")
    assert run(home / "scripts/gpu-check", "-kcuda", "-kcpu", "-sfew.yaml", "one").returncode == 3
    kernels = ["cuda", "hip-emu atomic=1", "fault:causal-no-diagonal", "cpu"]
    done = run(home / "scripts/gpu-check", *(f"-k{k}" for k in kernels), "-sfew.yaml", "out")
    assert done.returncode == 1 and len(list(tool.folder.glob("out/*/report.html"))) == 4
    assert "hip-emu atomic=1, few.yaml: 4 passed, 0 failed, 0 skipped (emulated)" in done.stdout
    python = f"{ROOT}/tests/cli/numpy_kernels.py:plain"
    case = ["--case", "dtype=fp32,sq=9,d=8"]
    done = run(home / "attncheck", "run", "--kernel", python, "--python", sys.executable, *case)
    assert done.returncode == 0, done.stderr
