"""dLSE through autograd, and graph replay, in PyTorch and JAX."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

KERNELS = Path(__file__).with_name("call_kernels_with_autograd.py")
STEP = "--case=dtype=fp32,hq=2,sq=1,skv=40,d=8,kvlens=40:9,pad=zero,grad=0"


@pytest.mark.parametrize("name", ["torch_dlse", "jax_dlse"])
def test_autograd_is_given_dlse(tool, name):
    cases = [f"--case=dtype={dtype},hq=2,sq=50,d=16,dlse=1" for dtype in ("fp32", "bf16")]
    assert all("dq" in case["tensors"] for case in tool.run(f"{KERNELS}:{name}", *cases).cases)


def test_a_length_that_pytorch_reads_on_the_host_is_stale_in_a_replay(tool):
    tool.run(f"{KERNELS}:torch_step", f"{STEP},changed=replay")
    cases = [f"{STEP},changed={what}" for what in ("lengths", "replay")]
    outcome = tool.run(f"{KERNELS}:torch_step", "--opt=trim=1", *cases, status=1)
    assert [case["status"] for case in outcome.cases] == ["passed", "failed"]


def test_a_jax_kernel_returns_the_cache_that_it_appended_to(tool):
    outcome = tool.run(f"{KERNELS}:jax_step", f"{STEP},append=1", f"{STEP},append=1,changed=replay")
    assert outcome.results["summary"]["passed"] == 2
