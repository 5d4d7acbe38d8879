"""The shortcuts that a large case takes to its verdict, and to the class that it meets."""

import h5py
import numpy as np
import pytest
from simulate import Kernel, round_to

pytestmark = pytest.mark.large

# It has 2^22 scores, which is where the shortcuts begin.
CASE = "dtype=bf16,hq=4,hkv=2,sq=1024,d=8,window=200:0"
BOUNDS = "max |z| and rms are upper bounds"


def truth(tool, case, accuracy):
    tool("golden", "--case", case, "--accuracy", accuracy, "--out", "golden.h5")
    with h5py.File(tool.folder / "golden.h5") as file:
        return {name: (x[()], file["budget"][name][()]) for name, x in file["expected"].items()}


def test_an_eager_kernel_passes_a_smaller_budget(tool):
    outputs = Kernel(eager=True)(CASE, **tool.inputs(CASE))
    outcome = tool.check(CASE, "--accuracy", "eager", outputs=outputs)
    assert BOUNDS in outcome.out
    for name, (expected, sigma) in truth(tool, CASE, "eager").items():
        z, figures = (outputs[name] - expected) / sigma, outcome.tensors[name]
        assert figures["upper_bounds"] and figures["max_z"] >= abs(z).max() * (1 - 1e-9)
        assert 1 < figures["rms"] / np.sqrt(np.mean(z**2)) < 1.5
    assert BOUNDS not in tool.check(CASE, outputs=Kernel()(CASE, **tool.inputs(CASE))).out


@pytest.mark.parametrize(("size", "status"), [(1.49, 0), (1.51, 1)])
def test_what_fails_the_smaller_budget_is_held_to_the_whole(tool, size, status):
    case = f"{CASE},odtype=fp32,grad=0"
    expected, sigma = truth(tool, case, "eager")["o"]
    o = expected + size * sigma * np.random.default_rng(0).choice([-1, 1], sigma.shape)
    outcome = tool.check(case, "--accuracy=eager", outputs={"o": o.astype("f4")}, status=status)
    assert outcome.tensors["o"]["rms"] == pytest.approx(size, 1e-3) and BOUNDS not in outcome.out


def one_element(name, sigmas):
    def spoil(outputs, tool):
        expected, sigma = truth(tool, CASE, "eager")[name]
        at = (0, 1, 700, 3)
        outputs[name][at] = round_to("bf16", expected[at] + sigmas * sigma[at])

    return spoil


def too_large(*names):
    def spoil(outputs, _):
        outputs.update({name: round_to("bf16", outputs[name] * 1.01) for name in names})

    return spoil


@pytest.mark.parametrize(
    ("spoil", "forward", "backward"),
    [
        (one_element("o", 30), "none", "flash"),
        (one_element("dq", 30), "flash", "none"),
        (one_element("dk", 30), "flash", "none"),
        (one_element("dv", np.nan), "flash", "none"),
        (too_large("o"), "none", "flash"),
        (too_large("dv"), "flash", "none"),
        (too_large("o", "dv"), "none", "none"),
    ],
)
def test_a_bug_meets_no_class_in_its_own_pass(tool, spoil, forward, backward):
    outputs = Kernel()(CASE, **tool.inputs(CASE))
    spoil(outputs, tool)
    passes = tool.check(CASE, outputs=outputs, status=1).cases[0]["passes"]
    assert [passes[name]["tightest"] for name in passes] == [forward, backward]


def test_a_large_z_is_not_taken_for_a_bug_if_a_looser_class_allows_it(tool):
    case = f"{CASE},scale=3"
    outputs = Kernel(eager=True)(case, **tool.inputs(case))
    outcome = tool.check(case, outputs=outputs, status=1)
    assert outcome.tensors["o"]["max_z"] > 16
    assert outcome.cases[0]["passes"]["forward"]["tightest"] in ("prescaled", "eager")


def test_the_bits_do_not_depend_on_the_number_of_threads(tool):
    whole = truth(tool, CASE, "eager")
    tool.env |= {"ATTNCHECK_JOBS": "1024", "ATTNCHECK_CACHE": str(tool.folder / "other")}
    for name, arrays in truth(tool, CASE, "eager").items():
        assert all(map(np.array_equal, arrays, whole[name])), name
