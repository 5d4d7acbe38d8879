"""`check` on files as users write them."""

import shlex
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from conftest import ROOT
from simulate import Kernel, mask_of, round_to

CASE = "dtype=fp16,hq=2,hkv=1,sq=24,skv=20,d=16,dv=8,causal=1,align=br"
SHAPELESS = "dtype=fp16,causal=1,align=br"
GPT2 = ROOT / "tests/data/gpt2-layer4-bf16-math.h5"


@pytest.fixture
def data(tool):
    inputs = tool.inputs(CASE)
    return {"inputs": inputs, "outputs": Kernel()(CASE, **inputs)}


def test_gpt2_on_the_math_backend_is_exact(tool):
    outcome = tool("check", GPT2, "--accuracy", "exact", "--out", "out")
    assert list(outcome.tensors) == ["o", "dq", "dk", "dv"]
    assert not any(tensor["inconclusive"] for tensor in outcome.tensors.values())
    assert "absent, so not judged: lse" in outcome.out


@pytest.mark.parametrize("mask", ["window=-1:1", "causal=1,window=158:0"])
def test_gpt2_fails_when_the_mask_is_off_by_one(tool, mask):
    path = shutil.copy(GPT2, tool.folder)
    with h5py.File(path, "r+") as file:
        file.attrs["case"] = f"dtype=bf16,{mask}"
    assert "tightest class met: none" in tool("check", path, status=1).out


def test_gpt2_replays_on_a_kernel(tool):
    outcome = tool.run("cpu", "--inputs", GPT2)
    assert outcome.cases[0]["file"] == str(GPT2) and len(outcome.tensors) == 5


def test_inputs_come_from_the_case_when_the_file_has_none(tool, data):
    alone = tool.check(CASE, outputs=data["outputs"])
    assert alone.tensors == tool.check(SHAPELESS, **data).tensors
    tool.check(CASE + ",seed=1", outputs=data["outputs"], status=1)


def test_the_files_inputs_are_the_problem(tool, data):
    data["inputs"]["v"] *= -1
    tool.check(CASE, **data, status=1)


def test_expected_values_in_the_file_are_not_trusted(tool, data):
    with h5py.File(tool.folder / "golden.h5", "r+") as file:
        file["outputs/o"] = file["expected/o"][...] = data["outputs"]["o"] * 2
        file["budget/o"][...] = 1e9
    tool("check", "golden.h5", status=1)


@pytest.mark.parametrize(
    ("kind", "compression"),
    [("<f2", "gzip"), (">f2", "lzf"), (">f4", "szip"), ("<f8", "lzf"), (">f8", "gzip")],
)
def test_any_float_type_gives_the_same_result(tool, data, kind, compression):
    clean = tool.check(CASE, **data).tensors
    other = {
        group: {name: x if name == "lse" else x.astype(kind) for name, x in tensors.items()}
        for group, tensors in data.items()
    }
    typed = np.bytes_(" DTYPE=float16, Causal=true, align=BR")
    assert (
        tool.check(typed, **other, options={"compression": compression, "shuffle": True}).tensors
        == clean
    )


def test_forward_only_file(tool, data):
    del data["inputs"]["do"]
    outcome = tool.check(SHAPELESS, inputs=data["inputs"], outputs={"o": data["outputs"]["o"]})
    assert outcome.cases[0]["absent"] == ["lse", "dq", "dk", "dv"]


def test_lse_conventions_must_be_declared(tool, data):
    lse = data["outputs"]["lse"].astype(float)
    other = {"lse": np.where(np.isinf(lse), np.inf, lse / np.log(2))}
    tool.check(CASE, "--lse-base", "2", "--empty-lse", "inf", outputs=other)
    tool.check(CASE, "--lse-base", "2", outputs=other, status=1)
    tool.check(CASE, "--empty-lse", "inf", outputs=other, status=1)


