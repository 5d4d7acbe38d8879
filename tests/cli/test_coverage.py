"""What a run says that it covered; corners; and the options that end or extend a run."""

from pathlib import Path

import pytest

PICKY = f"{Path(__file__).with_name('picky.py')}:picky"
BASE = "dtype=fp32,sq=9,d=8"
CORNERS = {
    "seed=0": [],
    "scale=0": ["nonpositive-scale"],
    "scale=-1": ["nonpositive-scale"],
    "skv=5,causal=1,align=br": ["empty-rows"],
    "skv=5,causal=1": [],
    "mask=11qk": ["empty-rows"],
    "mask=11qk,maskfill=nonempty": [],
    "bias=11qk,biasfill=finite": ["empty-rows"],
    "bias=11qk,biasfill=finite,maskfill=nonempty": [],
    "kvlens=9:0,pad=zero": ["empty-rows"],
    "kvlens=9:0,qlens=9:0,pad=zero": [],
    "leftpad=3,mask=111k,causal=1,grad=0": [],
    "leftpad=3,mask=111k,causal=1": ["empty-rows"],
    "kvlens=9:4": ["nan-padding"],
    "kvlens=9:4,pad=huge": ["nan-padding"],
    "kvlens=9:4,pad=finite": [],
    "kvlens=9:4,batching=packed": [],
    "kvlens=9:9": [],
    "page=4": ["nan-padding"],
    "kvlens=9:0,scale=-1": ["nonpositive-scale", "empty-rows", "nan-padding"],
}


def cases(*keys):
    return [f"--case={BASE},{more}" for more in keys]


def test_each_record_names_its_corners(tool):
    outcome = tool.run("cpu", *cases(*CORNERS))
    assert [case["corners"] for case in outcome.cases] == list(CORNERS.values())


def test_failures_in_corners_are_listed_apart_and_can_be_left_out(tool):
    run = ("--opt", "bug=corners", *cases("seed=0", "kvlens=9:4", "mask=11qk", "sinks=1,page=4"))
    outcome = tool.run(PICKY, *run, status=1)
    assert f"--undefined empty-rows leaves such cases out:\n  {BASE},mask=11qk\n" in outcome.out
    assert "--undefined nan-padding" in outcome.out and "failed 0 outside" in outcome.out
    assert "the corner may not be the cause" in outcome.out
    assert outcome.out.endswith("1 passed, 2 failed, 1 skipped\n")
    assert "empty-rows" not in tool.run(
        PICKY, *run, "--undefined=empty-rows", status=1
    ).out.replace("--undefined empty-rows --case", "")
    outcome = tool.run(PICKY, *run, "--undefined", "empty-rows,nan_padding")
    assert [case["cause"] for case in outcome.cases] == [None, *["undefined"] * 2, "undeclared"]
    assert "skipped 1: left out, since a row with no keys is declared undefined" in outcome.out
    page = (tool.folder / "out/report.html").read_text()
    assert "left out, as declared undefined: empty-rows, nan-padding" in page
    assert "nan-padding" in tool.run("cpu", "--undefined", "nan", status=2).err


@pytest.mark.parametrize(
    ("raises", "keys", "suggested"),
    [
        ("True", ("seed=0", "mask=11qk"), False),
        ("p.mask is not None", ("seed=0", "mask=11qk"), True),
        ("p.mask is not None or p.causal", ("seed=0", "causal=1", "mask=11qk"), True),
        ("True", ("mask=11qk",), True),
    ],
)
def test_a_kernel_that_always_raises_is_not_told_of_corners(tool, raises, keys, suggested):
    source = Path(PICKY.partition(":")[0]).read_text()
    head = "def picky(q, k, v, p):\n"
    (tool.folder / "k.py").write_text(source.replace(head, f"{head}    assert not ({raises})\n"))
    outcome = tool.run("k.py:picky", *cases(*keys), status=1)
    assert outcome.cases[-1]["cause"] == "error"
    assert ("--undefined empty-rows" in outcome.out) == suggested
    assert ("outside those corners" in outcome.out) == suggested


def test_a_kernel_can_declare_a_corner_itself(tool):
    source = Path(PICKY.partition(":")[0]).read_text()
    (tool.folder / "k.py").write_text(source.replace("dtypes=", "undefined='empty-rows', dtypes="))
    outcome = tool.run("k.py:picky", *cases("seed=0", "mask=11qk"))
    assert [case["cause"] for case in outcome.cases] == [None, "undefined"]


