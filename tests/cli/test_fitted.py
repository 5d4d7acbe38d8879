"""The suites that are fitted to a kernel, and the limits that a kernel can state."""

import hashlib
import itertools
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT

PICKY = f"{Path(__file__).with_name('picky.py')}:picky"
HEADS = [(d, d) for d in (32, 64, 72, 80, 96, 112, 128, 160, 192, 256, 512)]
HEADS += [(192, 128), (576, 512)]
GROUPS = [*range(1, 9), 12, 16, 32, 64, 128]
DTYPES = ["bf16", "fp16", "fp32", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
FEATURES = ["kvlens", "batching", "mask", "segments", "bias", "prebias", "alibi", "softcap"]
FEATURES += ["sinks", "dropout", "odtype"]
AXES = {
    "dtype": DTYPES,
    "head": HEADS,
    "group": GROUPS,
    "page": [0, 1, 16, 32, 64, 128, 256],
    "queries": [*range(1, 9), 16, "prefill"],
    "kind": ["none", "tl", "br", "sliding", "band", "off", "chunk"],
    "grad": [False, True],
} | {name: [False, True] for name in FEATURES}


def kind_of(keys):
    if "chunk" in keys:
        return "chunk"
    if "window" in keys:
        least = min(map(int, keys["window"].split(":")))
        return "off" if least < -1 else "sliding" if "causal" in keys else "band"
    return keys.get("align", "tl") if "causal" in keys else "none"


def parse(case):
    """An id's keys, with its value on each of the axes."""
    keys = dict(pair.split("=") for pair in case.split(","))
    b, hq, sq, d = (int(keys.get(name, 1)) for name in ("b", "hq", "sq", "d"))
    return (
        keys
        | {name: name in keys for name in FEATURES}
        | {
            "b": b,
            "sq": sq,
            "skv": int(keys.get("skv", sq)),
            "head": (d, int(keys.get("dv", d))),
            "group": hq // int(keys.get("hkv", hq)),
            "page": int(keys.get("page", 0)),
            "queries": sq if sq <= 16 else "prefill",
            "kind": kind_of(keys),
            "grad": "grad" not in keys,
            "tiles": b * hq * -(-sq // 128),
        }
    )


def fitted(tool, kernel, *args, suite="auto"):
    return tool("list", "--kernel", kernel, *args, "--suite", suite).out.split()


def picky(tool, takes, **more):
    return fitted(tool, PICKY, "--opt", f"takes={takes}", **more)


def test_auto_has_every_value_and_reaches_every_threshold(tool):
    ids = fitted(tool, "cpu")
    cases = [parse(case) for case in ids]
    serving = len(fitted(tool, "cpu", "--group", "serving"))
    assert len(set(ids)) == len(ids) and 250 < len(ids) - serving <= 330 and 30 < serving <= 100
    for axis, values in AXES.items():
        assert {case[axis] for case in cases} >= set(values), axis
    for axis, least in (("skv", 8193), ("sq", 4097), ("tiles", 600), ("b", 65536)):
        assert max(case[axis] for case in cases) >= least
    for axis, top in (("skv", 15), ("sq", 12)):
        sides = {2**n + side for n in range(5, top + 1) for side in (-1, 1)}
        assert {case[axis] for case in cases} >= sides
    fills = {parse(case).get("fill") for case in tool("list", "--suite", "core").out.split()}
    assert {case.get("fill") for case in cases} == fills
    for key, count in (("nan", 3), ("changed", 11), ("layout", 10)):
        assert len({case[key] for case in cases if key in case}) == count
    for name in ("q", "k", "v", "do"):
        assert {case.get(f"{name}exp") for case in cases} >= {"20", "-20"}
    assert any("leftpad" in case for case in cases)
    mixed = [case["qlens"].split(":") for case in cases if case["page"] and "qlens" in case]
    assert any("1" in lengths and max(map(int, lengths)) > 16 for lengths in mixed)
    assert tool("list", *(f"--case={case}" for case in ids)).out.split() == ids


def test_the_ids_are_the_same_on_every_machine(tool):
    """A change that is meant to move them changes this digest."""
    digest = hashlib.sha256(" ".join(fitted(tool, "cpu")).encode()).hexdigest()
    assert digest[:16] == "e4038088d6cd741f"


def missing(cases, size):
    for axes in itertools.combinations(AXES, size):
        seen = {tuple(case[axis] for axis in axes) for case in cases}
        for values in set(itertools.product(*(AXES[axis] for axis in axes))) - seen:
            wanted = dict(zip(axes, values, strict=True))
            if not (wanted.get("grad") and wanted.get("dtype", "")[:1] == "e"):
                yield wanted


@pytest.mark.sweep
def test_auto_full_has_every_three_values_together(tool):
    cases = [parse(case) for case in fitted(tool, "cpu", suite="auto-full")]
    assert len(cases) <= 3000
    assert list(missing(cases, 3)) == []
    long = [case for case in cases if case["skv"] > 8192]
    assert list(missing(long, 2)) == []
    plain = [case for case in long if case["sq"] == 1 and not any(map(case.get, FEATURES))]
    assert {(c["head"], c["group"]) for c in plain} >= set(itertools.product(HEADS, GROUPS))
    assert sum(case["b"] > 1 for case in cases) > 0.8 * len(cases)
    assert sum(c["tiles"] * c["skv"] * c["head"][0] * 4 > 2**31 * c["group"] for c in cases) >= 1


DOMAINS = [
    "sq == skv and sq % 128 == 0 and d == dv in (16, 64) and hq == hkv and not page",
    "sq == 1 and (d, dv) == (576, 512) and page == 64 and causal",
    "scale == 1 and 'bias' in features and d == 64",
    "d == dv == 48 and b == 1 and skv <= 100",
    "(sq, skv, d, dv, b, hq) == (256, 256, 64, 64, 1, 1) and not features - {'strides'}",
]


@pytest.mark.large
@pytest.mark.parametrize("takes", DOMAINS)
def test_a_kernel_that_only_declines_gets_cases_that_it_takes(tool, takes):
    ids = picky(tool, takes)
    assert len(ids) >= 60
    some = [f"--case={case}" for case in ids if parse(case)["skv"] <= 256][::8]
    causes = {case["cause"] for case in tool.run(PICKY, "--opt", f"takes={takes}", *some).cases}
    assert causes <= {None, "inconclusive"}


@pytest.mark.large
def test_a_value_that_is_taken_only_in_some_company_is_found(tool):
    takes = "(d == 576 and page == 64 and sq == 1) or (d == 128 and not page and sq > 16)"
    kinds = {(c["head"][0], c["page"], c["queries"]) for c in map(parse, picky(tool, takes))}
    assert kinds == {(576, 64, 1), (128, 0, "prefill")}


@pytest.mark.large
@pytest.mark.parametrize("takes", ["d != 96", "page != 32", "hq // hkv != 7"])
def test_a_small_change_of_domain_changes_few_ids(tool, takes):
    before, after = set(picky(tool, "True")), set(picky(tool, takes))
    assert 0 < len(after - before) < 0.12 * len(before)


@pytest.mark.large
def test_a_kernel_that_takes_nothing_exits_3(tool):
    (tool.folder / "k.py").write_text(
        "import attncheck\n"
        "k = attncheck.kernel('numpy')(lambda q, k, v, p: q)\n"
        "@k.query\ndef query(p):\n    raise attncheck.Decline('no device')\n"
    )
    outcome = tool.run("k.py:k", status=3)
    assert "takes none" in outcome.err and "no device" in outcome.err
    assert not outcome.results["complete"]
    assert not tool.run("./missing.so", status=3).results["complete"]
    assert "fitted to a kernel" in tool("golden", "--suite", "auto", status=2).err


def test_auto_few_has_few_shapes(tool):
    ids = fitted(tool, "cpu", suite="auto-few")
    values = ("fill", "seed", "nan", "changed", "qexp", "kexp", "vexp", "doexp")
    shapes = {tuple(p for p in case.split(",") if p.split("=")[0] not in values) for case in ids}
    assert len(ids) >= 60 and len(shapes) <= 26
    cases = [parse(case) for case in ids]
    assert {case["dtype"] for case in cases} == set(DTYPES)
    assert len({case.get("fill") for case in cases}) == 17
    assert {key for case in cases for key in case} >= {"kvdtype", "topk", "dlse", "merge"}


LIMITS = {
    "head_sizes": ("{44, 64}", [44, 64], "d=44", "d=32", "32 is not among its head sizes"),
    "length_multiple": ("48", 48, "sq=48", "sq=64", "multiples of 48"),
    "square_only": ("1", True, "sq=5", "sq=5,skv=6", "as many queries as keys"),
    "decode_only": ("1", True, "sq=1,skv=9", "sq=2", "only decodes"),
}


@pytest.mark.parametrize("language", ["c", "python"])
@pytest.mark.parametrize("limit", LIMITS)
def test_stated_limits_skip_cases_and_shape_the_suite(tool, language, limit):
    in_c, in_python, inside, outside, reason = LIMITS[limit]
    kernel = "./k.so" if language == "c" else "k.py:picky"
    source = (ROOT / "kernels/example/example.c").read_text()
    stated = f"static const ac_limits limits = {{sizeof limits, .{limit} = {in_c}}};\n"
    source = source.replace("const ac_kernel *attncheck_", f"{stated}const ac_kernel *attncheck_")
    source = source.replace(".name =", ".limits = &limits, .name =")
    compiler = ["cc", "-shared", "-fPIC", "-I", ROOT / "include", "-xc", "-", "-o", "k.so", "-lm"]
    subprocess.run(compiler, input=source.encode(), cwd=tool.folder, check=True)
    python = Path(PICKY.partition(":")[0]).read_text()
    (tool.folder / "k.py").write_text(python.replace("dtypes=", f"{limit}={in_python}, dtypes="))
    base = "dtype=fp32," + ("sq=8," if limit == "head_sizes" else "d=8,")
    taken, declined = tool.run(kernel, "--case", base + inside, "--case", base + outside).cases
    assert taken["status"] == "passed" and reason in declined["reason"]
    cases = [parse(case) for case in fitted(tool, kernel)]
    assert len(cases) > 150
    if limit == "head_sizes":
        assert {case["head"] for case in cases} == {(44, 44), (64, 64), (64, 44)}
    if limit == "length_multiple":
        assert any(case["skv"] % 32 for case in cases)


def test_stated_page_sizes(tool):
    python = Path(PICKY.partition(":")[0]).read_text()
    limits = "page_sizes=[24, 16], paged_only=True, dtypes="
    (tool.folder / "k.py").write_text(python.replace("dtypes=", limits))
    assert {parse(case)["page"] for case in fitted(tool, "k.py:picky")} == {16, 24}
    (tool.folder / "k.py").write_text(python.replace("dtypes=", "page_sizes=[0], dtypes="))
    assert "page_sizes must be whole numbers" in tool.run("k.py:picky", status=3).err


@pytest.mark.sweep
def test_a_distributed_kernel_gets_sharded_cases(tool):
    cases = [parse(case) for case in fitted(tool, BUILD / "kernels/example-mpi.so")]
    assert len(cases) >= 60 and all({"ring", "ulysses"} & case.keys() for case in cases)


@pytest.mark.heavy
@pytest.mark.sweep
def test_cpu_passes_auto_with_no_warning(tool):
    outcome = tool.run("cpu", "--jobs", "2", "--fail-on-warning")
    assert outcome.out.endswith(" passed, 0 failed, 0 skipped\n")
    assert [case["case"] for case in outcome.cases if case["corners"]]
    for case in outcome.cases:
        corner = case["group"] in ("nonpositive-scale", "empty-rows", "nan-padding")
        assert case["corners"] == [case["group"]] * corner


@pytest.mark.nightly
@pytest.mark.sweep
def test_cpu_passes_auto_full_and_auto_catches_every_fault(tool):
    assert " 0 failed" in tool.run("cpu", "--suite", "auto-full", "--no-cache").out
    assert tool("selftest", "--suite", "auto").out.endswith(" 0 failed\n")


@pytest.mark.large
def test_selftest_like_tells_caught_from_survived_from_idle(tool):
    names = ("tail-dropped", "softmax-no-max", "scale-twice-in-dq", "sink-per-split", "hang")
    faults = [f"--fault={name}" for name in names]
    like = ("selftest", "--like", PICKY, "--opt", "takes=d == 32 and 1 < skv < 200", *faults)
    *lines, idle, total = tool(*like).out.splitlines()
    assert [line.split()[:2] for line in lines] == [["caught", f"fault:{n}:"] for n in names[:2]]
    assert idle.endswith("domain: scale-twice-in-dq, sink-per-split, hang")
    assert total == "caught 2 of the 2 faults that can act"
    weak = tool(*like, "--case", "dtype=fp32,sq=64,d=32", status=1).out
    assert "SURVIVED  fault:tail-dropped" in weak and "SURVIVED  fault:softmax-no-max" in weak


def test_a_kernel_that_crashes_on_being_asked_is_soon_left_alone(tool):
    takes = "d == 64 or print('asked') or __import__('os').abort()"
    listed = tool("list", "--kernel", PICKY, "--opt", f"takes={takes}")
    assert listed.err.count("asked\n") == 2 and "d=128" in listed.out
