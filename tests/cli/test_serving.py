"""Attention as it is served: quantized caches, kernels that quantize, MLA and shared pages."""

import attncheck
import h5py
import numpy as np
import pytest
from conftest import BUILD, ROOT
from serving_kernels import attend
from simulate import to_e4m3

KERNELS = ROOT / "tests/cli/serving_kernels.py"
SHAPE = "hq=4,hkv=2,sq=3,skv=70,d=32,causal=1,align=br"
PAGED = "kvlens=70:33,page=16"
CACHES = [
    "kvdtype=fp16",
    "kvdtype=int8",
    f"kvdtype=int8,descale=tensor,{PAGED}",
    f"kvdtype=uint8,descale=head,{PAGED}",
    f"kvdtype=uint4,kvscale=block,kvblock=8,scaledtype=fp16,{PAGED}",
    "kvdtype=int4,vdtype=fp16,kvzero=1",
    f"kvdtype=e2m1,descale=tensor,kvscale=block,kvblock=16,{PAGED}",
    "dv=24,vfromk=1",
    f"kvdtype=uint8,dv=16,vfromk=1,kvscale=block,kvblock=8,{PAGED}",
    f"prefix=20,{PAGED}",
    f"kvdtype=int8,descale=head,kvscale=token,prefix=32,{PAGED}",
]
CASES = [f"--case=dtype=fp32,{SHAPE},{cache}" for cache in CACHES]


def serving_faults():
    rows = [line.split("\t") for line in (BUILD / "kernels/faults.tsv").read_text().splitlines()]
    return [f"--fault={row[0]}" for row in rows if row[4] == "serving"]


@pytest.mark.large
def test_cpu_passes_serving(tool):
    cases = tool.run("cpu", "--suite", "serving", "--reruns", 0).cases
    assert {case["status"] for case in cases} == {"passed"}


@pytest.mark.sweep
@pytest.mark.parametrize(
    "selection",
    ["--suite=serving", "--suite=auto --group=serving --group=empty-rows --group=nan-padding"],
)
def test_each_fault_of_serving_is_caught(tool, selection):
    faults = serving_faults()
    assert len(faults) >= 48
    # A local kernel gets no sharded case in auto.
    faults = [fault for fault in faults if "auto" not in selection or "shard-" not in fault]
    assert f"{len(faults)} passed, 0 failed" in tool("selftest", *selection.split(), *faults).out


