"""The budget is safe for correct kernels, and tight enough to catch wrong ones."""

import numpy as np
import pytest
from simulate import Kernel, round_to

EXACT = {"round_p": False}


def judge(tool, case, kernel, status=0, declare=None, **changes):
    inputs = tool.inputs(case) | changes
    flags = declare or ("--accuracy", kernel.declared(), "--partials", kernel.parts)
    return tool.check(case, *flags, inputs=inputs, outputs=kernel(case, **inputs), status=status)


# Correct kernels on inputs where rounding errors are shared, not independent.
SHARED_ERRORS = {
    "all-positive": ("dtype=bf16,sq=2001,d=64,fill=uniform", {}),
    "all-positive-fp16": ("dtype=fp16,sq=1001,d=128,fill=uniform", {}),
    "prescaled-low-rank": ("dtype=bf16,sq=1001,d=128,fill=lowrank", {"prescale": "q"}),
    "prescaled-base-2-low-rank": ("dtype=fp16,sq=1001,d=64,fill=lowrank", {"prescale": "q2"}),
    "prescaled-sink-like": ("dtype=bf16,sq=600,d=128,fill=dominant", {"prescale": "k2"}),
    "prescaled-backward-only": ("dtype=bf16,sq=600,d=64,fill=lowrank", {"prescale": "k2-backward"}),
    "probe-255": ("dtype=bf16,sq=255,d=64,fill=probe", {}),
    "probe-511": ("dtype=bf16,sq=511,d=64,fill=probe", {}),
    "probe-513": ("dtype=bf16,sq=513,d=64,fill=probe", {"eager": True}),
    "tiny-scale": ("dtype=bf16,sq=511,d=64,scale=0.0001,fill=uniform", {}),
    "repeated-tokens": ("dtype=bf16,sq=2001,d=64,fill=repeated", {}),
    "repeated-tokens-causal": ("dtype=fp16,sq=1001,d=64,causal=1,fill=repeated", {}),
    "fp32-large-scores": ("dtype=fp32,sq=500,d=64,fill=overflow", {}),
    "fp32-tied-maxima": ("dtype=fp32,sq=500,d=64,fill=tied", {}),
    "sequential-sum": (
        "dtype=fp32,sq=40,skv=4096,d=32,fill=repeated",
        EXACT | {"summation": "sequential"},
    ),
    "sequential-sum-of-tiny-terms": (
        "dtype=fp32,sq=40,skv=4096,d=32,fill=tied",
        EXACT | {"summation": "sequential"},
    ),
    "sequential-sum-of-near-equal-terms": (
        "dtype=fp32,sq=40,skv=4096,d=32,scale=0.00001,fill=offset",
        EXACT | {"summation": "sequential"},
    ),
    "truncating-accumulator": (
        "dtype=fp16,sq=48,skv=131072,d=8,fill=offset",
        {"summation": "truncating", "tile": 4096},
    ),
    "subnormal-ds": ("dtype=fp16,sq=1001,d=128,fill=smallgrad", {"scale_ds": True}),
    "partials-with-sign-change": ("dtype=bf16,sq=1001,d=64,fill=halves", {"parts": 8}),
    "partials-too-small-to-count": (
        "dtype=bf16,sq=513,skv=255,d=80,causal=1,fill=dominant",
        {"parts": 16},
    ),
    "near-equal-keys-deferred-rescale": (
        "dtype=bf16,sq=300,skv=2001,d=64,fill=runs",
        {"defer": 5.5},
    ),
    "one-query-near-a-tie": (
        "dtype=bf16,sq=1,skv=513,d=32,scale=0.0001,fill=smallgrad,seed=73",
        {"tile": 32, "reverse": True, "sum_rounded_p": True},
    ),
    "coarse-scores": ("dtype=bf16,sq=300,d=64,scale=4", {"eager": True}),
    "equal-rows-of-do": ("dtype=fp32,sq=2000,skv=300,d=64,fill=sumloss", EXACT),
}