def test_a_run_says_what_it_covered_and_warns_of_the_rest(tool):
    ids = [f"{BASE},causal=1", "dtype=bf16,b=2,hq=6,hkv=2,sq=1,skv=300,d=16,grad=0"]
    chosen = [f"--case={case}" for case in (*ids, "dtype=fp16,sq=999,d=8,softcap=1")]
    outcome = tool.run("example", *chosen)
    assert (
        "covered: fp32, bf16; head sizes 8, 16; GQA groups 1, 3; up to 300 keys, 9 queries and 12 "
        "tiles of work\n" in outcome.out
    )
    warnings = outcome.results["summary"]["coverage"]["warnings"]
    assert warnings[0] == "no case tested these, which the kernel declares: window, diagonal, dv"
    assert "causal was never tested with bf16, a decode, over 256 keys, a batch" in warnings
    assert "bf16 was never tested with the backward pass" in warnings
    assert f"warning: {warnings[0]}\n" in outcome.out
    strict = tool.run("example", *chosen, "--fail-on-warning", status=1)
    assert strict.results["complete"] and f"--fail-on-warning: {warnings[0]}" in strict.out
    assert 'errors="1"' in (tool.folder / "out/junit.xml").read_text()


def test_a_declared_dtype_that_no_case_has_is_a_gap(tool):
    source = Path(PICKY.partition(":")[0]).read_text()
    (tool.folder / "k.py").write_text(source.replace('dtypes="fp32"', 'dtypes="fp32 fp16"'))
    assert "declares: fp16, " in tool.run("k.py:picky", *cases("seed=0", "seed=1")).out


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_fail_fast_stops_at_a_failure_that_is_not_known(tool, jobs):
    ids = [f"dtype=fp32,sq={sq},d=8" for sq in (64, 65, 66, *range(67, 90))]
    (tool.folder / "known.yaml").write_text(
        f"- reason: old\n  fails: o, lse, dq, dk, dv\n  cases: {ids[1]}"
    )
    flags = ("--fail-fast", "--jobs", jobs, "--known-failures", "known.yaml")
    outcome = tool.run("fault:tail-dropped", *(f"--case={case}" for case in ids), *flags, status=1)
    assert 3 <= len(outcome.cases) <= (3 if jobs == "1" else 5)
    assert outcome.results["summary"]["known_failures"] == 1 and not outcome.results["complete"]


@pytest.mark.large
def test_a_soak_runs_a_seeded_series_of_cases_that_fit(tool):
    def soak(*more, status=0):
        takes = ("--opt", "takes=d == 32 and skv < 200 and b * hq < 9")
        outcome = tool.run(PICKY, *takes, *more, status=status)
        assert {case["group"] for case in outcome.cases} == {"soak"}
        assert not {case["cause"] for case in outcome.cases} & {"declined", "undeclared"}
        return [case["case"] for case in outcome.cases]

    first = soak("--soak", "0.02m")
    failing = ("--soak", "1h", "--fail-fast", "--opt", "bug=first-row")
    assert soak(*failing, status=1) == first[:1] != soak(*failing, "--seed", "1", status=1)
    assert "not a time" in tool.run("cpu", "--soak", "soon", status=2).err
    assert "cannot go with" in tool.run("cpu", "--soak", "9", "--part", "1/2", status=2).err


def test_a_baseline_alone_reruns_its_cases_and_a_new_refusal_fails(tool):
    first = ("--opt", "bug=corners", *cases("seed=0", "causal=1", "mask=11qk", "sinks=1"))
    before = tool.run(PICKY, *first, status=1).cases
    (tool.folder / "out").rename(tool.folder / "before")
    again = tool.run(PICKY, "--baseline", "before").cases
    assert [case["case"] for case in again] == [case["case"] for case in before]
    narrower = ("--opt", "takes=not features & {'causal', 'mask'}")
    after = tool.run(PICKY, *narrower, "--baseline", "before", status=1).cases
    assert [case["cause"] for case in after] == [None, "drift", "drift", "undeclared"]
    tool.run(PICKY, *first, "--fail-fast", status=1)
    refused = tool("run", "--kernel", PICKY, "--baseline", "out", status=2)
    assert "did not finish" in refused.err