SMALL_STEP = "dtype=bf16,b=2,hq=4,hkv=2,sq=40,skv=150,d=32,causal=1,align=br,kvlens=150:70,grad=0"
FAMILIES = {
    "cache-": [
        "kvdtype=uint8",
        "kvdtype=e4m3,descale=tensor",
        "kvdtype=int4,kvscale=block,kvblock=16,vdtype=int8",
        "kvdtype=e2m1,descale=tensor,kvscale=block,kvblock=16",
    ],
    "topk- blocks- tree- spans-": ["topk=32", "blocks=2,blockq=1", "tree=1", "spans=2"],
    "append- replay-": ["kvdtype=e4m3,descale=tensor,page=16,append=1", "page=16,changed=replay"],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_one_small_step_shows_each_fault_of_its_variant(tool, family):
    starts = tuple(f"--fault={start}" for start in family.split())
    faults = [fault for fault in serving_faults() if fault.startswith(starts)]
    cases = [f"--case={SMALL_STEP},{keys}" for keys in FAMILIES[family]]
    assert f"{len(faults)} passed, 0 failed" in tool("selftest", *cases, *faults).out


def test_a_kernel_that_follows_the_header_is_exact_on_each_kind_of_cache(tool):
    cases = tool.run(f"{KERNELS}:decoding", *CASES).cases
    assert [case["status"] for case in cases] == ["passed"] * len(CACHES)


def test_a_cache_may_be_rounded_as_it_is_decoded_from_class_flash_up(tool):
    case = "dtype=bf16,kvdtype=e4m3,descale=tensor,odtype=fp32,sq=40,skv=1,d=32"
    kept = tool.run("cpu", "--case", case, "--keep-passes").cases[0]["kept"]
    tool("check", kept, "--accuracy", "exact", status=1)
    folded = tool.run("cpu", "--opt", "fold_scales=1", "--case", case, "--keep-passes")
    tool("check", folded.cases[0]["kept"], "--accuracy", "exact")


def test_a_cache_holds_its_fill(tool):
    """Its scales follow the values, so that no fill loses its point."""
    case = "dtype=fp32,sq=2,skv=40,d=32,fill=offset,vexp=9,grad=0"
    plain = tool.inputs(case)["v"]
    x = tool.inputs(f"{case},kvdtype=uint8")
    assert abs((x["v"] - x["v_zero"]) * x["v_scale"] - plain).max() <= x["v_scale"].max()
    assert x["v"].max() == 255
    x = tool.inputs(f"{case},kvdtype=e4m3,descale=tensor")
    np.testing.assert_allclose(x["v"] * x["v_descale"], plain, rtol=2**-4)
    assert x["v"].max() >= 224 and "q_descale" not in x


@pytest.mark.parametrize(
    "cache", [*CACHES, "kvdtype=e4m3,kvscale=token,scaledtype=e8m0,odtype=e4m3"]
)
def test_a_golden_replays_as_its_case_does(tool, cache):
    case = f"dtype=fp32,{SHAPE},{cache}"
    tool("golden", "--case", case, "--out", "golden.h5")
    generated = tool.run("cpu", "--case", case).cases[0]
    replayed = tool.run("cpu", "--inputs", "golden.h5").cases[0]
    assert replayed["case"] == generated["case"]
    assert replayed["tensors"]["o"]["digest"] == generated["tensors"]["o"]["digest"]


@pytest.mark.parametrize(
    "keys",
    [
        "kvdtype=uint4,changed=kv",
        "kvdtype=int8,changed=extras",
        "kvdtype=int8,sq=40,rows=8,dv=16,vfromk=1",
        "kvdtype=e4m3,vfromk=1,nan=k",
        "vfromk=1,dv=8,changed=k,layout=mixed",
        "kvdtype=int8,batching=gaps,kvlens=70:9",
        f"prefix=16,changed=lengths,{PAGED}",
        f"prefix=16,nan=v,{PAGED}",
        "odtype=e5m2fnuz,nan=v",
    ],
)
def test_serving_goes_with_the_other_keys(tool, keys):
    shape = SHAPE.replace("sq=3,", "") if "sq=" in keys else SHAPE
    assert tool.run("cpu", "--case", f"dtype=bf16,{shape},{keys}").cases[0]["status"] == "passed"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("kvdtype=e4m3,grad=1", "kvdtype grad"),
        ("kvscale=token", "kvscale kvdtype"),
        ("kvdtype=int8,kvblock=16", "kvblock kvscale"),
        ("kvdtype=int8,kvscale=block,kvblock=24", "kvblock divide"),
        ("kvdtype=e4m3,scaledtype=fp16", "scaledtype kvscale"),
        ("kvdtype=e4m3,kvzero=1", "kvzero integers"),
        ("kvdtype=uint4,kvzero=0", "unsigned kvzero"),
        ("kvdtype=int8,nan=k", "nan kvdtype"),
        ("kvdtype=e4m3,layout=qkv", "layout kvdtype"),
        ("kvdtype=e8m0", "kvdtype e2m1"),
        ("vfromk=1,dv=128", "vfromk dv"),
        ("vfromk=1,kvdtype=e4m3,vdtype=bf16", "vfromk vdtype"),
        ("vfromk=1,layout=kv", "vfromk layout"),
        ("b=2,prefix=16", "prefix page"),
        ("prefix=16,page=16", "prefix b"),
        ("prefix=32,page=16,kvlens=64:20", "prefix kvlens"),
    ],
)
def test_keys_that_conflict_are_named(tool, keys, words):
    message = tool("list", "--case", f"dtype=bf16,sq=64,d=64,{keys}", status=2).err
    assert all(word in message.split("': ", 1)[1] for word in words.split()), message


def test_a_kernel_that_knows_nothing_of_serving_skips_it(tool):
    cases = tool.run(f"{ROOT}/tests/cli/numpy_kernels.py:plain", *CASES, status=3).cases
    assert {case["status"] for case in cases} == {"skipped"}
    case = "--case=dtype=fp32,kvdtype=e4m3,sq=4,d=8"
    assert "e4m3 is not among its kv_dtypes" in tool.run(f"{KERNELS}:decoding", case, status=3).out


def test_auto_finds_the_caches_that_a_kernel_takes(tool):
    ids = tool("list", "--kernel", f"{KERNELS}:decoding", "--suite=auto", "--group=serving").out
    for keys in ("kvdtype=uint4", "kvdtype=int8,vdtype=int4", "vfromk=1", "prefix="):
        assert keys in ids
    assert "kvdtype=e4m3" not in ids


def tensors(*shapes):
    random = np.random.default_rng(5)
    return [random.standard_normal(shape).astype(np.float16) for shape in shapes]


