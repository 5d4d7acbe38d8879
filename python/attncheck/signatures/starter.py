"""An adapter to start from, for a function whose signature is not a known one."""

import re
from inspect import Parameter

from .base import Parameters

# For a parameter's name, what a problem has that it may stand for, and the feature that brings it.
GUESSES = {
    r".*causal.*": ("p.causal", "causal"),
    r"(sm_|softmax_|attn_|qk_)?scal(e|ing)(_factor)?": ("p.scale", ""),
    r".*window.*": ("p.window", "window"),
    r".*soft_?cap.*": ("p.softcap", "softcap"),
    r".*slopes": ("p.slopes", "alibi"),
    r".*sinks?": ("p.sink", "sinks"),
    r".*bias": ("p.bias", "bias"),
    r".*mask": ("p.mask", "mask"),
}
TEXT = """\
 it needs an adapter. Save this one as adapter.py beside it, check its guesses, and give \
--kernel adapter.py:attention

import attncheck
from {module} import {top} as {alias}


# axes is "bhsd" for [batch, head, sequence, dim], or "bshd". Add grad=False if it is forward only.
# Masks start at the top left. If yours start at the bottom right, add the feature "diagonal", and
# decline in query unless attncheck.Batch(p).bottom_right.
@attncheck.kernel("{framework}", axes="bhsd", dtypes="fp32 fp16 bf16", features="{features}")
def attention(q, k, v, p):
    return {alias}{rest}({arguments})


@attention.query
def query(p):
    # Raise attncheck.Decline here for any case that it does not take.
    {check}
"""
DEFAULT_SCALE = """if abs(p.scale * p.d**0.5 - 1) > 1e-6:
        raise attncheck.Decline("it has no parameter for the scale")"""


def starter_for(module: str, name: str, parameters: Parameters, framework: str) -> str:
    """The end of a sentence that says why, and then the adapter."""
    arguments, features = ["q", "k", "v"], []
    for parameter in list(parameters.values())[3:]:
        guesses = (x for pattern, x in GUESSES.items() if re.fullmatch(pattern, parameter.name))
        value, feature = next(guesses, ("...", ""))
        if parameter.kind == Parameter.POSITIONAL_ONLY:
            arguments.append(value)
        elif value != "..." or parameter.default is Parameter.empty:
            arguments.append(f"{parameter.name}={value}")
        features.append(feature)
    top, dot, rest = name.partition(".")
    return TEXT.format(
        module=module,
        top=top,
        alias="under_test",
        rest=dot + rest,
        framework=framework,
        features=" ".join(dict.fromkeys(filter(None, features))),
        arguments=", ".join(arguments),
        check="return None" if any("p.scale" in x for x in arguments) else DEFAULT_SCALE,
    )