# The rms z that each of those kernels reaches. A tensor under 0.05 is left out, since the kernel
# then hardly makes the errors that its budget allows for, and the figure says little about sigma.
USUAL_RMS = {
    "all-positive": {"o": 0.71, "dq": 0.55, "dk": 0.90, "dv": 0.71},
    "all-positive-fp16": {"o": 0.71, "dq": 0.55, "dk": 0.61, "dv": 0.71},
    "prescaled-low-rank": {"o": 0.71, "lse": 0.58, "dq": 0.39, "dk": 0.44, "dv": 0.58},
    "prescaled-base-2-low-rank": {"o": 0.80, "lse": 0.77, "dq": 0.37, "dk": 0.42, "dv": 0.58},
    "prescaled-sink-like": {"o": 0.56, "lse": 0.54, "dq": 0.48, "dk": 0.33, "dv": 0.34},
    "prescaled-backward-only": {"o": 0.54, "dq": 0.38, "dk": 0.50, "dv": 0.70},
    "probe-255": {"o": 0.11, "dq": 0.42, "dv": 0.62},
    "probe-511": {"dq": 0.39, "dv": 0.40},
    "probe-513": {"dq": 0.40, "dv": 0.41},
    "tiny-scale": {"o": 0.56, "dq": 0.10, "dk": 0.10, "dv": 0.68},
    "repeated-tokens": {"o": 0.53, "dq": 0.59, "dk": 0.53, "dv": 0.70},
    "repeated-tokens-causal": {"o": 0.44, "dq": 0.41, "dk": 0.16, "dv": 0.30},
    "fp32-large-scores": {"o": 0.68, "lse": 0.12, "dq": 0.63, "dk": 0.66, "dv": 0.68},
    "fp32-tied-maxima": {"lse": 0.59, "dk": 0.56, "dv": 0.60},
    "sequential-sum": {"o": 0.16, "lse": 0.14, "dq": 0.12, "dk": 0.10, "dv": 0.14},
    "sequential-sum-of-tiny-terms": {"lse": 0.21, "dk": 0.19, "dv": 0.19},
    "sequential-sum-of-near-equal-terms": {
        "o": 0.11,
        "lse": 0.15,
        "dq": 0.08,
        "dk": 0.08,
        "dv": 0.13,
    },
    "truncating-accumulator": {"o": 0.10, "dq": 0.09, "dk": 0.10, "dv": 0.58},
    "subnormal-ds": {"o": 0.65, "dq": 0.72, "dk": 0.72, "dv": 0.80},
    "partials-with-sign-change": {"o": 0.69, "dq": 0.48, "dk": 0.47, "dv": 0.71},
    "partials-too-small-to-count": {"o": 0.26, "dq": 0.27, "dk": 0.62, "dv": 0.41},
    "near-equal-keys-deferred-rescale": {"o": 0.51, "dq": 0.43, "dk": 0.56, "dv": 0.68},
    "one-query-near-a-tie": {"o": 0.36, "lse": 0.43, "dq": 0.47, "dk": 0.57, "dv": 0.86},
    "coarse-scores": {"o": 0.25, "lse": 0.23, "dq": 0.12, "dk": 0.18, "dv": 0.15},
    "equal-rows-of-do": {"o": 0.32, "lse": 0.30, "dq": 0.23, "dk": 0.07},
}


@pytest.mark.parametrize("name", SHARED_ERRORS)
@pytest.mark.sweep
def test_shared_errors_are_allowed_for_without_a_loose_budget(tool, name):
    case, habits = SHARED_ERRORS[name]
    outcome = judge(tool, case, Kernel(**habits))
    assert outcome.cases[0]["status"] == "passed"
    # The margin is for another BLAS, whose order of summation gives other errors in fp32.
    reached = {tensor: outcome.tensors[tensor]["rms"] for tensor in USUAL_RMS[name]}
    assert all(usual / 2 < reached[tensor] for tensor, usual in USUAL_RMS[name].items()), reached


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("shape", ["sq=400,d=64", "hq=4,hkv=1,sq=150,skv=500,d=128,causal=1"])
@pytest.mark.large
def test_a_flash_kernel_uses_most_of_its_budget(tool, dtype, shape):
    tensors = judge(tool, f"dtype={dtype},{shape}", Kernel()).tensors
    assert all(0.5 < tensors[name]["rms"] < 1 for name in ("o", "dq", "dk", "dv")), tensors