def test_empty_rows_are_compared_exactly(tool, data):
    assert not mask_of({"causal": "1", "align": "br"}, 24, 20)[0].any()
    data["outputs"]["o"][0, 0, 0, 0] = 2.0**-24
    assert tool.check(CASE, **data, status=1).tensors["o"]["worst"]["index"] == [0, 0, 0, 0]


def set_to(group, name, make):
    return lambda data: data[group].update({name: make(data[group].get(name))})


BAD_FILES = {
    "there is nothing in /outputs": lambda data: data.pop("outputs"),
    "/inputs has no k": lambda data: data["inputs"].pop("k"),
    "/inputs has no do": lambda data: data["inputs"].pop("do"),
    "unknown dataset in /outputs: 'out'": set_to("outputs", "out", lambda _: np.zeros(1)),
    "unknown dataset in /inputs: 'attn_mask'": set_to("inputs", "attn_mask", lambda _: np.zeros(1)),
    "must be spelt /outputs/dq": set_to("outputs", "dQ", lambda _: np.zeros(1)),
    "/outputs/o is [1, 24, 2, 8], but must be [b, hq, sq, dv] = [1, 2, 24, 8]": set_to(
        "outputs", "o", lambda x: x.swapaxes(1, 2)
    ),
    "/inputs/q is [2, 24, 16], but must be [b, hq, sq, d]": set_to("inputs", "q", lambda x: x[0]),
    "which fp16 cannot hold": set_to("inputs", "k", lambda x: x * np.float32(1.0001)),
    "inputs must be finite": set_to("inputs", "v", lambda x: x + np.inf),
    "/outputs/o does not hold floats": set_to("outputs", "o", lambda x: x.astype(np.uint16)),
    "type that cannot hold fp32": set_to("outputs", "lse", lambda x: x.astype(np.float16)),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_exit_2_with_its_cause(tool, data, message):
    BAD_FILES[message](data)
    outcome = tool.check(CASE, **data, status=2)
    assert "capture.h5: " in outcome.err and message in outcome.err


def test_links_out_of_the_file_are_not_followed(tool, data):
    tool.save(CASE, name="other.h5", **data)
    with h5py.File(tool.save(CASE), "r+") as file:
        file["outputs/dq"] = h5py.ExternalLink("other.h5", "outputs/dq")
    assert "not a dataset that is stored in this file" in tool("check", "capture.h5", status=2).err


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("format_version", 99, "format_version is 99"),
        ("case", None, "no `case` attribute"),
        ("case", "causal=1", "dtype is missing"),
        ("case", SHAPELESS + ",sq=25", "but must be"),
        ("case", SHAPELESS + ",grad=0", "says grad=0"),
    ],
)
def test_bad_attributes(tool, data, name, value, message):
    with h5py.File(tool.save(CASE, **data), "r+") as file:
        file.attrs.pop(name, None)
        if value:
            file.attrs[name] = value
    assert message in tool("check", "capture.h5", status=2).err


def test_bad_files_do_not_cost_the_others_their_verdicts(tool, data):
    good = tool.save(CASE, **data)
    (tool.folder / "text.h5").write_text("hello")
    (tool.folder / "short.h5").write_bytes(good.read_bytes()[:5000])
    outcome = tool("check", "text.h5", "short.h5", "none.h5", good, "--out", "out", status=2)
    assert all(text in outcome.err for text in ("not an HDF5 file", "cut short", "No such file"))
    assert not outcome.results["complete"] and outcome.results["summary"]["passed"] == 1


def test_the_line_to_paste_survives_an_awkward_name(tool, data):
    data["outputs"]["dk"] = round_to("fp16", data["outputs"]["dk"] * 1.1)
    path = tool.save(CASE, name="it's $(a) é.h5", **data)
    line = tool("check", path, "--partials", "0:2", "--out", "out", status=1).cases[0]["repro"]
    assert shlex.split(line)[2:] == [str(path), "--partials", "0:2"]
    assert subprocess.run(line, shell=True, env=tool.env, capture_output=True).returncode == 1


