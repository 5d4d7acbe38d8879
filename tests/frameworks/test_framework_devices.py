"""Which device a worker takes, and what it does there. GPUs are stood in for; none is used."""

import os
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from attncheck import _frameworks

pytestmark = pytest.mark.heavy
MIB = 1 << 20


@pytest.fixture
def cuda(monkeypatch):
    """Two GPUs. The list that this gives has what was done to them."""
    done = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            done.append("record")

        def elapsed_time(self, other):
            return 250.0

    stand_ins = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "set_device": done.append,
        "current_device": lambda: done[0],
        "get_device_name": lambda: "stand-in",
        "get_device_properties": lambda index: SimpleNamespace(uuid=f"GPU-{index}"),
        "get_allocator_backend": lambda: "native",
        "current_stream": lambda: SimpleNamespace(cuda_stream=0),
        "synchronize": lambda: done.append("wait"),
        "Event": Event,
    }
    for name, thing in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, thing)
    return done


@pytest.mark.parametrize(
    ("device", "environment", "index"),
    [
        ("cuda", {}, 0),
        ("cuda", {"ATTNCHECK_JOB": 1}, 1),
        ("gpu", {"ATTNCHECK_JOB": 2}, 0),
        ("cuda:0", {"ATTNCHECK_JOB": 1}, 0),
        ("cuda", {"LOCAL_RANK": 1, "ATTNCHECK_RANKS": 2}, 1),
        ("cuda", {"LOCAL_RANK": 0, "ATTNCHECK_RANKS": 1, "ATTNCHECK_JOB": 1}, 1),
    ],
)
def test_jobs_and_ranks_take_the_gpus_in_turn(cuda, monkeypatch, device, environment, index):
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    _frameworks.Torch(device)
    assert cuda == [index]


def test_a_gpu_that_is_not_there_is_declined(cuda):
    with pytest.raises(_frameworks.Decline, match="no device 'cuda:2'"):
        _frameworks.Torch("cuda:2")


@pytest.mark.parametrize(("backend", "refused"), [("cpu:gloo,cuda:nccl", [2]), ("cuda:gloo", [])])
def test_ranks_share_a_gpu_unless_they_use_nccl(cuda, monkeypatch, backend, refused):
    store, obstacles = dist.HashStore(), []
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_backend_config", lambda: backend)
    monkeypatch.setattr(dist.distributed_c10d, "_get_default_store", lambda: store)
    for rank in range(3):
        cuda.clear()
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        obstacles.append(_frameworks.Torch("cuda").obstacle())
    assert [rank for rank, text in enumerate(obstacles) if text] == refused


def test_a_pass_is_timed_by_events_with_the_copies_outside(cuda):
    framework = _frameworks.Torch("cuda")
    assert framework.timed(lambda: cuda.append("kernel")) == (None, 0.25)
    assert cuda[1:] == ["wait", "record", "kernel", "record", "wait"]


def test_every_free_block_of_the_caching_allocator_is_poisoned(cuda, monkeypatch):
    """As PyTorch's does, this one splits the smallest block that fits, in one of two pools."""
    free = {"small": [512, 3 * MIB // 2, 2 * MIB, 4096, MIB], "large": [19 * MIB, 3 * MIB // 2]}

    def segment(pool, size, state="inactive", **others):
        usual = {"device": 0, "stream": 0, "segment_pool_id": (0, 0), "segment_type": pool}
        return usual | {"blocks": [{"size": size, "state": state}]} | others

    def snapshot():
        others = [{"device": 1}, {"stream": 7}, {"segment_pool_id": (0, 1)}]
        others += [{"state": "active_allocated"}]
        cached = [segment(pool, size) for pool, sizes in free.items() for size in sizes]
        return cached + [segment("large", 2 * MIB, **other) for other in others]

    def full(shape, value, dtype, device):
        assert (value, dtype) == (0xFF, torch.uint8)
        pool = free["small" if shape[0] <= MIB else "large"]
        best = min(size for size in pool if size >= shape[0])
        pool.remove(best)
        pool += [best - shape[0]] if best > shape[0] else []

    monkeypatch.setattr(torch.cuda, "memory_snapshot", snapshot)
    monkeypatch.setattr(torch, "full", full)
    _frameworks.Torch("cuda").poison([])
    assert free == {"small": [], "large": []}


JAX = """
import os, attncheck, jax, jax.numpy as jnp
from jax.experimental.multihost_utils import process_allgather

def attend(q, k, v, p):
    return jax.nn.softmax(q @ k.mT * p.scale) @ v

@attncheck.kernel("jax", features="per-rank", grad=False)
def gathers(q, k, v, p):
    k, v = (jnp.concatenate(list(process_allgather(x)), 2) for x in (k, v))
    return attend(q, k, v, p)

@gathers.open
def connect(kernel):
    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    count, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    jax.distributed.initialize(address, count, rank, coordinator_bind_address=address)

@attncheck.kernel("jax", features="self-sharding")
def shows(q, k, v, p):
    print("on", os.environ["ATTNCHECK_JOB"], q.device.id if not p.grad else "")
    print("preallocate", os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])
    return attend(q, k, v, p) if p.sq < 6 else {"lse": None} if p.sq == 6 else ((q, k),)

@shows.open
def split(kernel):
    jax.config.update("jax_num_cpu_devices", 2)
"""


@pytest.mark.nightly
def test_a_per_rank_jax_kernel_starts_its_processes_in_open(tool):
    (tool.folder / "mine.py").write_text(JAX)
    outcome = tool.run("mine.py:gathers", "--case=dtype=fp32,sq=16,d=8,ring=2")
    assert outcome.out.endswith("1 passed, 0 failed, 0 skipped\n")


def test_a_jax_job_takes_its_own_device_and_only_the_memory_that_it_needs(tool):
    (tool.folder / "mine.py").write_text(JAX)
    tool.env["ATTNCHECK_JOB"] = "1"
    tool.env.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
    cases = (f"--case=dtype=fp32,d=8,sq={keys}" for keys in ("5,grad=0", 6, 7))
    outcome = tool.run("mine.py:shows", *cases, status=1)
    assert "on 1 1\npreallocate false\n" in outcome.err
    right, missing, nested = outcome.cases
    assert right["status"] == "passed" and missing["reason"].endswith("o is missing")
    assert nested["reason"].endswith("o is of type tuple, not a JAX array")


@pytest.mark.parametrize(("visible", "refused"), [("all", True), ("2", False)])
def test_jax_ranks_do_not_share_a_gpu(monkeypatch, visible, refused):
    import jax

    gpus = [SimpleNamespace(platform="gpu", device_kind="stand-in")] * 2
    monkeypatch.setattr(jax, "local_devices", lambda backend: gpus)
    monkeypatch.setattr(jax, "process_count", lambda: 3)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.config, "read", lambda name: visible)
    monkeypatch.setitem(os.environ, "LOCAL_RANK", "2")
    assert bool(_frameworks.Jax("gpu").obstacle()) == refused