@pytest.mark.parametrize(
    ("habits", "least"),
    [(EXACT, 0.5), ({"prescale": "q2"}, 0.35), ({"eager": True}, 0.35), ({"parts": 4}, 0.5)],
)
@pytest.mark.large
def test_every_class_is_tight(tool, habits, least):
    tensors = judge(tool, "dtype=bf16,sq=400,d=128", Kernel(**habits)).tensors
    assert all(least < tensors[name]["rms"] < 1 for name in ("o", "dq", "dk", "dv")), tensors


def test_lse_is_tight_for_a_kernel_that_sums_the_rounded_p(tool):
    tensors = judge(tool, "dtype=bf16,sq=400,d=64", Kernel(sum_rounded_p=True)).tensors
    assert 0.4 < tensors["lse"]["rms"] < 1


@pytest.mark.parametrize(
    ("habits", "claim", "fill"),
    [
        ({}, "exact", "normal"),
        ({"prescale": "q2"}, "flash", "lowrank"),
        ({"eager": True}, "prescaled", "negative"),
    ],
)
@pytest.mark.large
def test_a_class_that_is_too_tight_fails_and_the_right_one_is_named(tool, habits, claim, fill):
    kernel, case = Kernel(**habits), f"dtype=bf16,sq=300,d=128,fill={fill}"
    outcome = judge(tool, case, kernel, declare=("--accuracy", claim), status=1)
    assert outcome.cases[0]["passes"]["forward"]["tightest"] == kernel.declared()


@pytest.mark.large
def test_undeclared_partials_fail(tool):
    case = "dtype=bf16,sq=512,d=64,fill=halves"
    outcome = judge(tool, case, Kernel(parts=8), declare=("--partials", "8:0"), status=1)
    assert not outcome.tensors["o"]["failed_gate"] and outcome.tensors["dv"]["failed_gate"]


def truncated(x):
    return (x.view(np.uint32) & 0xFFFF0000).view(np.float32)


def test_truncated_output_fails_the_gain_gate(tool):
    case = "dtype=bf16,sq=300,d=64"
    inputs = tool.inputs(case)
    o = Kernel()(case.replace("bf16", "fp32"), **inputs)["o"]
    assert (
        tool.check(case, outputs={"o": truncated(o)}, status=1).tensors["o"]["failed_gate"]
        == "gain"
    )


@pytest.mark.parametrize("name", ["o", "lse", "dq", "dk", "dv"])
@pytest.mark.parametrize("spoil", ["zeros", "one-row", "one-percent"])
def test_each_tensor_is_judged(tool, name, spoil):
    case = "dtype=bf16,hq=2,sq=200,d=64,causal=1"
    x = Kernel()(case, **tool.inputs(case))[name]
    if spoil == "one-row":
        x[0, 1, 150] = x[0, 1, 149]
    else:
        x = round_to("fp32" if name == "lse" else "bf16", x * (0 if spoil == "zeros" else 1.01))
    assert tool.check(case, outputs={name: x}, status=1).tensors[name]["failed_gate"]


@pytest.mark.large
def test_one_dropped_key_shows_on_the_probe_at_length(tool):
    case = "dtype=bf16,sq=4,skv=20000,d=64,fill=probe"
    keep = np.ones((4, 20000), bool)
    keep[:, 12345] = False
    o = Kernel()(case, **tool.inputs(case), keep=keep)["o"]
    assert tool.check(case, outputs={"o": o}, status=1).tensors["o"]["max_z"] > 16


def test_a_case_with_no_conclusive_tensor_is_a_skip(tool):
    inputs = tool.inputs("dtype=bf16,sq=50,skv=2,d=64,fill=tied")
    case = "dtype=bf16"
    outcome = tool.check(case, inputs=inputs, outputs={"dq": 0 * inputs["q"]}, status=3)
    assert outcome.cases[0]["cause"] == "inconclusive"
    assert outcome.out.endswith("0 passed, 0 failed, 1 skipped\n")


