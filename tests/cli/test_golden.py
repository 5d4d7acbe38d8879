"""Golden files, and their cache."""

import os
import subprocess

import h5py
import numpy as np
import pytest
from conftest import ROOT
from simulate import mask_of, parse

CASE = "dtype=bf16,hq=2,sq=40,skv=30,d=16,dv=8,causal=1,align=br"


@pytest.mark.parametrize("reference", ["float64", "mpfr"])
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
def test_h5py_reads_right_values_unaided(tool, dtype, reference):
    case = CASE.replace("bf16", dtype)
    tool("golden", "--case", case, "--reference", reference, "--out", "g.h5")
    with h5py.File(tool.folder / "g.h5") as file:
        assert (file.attrs["case"], file.attrs["format_version"]) == (case, 1)
        assert file.attrs["reference"] == reference
        assert sorted(file) == ["budget", "expected", "inputs"]
        assert file["expected/lse"].shape == file["budget/lse"].shape == (1, 2, 40)
        assert all(x.fletcher32 for group in file.values() for x in group.values())
        assert all(x.dtype == np.float64 for x in file["expected"].values())
        q, k, v = (file["inputs"][name][()].astype(float) for name in "qkv")
        e = np.exp(q @ k.swapaxes(2, 3) / 4) * mask_of(parse(case), 40, 30)
        o = e @ v / np.maximum(e.sum(3, keepdims=True), 1e-300)
        np.testing.assert_allclose(file["expected/o"], o, rtol=0, atol=1e-13)


def test_a_float64_golden_records_its_spot_check(tool):
    tool("golden", "--case", CASE, "--out", "g.h5")
    with h5py.File(tool.folder / "g.h5") as file:
        assert len(set(file.attrs["spot_check_rows"])) == 4
        assert file.attrs["spot_check_tensors"] == "o lse dq"
        assert 0 < file.attrs["spot_check_difference"] < 1e-13


def test_a_flipped_bit_in_the_data_is_detected(tool):
    tool("golden", "--case", CASE, "--out", "g.h5")
    with h5py.File(tool.folder / "g.h5") as file:
        offset = file["inputs/k"].id.get_chunk_info(0).byte_offset
    damage(tool.folder / "g.h5", offset)
    assert "/inputs/k is damaged" in tool.run("cpu", "--inputs", "g.h5", status=2).err


def test_a_flipped_bit_in_a_header_is_detected(tool):
    tool("golden", "--case", CASE, "--out", "g.h5")
    with h5py.File(tool.folder / "g.h5") as file:
        header = h5py.h5o.get_info(file["inputs/k"].id).addr
    # HDF5 1.10 leaks a header whose checksum is wrong, even in a program that only opens it. Its
    # frames can be named only by the slow unwinder.
    (tool.folder / "leaks").write_text("leak:^H5C_protect$\n")
    tool.env["LSAN_OPTIONS"] = "suppressions=leaks:print_suppressions=0:fast_unwind_on_malloc=0"
    for offset in range(header, header + 120, 7):
        damage(tool.folder / "g.h5", offset)
        assert "/inputs/k" in tool.run("cpu", "--inputs", "g.h5", status=2).err
        damage(tool.folder / "g.h5", offset)


def test_a_suite_goes_to_a_folder(tool):
    args = ("golden", "--suite", "smoke", "--group", "windows", "--out")
    assert len(tool(*args, "new/dir").out.split()) == len(os.listdir(tool.folder / "new/dir")) > 5
    assert "need a folder" in tool(*args, "one.h5", status=2).err


def test_the_frozen_set_is_small_and_is_what_its_suite_lists(tool):
    frozen = ROOT / "golden/frozen"
    assert sum(path.stat().st_size for path in frozen.iterdir()) < 2e6
    listed = tool("list", "--suite", frozen / "cases.yaml").out.split()
    assert sorted(h5py.File(path).attrs["case"] for path in frozen.glob("*.h5")) == sorted(listed)


