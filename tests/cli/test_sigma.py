"""The C's sigma is that of the dense implementation in dense/, term by term."""

import re

import dense
import h5py
import numpy as np
import pins
import pytest
from conftest import ROOT

# Relative, for every element. The C leaves out of dK up to 2^-7 of a variance, which is 0.39% of
# sigma. Most cases agree within 1e-5.
TOLERANCE = 0.005

PINNED = [heading for heading in pins.read_pins(pins.SIGMA_FILE) if "rows=" not in heading]

# A small case and its declaration, and the terms that it shows.
SHOWN_BY = {
    "dtype=bf16,sq=33,d=16": (
        "round-p round-ds store delta-from-p delta-from-o delta-shift emulate-weights "
        "gain-emulated gain-shared gain-few-rows"
    ),
    "dtype=bf16,sq=33,d=16 --accuracy prescaled": "score-prescale scores-again emulate-scores",
    "dtype=bf16,sq=33,d=16 --accuracy eager": "score-eager",
    "dtype=bf16,sq=33,d=16,bias=111k --partials 4": "partials bias-parts gain-parts",
    "dtype=bf16,sq=33,d=16,fill=dominant --partials 16": "merge-heavy merge-light",
    "dtype=bf16,sq=33,d=16,sinks=1,dropout=0.1 --accuracy eager": (
        "sink-logit sink-subtract gain-dropout"
    ),
    "dtype=bf16,sq=33,d=16,sinks=1,fill=negative --accuracy eager": "score-grid",
    "dtype=bf16,sq=33,d=16,scale=4,softcap=30,sinks=1 --accuracy eager": "steep-exp sink-weight",
    "dtype=bf16,sq=33,d=16,scale=20,softcap=30 --accuracy eager": "softcap",
    "dtype=bf16,sq=65,d=16,fill=repeated": "alike-keys alike-queries",
    "dtype=bf16,sq=65,d=16,fill=uniform": "store-error",
    "dtype=fp16,sq=33,d=16,fill=dominant": "p-underflow",
    "dtype=fp16,sq=33,d=16,bias=111k,fill=smallgrad": "underflow ds-underflow bias-sum",
    "dtype=fp16,sq=33,d=16,fill=smallgrad --habits flush16": "flush16",
    "dtype=fp16,sq=9,skv=300,d=16,fill=longtail --habits flush16": "delta-underflow",
    "dtype=fp32,sq=33,d=16": "score-fp32 exp normalise rebuilt-p dp gain-bias",
    "dtype=fp32,sq=33,d=16 --habits tf32": "cut emulate-inputs",
    "dtype=fp32,sq=33,d=16 --habits bf16-products": "narrow",
    "dtype=fp32,sq=9,skv=600,d=16,fill=uniform": "sum-truncation",
    "dtype=fp32,sq=65,d=16,fill=repeated": "sum-alike",
    "dtype=fp32,sq=65,d=16,fill=sumloss": "fp32-sum delta-drift equal-do",
    "dtype=fp32,hq=16,hkv=1,sq=1,skv=9,d=16": "group-truncation",
    "dtype=e4m3,odtype=fp32,sq=9,skv=70,d=16 --accuracy exact --habits short-sum": "short-sum",
    "dtype=e5m2,sq=300,d=16": "gain-round-p",
    "dtype=bf16,sq=65,d=1,scale=0.0001": "gain-copies",
    "dtype=fp32,sq=9,skv=70,d=16 --partials 64": "merge-lse",
    "dtype=fp32,sq=33,d=16 --habits 3xtf32": "3xtf32",
    "dtype=bf16,sq=33,d=16 --habits truncates": "truncates",
    "dtype=fp16,sq=33,d=16,scale=20,softcap=30 --habits approx-tanh": "approx-tanh",
    "dtype=bf16,sq=33,d=24 --habits scale16": "scale16",
    "dtype=bf16,sq=33,d=16,sinks=1 --habits sinks16": "sinks16",
    "dtype=bf16,sq=33,d=16,dropout=0.1 --habits dropout16": "dropout16",
    "dtype=bf16,hq=4,hkv=1,sq=33,d=16 --habits gqa16": "gqa16",
    "dtype=fp32,sq=33,d=16,dlse=1,sinks=1,bias=111k --accuracy eager": "dlse",
    "dtype=bf16,kvdtype=int8,sq=33,d=16": "decode operand-scores operand-v emulate-operands",
    "dtype=fp16,sq=33,d=48,grad=0,fill=lowrank --quantized q:int8/16": "operand-q",
    "dtype=bf16,sq=33,d=16,grad=0 --quantized v:e4m3,p:e4m3/token": "quantize-p gain-operands",
}
CASE_OF = {term: heading for heading, terms in SHOWN_BY.items() for term in terms.split()}


def make_golden(tool, heading):
    tool("golden", "--no-cache", "--out", "golden.h5", "--case", *heading.split())
    return h5py.File(tool.folder / "golden.h5")


def differences(golden, tolerance=TOLERANCE, without=None):
    """A line for each sigma and gain slack of the golden that the dense ones do not match."""
    sigmas, slack, gain_sigma = dense.budget(golden, without)
    assert sigmas.keys() == golden["budget"].keys()
    pairs = {name: (golden["budget"][name][()], sigma) for name, sigma in sigmas.items()}
    for name, (least, most) in slack.items():
        fast = golden["budget"][name].attrs["gain_slack"]
        pairs[f"the gain slack of {name}"] = fast, np.clip(fast, least, most)
    fast = np.float64(golden["budget/o"].attrs.get("gain_sigma", 0))
    pairs["the gain sigma of o"] = fast, np.float64(gain_sigma)
    lines = []
    for name, (fast, slow) in pairs.items():
        assert fast.shape == slow.shape and np.isfinite(slow).all(), name
        beyond = abs(fast - slow) - tolerance * slow
        at = np.unravel_index(beyond.argmax(), beyond.shape)
        if not beyond[at] <= 0:
            lines.append(f"{name}{list(at) or ''} is {fast[at]:.6g} in C, but {slow[at]:.6g} dense")
    return lines


