"""The part of `attncheck doctor` that only an interpreter can tell.

It prints lines of a topic, a tab and a finding. It runs as a script and imports nothing of the
package, which may be unusable here.
"""

import os
import platform
import subprocess
import sys
import textwrap
from importlib import metadata

SECONDS_TO_IMPORT = 120
# Each framework's package, and a program whose last line names the accelerators that it can use.
FRAMEWORKS = {
    "PyTorch": (
        "torch",
        "import torch; print(*map(torch.cuda.get_device_name, range(torch.cuda.device_count())), "
        "sep=', ')",
    ),
    "JAX": (
        "jax",
        "import jax; print(*(x.device_kind for x in jax.devices() if x.platform != 'cpu'), "
        "sep=', ')",
    ),
}
LIBRARIES = (
    "triton flash-attn flash-attn-3 flash-attn-4 nvidia-cudnn-frontend flashinfer-python "
    "transformer-engine transformers onnxruntime openvino"
)


def version_of(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "")


def attempt(program: str) -> tuple[bool, str]:
    """Whether it ran, and its last line. A broken framework can crash or hang its process."""
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    try:
        done = subprocess.run(
            [sys.executable, "-c", program],
            capture_output=True,
            errors="replace",
            env=env,
            timeout=SECONDS_TO_IMPORT,
        )
    except subprocess.TimeoutExpired:
        return False, f"it had not finished after {SECONDS_TO_IMPORT} seconds"
    if done.returncode:
        return False, (done.stderr.splitlines() or [f"it ended with status {done.returncode}"])[-1]
    return True, (done.stdout.splitlines() or [""])[-1]


def install(*packages: str) -> str:
    return f"{sys.executable} -m pip install {' '.join(packages)}"


def interpreter() -> list[str]:
    found = [f"{platform.python_version()}, at {sys.executable}"]
    works, why = attempt("import numpy")
    if not works:
        found += [f"Python kernels cannot run: {why}", f"To mend that: {install('numpy')}"]
    elif missing := [name for name in ("ml_dtypes", "safetensors") if not version_of(name)]:
        found += [
            "A NumPy kernel needs ml_dtypes for bf16 and fp8, and reading .safetensors needs "
            "safetensors.",
            f"To add what is missing: {install(*missing)}",
        ]
    return found


def framework(package: str, program: str) -> list[str]:
    if not (version := version_of(package)):
        return [
            f"It is not installed, so the {package}: kernels cannot run.",
            f"To add it: {install(package)}",
            "If another environment has it, give that one's interpreter as --python.",
        ]
    works, said = attempt(program)
    if not works:
        return [f"{version} is installed, but does not start: {said}", "Install it again."]
    if said:
        return [f"{version} sees {said}. Give --opt device=cuda to run a kernel there."]
    found = [f"{version} sees no GPU, so its kernels run on the CPU."]
    if any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd"))):
        found.append(
            "This machine has a GPU's driver. Install the build that is made for it, and look "
            "at CUDA_VISIBLE_DEVICES."
        )
    return found


def libraries() -> list[str]:
    versions = {package: version_of(package) for package in LIBRARIES.split()}
    present = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    absent = ", ".join(name for name, version in versions.items() if not version)
    return [
        f"Installed: {present or 'none'}.",
        *textwrap.wrap(
            f"Not installed, and needed only by kernels that use them: {absent or 'none'}.",
            88,
            break_on_hyphens=False,
        ),
    ]


def say(topic: str, lines: list[str]) -> None:
    for index, line in enumerate(lines):
        print("" if index else topic, line, sep="\t")


if __name__ == "__main__":
    say("Python", interpreter())
    for title, (name, code) in FRAMEWORKS.items():
        say(title, framework(name, code))
    say("Libraries", libraries())