def test_assert_attention_takes_a_cache_in_another_dtype():
    q, k, v = tensors((2, 4, 3, 32), (2, 2, 90, 32), (2, 2, 90, 32))
    scale = (abs(k).max(3) / 127).astype(np.float32)
    k8, v8 = np.rint(k / scale[..., None]).astype(np.int8), np.rint(v / 0.04).astype(np.int8)
    keys = k8 * scale[..., None].astype(float)
    out = attend(q, keys, v, None, 32**-0.5).astype(np.float16)
    assert (
        "kvdtype=int8,vdtype=fp16"
        in attncheck.assert_attention(q, k8, v, out, k_scale=scale)["case"]
    )
    swapped = [x.swapaxes(1, 2) for x in (q, k8, v, out, scale)]
    attncheck.assert_attention(*swapped[:4], k_scale=swapped[4], axes="bshd")
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(q, k8, v, out, k_scale=np.roll(scale, 1, 2))
    with pytest.raises(ValueError, match="needs k_scale"):
        attncheck.assert_attention(q, k8, v, out)
    with pytest.raises(ValueError, match="int4 cannot hold"):
        attncheck.assert_attention(q, k8, v, out, k_scale=scale, kvdtype="int4")

    out = attend(q, k, (v8 - 3) * 0.04, None, 32**-0.5).astype(np.float16)
    record = attncheck.assert_attention(q, k, v8, out, v_scale=0.04, v_zero=3)
    assert "descale=tensor,kvzero=1" in record["case"]
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(q, k, v8, 0 * out, v_scale=0.04, v_zero=3)