@pytest.mark.parametrize(
    ("case", "claim"),
    [
        ("scale=0.001,causal=1", "exact"),
        ("scale=0.002,causal=1", "flash"),
        ("fill=repeated", "flash"),
    ],
)
@pytest.mark.large
def test_alike_tokens_do_not_excuse_truncation(tool, case, claim):
    case = "dtype=bf16,sq=512,d=64," + case
    o = Kernel()(case.replace("bf16", "fp32"), **tool.inputs(case))["o"]
    tool.check(case, "--accuracy", claim, outputs={"o": truncated(o)}, status=1)


@pytest.mark.parametrize(("skv", "partials", "factor"), [(8, 4096, 0.97), (2048, 8, 1.007)])
@pytest.mark.large
def test_partials_do_not_excuse_a_gain(tool, skv, partials, factor):
    case = f"dtype=bf16,sq=128,skv={skv},d=64"
    o = round_to("bf16", Kernel()(case, **tool.inputs(case))["o"] * factor)
    tool.check(case, "--partials", partials, outputs={"o": o}, status=1)


# Steps of rounding that the cpu kernel's options have, on cases where they are shared.
@pytest.mark.parametrize(
    ("options", "case"),
    [
        ("splits=16", "dtype=fp32,b=2,hq=2,sq=100,d=64,chunk=54,fill=longtail,seed=969"),
        ("", "dtype=bf16,b=3,hq=2,sq=112,skv=63,d=64,dv=31,softcap=0.5,fill=uniform"),
        ("flush16=1", "dtype=fp16,b=3,sq=9,skv=321,d=128,dv=79,fill=longtail,seed=637"),
        (
            "defer=1",
            "dtype=e5m2,b=3,hq=2,sq=316,skv=353,d=32,scale=0.01,sinks=1,descale=tensor,fill=repeated,seed=843",
        ),
        ("flush16=1", "dtype=fp16,hq=2,hkv=1,sq=257,d=51,fill=smallgrad,layout=broadcast"),
        (
            "round_partials=1 splits=5",
            "dtype=bf16,sq=145,skv=246,d=17,dv=24,scale=0.01,fill=halves,seed=777",
        ),
        (
            "round_partials=1 splits=5",
            "dtype=fp16,hq=2,sq=368,skv=16,d=1,sinks=1,fill=sumloss,seed=566",
        ),
        ("flush16=1", "dtype=fp16,b=2,hq=2,sq=65,d=32,fill=smallgrad"),
        ("", "dtype=fp32,b=2,sq=48,skv=79,d=1,align=br,fill=dominant,seed=23"),
        ("eager=1", "dtype=fp16,hq=2,hkv=1,sq=1,skv=224,d=44,alibi=1,fill=lowrank,seed=909"),
        (
            "eager=1",
            "dtype=bf16,b=2,hq=2,sq=16,skv=264,d=64,causal=1,align=br,softcap=50,sinks=1,fill=negative,seed=872",
        ),
        (
            "eager=1",
            "dtype=bf16,b=3,sq=161,skv=255,d=64,scale=0.3,causal=1,align=br,softcap=30,bias=1h11,sinks=1,fill=uniform,seed=231",
        ),
        (
            "round_partials=1",
            "dtype=fp16,b=3,sq=192,skv=15,d=128,causal=1,align=br,dropout=0.9,fill=smallgrad",
        ),
        ("round_partials=1 splits=5", "dtype=bf16,b=3,hq=2,sq=225,d=128,sinks=1,fill=uniform"),
    ],
)
def test_shared_errors_of_features_stay_well_inside_the_gates(tool, options, case):
    outcome = tool.run("cpu", "--case", case, *(f"--opt={option}" for option in options.split()))
    assert all(t["max_z"] < 5 and t["rms"] < 1.2 for t in outcome.tensors.values())


# A plain loop has no other noise to hide these.
@pytest.mark.parametrize(
    "case",
    [
        "dtype=fp16,hq=2,sq=288,d=1,grad=0,fill=dominant,seed=989",
        "dtype=bf16,b=3,sq=255,d=32,dv=49,fill=probe,seed=398",
        "dtype=fp32,hq=3,hkv=1,sq=225,d=32,scale=1,causal=1,fill=runs,seed=266",
        "dtype=fp16,b=2,hq=2,hkv=1,sq=387,d=1,fill=overflow,seed=616",
    ],
)
@pytest.mark.large
def test_shared_errors_of_class_exact_pass(tool, case):
    assert tool.run("example", "--case", case).cases[0]["status"] == "passed"


