"""What the tests of qualification share: a forger of packages, and a device for exported files."""

import hashlib
import json

import h5py
import numpy as np
from simulate import mask_of, parse, round_to


def forge(folder, change):
    """Edits the results, and every checksum of them."""
    path = folder / "results.json"
    before = hashlib.sha256(path.read_bytes()).hexdigest()
    results = json.loads(path.read_text())
    change(results)
    path.write_text(json.dumps(results))
    statement = folder / "statement.html"
    after = hashlib.sha256(path.read_bytes()).hexdigest()
    statement.write_text(statement.read_text().replace(before, after))
    names = (folder / "SHA256SUMS").read_text().split()[1::2]
    sums = [f"{hashlib.sha256((folder / n).read_bytes()).hexdigest()}  {n}\n" for n in names]
    (folder / "SHA256SUMS").write_text("".join(sums))


def attend_on(rows, case, inputs):
    """Plain attention on the sampled rows. It leaves zeros on the others, where dO is zero too."""
    q, k, v = (inputs[name][()].astype(float) for name in "qkv")
    (b, hq, sq, d), (hkv, skv) = q.shape, k.shape[1:3]
    k, v = (x.repeat(hq // hkv, axis=1) for x in (k, v))
    scale = float(np.float32(d**-0.5))
    s = np.where(mask_of(case, sq, skv)[rows], q[:, :, rows] @ k.swapaxes(2, 3) * scale, -np.inf)
    p = np.exp(s - s.max(3, keepdims=True))
    p /= p.sum(3, keepdims=True)
    o, dq = np.zeros((b, hq, sq, v.shape[3])), np.zeros_like(q)
    o[:, :, rows] = p @ v
    if "do" not in inputs:
        return {"o": o}
    do = inputs["do"][()].astype(float)[:, :, rows]
    dp = do @ v.swapaxes(2, 3)
    ds = p * (dp - (p * dp).sum(3, keepdims=True)) * scale
    dq[:, :, rows] = ds @ k
    dk, dv = (
        (weights.swapaxes(2, 3) @ x).reshape(b, hkv, hq // hkv, skv, -1).sum(2)
        for weights, x in ((ds, q[:, :, rows]), (p, do))
    )
    return {"o": o, "dq": dq, "dk": dk, "dv": dv}


def answer(tool, folder, cases, **declaration):
    """Adds the truth, rounded, as the outputs of these cases' files, and names the device.

    Each case comes after its claim. LSE is returned only for the claims that need it.
    """
    with_lse = {case for claim, case in cases if claim in ("lse", "merge", "dlse")}
    tool("golden", *(f"--case={case}" for _, case in cases), "--no-cache", "--out", "truth")
    for golden in (tool.folder / "truth").iterdir():
        with (
            h5py.File(tool.folder / folder / golden.name, "r+") as file,
            h5py.File(golden) as truth,
        ):
            case = parse(file.attrs["case"])
            usual = case["dtype"] if case["dtype"][0] != "e" else "bf16"
            file.attrs.update(declaration)
            outputs = dict(truth["expected"])
            if file.attrs["case"] not in with_lse:
                del outputs["lse"]
            if "rows" in case:
                outputs = attend_on(truth["index/rows"][()], case, file["inputs"])
            for name, x in outputs.items():
                key = {"o": "odtype", "dbias": "biasdtype", "dprebias": "biasdtype"}.get(name)
                dtype = "fp32" if name in ("lse", "dsink") else case.get(key, usual)
                file[f"outputs/{name}"] = round_to(dtype, x)
        golden.unlink()
    (tool.folder / folder / "device.txt").write_text("the reference")