def damage(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def cached_run(tool, *args, case=CASE):
    return tool.run("cpu", "--case", case, "--cache", "cache", *args)


def entries(tool):
    return sorted((tool.folder / "cache").glob("*.h5"))


def test_an_entry_is_reused_and_gives_the_same_figures(tool):
    cold = cached_run(tool)
    inode = entries(tool)[0].stat().st_ino
    warm = cached_run(tool)
    assert warm.tensors == cold.tensors and warm.err == ""
    assert [path.stat().st_ino for path in entries(tool)] == [inode]
    cached_run(tool, "--opt", "prescale=1")
    assert len(entries(tool)) == 2


@pytest.mark.parametrize("where", [0, 0.002, 0.01, 0.3, 0.9, 1, "cut", "empty", "swapped"])
def test_a_damaged_entry_is_rebuilt_with_a_notice(tool, where):
    clean = cached_run(tool).tensors
    (path,) = entries(tool)
    if where == "swapped":
        cached_run(tool, case=CASE + ",seed=1")
        next(other for other in entries(tool) if other != path).replace(path)
    elif isinstance(where, str):
        os.truncate(path, 0 if where == "empty" else 9000)
    else:
        damage(path, int(where * (path.stat().st_size - 1)))
    outcome = cached_run(tool)
    assert "rebuilding the damaged cache entry" in outcome.err and outcome.tensors == clean
    assert cached_run(tool).err == ""


def test_the_cap_evicts_the_least_recently_used_and_nothing_foreign(tool):
    def use(seed):
        cached_run(tool, "--cache-size", "1", case=f"dtype=bf16,sq=100,d=48,seed={seed}")

    use(0)
    (first,) = entries(tool)
    (tool.folder / "cache/notes.txt").write_text("mine")
    for seed in range(1, 7):
        use(seed)
        inode = first.stat().st_ino
        use(0)
        assert first.stat().st_ino == inode
    assert 1 < len(entries(tool)) < 7 and sum(path.stat().st_size for path in entries(tool)) <= 1e6
    assert (tool.folder / "cache/notes.txt").exists()


def test_a_cache_that_cannot_be_written_costs_only_a_notice(tool):
    (tool.folder / "cache").write_text("a file")
    assert cached_run(tool, "--case", CASE + ",seed=1").err.count("will not be cached") == 1


def test_no_cache_writes_nothing(tool):
    cached_run(tool, "--no-cache")
    assert not (tool.folder / "cache").exists()


def test_the_cache_key_follows_every_source_of_the_reference(tool):
    """The digest is of a list in meson.build, which a new file could miss."""
    listed = (ROOT / "meson.build").read_text().split("golden_sources = ")[1].split(")")[0]
    assert all(
        f"'{path.relative_to(ROOT)}'" in listed for path in (ROOT / "reference").rglob("*.c")
    )

    def digest(text):
        (tool.folder / "a.c").write_text(text)
        script = ROOT / "scripts/source-digest"
        subprocess.run([script, "a.h", "a.d", ROOT, "a.c"], cwd=tool.folder, check=True)
        return (tool.folder / "a.h").read_text()

    assert digest("1") == digest("1") != digest("2")


def test_cases_that_differ_in_storage_share_a_golden(tool):
    cached_run(tool)
    stored = CASE + ",layout=sbhd,page=16"
    cached_run(tool, case=stored)
    assert len(entries(tool)) == 1
    tool("golden", "--case", stored, "--cache", "cache", "--out", "g.h5")
    assert h5py.File(tool.folder / "g.h5").attrs["case"] == stored


def test_h5py_reads_fp8_masks_and_the_small_tensors(tool):
    case = "dtype=e4m3,b=2,hq=4,hkv=2,sq=8,d=8,mask=b1qk,sinks=1,segments=2,descale=head"
    tool("golden", "--case", case + ",fill=overflow", "--out", "g.h5")
    inputs = h5py.File(tool.folder / "g.h5")["inputs"]
    assert np.abs(inputs["q"]).max() == 448
    assert (inputs["mask"].dtype, inputs["mask"].shape) == (bool, (2, 1, 8, 8))
    shapes = [inputs[name].shape for name in ("sink", "q_segments", "v_descale")]
    assert shapes == [(4,), (2, 8), (2, 2)]
