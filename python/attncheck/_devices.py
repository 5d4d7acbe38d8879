"""Which device a worker takes, and where on it an earlier answer could still lie."""

import os
from typing import Any

TOO_FEW = "two ranks would share a GPU, which NCCL refuses; this case needs one for each rank"
# PyTorch's caching allocator serves requests of up to this many bytes from a pool of their own.
SMALL = 1 << 20


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def turn() -> int:
    """The jobs of a run, and the ranks of each, take a host's devices in turn, as in device.h."""
    job, ranks = os.environ.get("ATTNCHECK_JOB", 0), os.environ.get("ATTNCHECK_RANKS", 1)
    return int(job) * int(ranks) + local_rank()


def free_blocks(snapshot: list[dict[str, Any]], device: int, stream: int) -> list[int]:
    """Requests that, made in this order, take all that PyTorch has cached for a stream.

    Each request is given the smallest free block that fits. CUDA graphs' pools are left out.
    """
    sizes = []
    for segment in snapshot:
        pool = tuple(segment.get("segment_pool_id", (0, 0)))
        if (segment["device"], segment["stream"], pool) != (device, stream, (0, 0)):
            continue
        for size in (block["size"] for block in segment["blocks"] if block["state"] == "inactive"):
            halves = segment["segment_type"] == "small" and size > SMALL
            sizes += [SMALL, size - SMALL] if halves else [size]
    return sorted(sizes, reverse=True)