@pytest.mark.parametrize(
    "shapes",
    [
        {"k_scale": (2, 2, 9), "v_scale": (2, 2, 9), "k_zero": (), "v_zero": ()},
        {"k_scale": (2, 2, 9), "v_scale": ()},
        {"k_scale": (2, 2, 1, 16), "v_scale": (2, 2, 9), "k_zero": (2, 2, 1, 16)},
        {"k_scale": (2, 2, 9, 2), "v_scale": (2, 2)},
        {"k_scale": (2,), "v_scale": (), "v_zero": (2, 2)},
    ],
)
def test_assert_attention_takes_scales_of_different_forms_together(shapes):
    random = np.random.default_rng(5)
    q = random.standard_normal((2, 2, 3, 16)).astype(np.float16)
    k, v = (random.integers(-99, 99, (2, 2, 9, width), np.int8) for width in (16, 8))
    given = {
        name: random.integers(1, 9, shape) / (256 if "scale" in name else 1)
        for name, shape in shapes.items()
    }

    def whole(name, x):
        scale = np.atleast_2d(given.get(name, 0))
        scale = scale.reshape(*scale.shape, *[1] * (4 - scale.ndim))
        return scale.repeat(x.shape[3] // scale.shape[3], 3)

    real = [(x - whole(f"{s}_zero", x)) * whole(f"{s}_scale", x) for s, x in (("k", k), ("v", v))]
    out = attend(q, *real, None, 0.25).astype(np.float16)
    attncheck.assert_attention(q, k, v, out, **given)
    with pytest.raises(ValueError, match="v is int8, so give v_scale too"):
        attncheck.assert_attention(q, k, v, out, k_scale=given["k_scale"])
    with pytest.raises(ValueError, match=r"k_scale has shape \[5\]"):
        attncheck.assert_attention(q, k, v, out, **given | {"k_scale": np.ones(5)})


def test_an_e2m1_cache_has_every_code(tool):
    source = """
import attncheck

@attncheck.kernel("numpy", features="kv-scale", kv_dtypes="e2m1")
def codes(q, k, v, p):
    raise ValueError(f"{len(set(k.flat))} codes")
"""
    (tool.folder / "codes.py").write_text(source)
    outcome = tool.run("codes.py:codes", "--case=dtype=fp16,kvdtype=e2m1,sq=9,d=64", status=1)
    assert "16 codes" in outcome.out


def test_assert_attention_takes_an_fp8_output_that_saturates():
    q, k, v = tensors((1, 2, 40, 32), (1, 2, 9, 32), (1, 2, 9, 32))
    out = to_e4m3(attend(q, k, v, None, 32**-0.5) / 0.003, np.rint)
    assert abs(out).max() == 448
    attncheck.assert_attention(q, k, v, out, odtype="e4m3", o_descale=0.003)
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(q, k, v, out, odtype="e4m3", o_descale=0.0031)


def test_inputs_must_share_what_their_case_says():
    q, k, v = tensors((2, 1, 1, 16), (2, 1, 40, 16), (2, 1, 40, 8))
    attncheck.reference(q, k, k[..., :8], vfromk=True)
    with pytest.raises(ValueError, match="rows of k do not begin with those of v"):
        attncheck.reference(q, k, v, vfromk=True)
    with pytest.raises(ValueError, match="k of sequence 1 differs"):
        attncheck.reference(q, k, v, prefix=16, page=16)


WRITES = ["dtype=fp16,sq=100,d=64,causal=1", "dtype=fp32,hq=4,hkv=1,sq=1,skv=900,d=64"]


@pytest.mark.parametrize("case", WRITES)
def test_quantized_allows_rounding_to_nearest_and_not_truncation(tool, case):
    def run(*options, status):
        options = [f"--opt={option}" for option in options]
        return tool.run(f"{KERNELS}:quantizing", "--case", case, *options, status=status)

    run(status=1)
    outcome = run("quantized= KV : E4M3 ", status=0)
    assert outcome.cases[0]["passes"]["forward"]["quantized"] == "kv:e4m3"
    assert "quantized kv:e4m3" in outcome.out
    kept = run("quantized=kv:e4m3", "truncate=1", status=1).cases[0]["kept"]
    with h5py.File(tool.folder / kept) as file:
        assert file.attrs["quantized"] == "kv:e4m3"
    tool("check", kept, status=1)
    run("quantized=qkv:int8/token", "int8=qkv", status=0)
    run("quantized=qkv:int8/token", "int8=qkv", "truncate=1", status=1)


@pytest.mark.parametrize("rows", ["all", "16"])
def test_a_quantized_query_errs_alike_at_all_of_its_keys(tool, rows):
    case = f"dtype=fp16,hq=2,sq=200,skv=600,d=64,fill=lowrank,rows={rows}"
    options = ["--opt=int8=q", "--opt=quantized=q:int8/token"]
    assert tool.run(f"{KERNELS}:quantizing", "--case", case, *options).tensors["o"]["max_z"] < 5


def test_a_sample_has_the_blocks_of_its_whole_case():
    q, k, v = tensors((1, 2, 600, 16), (1, 2, 40, 16), (1, 2, 40, 16))
    q[0, 1, 301, 3] = 60
    scale = 60 / 127
    out = attend(np.rint(q / scale) * scale, k, v, None, 0.25).astype(np.float16)
    attncheck.assert_attention(q, k, v, out, quantized="q:int8/tensor", sample=True)
    with pytest.raises(AssertionError, match="outside the error budget"):
        attncheck.assert_attention(q, k, v, out, quantized="q:int8/head", sample=True)


@pytest.mark.parametrize(
    ("given", "spelt"),
    [
        ("vk:e4m3", "kv:e4m3"),
        ("q:int8/1x32, v:int4/allx1", "q:int8/32,v:int4/channel"),
        ("k:int8/64xall/centered,q:int8/128xall", "q:int8/128xall,k:int8/64xall/centred"),
    ],
)
def test_a_declaration_has_one_spelling(tool, given, spelt):
    tool("golden", "--case=dtype=bf16,sq=4,d=8,grad=0", "--quantized", given, "--out", "g.h5")
    with h5py.File(tool.folder / "g.h5") as file:
        assert file["budget"].attrs["quantized"] == spelt


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("e4m3", "OPERANDS:FORMAT"),
        ("o:e4m3", "the operands are"),
        ("k:fp8", "e4m3"),
        ("k:int8/0", "is not a block"),
        ("k:int8/", "is not a block"),
        ("k:int8/32/16", "centred"),
        ("kv:e4m3,k:fp16", "k is given twice"),
        ("p:int8/token", "float format"),
        ("kv:int8", "needs a block"),
    ],
)
def test_a_bad_declaration_is_refused(tool, given, words):
    case = "--case=dtype=fp16,sq=4,d=8,grad=0"
    assert words in tool("golden", case, "--quantized", given, "--out", "g.h5", status=2).err
    assert (
        words in tool.run(f"{KERNELS}:quantizing", case, f"--opt=quantized={given}", status=1).out
    )


def test_quantized_never_judges_a_gradient(tool):
    case = "--case=dtype=fp32,sq=40,d=16"
    assert "no budget for a backward" in tool.run(f"{KERNELS}:training", case, status=3).out
    tool.run(f"{KERNELS}:training", f"{case},grad=0")
    tool("golden", case, "--quantized=k:e4m3", "--out", "g.h5", status=2)
    q, k, v = tensors(*[(1, 1, 9, 8)] * 3)
    with pytest.raises(ValueError, match="only for the forward pass"):
        attncheck.assert_attention(q, k, v, q, do=q, dq=q, quantized="k:e4m3")