@pytest.mark.parametrize(
    ("option", "habit", "case"),
    [
        ("flush16", "flush16", "dtype=fp16,sq=200,d=64,fill=smallgrad"),
        ("tf32", "tf32", "dtype=fp32,sq=200,d=64"),
        ("bf16_products", "bf16-products", "dtype=fp32,sq=200,d=64"),
        pytest.param(
            "truncate",
            "short-sum",
            "dtype=e4m3,sq=64,skv=5000,d=64,fill=offset",
            marks=pytest.mark.large,
        ),
        ("defer", "deferred", "dtype=e4m3,sq=64,skv=4001,d=64,fill=longtail"),
    ],
)
def test_a_habit_passes_only_if_it_is_declared(tool, option, habit, case):
    assert f" + {habit} (1)" in tool.run("cpu", "--opt", f"{option}=1", "--case", case).out
    outcome = tool.unruly("hide-habits", "--opt", f"{option}=1", "--case", case, status=1)
    tool("check", outcome.cases[0]["kept"], "--habits", habit)


@pytest.mark.parametrize(
    "feature",
    ["bias=bhqk", "bias=1hqk", "prebias=b11k", "softcap=2", "alibi=1", "dropout=0.3", "sinks=1"],
)
@pytest.mark.large
def test_features_are_tight(tool, feature):
    tensors = tool.run("cpu", "--case", f"dtype=bf16,b=2,hq=8,sq=150,d=64,{feature}").tensors
    del tensors["lse"]
    # The class allows for rounding dS before it is summed into dBias, which cpu does not do.
    assert all(0.25 < tensor["rms"] < 1.1 for tensor in tensors.values()), tensors


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize("masked", [-1e9, float(np.finfo(np.float32).min)])
def test_a_row_that_cannot_be_resolved_does_not_excuse_the_others(tool, masked):
    inputs = tool.inputs("dtype=bf16,hq=2,sq=128,d=64,grad=0")
    inputs["bias"] = np.zeros((1, 1, 128, 128), np.float32)
    inputs["bias"][:, :, 0] = masked
    o = softmax(inputs["q"] @ inputs["k"].swapaxes(2, 3) / 8 + inputs["bias"]) @ inputs["v"]
    tool.check("dtype=bf16", inputs=inputs, outputs={"o": round_to("bf16", o)})
    tool.check("dtype=bf16", inputs=inputs, outputs={"o": truncated(o)}, status=1)


def low(x):
    return round_to("bf16", x)


def test_eager_code_may_round_the_dropout_factor(tool):
    case = "dtype=bf16,hq=2,sq=200,d=64,dropout=0.1,grad=0"
    x = tool.inputs(case)
    p = low(softmax(low(x["q"] @ x["k"].swapaxes(2, 3)) / 8))
    o = low(low(p * x["keep"] * low([1 / 0.9])) @ x["v"])
    assert tool.check(case, "--accuracy", "eager", outputs={"o": o}).tensors["o"]["gain"] < -0.3


def test_eager_code_may_subtract_a_large_sink_in_the_input_dtype(tool):
    x = tool.inputs("dtype=bf16,sq=200,d=64,causal=1,grad=0") | {"sink": np.float32([18])}
    s = np.where(np.tri(200), low(x["q"] @ x["k"].swapaxes(2, 3)) / 8, -np.inf)
    p = softmax(low(np.concatenate([s, np.full((1, 1, 200, 1), 18)], -1) - 18))
    o = low(low(p[..., :-1]) @ x["v"])
    tool.check("dtype=bf16,causal=1", "--accuracy", "eager", inputs=x, outputs={"o": o})


def test_each_query_head_truncates_its_own_sum(tool):
    """Without that term in the budget, dK and dV are rejected."""
    case = "dtype=fp32,hq=128,hkv=1,sq=1,skv=68,d=32"
    assert tool.run("cpu", "--opt", "truncate=1", "--case", case).tensors["dv"]["rms"] > 0.1
