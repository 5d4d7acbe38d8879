"""explain and shrink."""

import re
from pathlib import Path

import pytest
from conftest import UNRULY

PLAIN = "dtype=fp16,sq=40,skv=50,d=32,grad=0"
MISTAKEN = f"{Path(__file__).with_name('mistaken_kernel.py')}:attention"


def diagnosis(outcome):
    return " ".join(outcome.out.partition("\nDiagnosis:\n")[2].partition("\n\n")[0].split())


def explained(tool, case, status=1, **steps):
    options = [f"--opt={name}={statement}" for name, statement in steps.items()]
    return tool(
        "explain", "--no-guess", "--kernel", MISTAKEN, *options, "--case", case, status=status
    )


FORWARD, BOTH = "dtype=fp32,hq=2,sq=12,skv=40,d=16,grad=0", "dtype=fp32,sq=20,d=16"


@pytest.mark.parametrize(
    ("case", "steps", "words"),
    [
        (
            FORWARD,
            {"scores": "seen &= (i * 3 + j) % 7 > 0"},
            r"^Keys that should be kept are dropped\. Query \d+ of head . loses keys \d+, \d+, ",
        ),
        (
            f"{BOTH},causal=1",
            {"again": "e = np.exp(s); w = e / (e * seen).sum(3)[..., None] * (seen | (j % 9 > 7))"},
            r"^In the backward pass, keys that the causal mask hides are seen\..* keys 8, 17",
        ),
        (
            f"{BOTH},dropout=0.25",
            {"again": "keep = keep[:, :, ::-1]"},
            "^In the backward pass, the dropout mask is not the one that the forward pass used",
        ),
        (
            FORWARD,
            {"scores": "s *= np.where(j // 16 == 1, 1.3, 1)"},
            r"^The scale is wrong in some tiles, and right in others\. It is 1\.3 times",
        ),
        (
            f"{FORWARD},softcap=2",
            {"scores": "s = 2 * raw / (2 + abs(raw))"},
            "^The softcap applies the wrong function to the scores",
        ),
        (
            FORWARD,
            {"weights": "w *= np.where(j < 23, 1, 2.6 + i / 30); w /= w.sum(3)[..., None]"},
            r"^Blocks of keys are combined with the wrong weights.* start at keys 0, 23\.",
        ),
        (
            FORWARD,
            {"inputs": "v = v[:, :, ::-1]"},
            "^K and V are out of step.* The value of key 0 gets the weight of key 39;",
        ),
        (
            FORWARD,
            {"scores": "s += 1e-3 * raw * np.sin(1e4 * raw)"},
            "^The scores are computed or held in too few bits",
        ),
        (
            FORWARD,
            {"weights": "w *= w > w.max(3, keepdims=True) / 20"},
            "^The smallest weights are lost",
        ),
        (
            f"{FORWARD},b=3,bias=b11k",
            {"scores": "bias = bias[0] / 2 + bias / 2"},
            r"^The bias is read for the wrong sequence\. The case passes with",
        ),
        (
            f"{FORWARD},causal=1",
            {"scores": "seen &= (j >= i - p.window[0]) | (not p.causal)"},
            "^The kernel goes wrong on a mask that has an open side",
        ),
        (
            BOTH,
            {"gradients": "dk += np.nan if p.sq % 16 else 0"},
            "^The rows past the last query, in the last tile, are not masked",
        ),
        (
            BOTH,
            {"gradients": "dq = ds * ((i + j) % 5 > 0) @ k"},
            "^In the backward pass, keys that should be kept are dropped.* with zeros for Q",
        ),
        (BOTH, {"gradients": "dq += np.sin(i) + 2"}, "^dQ takes in stale or stray values"),
        (
            FORWARD,
            {"output": "o *= np.random.standard_normal(o.shape)"},
            "^The wrong values change from one call to the next",
        ),
    ],
)
def test_further_calls_show_the_cause(tool, case, steps, words):
    assert re.search(words, diagnosis(explained(tool, case, **steps)))


def test_a_change_of_size_that_only_avoids_the_bug_shows_nothing(tool):
    outcome = explained(tool, BOTH, gradients="dk += np.nan if p.sq < 100 else 0")
    assert diagnosis(outcome).startswith("None.")


