"""Input past the limits of docs/limits.md."""

import h5py
import numpy as np
import pytest

CASE = "dtype=bf16,sq=4,d=2"
GROUP = f"groups:\n  - name: a\n    cases: ['{CASE}']\n"


def laughs(levels, text="ha"):
    lines = [f"  - &n{n + 1} [{', '.join([f'*n{n}'] * 10)}]\n" for n in range(levels)]
    return f"define:\n  - &n0 {text}\n" + "".join(lines) + GROUP


SUITES = {
    "the file is over 16 MB": lambda: "#" * (16 << 20) + "\n" + GROUP,
    "over 1000000 values": lambda: laughs(30),
    "or 16 MB": lambda: laughs(4, "a" * 10000),
    "over 1000 anchors": lambda: "define:\n" + "".join(f"  - &a{n} 1\n" for n in range(1001)),
    "nested over 32": lambda: "define: " + "[" * 33 + "]" * 33 + "\n" + GROUP,
    "over 100000 cases": lambda: (
        GROUP
        + "    matrix:\n"
        + "".join(
            f"      {key}: {list(range(1, 1001))}\n"
            for key in ("b", "hq", "skv", "dv", "seed", "chunk", "page")
        )
    ),
    "over 256 keys": lambda: GROUP + f"    matrix: {dict.fromkeys(range(257), 1)}\n",
    "line 1: over 256 keys": lambda: f"define: {dict.fromkeys(range(257), 1)}\n" + GROUP,
    "over 200000 items": lambda: GROUP + f"    rotate: {{seed: {[1] * 200001}}}\n",
    "over 1000 exclusions": lambda: GROUP + f"    exclude: {[f'seed={n}' for n in range(1001)]}\n",
}


@pytest.mark.parametrize("message", SUITES)
def test_a_suite_past_a_limit_is_refused(tool, message):
    (tool.folder / "my.yaml").write_text(SUITES[message]())
    error = tool("list", "--suite", "my.yaml", status=2).err
    assert "my.yaml: " in error and message in error


@pytest.mark.large
def test_a_suite_at_the_limits_is_read(tool):
    matrix = f"    matrix: {{seed: {list(range(1000))}, skv: {list(range(1, 101))}}}\n"
    (tool.folder / "my.yaml").write_text(laughs(5).replace(GROUP, GROUP + matrix))
    assert len(tool("list", "--suite", "my.yaml").out.split()) == 100000


def test_a_mapping_may_have_256_keys(tool):
    (tool.folder / "my.yaml").write_text(f"define: {dict.fromkeys(range(256), 1)}\n" + GROUP)
    assert tool("list", "--suite", "my.yaml").out == CASE + "\n"


def test_a_stream_without_end_is_refused(tool):
    assert "over 16 MB" in tool("list", "--suite", "/dev/zero", status=2).err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("sq=1073741825,d=1", "sq"),
        ("sq=18446744073709551617,d=1", "sq"),
        ("b=65536,hq=65536,sq=1073741824,d=4", "elements"),
        ("sq=1073741824,d=1,mask=11qk", "elements"),
        ("sq=100000,d=1,rows=65537", "rows"),
        ("sq=100,d=1,qlens=99,rows=2", "rows is too few"),
        ("sq=4,d=1,qlens=" + ":".join("1" * 65), "over 64 lengths"),
        ("sq=4096,d=1,hq=64,ring=32,ulysses=64", "1024 ranks"),
    ],
)
def test_a_case_past_a_limit_is_refused(tool, keys, message):
    assert message in tool("golden", "--case", f"dtype=bf16,{keys}", status=2).err


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("inputs/q", (1 << 14, 1 << 14, 1 << 30, 2), "elements"),
        ("inputs/bias", (1, 1, 1 << 16, 1 << 16), "/inputs/bias is [1, 1, 65536, 65536], but must"),
        ("outputs/o", (1, 1, 1 << 40, 2), "but must be"),
    ],
)
def test_a_vast_dataset_in_a_small_file_is_not_read(tool, name, shape, message):
    x = np.ones((1, 1, 4, 2), np.float32)
    path = tool.save("dtype=bf16", inputs={"q": x, "k": x, "v": x}, outputs={"o": x})
    with h5py.File(path, "r+") as file:
        file.pop(name, None)
        file.create_dataset(name, shape, np.float32, chunks=(1, 1, 4, 2))
    assert message in tool("check", path, status=2).err


@pytest.mark.parametrize("how", ["storage", "virtual", "group", "soft link"])
def test_nothing_outside_the_file_is_read(tool, how):
    x = np.ones((1, 1, 4, 2), np.float32)
    tool.save(CASE, name="other.h5", outputs={"o": x})
    x.tofile(tool.folder / "raw")
    with h5py.File(tool.save(CASE), "r+") as file:
        if how == "storage":
            file.create_dataset("outputs/o", x.shape, x.dtype, external=[("raw", 0, x.nbytes)])
        elif how == "virtual":
            layout = h5py.VirtualLayout(x.shape, x.dtype)
            layout[...] = h5py.VirtualSource("other.h5", "outputs/o", x.shape)
            file.create_virtual_dataset("outputs/o", layout)
        elif how == "group":
            file["outputs"] = h5py.ExternalLink("other.h5", "outputs")
        else:
            file["expected"] = h5py.ExternalLink("other.h5", "outputs")
            file["outputs/o"] = h5py.SoftLink("/expected/o")
    assert "stored in this file" in tool("check", "capture.h5", status=2).err