@pytest.mark.parametrize("heading", PINNED)
def test_sigma_is_the_dense_one(tool, heading):
    with make_golden(tool, heading) as golden:
        assert not differences(golden)


@pytest.mark.large
@pytest.mark.parametrize(
    "heading",
    [
        "dtype=fp32,hq=2,hkv=1,sq=400,skv=500,d=8,window=210:30,fill=halves",
        "dtype=bf16,hq=2,hkv=1,sq=400,d=8,chunk=300 --partials 8 --habits gqa16",
        "dtype=bf16,sq=600,d=8,causal=1,fill=repeated",
        "dtype=fp16,sq=300,d=24,causal=1,dropout=0.1 --accuracy eager",
    ],
)
def test_sigma_is_the_dense_one_where_many_blocks_add_to_each_key(tool, heading):
    with make_golden(tool, heading) as golden:
        assert not differences(golden)


SMALL = "hq=4,hkv=2,sq=9,skv=70,d=32,qlens=9:4,kvlens=70:33,grad=0"


@pytest.mark.parametrize(
    "heading",
    [
        "dtype=fp16,kvdtype=e4m3,descale=head,vexp=-12",
        "dtype=bf16,kvdtype=uint4,kvscale=block,kvblock=8,fill=repeated --habits scale16",
        "dtype=bf16,kvdtype=uint8,vdtype=fp16,descale=tensor,odtype=e4m3 --accuracy prescaled",
        "dtype=bf16,kvdtype=e2m1,descale=tensor,kvscale=block,kvblock=16,scaledtype=e4m3,softcap=2",
        "dtype=e4m3,kvdtype=e2m1,descale=head,kvscale=block,scaledtype=e8m0,vfromk=1,dv=32",
        "dtype=fp32,kvdtype=int8,softcap=2 --accuracy exact --quantized q:int8/16,p:fp16",
        "dtype=fp16,dropout=0.1 --quantized q:int8/4xall,k:int8/16xall/centred,v:e4m3/channel",
        "dtype=bf16,fill=outliers --quantized qk:e2m1/16,v:int4/tensor,p:e5m2",
        "dtype=fp32,fill=offset --partials 9 --quantized q:uint4/tensor,kv:uint8/32x1,p:bf16",
    ],
)
def test_sigma_is_the_dense_one_for_caches_and_quantizers(tool, heading):
    with make_golden(tool, f"{SMALL},{heading}") as golden:
        assert not differences(golden)


def entries(case):
    keys = dict(pair.split("=") for pair in case.split(","))
    heads = int(keys.get("b", 1)) * int(keys.get("hq", 1))
    return heads * int(keys["sq"]) * int(keys.get("skv", keys["sq"]))


def random_headings(tool, count, seed):
    """Small random cases, each with a random declaration."""
    random = np.random.default_rng(seed)
    cases = tool("list", "--random", 8 * count, "--seed", seed).out.split()
    cases = [case for case in cases if entries(case) < 60_000 and "nan=" not in case][:count]
    assert len(cases) == count
    # A habit of another dtype does nothing.
    habits = ["none", "none", "flush16,tf32,short-sum", "bf16-products,deferred"]
    more = ["3xtf32", "truncates", "approx-tanh", "scale16", "sinks16", "dropout16", "gqa16"]
    for case in cases:
        classes = random.choice(["exact", "flash", "flash", "prescaled", "eager"], 2)
        partials = random.choice(["0", "0", "0", "2", "5", "64"], 2)
        declared = [random.choice(habits), *random.choice(more, random.integers(5))]
        yield (
            f"{case} --accuracy {':'.join(classes)} --partials {':'.join(partials)} "
            f"--habits {','.join(declared)}"
        )


@pytest.mark.sweep
def test_sigma_is_the_dense_one_on_random_cases(tool):
    for heading in random_headings(tool, 30, seed=7001):
        with make_golden(tool, heading) as golden:
            assert not differences(golden), heading


@pytest.mark.parametrize("name", dense.TERMS)
def test_term(tool, name):
    """The C is close to the dense sigma, and far from the dense sigma that lacks the term."""
    assert name in CASE_OF, "add the term to SHOWN_BY"
    with make_golden(tool, CASE_OF[name]) as golden:
        assert not differences(golden)
        assert differences(golden, 10 * TOLERANCE, without=name), "the case does not show the term"


def test_the_table_has_a_row_for_each_term():
    lines = re.findall(r"^\| `.*", (ROOT / "docs/terms.md").read_text(), re.M)
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    assert sorted(row[0].strip("`") for row in rows) == dense.TERMS == sorted(CASE_OF)
    tests = "".join(path.read_text() for path in (ROOT / "tests/cli").glob("test_*.py"))
    for name, _, _, code, origin, tested_by in rows:
        assert re.fullmatch(r"derived|fitted: .+", origin), name
        assert f"`test_term[{name.strip('`')}]`" in tested_by, name
        for test in re.findall(r"`(test_\w+)", tested_by):
            assert f"def {test}(" in tests, name
        for place in code.split(";"):
            file, *functions = re.findall(r"`([\w.]+)`", place)
            paths = list((ROOT / "reference").rglob(file))
            assert len(paths) == 1 and functions, (name, file)
            for function in functions:
                definition = rf"^\w.*\b{function}\([^;{{]*{{"
                assert re.search(definition, paths[0].read_text(), re.M), (name, function)