@pytest.mark.parametrize(
    "step",
    [
        "w *= np.where(j < p.skv - 1, 1, 2.6 + i / 30)",
        "w *= np.where(j < 1, 2.6 + i / 30, 1)",
    ],
)
def test_one_key_is_not_called_a_block(tool, step):
    found = diagnosis(explained(tool, FORWARD, weights=f"{step}; w /= w.sum(3)[..., None]"))
    assert "Blocks of keys" not in found and "only so of key" in found


def test_a_key_is_not_said_to_be_out_of_step_with_itself(tool):
    weights = "w = w * np.where(j < 28, 3 + i / 30, 1)"
    assert diagnosis(explained(tool, FORWARD, weights=weights)).startswith("Blocks of keys")


def test_weights_that_are_dropped_are_not_called_right(tool):
    case = "dtype=e5m2,odtype=fp16,hq=8,hkv=1,sq=64,skv=235,d=72,scale=1,topk=256,grad=0"
    kernel = ("--kernel", "fault:topk-stops-at-hole")
    outcome = tool("explain", "--no-guess", *kernel, "--case", f"{case},fill=negative", status=1)
    assert "Blocks of keys" not in diagnosis(outcome)


def test_causes_that_one_case_cannot_tell_apart_are_tried_on_another(tool):
    kernel = ("--kernel", "fault:window-left-narrow")
    case = ("--case", "dtype=bf16,sq=12,d=8,window=1:0,grad=0")
    alike = tool.run(kernel[1], *case, status=1).cases[0]["diagnosis"]["alike"]
    assert "The window is half as wide as it should be." in alike
    assert diagnosis(tool("explain", *kernel, *case, status=1)) == (
        "The window's left edge is exclusive, so each query loses its oldest key. "
        "It is right for window=0:0."
    )


def test_a_larger_case_shows_a_narrower_mistake(tool):
    outcome = explained(tool, "dtype=fp32,sq=20,d=16,window=7:-1,grad=0", scores="seen |= j < 13")
    found = diagnosis(outcome)
    assert found.startswith("The window is ignored.")
    assert "it looks otherwise: Keys that lie before the mask's left edge are seen." in found


def test_a_case_that_passes_alone_is_tried_as_a_second_call(tool):
    stale = "first = kept.get('v'); kept['v'] = v; v = v if first is None else first"
    assert f"\n    {FORWARD},changed=kv\n" in explained(tool, FORWARD, status=0, inputs=stale).out


@pytest.mark.parametrize(
    ("fault", "case", "words"),
    [
        ("poison-output", "dtype=bf16,sq=9,d=8", "^An output is added to"),
        ("poison-padding", "dtype=bf16,sq=9,d=8,kvlens=5,grad=0", "^What lies past the end"),
        ("tail-in-backward", "dtype=bf16,sq=12,d=8,fill=negative", r"exp\(0 - LSE\) overflows"),
    ],
)
def test_a_nan_is_traced_by_changing_the_inputs(tool, fault, case, words):
    outcome = tool("explain", "--no-guess", "--kernel", f"fault:{fault}", "--case", case, status=1)
    assert re.search(words, diagnosis(outcome))


def test_the_diagnosis_comes_first_and_a_guess_only_without_one(tool):
    kernel = ("--kernel", "fault:scale-twice-in-dq", "--opt", "tile_k=24", "--opt", "exp2=1")
    out = tool("explain", *kernel, "--case", "dtype=bf16,sq=30,d=16", status=1).out
    assert re.findall(r"^\S.*:$", out, re.M) == [
        "Diagnosis:",
        "What triggers it:",
        "Where the errors lie:",
    ]
    assert "  dQ is multiplied by the scale once too often.\n" in out
    assert "the backward pass is wrong, and the forward pass is right" in out