def test_inputs_in_the_wrong_group_are_not_replaced_by_made_ones(tool, data):
    outcome = tool.check(CASE, input=data["inputs"], outputs=data["outputs"], status=2)
    assert "/input would not be read; inputs such as q, k and v belong in /inputs" in outcome.err


def test_a_failure_with_more_heads_than_keys_asks_about_the_axes(tool):
    inputs = tool.inputs("dtype=bf16,hq=2,sq=30,d=8")
    data = {"inputs": inputs, "outputs": {"o": Kernel()("dtype=bf16", **inputs)["o"]}}
    data = {group: {n: x.swapaxes(1, 2) for n, x in xs.items()} for group, xs in data.items()}
    assert "[batch, sequence, head, dim]?" in tool.check("dtype=bf16", **data, status=1).out


def from_golden(tool, case):
    """Its inputs, and its expected values rounded as a perfect kernel would round them."""
    tool("golden", "--case", case, "--out", "golden.h5")
    with h5py.File(tool.folder / "golden.h5") as file:
        wide = ("lse", "dsink") + (("dbias",) if "biasdtype" in case else ())
        return {
            "inputs": {name: x[()] for name, x in file["inputs"].items()},
            "outputs": {
                name: round_to("fp32" if name in wide else "bf16", x[()])
                for name, x in file["expected"].items()
            },
        }


@pytest.mark.parametrize(
    ("stated", "implied"),
    [
        ("dtype=bf16", "mask=b1qk"),
        ("dtype=bf16", "bias=1hqk,biasdtype=fp32"),
        ("dtype=bf16,softcap=3", "prebias=b11k,bias=11qk,biasfill=inf"),
        ("dtype=bf16,dropout=0.3", "alibi=1,sinks=1,segments=3"),
        ("dtype=e4m3", "descale=head"),
        ("dtype=e5m2fnuz", "descale=tensor"),
    ],
)
def test_a_tensor_in_the_file_brings_its_feature(tool, stated, implied):
    data = from_golden(tool, f"{stated},b=2,hq=3,sq=20,d=8,{implied}")
    assert set(tool.check(stated, "--accuracy", "exact", **data).tensors) == set(data["outputs"])
    data["inputs"] = {n: x for n, x in data["inputs"].items() if n in ("q", "k", "v", "do", "keep")}
    tool.check(stated, inputs=data["inputs"], outputs={"o": data["outputs"]["o"]}, status=1)


def test_alibi_has_standard_slopes_but_a_mask_is_never_guessed(tool):
    data = from_golden(tool, "dtype=bf16,hq=3,sq=20,d=8,alibi=1")
    del data["inputs"]["slopes"]
    tool.check("dtype=bf16,alibi=1", **data)
    assert "needs /inputs/mask" in tool.check("dtype=bf16,mask=11qk", **data, status=2).err
    data["inputs"]["mask"] = np.full((1, 1, 20, 20), -1e4)
    assert "additive mask as bias" in tool.check("dtype=bf16", **data, status=2).err


def test_padding_may_hold_anything(tool):
    case = "dtype=bf16,sq=9,d=8,qlens=9:4,kvlens=9:4"
    data = from_golden(tool, case)
    for x in (*data["inputs"].values(), *data["outputs"].values()):
        x[1, :, 4:] = np.nan
    tool.check(case, **data)
    data["outputs"]["dk"][1, :, 3] = np.nan
    tool.check(case, **data, status=1)


def test_a_reported_dropout_mask_is_used_and_its_rate_is_checked(tool):
    data = from_golden(tool, "dtype=bf16,hq=4,sq=100,d=8,dropout=0.5")
    data["outputs"] = {"o": data["outputs"]["o"], "keep": data["inputs"].pop("keep")}
    tool.check("dtype=bf16,dropout=0.5", **data)
    data["outputs"]["o"] *= 2
    outcome = tool.check("dtype=bf16,dropout=0.75", **data, status=1)
    assert outcome.cases[0]["cause"] == "dropout"
