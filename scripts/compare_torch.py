"""Compares goldens with attention written in PyTorch and differentiated by its float64 autograd.

pip install -r tests/frameworks/requirements.txt
build/attncheck golden --suite core --group pairs --out goldens
python scripts/compare_torch.py goldens/*.h5
"""

import sys

import h5py
import torch
from torch import Tensor

LIMIT = 1e-6  # in sigmas
GRADIENTS = ("q", "k", "v", "bias", "prebias", "sink")


def lengths(keys: dict[str, str], name: str, padded: int) -> Tensor:
    return torch.tensor([int(n) for n in keys.get(name, str(padded)).split(":")]).view(-1, 1, 1, 1)


def attend(keys: dict[str, str], x: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    q, k, v = (x[name] for name in "qkv")
    group = q.shape[1] // k.shape[1]
    if "descale" in keys:
        q, k, v = (
            t * x[f"{name}_descale"].expand(k.shape[:2]).repeat_interleave(n, 1)[..., None, None]
            for t, name, n in ((q, "q", group), (k, "k", 1), (v, "v", 1))
        )
    k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    queries, known = lengths(keys, "qlens", q.shape[2]), lengths(keys, "kvlens", k.shape[2])
    i, j = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    p = i + (known - queries) * (keys.get("align") == "br")

    scale = float(keys.get("scale", torch.tensor(q.shape[3] ** -0.5, dtype=torch.float32)))
    s = scale * (q @ k.mT + x.get("prebias", 0))
    if "softcap" in keys:
        s = float(keys["softcap"]) * torch.tanh(s / float(keys["softcap"]))
    s = s + x.get("bias", 0)
    if "alibi" in keys:
        s = s - x["slopes"][:, None, None] * (p - j).abs()

    left, right = (int(side) for side in keys.get("window", "-1:-1").split(":"))
    keep = (i < queries) & (j < known) & (s > -torch.inf)
    keep &= ((j >= p - left) | (left < 0)) & ((j <= p + right) | (right < 0))
    if "causal" in keys:
        keep &= j <= p
    if "chunk" in keys:
        keep &= j // int(keys["chunk"]) == p // int(keys["chunk"])
    if "segments" in keys:
        keep &= x["q_segments"][:, None, :, None] == x["kv_segments"][:, None, None, :]
    if "mask" in keys:
        keep &= x["mask"] != 0
    if "sinks" in keys:
        column = (*s.shape[:3], 1)
        s = torch.cat([s, x["sink"][:, None, None].expand(column)], -1)
        keep = torch.cat([keep, (i < queries).expand(column)], -1)

    live = keep.any(-1, keepdim=True)
    s = s.masked_fill(~keep, -torch.inf).masked_fill(~live, 0)
    weights = (s.softmax(-1) * live)[..., : k.shape[2]]
    if "dropout" in keys:
        weights = weights * x["keep"] / (1 - float(keys["dropout"]))
    return weights @ v, s.logsumexp(-1).masked_fill(~live[..., 0], -torch.inf)


def largest_difference(path: str) -> float:
    with h5py.File(path) as file:
        keys = dict(pair.split("=") for pair in file.attrs["case"].split(","))
        inputs, expected, sigma = (
            {name: torch.tensor(data[()]).double() for name, data in file[group].items()}
            for group in ("inputs", "expected", "budget")
        )
    leaves = {f"d{name}": inputs[name].requires_grad_() for name in GRADIENTS if name in inputs}
    got = dict(zip(("o", "lse"), attend(keys, inputs), strict=True))
    if "do" in inputs:
        gradients = torch.autograd.grad(got["o"], list(leaves.values()), inputs["do"])
        got.update(zip(leaves, gradients, strict=True))
    errors = (
        torch.where(got[name].detach() == x, 0, (got[name].detach() - x).abs() / sigma[name])
        for name, x in expected.items()
    )
    return max(float(error.nan_to_num(torch.inf).max()) for error in errors)


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    differences = {path: largest_difference(path) for path in sys.argv[1:]}
    failed = [path for path, difference in differences.items() if difference > LIMIT]
    for path in failed:
        print(f"{path}: differs by {differences[path]:.3g} sigma")
    print(f"the largest difference is {max(differences.values()):.3g} sigma")
    print(f"{len(differences) - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