def test_a_file_that_says_too_little_gets_a_guess_last(tool):
    kept = tool.run(
        "fault:softmax-no-max", "--case=dtype=bf16,sq=1,skv=9,d=8,grad=0,fill=overflow", status=1
    )
    (path,) = (tool.folder / "out/failures").iterdir()
    outcome = tool("explain", path, status=1)
    assert "diagnosis" not in kept.cases[0] and diagnosis(outcome).startswith("None.")
    guess = outcome.out.partition("A guess, from planted faults that give the same outputs:\n")[2]
    assert "fault:softmax-no-max: the max is not subtracted" in guess and "\n\n" not in guess
    assert "guess" not in tool("explain", path, "--no-guess", status=1).out
    assert "nothing to explain" in tool("explain", "--kernel=cpu", "--inputs", path).out


def test_an_error_that_nothing_accounts_for_is_only_located(tool):
    kernel = ("--kernel", UNRULY, "--opt", "do=one-wrong", "--no-guess")
    outcome = tool("explain", *kernel, "--case", "dtype=bf16,sq=13,d=16,grad=0", status=1)
    assert "in 1 of 13 rows, at query 7; only channel 3" in outcome.out
    assert diagnosis(outcome).startswith("None. No mistake that was tried gives these outputs.")


@pytest.mark.parametrize(
    ("options", "case", "finding"),
    [
        pytest.param(
            ["do=claim-exact"],
            "dtype=bf16,sq=200,d=32",
            "it passes with class flash",
            marks=pytest.mark.large,
        ),
        (["do=hide-habits", "tf32=1"], "dtype=fp32,sq=30,d=16", "it passes with habits tf32"),
    ],
)
def test_a_looser_declaration_is_offered(tool, options, case, finding):
    options = [f"--opt={option}" for option in options]
    assert finding in tool("explain", "--kernel", UNRULY, *options, "--case", case, status=1).out


def test_a_sharded_failure_names_its_rank(tool):
    kernel = ("--kernel", UNRULY, "--opt", "do=crash")
    outcome = tool("explain", *kernel, "--case", "dtype=bf16,sq=26,d=8,ring=2", status=1)
    assert "rank 1" in outcome.out and "crashed" in outcome.out


@pytest.mark.parametrize(
    ("fault", "case", "smallest"),
    [
        (
            "window-left-wide",
            "dtype=bf16,b=2,hq=4,hkv=2,sq=90,d=32,causal=1,window=31:0,softcap=30,layout=bshd",
            "dtype=bf16,sq=2,skv=1,d=1,window=0:0,grad=0",
        ),
        (
            "scale-twice-in-dq",
            "dtype=fp16,b=2,hq=2,sq=40,d=32,alibi=1,qlens=40:7",
            "dtype=fp16,sq=1,skv=2,d=2,dv=1",
        ),
        ("crash", "dtype=bf16,hq=2,sq=30,d=300,causal=1", "dtype=bf16,sq=1,d=257,dv=1"),
    ],
)
def test_shrink_prints_a_small_case_that_still_fails(tool, fault, case, smallest):
    assert tool("shrink", "--kernel", f"fault:{fault}", "--case", case).out == smallest + "\n"
    tool.run(f"fault:{fault}", "--case", smallest, status=1)


def test_bad_usage(tool):
    assert "nothing to shrink" in tool("shrink", "--kernel=cpu", "--case", PLAIN, status=3).err
    assert "give the --case" in tool("shrink", "--kernel=cpu", status=2).err
    assert "give one file" in tool("explain", status=2).err
    assert "it is a folder" in tool("explain", ".", status=2).err
    declared = ("--kernel=cpu", "--case", PLAIN, "--accuracy=eager")
    assert "leave out --accuracy eager" in tool("explain", *declared, status=2).err
    assert "none.h5" in tool("explain", "none.h5", status=2).err


def test_keys_that_no_query_sees_are_not_counted_as_right(tool):
    case = f"{FORWARD},causal=1"
    every_key = explained(tool, case, weights="w *= 1 + 0.2 * np.sin(7 * i + j * j)")
    assert "most are right" not in diagnosis(every_key)
    two_keys = explained(tool, case, weights="w *= 1 + (j // 2 == 1) * np.sin(7 * i + j) / 3")
    assert "most are right. There are 2 of them, from key 2 to key 3." in diagnosis(two_keys)
