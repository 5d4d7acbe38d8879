"""The probe that says which model of a matrix unit a device matches, on the emulator."""

import os
import re
import subprocess
from fractions import Fraction

import pytest
from conftest import BUILD, ROOT

PROBES = BUILD / "kernels/gpu/probe"
WIDE = ["tf32", "fp16", "bf16"]
HOPPER_AND_BLACKWELL = dict.fromkeys(WIDE, "h100 and b200")
FMA = {"fp32": "mi200 and mi300"}
MATCHES = {
    "a100": dict.fromkeys(WIDE, "a100"),
    "h100": HOPPER_AND_BLACKWELL | dict.fromkeys(["e4m3", "e5m2"], "h100"),
    "b200": HOPPER_AND_BLACKWELL | dict.fromkeys(["e4m3", "e5m2"], "b200"),
    "mi200": FMA | dict.fromkeys(["fp16", "bf16", "bf16-pairs"], "mi200"),
    "mi300": FMA | dict.fromkeys([*WIDE, "e4m3fnuz", "e5m2fnuz"], "mi300"),
}


def probe(*args, status):
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    done = subprocess.run([PROBES / "probe", *args], env=env, capture_output=True, text=True)
    assert done.returncode == status and "Sanitizer" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def emulated(gpu, *options, status):
    platform = "hip" if gpu.startswith("mi") else "cuda"
    return probe(PROBES / f"probe-{platform}-emu.so", f"gpu={gpu}", *options, status=status)


def verdicts(text):
    """Those of the formats that were probed."""
    return dict(re.findall(r"^(\S+) \(.*\): (?!not probed)(.*)", text, re.M))


def test_every_model_is_expected_below():
    table = re.findall(r'{"(\w+)", "(\S+)", UNIT_', (ROOT / "kernels/simulated/unit.c").read_text())
    assert set(table) == {(gpu, name) for gpu in MATCHES for name in MATCHES[gpu]}


@pytest.mark.large
@pytest.mark.parametrize("gpu", MATCHES)
def test_each_model_is_named_and_told_from_those_that_differ(gpu):
    text = emulated(gpu, status=0)
    assert text.startswith("EMULATED, not run on hardware")
    assert verdicts(text) == {
        name: f"matches {gpus} on all 8192 dot products" for name, gpus in MATCHES[gpu].items()
    }
    assert ("e4m3 (wgmma m64n8k32): not probed: it needs" in text) == (gpu == "a100")


@pytest.mark.large
@pytest.mark.parametrize(
    ("gpu", "change"),
    [
        ("a100", "more_kept_bits=-1"),
        ("h100", "more_kept_bits=1"),
        ("h100", "halved_block=1"),
        ("h100", "flushed_operands=1"),
        ("mi300", "more_kept_bits=-1"),
    ],
)
def test_an_altered_unit_matches_no_model(gpu, change):
    found = verdicts(emulated(gpu, change, status=1))
    # A fused multiply-add has no bits to keep.
    for name in MATCHES[gpu].keys() - FMA.keys():
        assert re.fullmatch(r"matches no model; the nearest is \w+, on \d+ of 8192 .*", found[name])


def test_the_difference_that_is_shown_can_be_worked_through():
    text = emulated("a100", "flushed_operands=1", status=1)
    pattern = r"^fp16 .* nearest is a100,.*\n.* gives (\S+) and a100 gives (\S+) for c = (\S+),.*\n"
    *numbers, a, b = re.search(pattern + r"    k = \d+: (\S+) \* (\S+)\nbf16", text, re.M).groups()
    device, model, c, a, b = (Fraction(float.fromhex(x)) for x in (*numbers, a, b))
    assert min(abs(a), abs(b)) < 2**-14 and device == c != model
    assert abs(model - (c + a * b)) <= max(abs(c), abs(a * b)) / 2**22


@pytest.mark.parametrize("gpu", ["h100", pytest.param("mi200", marks=pytest.mark.large)])
def test_a_wrong_layout_is_blamed_on_the_probe(gpu):
    found = verdicts(emulated(gpu, "swapped_lanes=1", status=1))
    assert all(found[name].startswith("the probe itself is wrong") for name in MATCHES[gpu])


def test_a_probe_that_cannot_run_says_why():
    assert verdicts(emulated("v100", status=3)) == {}
    assert "no such CUDA device" in emulated("a100", "device=1", status=3)
    assert "key=value" in emulated("a100", "device", status=2)
    assert "no such option" in emulated("a100", "colour=1", status=2)
    assert "not probed: ./absent.so" in probe("./absent.so", status=3)
    assert "attncheck_probe" in probe("libm.so.6", status=3)
    assert "usage" in probe(status=2)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("platform", "marks"),
    [("cuda", [b"-arch sm_80", b"-arch sm_90a"]), ("hip", [b"amdgcn-amd-amdhsa--gfx90a"])],
)
def test_the_real_libraries_are_built_and_say_that_there_is_no_device(platform, marks):
    library = PROBES / f"{platform}.so"
    assert all(mark in library.read_bytes() for mark in marks)
    assert f"not probed: no {platform.upper()} driver or device" in probe(library, status=3)
